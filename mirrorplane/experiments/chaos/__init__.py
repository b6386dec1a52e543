"""`experiment chaos`: seeded faults under traffic.

`injection` makes the faults, `inspection` reads the network's true state, and `drive` holds the controller to it.
"""
