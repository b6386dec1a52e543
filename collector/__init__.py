"""An sFlow collector: sFlow v5 in, the REST API of sFlow-RT out.

`datagram` and `packet` decode. `agents`, `flows` and `ports` turn samples into rates, and `store` holds them
together; all take the time as an argument. `api` maps requests to answers, and `server` holds the sockets.
"""
