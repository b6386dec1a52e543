"""`experiment chaos`: seeded faults under traffic.

`injection` makes the faults, `inspection` reads the network's true state, and `drive` runs the checks.
"""
