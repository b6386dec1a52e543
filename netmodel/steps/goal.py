"""The one measure of a change, be it predicted or measured: how much shorter it makes the jobs' steps."""

from collections.abc import Mapping
from statistics import geometric_mean


def gain(before: Mapping[str, float], after: Mapping[str, float], noise: float = 0.01) -> float:
    """How many times faster the jobs became. Both map a job's name to its slowdown, or to any time for each step.

    Each job counts once. One that changed by no more than `noise` is left out, so that it dilutes nothing.
    """
    ratios = [before[job] / after[job] for job in before if job in after]
    changed = [ratio for ratio in ratios if max(ratio, 1 / ratio) > 1 + noise]
    return geometric_mean(changed) if changed else 1.0
