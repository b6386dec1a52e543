"""sFlow-RT's metric queries: `/metric`, `/dump` and `/table`. A flow definition's name is a metric too."""

import re
import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import cache
from typing import Any

from collector.agents import age_ms
from collector.flows import Source
from collector.store import Store
from netmodel.errors import InputError, unknown

MAX_METRICS = 64

Metric = dict[str, Any]
Rows = Mapping[Source, Mapping[str, Metric]]


def _quartile(index: int) -> Callable[[Sequence[float]], float]:
    return lambda values: statistics.quantiles(values, method="inclusive")[index] if values[1:] else values[0]


_SUMMARIES: dict[str, Callable[[Sequence[float]], float]] = {
    "sum": sum,
    "avg": statistics.fmean,
    "var": statistics.pvariance,
    "sdev": statistics.pstdev,
    "med": statistics.median,
    "q1": _quartile(0),
    "q2": _quartile(1),
    "q3": _quartile(2),
    "iqr": lambda values: _quartile(2)(values) - _quartile(0)(values),
}


def rows(
    store: Store, wanted: Callable[[str], bool], query: Mapping[str, str], now_s: float, asked: Sequence[str] = ("ALL",)
) -> Rows:
    """The metrics of each data source of the wanted agents. The query keeps sources such as `ifname=s1-*`.

    A metric is left out unless the query or one of the `asked` requests mentions it.
    """
    found: dict[Source, dict[str, Metric]] = {}
    needed = cache(lambda name: "ALL" in asked or name in query or any(name in request for request in asked))

    def put(source: Source, name: str, value: Any, updated_s: float, **more: Any) -> None:
        if needed(name) and wanted(source[0]):
            metric = _blank(source, name) | {"metricValue": value, "lastUpdate": age_ms(updated_s, now_s)}
            found.setdefault(source, {})[name] = metric | more

    for source, port in store.ports.items():
        for name, value in port.metrics.items():
            put(source, name, value, port.updated_s)
    for name, table in store.tables.items():
        for source, rates in table.largest(now_s) if needed(name) else ():
            top = [{"key": r.key, "value": r.value, "lastUpdate": age_ms(r.updated_s, now_s)} for r in rates]
            put(source, name, rates[0].value, rates[0].updated_s, topKeys=top)

    def kept(row: Mapping[str, Metric], name: str, patterns: str) -> bool:
        return name in row and any(fnmatchcase(str(row[name]["metricValue"]), p) for p in patterns.split(","))

    return {s: row for s, row in sorted(found.items()) if all(kept(row, *test) for test in query.items())}


def split(names: str) -> list[str]:
    listed = re.split("[,;]", names)
    if len(listed) > MAX_METRICS:
        raise InputError(f"past the limit of {MAX_METRICS} metrics in a request")
    return listed


def dump(found: Rows, names: Sequence[str]) -> list[Metric]:
    return [m for row in found.values() for name, m in row.items() if name in names or "ALL" in names]


def statistic(found: Rows, request: str) -> Metric:
    """For a request such as `ifinoctets`, `sum:ifinoctets` or `7.ifinoctets`."""
    prefix, _, name = request.rpartition(":")
    index, _, name = name.rpartition(".")
    if prefix not in ("", "max", "min", "any", *_SUMMARIES):
        raise unknown("statistic", prefix, ["max", "min", "any", *_SUMMARIES])
    metrics = [row[name] for source, row in found.items() if name in row and index in ("", str(source[1]))]
    result: Metric = {"metricName": request, "metricN": len(metrics)}
    if not metrics:
        return result
    ages, values = [m["lastUpdate"] for m in metrics], [m["metricValue"] for m in metrics]
    result |= {"lastUpdateMin": min(ages), "lastUpdateMax": max(ages)}
    if prefix not in _SUMMARIES:
        return (min if prefix == "min" else max)(metrics, key=_order) | result
    if any(isinstance(value, str) for value in values):
        raise InputError(f"{name} is text, and has no {prefix}")
    return result | {"metricValue": _SUMMARIES[prefix](values)}


def table(found: Rows, requests: Sequence[str]) -> list[list[Metric]]:
    """A row for each data source that has any of the metrics. `sort:ifinoctets:-10` keeps the ten largest."""
    sorts = [re.fullmatch(r"sort:([^:]+)(?::(-?)(\d{0,9}))?", request) for request in requests]
    names = [sort[1] if sort else request for sort, request in zip(sorts, requests, strict=True)]
    lines = [
        [row.get(name) or _blank(source, name) for name in names]
        for source, row in found.items()
        if any(name in row for name in names)
    ]
    for column, sort in enumerate(sorts):
        if sort:
            lines = _sorted(lines, column, descending=bool(sort[2]))[: int(sort[3]) if sort[3] else None]
    return lines


def _sorted(lines: Iterable[list[Metric]], column: int, descending: bool) -> list[list[Metric]]:
    filled = (line for line in lines if "metricValue" in line[column])
    return sorted(filled, key=lambda line: _order(line[column]), reverse=descending)


def _order(metric: Metric) -> tuple[bool, Any]:
    return isinstance(metric["metricValue"], str), metric["metricValue"]


def _blank(source: Source, name: str) -> Metric:
    return {"agent": source[0], "dataSource": str(source[1]), "metricName": name}
