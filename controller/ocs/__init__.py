"""The optical circuit switch's side."""
