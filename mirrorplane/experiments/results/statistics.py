"""Confidence intervals, at 95% unless another level is given. Samples must be independent: runs, not a run's steps."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special


class Interval(NamedTuple):
    """An estimate with its bounds. One sample has no bounds. `_asdict()` is ready for JSON."""

    value: float
    low: float | None
    high: float | None

    def within(self, least: float, most: float = math.inf) -> "Interval":
        """Cut to the values that the quantity can take. The truth is among them, so no coverage is lost."""
        value, low, high = (None if x is None else float(min(max(x, least), most)) for x in self)
        assert value is not None
        return Interval(value, low, high)

    def __format__(self, spec: str) -> str:
        spec = spec or ".3g"
        bounds = "" if self.low is None else f" ({self.low:{spec}} to {self.high:{spec}})"
        return f"{self.value:{spec}}{bounds}"

    def __str__(self) -> str:
        return format(self)


def _t(level: float, samples: int) -> float:
    return float(special.stdtrit(samples - 1, (1 + level) / 2))


def mean_interval(samples: Sequence[float], level: float = 0.95) -> Interval:
    """The mean, by Student's t. For a time or a rate, follow it with `within(0)`."""
    mean = float(np.mean(samples))
    if len(samples) < 2:
        return Interval(mean, None, None)
    half = _t(level, len(samples)) * float(np.std(samples, ddof=1)) / len(samples) ** 0.5
    return Interval(mean, mean - half, mean + half)


def share_interval(successes: int, trials: int, level: float = 0.95) -> Interval:
    """A proportion, by Clopper and Pearson, which keeps its level for few trials and near 0 and 1."""
    from scipy.stats import binomtest  # It takes a second to load.

    low, high = binomtest(successes, trials).proportion_ci(level, method="exact")
    return Interval(successes / trials, float(low), float(high))


def ratio_interval(
    above: Sequence[float], below: Sequence[float], paired: bool = False, level: float = 0.95
) -> Interval:
    """The ratio of two means, by Student's t on its logarithm, which keeps its level from two samples up.

    `paired` samples share a seed or a case, one to one. Samples may be zero, but there are bounds only if at least
    two on each side are not.
    """
    top, bottom = np.asarray(above, float), np.asarray(below, float)
    ratio = float(top.mean() / bottom.mean())
    if min(np.count_nonzero(top), np.count_nonzero(bottom)) < 2:
        return Interval(ratio, None, None)

    def error(of_top: np.ndarray, of_bottom: np.ndarray) -> float:
        terms = [of_top - of_bottom] if paired else [of_top, of_bottom]
        return math.sqrt(sum(term.var(ddof=1) / len(term) for term in terms))

    # The jackknife allows zeros, but understates the error when one seed's values dwarf the others'.
    # The spread of the samples' own logarithms does not, so the larger of the two counts.
    errors = [error(_jackknife(top), _jackknife(bottom))]
    if top.all() and bottom.all():
        errors.append(error(np.log(top), np.log(bottom)))
    factor = math.exp(_t(level, min(len(top), len(bottom))) * max(errors))
    return Interval(ratio, ratio / factor, ratio * factor)


def _jackknife(samples: np.ndarray) -> np.ndarray:
    """The pseudo-values of the logarithm of the mean, up to a constant."""
    return (1 - len(samples)) * np.log1p(-samples / samples.sum())


def pooled_interval(totals: Sequence[float], counts: Sequence[float], level: float = 0.95) -> Interval:
    """The mean over all cases, where they come in independent groups, each given by its total and its count.

    This is the ratio estimator of cluster sampling, with Student's t over the groups.
    """
    total, count = np.asarray(totals, float), np.asarray(counts, float)
    mean = total.sum() / count.sum()
    return mean_interval((mean + (total - mean * count) / count.mean()).tolist(), level)
