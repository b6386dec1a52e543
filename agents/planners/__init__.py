"""Choosers of circuits: the baselines, and RA-DRL."""
