"""What happened in one run, live or simulated. Times are in seconds from its start."""

import math
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple

BIN_S = 0.5

CHANGES = ("rewire", "rollback", "repair", "failure")
"""The kinds of event in which circuits change."""

DOWN, BACK = " goes down", " is back"
"""How the texts of a fault's two events end."""


class Event(NamedTuple):
    time_s: float
    kind: str
    text: str


class Gap(NamedTuple):
    """Probes that were lost in a row, between the last that got through and the next."""

    src: str
    dst: str
    lost: int
    from_s: float
    to_s: float


@dataclass
class JobRecord:
    hosts: tuple[str, ...]
    start_s: float
    step_ends_s: list[float] = field(default_factory=list)
    end_s: float | None = None
    waited_s: float = 0.0
    """For the answer to its announcement, before it started. This counts in its time, but in no step."""
    predicted_step_s: float | None = None
    """What that answer said."""

    @property
    def step_seconds(self) -> list[float]:
        return [end - start for start, end in pairwise([self.start_s, *self.step_ends_s])]

    @property
    def seconds(self) -> float:
        """Up to the last step that has ended."""
        return self.waited_s + sum(self.step_seconds)

    @property
    def finished(self) -> bool:
        return self.end_s is not None

    def begun_step_seconds(self, now_s: float) -> list[float]:
        """`step_seconds` and, unless the job has finished, the time so far of the step that is under way."""
        under_way_s = 0.0 if self.finished else now_s - (self.step_ends_s or [self.start_s])[-1]
        return self.step_seconds + [under_way_s] * (under_way_s > 0)

    def elapsed_s(self, now_s: float) -> float:
        return self.waited_s + sum(self.begun_step_seconds(now_s))

    def passed_s(self, step: int | None) -> float:
        """When it had done that many steps, or had finished. Infinite until then."""
        if step is not None and step <= len(self.step_ends_s):
            return self.step_ends_s[step - 1]
        return math.inf if self.end_s is None else self.end_s


@dataclass
class Record:
    arm: str
    seed: int
    seconds: float = 0.0
    jobs: dict[str, JobRecord] = field(default_factory=dict)
    onset_s: float | None = None
    """When the first background traffic began."""
    megabits: dict[str, list[float]] = field(default_factory=dict)
    """By kind of background traffic, the payload that arrived in each bin of time."""
    sending: dict[str, list[tuple[float, float | None]]] = field(default_factory=dict)
    """By kind of background traffic, when each stream began and was planned to stop. None is the end of the run."""
    events: list[Event] = field(default_factory=list)
    gaps: list[Gap] = field(default_factory=list)
    counts: dict[str, int] = field(default_factory=dict)
    series: dict[str, list[tuple[float, float]]] = field(default_factory=dict)
    failures: list[str] = field(default_factory=list)
    conditions: dict[str, Any] = field(default_factory=dict)
    """The congestion control, the datapath and how busy the processors were."""
    predicted: dict[str, JobRecord] = field(default_factory=dict)
    """The same jobs as the simulator predicts them."""

    def count(self, name: str, more: int = 1) -> None:
        self.counts[name] = self.counts.get(name, 0) + more

    def began(self, now_s: float, kind: str, pairs: int, seconds: float | None = None) -> None:
        """Traffic of that kind has started, for `seconds` or to the end. Probes do not count as background."""
        if kind != "probes":
            self.sending.setdefault(kind, []).append((now_s, now_s + seconds if seconds else None))
            self.onset_s = now_s if self.onset_s is None else self.onset_s
            self.events.append(Event(now_s, "onset", f"{kind} starts between {pairs} pair(s) of hosts"))

    def bins(self, kind: str) -> list[float]:
        """`megabits` for each whole bin of the run. After a flow's last report, nothing arrived."""
        count = int(self.seconds / BIN_S)
        return (self.megabits.get(kind, []) + [0.0] * count)[:count]

    def received(self, kind: str, from_s: float, to_s: float, megabits: float) -> None:
        """Spread what arrived evenly over that time."""
        bins = self.megabits.setdefault(kind, [])
        bins += [0.0] * (math.ceil(to_s / BIN_S) - len(bins))
        for i in range(int(from_s / BIN_S), math.ceil(to_s / BIN_S) if to_s > from_s else 0):
            bins[i] += megabits * (min(to_s, (i + 1) * BIN_S) - max(from_s, i * BIN_S)) / (to_s - from_s)
