"""How the core stays pure: a step works on a copy of the state, and collects its actions in a `Step`."""

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, Self

if TYPE_CHECKING:
    from netmodel.control.actions import Action


ANSWER_LIMIT_S = 180.0
"""For routes, a plan or an admission. An answer that has not come by then counts as failed."""


class Part:
    """A piece of the state. Its methods may change its own attributes, dicts and sets, but no value inside those."""

    def copy(self) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__ = {
            name: value.copy() if type(value) in (dict, set) or isinstance(value, Part) else value
            for name, value in self.__dict__.items()
        }
        return twin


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

    def do(self, action: "Action") -> None:
        self.actions.append(action)

    def count(self, counter: str, amount: int = 1) -> None:
        self.counts.append((counter, amount))

    def ms_since(self, time_s: float) -> float:
        return round((self.now_s - time_s) * 1000, 1)


def listed(items: Iterable[object], most: int = 8) -> str:
    """Names for a message, cut short if there are many."""
    names = [str(item) for item in items]
    return " ".join(names[:most]) + (f" and {len(names) - most} more" if names[most:] else "")
