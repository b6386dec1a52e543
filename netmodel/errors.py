"""The errors that users are meant to see."""

import difflib
import re
from collections.abc import Iterable

from pydantic import ValidationError

MAX_FAULTS = 5
"""In one message."""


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


def explain(error: ValidationError, secret: bool = False) -> str:
    """pydantic's complaints as one line: each with its key and, unless that may be `secret`, its value."""
    faults = []
    for fault in error.errors()[:MAX_FAULTS]:
        key = ".".join(map(str, fault["loc"]))
        if fault["type"] == "extra_forbidden":
            # Without a space after its colon, a key takes in its value.
            faults.append(f"unknown key {re.split(r'[^A-Za-z0-9_.-]', key)[0] if secret else key!r:.80}")
        elif fault["type"] == "model_type":
            given = "" if secret else f", not {fault['input']!r:.60}"
            faults.append(f"{key}: keys with values are expected, as in `key: value`{given}".removeprefix(": "))
        elif fault["type"] == "missing":
            faults.append(f"{key} is missing")
        elif fault["type"] == "too_long":
            faults.append(f"{key}: past the limit of {fault['ctx']['max_length']:,} entries".removeprefix(": "))
        elif fault["type"] == "value_error":
            faults.append(f"{key}: {fault['ctx']['error']}".removeprefix(": "))
        else:
            given = "" if secret else f", not {fault['input']!r:.60}"
            faults.append(f"{key}: {fault['msg']}{given}".removeprefix(": "))
    return "; ".join(faults)
