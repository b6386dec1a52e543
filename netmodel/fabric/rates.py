"""Rates as people write them: a number of Mbit/s, or one with its unit, as in `400G` or `10 Gbit/s`."""

import re

from netmodel.errors import InputError

MAX_MBPS = 1e7

UNIT = r"(?:([kmgt]?)(?:bps|b/s|bits?(?:/s(?:ec)?)?)|([kmgt])(?:be?)?)"
IN_A_NAME = r"\d{1,9}(?:\.\d+)?(?:[kmgt](?:bps|bit|be?)?)?"
"""A rate after the `@` of a fabric's name, in lower case."""

_MBPS = {"": 1e-6, "k": 1e-3, "m": 1.0, "g": 1e3, "t": 1e6}


def read_mbps(text: str) -> float:
    found = re.fullmatch(
        r"\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)\s*(.*?)\s*", text.replace("_", ""), re.IGNORECASE
    )
    if not found:
        raise InputError(f"{text!r:.40} is not a rate; give a number of Mbit/s, or one with its unit, as in 400G")
    number, unit = found.groups()
    return in_mbps(float(number), unit_mbps(unit) if unit else 1)


def unit_mbps(unit: str) -> float:
    found = re.fullmatch(UNIT, unit, re.IGNORECASE)
    if not found:
        raise InputError(f"{unit!r:.40} is not a unit of rate; use bps, kbps, Mbps, Gbps or Tbps")
    in_bytes = unit.endswith(("B/s", "Bps"))
    return _MBPS[(found[1] or found[2] or "").lower()] * (8 if in_bytes else 1)


def in_mbps(number: float, unit_mbps: float) -> float:
    """Without the last digit's error, by which 155e6 bit/s would not be 155 Mbit/s."""
    return number if unit_mbps == 1 else float(f"{number * unit_mbps:.15g}")
