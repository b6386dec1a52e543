"""The emulated optical switches, and their fibres."""
