"""The rate of a graph's edges, under the names and in the units that other tools give it."""

import logging
import math
import re
from collections.abc import Sequence

from netmodel.errors import InputError
from netmodel.formats.graphs.graph import Attributes, Edge

MAX_MBPS = 1e7

log = logging.getLogger(__name__)

_MBPS = {"": 1e-6, "k": 1e-3, "m": 1.0, "g": 1e3, "t": 1e6}
_UNIT = r"(?:([kmgt]?)(?:bps|b/s|bits?(?:/s(?:ec)?)?)|([kmgt])(?:be?)?)"
_RATE = re.compile(rf"([-+]?[\d.]+(?:e[-+]?\d+)?)\s*({_UNIT})?", re.IGNORECASE)
_KEY = re.compile(r"(?:link)?(?:bw|bandwidth|capacity|cap|speed|rate)?([kmgt]?bps)?")
_LABELS = ("linklabel", "label")


def edge_rates(edges: Sequence[Edge], graph: Attributes) -> list[float | None]:
    """In Mbit/s, or None where an edge gives none. Keys are in lower case, with only their letters and digits."""
    rates = []
    for edge in edges:
        try:
            rates.append(_rate(edge.attributes, graph.get("capacityunit")))
        except InputError as error:
            raise InputError(f"edge {edge.source}-{edge.target}: {error}") from None
    bare = 1.0
    if (highest := max((number for number, unit in rates if unit is None), default=0)) > MAX_MBPS:
        log.warning(f"A capacity of {highest:g} cannot be Mbit/s, so all are read as bit/s. Set capacity_unit if not.")
        bare = _MBPS[""]
    return [_times(number, unit or bare) or None for number, unit in rates]


def _times(number: float, scale: float) -> float:
    """Without the last digit's error, by which 155e6 bit/s would not be 155 Mbit/s."""
    return number if scale == 1 else float(f"{number * scale:.15g}")


def _rate(attributes: Attributes, usual_unit: object) -> tuple[float, float | None]:
    """A number, 0 if there is none, and the Mbit/s in its unit if that is known."""
    keys = [("linkspeedraw", "bps")] * ("linkspeedraw" in attributes)  # The Topology Zoo's.
    named = [(key, found[1]) for key in attributes if key and (found := _KEY.fullmatch(key))]
    for key, in_key in keys + sorted(named, key=lambda pair: pair[1] is None):
        value = attributes[key]
        unit = in_key or attributes.get(f"{key}units") or attributes.get(f"{key}unit") or usual_unit
        if not (found := _RATE.fullmatch(str(value).strip())) or not 0 <= (number := _number(found[1])) < math.inf:
            raise InputError(f"{key} is {value!r:.40}; give a number of Mbit/s, or one with its unit, as in 10 Gbit/s")
        if number:
            return number, _scale(found[2] or unit)
    for key in _LABELS:
        if (found := _RATE.fullmatch(str(attributes.get(key)).strip())) and found[2] and _number(found[1]) > 0:
            return _number(found[1]), _scale(found[2])
    return 0.0, 1.0


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan


def _scale(unit: object) -> float | None:
    if unit is None:
        return None
    if not (found := re.fullmatch(_UNIT, text := str(unit).strip(), re.IGNORECASE)):
        raise InputError(f"{unit!r:.40} is not a unit of rate; use bps, kbps, Mbps, Gbps or Tbps")
    in_bytes = text.endswith(("B/s", "Bps"))
    return _MBPS[(found[1] or found[2] or "").lower()] * (8 if in_bytes else 1)
