"""One step of the core: its time, and the actions that it collects."""

import math

from netmodel.control.actions import Action


class Step:
    """The time of one step, and what it has decided so far."""

    def __init__(self, now_s: float, last_id: int) -> None:
        self.now_s = now_s
        self.last_id = last_id
        self.wake_s = math.inf
        self.actions: list[Action] = []
        self.counts: list[tuple[str, int]] = []

    def new_id(self) -> int:
        """A number for a request, which its answer repeats. Later requests have higher ones."""
        self.last_id += 1
        return self.last_id

    def reached(self, time_s: float) -> bool:
        """Whether that time has come. If not, the core asks to be woken then."""
        if self.now_s >= time_s:
            return True
        self.wake_s = min(self.wake_s, time_s)
        return False

    def do(self, action: Action) -> None:
        self.actions.append(action)

    def count(self, counter: str, amount: int = 1) -> None:
        self.counts.append((counter, amount))

    def ms_since(self, time_s: float) -> float:
        return round((self.now_s - time_s) * 1000, 1)
