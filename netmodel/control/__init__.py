"""The controller's decisions, as one pure function: `core.step`. Start reading there."""
