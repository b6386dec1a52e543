"""How a program drives the testbed, and starts its own programs on the hosts."""
