"""Lists of hosts as Slurm and pdsh write them, such as `r[1-2]n[01-04,7],login`."""

from __future__ import annotations

import itertools
import math
import re

MAX_HOSTS = 16_384

_PATTERN = r"(?:[\w.-]|\[\d{1,9}(?:-\d{1,9})?(?:,\d{1,9}(?:-\d{1,9})?)*\])+"


def expand(host_list: str) -> list[str]:
    """The hosts, in the list's order. Commas or spaces part them."""
    if re.sub(_PATTERN, "", host_list).strip(", \t\r\n") or not host_list.strip():
        raise ValueError(f"{host_list!r:.80} is not a host list")
    hosts: list[str] = []
    for pattern in re.findall(_PATTERN, host_list):
        pieces = re.split(r"[][]", pattern)
        choices = []
        for place, piece in enumerate(pieces):
            choices.append(_numbers(piece) if place % 2 else [piece])
            _check_size(len(hosts) + math.prod(map(len, choices)))
        hosts += map("".join, itertools.product(*choices))
    return hosts


def _numbers(ranges: str) -> list[str]:
    numbers: list[str] = []
    for first, last in re.findall(r"(\d+)(?:-(\d+))?", ranges):
        span = range(int(first), int(last or first) + 1)
        if not span:
            raise ValueError(f"the range {first}-{last} of a host list runs backwards")
        _check_size(len(numbers) + len(span))
        numbers += (str(number).zfill(len(first)) for number in span)
    return numbers


def _check_size(count: int) -> None:
    if count > MAX_HOSTS:
        raise ValueError(f"a host list has at most {MAX_HOSTS:,} hosts")
