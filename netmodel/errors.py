"""The errors that users are meant to see."""

import difflib
from collections.abc import Iterable

from pydantic import ValidationError


class InputError(ValueError):
    """Something a user gave is wrong. The message names the cause; commands exit with status 2."""


class UserCodeError(RuntimeError):
    """A user's planner or router failed when asked. Unlike a refused plan, this ends a command or a simulation."""


def unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a name that is not one of `known`, with the likeliest intended ones."""
    names = list(known)
    if len(names) <= 12:
        return InputError(f"unknown {kind} {name!r}; choose from {', '.join(names) or 'none'}")
    close = difflib.get_close_matches(name, names)
    return InputError(f"unknown {kind} {name!r}" + (f"; did you mean {' or '.join(close)}?" if close else ""))


def explain(error: ValidationError) -> str:
    """pydantic's complaints as one line: each with its key and the value that was given."""
    faults = []
    for fault in error.errors()[:5]:
        key = ".".join(map(str, fault["loc"]))
        if fault["type"] == "extra_forbidden":
            faults.append(f"unknown key {key!r}")
        elif fault["type"] == "missing":
            faults.append(f"{key} is missing")
        elif fault["type"] == "too_long":
            faults.append(f"{key}: past the limit of {fault['ctx']['max_length']:,} entries".removeprefix(": "))
        elif fault["type"] == "value_error":
            faults.append(f"{key}: {fault['ctx']['error']}".removeprefix(": "))
        else:
            faults.append(f"{key}: {fault['msg']}, not {fault['input']!r:.60}".removeprefix(": "))
    return "; ".join(faults)
