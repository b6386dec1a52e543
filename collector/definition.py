"""Flow definitions as sFlow-RT takes them, and the language of their filters."""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any, Literal

from pydantic import Field, field_validator

from collector.packet import KEYS, POSITIONS, Packet
from netmodel.errors import InputError, unknown
from netmodel.formats.documents import Checked

MAX_FILTER_DEPTH = 16

Filter = Callable[[Packet], bool]

_TEST = re.compile(r"""(\w+)\s*(!?[=~])\s*((?:"[^"]*"|'[^']*'|[^&|()"'])+)""")
_VALUE = re.compile(r""""([^"]*)"|'([^']*)'|([^,\s]+)""")


class Definition(Checked):
    keys: str | None = Field(None, max_length=1024)
    value: Literal["bytes", "frames"]
    filter: str | None = Field(None, max_length=4096)
    t: float = 2.0  # The smoothing time, in seconds.
    n: int = 5  # How many of each data source's largest flows are shown.
    fs: str = Field(",", min_length=1, max_length=16)
    log: bool = False
    flowStart: bool = False
    activeTimeout: float = Field(60.0, gt=0)

    @property
    def key_names(self) -> list[str]:
        return [_key(name.strip()) for name in self.keys.split(",")] if self.keys else []

    @field_validator("t")
    @classmethod
    def _clamp_t(cls, t: float) -> float:
        return min(max(t, 0.2), 600.0)

    @field_validator("n")
    @classmethod
    def _clamp_n(cls, n: int) -> int:
        return min(max(n, 5), 20)


def _key(name: str) -> str:
    if name not in KEYS:
        raise unknown("flow key", name, KEYS)
    return name


def compile_filter(text: str) -> Filter:
    """From text such as `ipprotocol=6,17&(ipsource~'10\\.1\\..*'|vlan!=0)`. `&` binds tighter than `|`."""
    test, rest = _joined(text, "|", 0)
    if rest:
        raise InputError(f"filter: unexpected {rest!r:.40}")
    return test


def _joined(text: str, operator: str, depth: int) -> tuple[Filter, str]:
    """The terms that the operator joins at the start of the text, and the text that is left."""
    terms, rest = [], operator + text
    while rest.startswith(operator):
        term, rest = _joined(rest[1:], "&", depth) if operator == "|" else _term(rest[1:].lstrip(), depth)
        terms.append(term)
    combine = any if operator == "|" else all
    return terms[0] if len(terms) == 1 else lambda packet: combine(term(packet) for term in terms), rest


def _term(text: str, depth: int) -> tuple[Filter, str]:
    if text.startswith("("):
        if depth == MAX_FILTER_DEPTH:
            raise InputError(f"filter: past the limit of {MAX_FILTER_DEPTH} nested brackets")
        inner, rest = _joined(text[1:], "|", depth + 1)
        if not rest.startswith(")"):
            raise InputError("filter: a bracket is not closed")
        return inner, rest[1:].lstrip()
    if not (found := _TEST.match(text)):
        raise InputError(f"filter: expected key=value at {text!r:.40}")
    name, operator = _key(found[1]), found[2]
    values = ["".join(groups) for groups in _VALUE.findall(found[3])]
    try:
        patterns = [re.compile(v if "~" in operator else re.escape(v), re.IGNORECASE) for v in values]
    except (re.error, RecursionError, OverflowError) as error:
        raise InputError(f"filter: bad pattern in {found[0]!r:.60}: {error}") from None

    @lru_cache(maxsize=1024)
    def passes(value: Any) -> bool:
        matched = value is not None and any(pattern.fullmatch(KEYS[name](value)) for pattern in patterns)
        return matched != operator.startswith("!")

    position = POSITIONS[name]
    return lambda packet: passes(packet[position]), text[found.end() :]
