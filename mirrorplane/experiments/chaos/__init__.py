"""`experiment chaos`: seeded faults under traffic.

`mischief` does the harm, `inspection` reads the network's true state, and `drive` holds the controller to it.
"""
