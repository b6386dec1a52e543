"""Planners, which choose the circuits: the baselines, and RA-DRL."""
