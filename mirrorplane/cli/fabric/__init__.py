"""Look at a fabric, or export it."""
