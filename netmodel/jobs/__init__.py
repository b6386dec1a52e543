"""Training jobs that are announced before they start: what they send, and where they should run."""
