"""Telling a lasting change of a rank's traffic from a checkpoint, an evaluation or a batch of another length."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from mirrorplane_client.timing import Computing

_TOLERANCE = 0.25
_SHORTEST, _LONGEST = 2, 128  # Of a window, in steps.


class HeardStep(NamedTuple):
    sent: Mapping[tuple[str, tuple[int, ...]], float]
    """Bytes, by kind and group."""
    passes: float
    """Through the training loop. More than one if gradients are accumulated."""
    computing: Computing

    def is_like(self, other: HeardStep) -> bool:
        apart = sum(abs(self.sent.get(key, 0) - other.sent.get(key, 0)) for key in {*self.sent, *other.sent})
        largest = max(sum(self.sent.values()), sum(other.sent.values()))
        return apart <= _TOLERANCE * largest and abs(self.passes - other.passes) <= _TOLERANCE * self.passes


class Changes:
    """A change lasts if two windows of steps in a row agree on it. Windows grow for as long as they disagree."""

    def __init__(self, announced: HeardStep) -> None:
        self._announced = self._last = announced
        self._window: list[HeardStep] = []
        self._length = _SHORTEST

    @property
    def suspected(self) -> bool:
        """Whether the present window may confirm a change. Only then are its steps worth timing."""
        return not self._last.is_like(self._announced)

    def after(self, step: HeardStep) -> HeardStep | None:
        """The mean step to announce now, if any."""
        self._window.append(step)
        if len(self._window) < self._length:
            return None
        mean, timed = _mean(self._window), self.suspected
        settled = mean.is_like(self._last)
        if not settled:
            self._length = min(2 * self._length, _LONGEST)
        elif all(step.is_like(mean) for step in self._window):
            self._length = max(self._length // 2, _SHORTEST)
        self._last, self._window = mean, []
        if not (settled and timed and self.suspected and any(mean.sent.values())):
            return None
        self._announced = mean
        return mean


def _mean(steps: Sequence[HeardStep]) -> HeardStep:
    sent: dict[tuple[str, tuple[int, ...]], float] = defaultdict(float)
    for key, size in (item for step in steps for item in step.sent.items()):
        sent[key] += size / len(steps)
    seconds = (sum(values) / len(steps) for values in zip(*(step.computing for step in steps)))
    return HeardStep(sent, sum(step.passes for step in steps) / len(steps), Computing(*seconds))
