"""Routers and planners that advise the controller, and the ZeroMQ server that offers them."""
