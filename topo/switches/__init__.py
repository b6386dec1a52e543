"""Open vSwitch, the relay to the controller, and the limits and faults of real switches."""
