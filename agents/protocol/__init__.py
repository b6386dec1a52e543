"""Mistill as a protocol between switches, with no controller (the paper's Appendix C). Nothing here imports torch.

`network` is the model in NumPy, and `database` what an agent has heard. `switch` and `host` are the two kinds of
`agent`, and do no I/O. `bridge` joins one to its Open vSwitch bridge and ports, and `process` runs many.
"""
