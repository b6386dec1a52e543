"""When things begin and end. Live and simulated runs follow the same schedule."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

from mirrorplane.experiments.record import JobRecord

SETTLE_S = 1.0
"""How long traffic runs on after the last fault, to show what came of it."""

Item = TypeVar("Item")


@dataclass(frozen=True)
class Start:
    delay_s: float = 0.0
    jobs: tuple[str, ...] = ()
    step: int | None = None
    """The delay counts from when all of the jobs have done this many steps or, if None, have finished."""

    def time_s(self, jobs: Mapping[str, JobRecord]) -> float:
        """When it is due. Infinite while that depends on steps that are still to come."""
        return self.delay_s + max(
            (jobs[name].passed_s(self.step) if name in jobs else math.inf for name in self.jobs), default=0.0
        )


class Schedule(Generic[Item]):
    def __init__(self, jobs: Mapping[str, JobRecord]) -> None:
        self._waiting = list[tuple[Start, Item]]()
        self._jobs = jobs

    def __len__(self) -> int:
        return len(self._waiting)

    def add(self, start: Start, item: Item) -> None:
        self._waiting.append((start, item))

    def next_s(self) -> float:
        return min((start.time_s(self._jobs) for start, _ in self._waiting), default=math.inf)

    def take(self, now_s: float) -> list[Item]:
        """What has come due, earliest first. Each item is given once."""
        timed = [(start.time_s(self._jobs), start, item) for start, item in self._waiting]
        self._waiting = [(start, item) for time_s, start, item in timed if time_s > now_s]
        return [item for time_s, _, item in sorted(timed, key=lambda entry: entry[0]) if time_s <= now_s]
