"""An optical circuit switch in software, driven in the Polatis dialects of SCPI and RESTCONF.

`scpi` parses messages, `session` carries them out, `switch` models the mirrors and `faults` what goes wrong
with them, `server` owns the sockets and `restconf` is the other interface.
The testbed implements `switch.Fibres` to connect the data plane.
"""
