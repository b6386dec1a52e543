"""Confidence intervals, at 95% unless another level is given."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats


class Interval(NamedTuple):
    """An estimate with its bounds. One sample has no bounds. `_asdict()` is ready for JSON."""

    value: float
    low: float | None
    high: float | None

    def __format__(self, spec: str) -> str:
        spec = spec or ".3g"
        bounds = "" if self.low is None else f" ({self.low:{spec}} to {self.high:{spec}})"
        return f"{self.value:{spec}}{bounds}"

    def __str__(self) -> str:
        return format(self)


def mean_interval(samples: Sequence[float]) -> Interval:
    """The mean of independent samples, by Student's t."""
    mean = float(np.mean(samples))
    if len(samples) < 2:
        return Interval(mean, None, None)
    half = float(stats.t.ppf(0.975, len(samples) - 1) * np.std(samples, ddof=1) / len(samples) ** 0.5)
    return Interval(mean, mean - half, mean + half)


def share_interval(successes: int, trials: int) -> Interval:
    """A proportion, by Wilson's score, which holds near 0 and 1 too."""
    low, high = stats.binomtest(successes, trials).proportion_ci(method="wilson")
    return Interval(successes / trials, float(low), float(high))


def ratio_interval(
    above: Sequence[float], below: Sequence[float], paired: bool = False, level: float = 0.95
) -> Interval:
    """The ratio of two means, by a seeded bootstrap. `paired` samples share a seed or a case, one to one."""
    top, bottom = np.asarray(above, float), np.asarray(below, float)
    ratio = float(top.mean() / bottom.mean())
    if min(len(top), len(bottom)) < 2:
        return Interval(ratio, None, None)
    rng = np.random.default_rng(0)
    picks = rng.integers(len(top), size=(4000, len(top)))
    others = picks if paired else rng.integers(len(bottom), size=(4000, len(bottom)))
    low, high = np.quantile(top[picks].mean(1) / bottom[others].mean(1), [(1 - level) / 2, (1 + level) / 2])
    return Interval(ratio, float(low), float(high))
