"""How the core stays pure: a step works on a copy of the state."""

from collections.abc import Iterable
from typing import Self

ANSWER_LIMIT_S = 180.0
"""For routes, a plan or an admission. An answer that has not come by then counts as failed."""

_COPIED: set[type] = {dict, set}


class Part:
    """A piece of the state. Its methods may change its own attributes, dicts and sets, but no value inside those."""

    def __init_subclass__(cls) -> None:
        _COPIED.add(cls)

    def copy(self) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__ = attributes = self.__dict__.copy()
        for name, value in self.__dict__.items():
            if type(value) in _COPIED:
                attributes[name] = value.copy()
        return twin


def listed(items: Iterable[object], most: int = 8) -> str:
    """Names for a message, cut short if there are many."""
    names = [str(item) for item in items]
    return " ".join(names[:most]) + (f" and {len(names) - most} more" if names[most:] else "")
