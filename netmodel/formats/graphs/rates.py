"""The rate of a graph's edges, under the names and in the units that other tools give it."""

import logging
import math
import re
from collections.abc import Sequence

from netmodel.errors import InputError
from netmodel.fabric.rates import MAX_MBPS, UNIT, in_mbps, unit_mbps
from netmodel.formats.graphs.graph import Attributes, Edge

log = logging.getLogger(__name__)

_RATE = re.compile(rf"([-+]?[\d.]+(?:e[-+]?\d+)?)\s*({UNIT})?", re.IGNORECASE)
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
        bare = unit_mbps("bps")
    return [in_mbps(number, unit or bare) or None for number, unit in rates]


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
    return None if unit is None else unit_mbps(str(unit).strip())
