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
_LABELS = ("linklabel", "label", "linktype")

_TIMES = r"(?<![\w.,])(?:(?P<times>\d{1,3})\s*[x*]\s*)?"
_NUMBER = r"\d{1,12}(?:\.\d{1,9}|,\d{1,2})?"
_LABELLED_RATE = re.compile(
    rf"{_TIMES}(?P<number>{_NUMBER})\s*(?:(?:-|to)\s*{_NUMBER}\s*)?(?P<unit>{UNIT})(?:e|ige)?\b", re.IGNORECASE
)
_LABELLED_LINE = re.compile(
    rf"{_TIMES}(?P<line>(?:oc|stm)[- ]?(?P<level>\d{{1,3}})|(?:ds|t|e)-?[13]|gige|gbe|ge|fe)c?\b", re.IGNORECASE
)
_LINES = {"oc": 51.84, "stm": 155.52, "ds1": 1.544, "t1": 1.544, "ds3": 44.736, "t3": 44.736, "e1": 2.048, "e3": 34.368}
_LINES |= {"fe": 100.0, "ge": 1000.0, "gbe": 1000.0, "gige": 1000.0}
"""Their Mbit/s. SONET's and SDH's are times their level."""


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
        if mbps := _labelled_mbps(str(attributes.get(key, ""))[:200]):
            return mbps, 1.0
    return 0.0, 1.0


def _labelled_mbps(label: str) -> float:
    """0 if the label gives no rate. Of a range, it is the lower end."""
    if found := _LABELLED_RATE.search(label):
        mbps = in_mbps(float(found["number"].replace(",", ".")), unit_mbps(found["unit"]))
    elif found := _LABELLED_LINE.search(label):
        line = re.sub(r"\W", "", found["line"].lower())
        mbps = _LINES.get(line) or in_mbps(int(found["level"]), _LINES[line.rstrip("0123456789")])
    else:
        return 0.0
    return mbps * int(found["times"] or 1)


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan


def _scale(unit: object) -> float | None:
    return None if unit is None else unit_mbps(str(unit).strip())
