"""Routers, and what is done with their answers: placing heavy flows, checking and mending."""
