"""Simulated time, which jumps from one event to the next."""

import heapq
import itertools
import math
from collections.abc import Callable


class Timeline:
    def __init__(self, now_s: float = 0.0) -> None:
        self.now_s = now_s
        self._events: list[tuple[float, int, Callable[[], object]]] = []
        self._order = itertools.count()

    def at(self, time_s: float, event: Callable[[], object]) -> None:
        """Events of the same time happen in the order in which they were added."""
        heapq.heappush(self._events, (max(time_s, self.now_s), next(self._order), event))

    def after(self, delay_s: float, event: Callable[[], object]) -> None:
        self.at(self.now_s + delay_s, event)

    def next_s(self) -> float:
        return self._events[0][0] if self._events else math.inf

    def run_until(self, time_s: float, done: Callable[[], object] = lambda: False) -> None:
        """Time stops early at the first event after which `done` holds."""
        while not done():
            if self.next_s() > time_s or not self._events:
                self.now_s = max(self.now_s, time_s) if time_s < math.inf else self.now_s
                return
            self.now_s, _, event = heapq.heappop(self._events)
            event()
