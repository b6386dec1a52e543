"""Reversibility-aware deep reinforcement learning (RA-DRL) for choosing circuits, after Sica et al.

The agent swaps two circuits or stops, on a fabric of any size. `paper` holds the authors' own four-state,
four-action agent, for reproducing their convergence result.
"""
