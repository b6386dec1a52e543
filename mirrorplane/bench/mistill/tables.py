"""The benchmark's results as tables to read."""

from collections.abc import Iterator
from typing import Any

from agents.routers.mistill.evaluation import CONTROLS
from mirrorplane.experiments.results.statistics import Interval

Table = tuple[str, list[str], list[list[object]]]
"""A title, the header and the rows."""

_QUALITY = ["Mistill (99% interval)", "ECMP", "delivered", "dropped at once"]


def tables(results: dict[str, Any]) -> Iterator[Table]:
    rows: list[list[object]]
    for policy, cases in results.get("routing", {}).items():
        title = f"{policy}: {'KL divergence' if policy == 'wcmp' else 'stretch'}"
        controls = [f"exact, {results['control_bits']}-bit {what}" for what in ("loads", "square roots")]
        rows = [[name, *_quality(one), *(_cell(one, prefix) for prefix in CONTROLS)] for name, one in cases.items()]
        yield title, ["loads", *_QUALITY, *controls], rows
    if speed := results.get("speed"):
        rows = [[policy, *times.values()] for policy, times in speed.items()]
        yield "inference on one core", ["policy", "all tables, ms", "a decision, us", "one path, ms"], rows
    if bits := results.get("bits"):
        rows = [[length, *_quality(found)] for length, found in bits.items()]
        yield "minmax: stretch by length of message", ["bits", *_QUALITY], rows
    if encoding := results.get("encoding"):
        rows = [[encoding["load_bits"], encoding["failure_only_bits"]]]
        yield "bits of a minmax message", ["follow a load", "follow failures alone"], rows
    if attention := results.get("attention"):
        header = ["attention", "cover found", "picks outside it", "most messages", "mean", *_QUALITY]
        rows = [
            [
                name,
                f"{one['cover_found']:.1%}",
                f"{one['outside_cover']:.1%}",
                one["most_messages"],
                f"{one['mean_messages']:.1f}",
                *_quality(one),
            ]
            for name, one in attention.items()
            if "delivered" in one
        ]
        yield "minmax: attention beside the edge cover", header, rows
    if schemes := results.get("addresses"):
        rows = [
            [name, f"{one['trained']:.4f}", f"{one['unseen']:.4f}", f"{one['unique']:.0%}"]
            for name, one in schemes.items()
        ]
        yield (
            "ECMP's ports from addresses alone: cross-entropy",
            ["addresses", "trained pairs", "unseen pairs", "distinct"],
            rows,
        )
    if protocol := results.get("protocol"):
        yield "a switch's agent: one decision, us", ["alone", "batched"], [list(protocol["decision"].values())]
        header = ["traffic", "most messages a link", "busiest link", "mean link", "paper's bound"]
        parts = ("busiest_link", "mean_link", "papers_bound")
        rows = [[r["traffic"], r["most_messages"], *(f"{r[p]:.3%}" for p in parts)] for r in protocol["overhead"]]
        yield "overhead at 10 Gbit/s, every millisecond", header, rows
        rows = [[row["period_ms"], row["age_ms"], *_quality(row)] for row in protocol["staleness"]]
        title = f"lcp: stretch by age, when a load lasts {protocol['load_lasts_ms']:g} ms"
        yield title, ["period, ms", "mean age, ms", *_QUALITY], rows


def _quality(found: dict[str, Any]) -> list[str]:
    shares = [f"{found[name]['value']:.4%}" if name in found else "-" for name in ("delivered", "dropped")]
    return [_cell(found, ""), _cell(found, "ecmp_", bounds=False), *shares]


def _cell(found: dict[str, Any], prefix: str, bounds: bool = True) -> str:
    """The stretch or KL divergence of the router whose measures start with `prefix`."""
    name, spec = ("kl", ".4f") if "kl" in found else ("stretch", ".3%")
    if not (one := found.get(prefix + name)):
        return "-"
    return format(Interval(one["value"], one["low"], one["high"]) if bounds else one["value"], spec)
