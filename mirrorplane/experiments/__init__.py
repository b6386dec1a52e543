"""Scenarios, their live and simulated runs, and the results."""
