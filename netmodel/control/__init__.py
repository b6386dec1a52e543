"""The controller's decisions."""
