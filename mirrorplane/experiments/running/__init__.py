"""One trial, live or simulated."""
