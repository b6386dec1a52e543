"""Figures and lists as a reader sees them, alike in the terminal and in the report."""

import math
from collections.abc import Iterable

from mirrorplane.experiments.results.metrics import Estimate
from mirrorplane.experiments.results.statistics import Interval

SIGNS = {None: "", "at least": ">", "at most": "<"}
AGREED = "runs agree"

_WIDEST = 10.0  # An interval whose ends are further apart than this factor says nothing.


def number(value: float) -> str:
    """With at least three digits that count, and never an exponent."""
    size = abs(float(f"{value:.3g}"))
    return f"{value:,.{max(0, 2 - math.floor(math.log10(size)))}f}" if size > 1e-9 else "0"


def figure(estimate: Estimate) -> str:
    return SIGNS[estimate.bound] + number(estimate.interval.value)


def spread(interval: Interval) -> str:
    """The interval, or why it is not worth giving. One run has none."""
    value, low, high = interval
    if low is None or high is None:
        return ""
    if math.isclose(low, high, rel_tol=1e-6, abs_tol=1e-9):
        return AGREED
    return "too few runs" if value > 0 and high > _WIDEST * low else f"{number(low)} to {number(high)}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def joined(names: Iterable[str]) -> str:
    *first, last = names
    return f"{', '.join(first)} and {last}" if first else last
