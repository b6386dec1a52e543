"""An optical circuit switch in software, driven over TCP in the Polatis dialect of SCPI.

`scpi` parses messages, `session` carries them out, `switch` models the mirrors and `faults` what goes wrong
with them, and `server` owns the sockets. The testbed implements `switch.Fibres` to connect the data plane.
"""
