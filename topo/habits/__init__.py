"""What users of Mininet are used to: its objects, and the flags of `mn`."""
