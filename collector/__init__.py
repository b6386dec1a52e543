"""An sFlow collector: sFlow v5 in, the REST API of sFlow-RT out.

`datagram` and `packet` decode. `agents`, `flows` and `ports` turn samples into rates, and `store` holds them
together; none of them reads the clock. `api` maps requests to replies, and `server` owns the sockets.
"""
