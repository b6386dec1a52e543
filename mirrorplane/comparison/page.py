"""The page that can be sent on: one HTML file that needs nothing else."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from mirrorplane.comparison import answer
from mirrorplane.comparison.designs import KINDS, OWN
from mirrorplane.comparison.sweep import NEARLY_FULL_SPEED, Comparison, PricedDesign, choice
from mirrorplane.experiments.report import templates
from mirrorplane.experiments.report.charts import Axis
from mirrorplane.experiments.report.time_plots import colour

_SLOWEST_SHOWN = 1.5
_PHASES = {
    "0": "sending",
    "tp": "tensor parallelism",
    "cp": "context parallelism",
    "ep": "tokens to experts",
    "pp": "pipeline",
    "dp": "gradients",
    "ep_dp": "experts' gradients",
}


class CostCurve(NamedTuple):
    title: str
    colour: str
    points: list[tuple[float, float, PricedDesign]]
    """Across and down, in percent."""


class TimePart(NamedTuple):
    label: str
    seconds: float
    colour: str


def write_comparison(comparison: Comparison, folder: Path, command: str) -> Path:
    (folder / "comparison.json").write_text(json.dumps(comparison.to_json(), indent=1))
    across = Axis(0, 1.05 * answer.non_blocking(comparison).cost or 1)
    up = Axis(0.98, min(_SLOWEST_SHOWN, max(1.1, *(1.02 * offer.slowdown for offer in comparison.offers))))
    page = (
        templates(Path(__file__).parent)
        .get_template("comparison.html")
        .render(
            comparison=comparison,
            answer=answer,
            chosen=choice(comparison.offers),
            across=across,
            up=up,
            curves=_curves(comparison.offers, across, up),
            time_parts=_time_parts,
            longest_step_s=lambda offers, name: max(offer.steps_s[name] for offer in offers) or 1,
            command=command,
            NEARLY_FULL_SPEED=NEARLY_FULL_SPEED,
        )
    )
    (folder / "report.html").write_text(page, encoding="utf-8", errors="replace")
    return folder / "report.html"


def _curves(offers: Sequence[PricedDesign], across: Axis, up: Axis) -> list[CostCurve]:
    """Each has the designs of one kind than which no cheaper one is faster. Points may lie outside the chart."""
    kinds = [[offer for offer in offers if offer.design.kind == kind] for kind in KINDS]
    kinds += [[offer] for offer in offers if offer.design.kind == OWN]
    curves = []
    for number, own in enumerate(kinds):
        kept = [each for each in own if all(other.slowdown > each.slowdown for other in own if other.cost < each.cost)]
        points = [(across.beyond(each.cost), 100 - up.beyond(each.slowdown), each) for each in kept]
        curves += [CostCurve(own[0].design.title, colour(number), points)] if own else []
    return curves


def _time_parts(comparison: Comparison, name: str, phases_s: Sequence[float]) -> list[TimePart]:
    """They add up to the step. Sending that computing hides is taken from all phases alike."""
    job = comparison.jobs[name]
    computing_s = job.job.compute_s + job.job.overlap_s
    felt = (job.step_s(phases_s) - computing_s) / (sum(phases_s) or 1)
    parts = [TimePart("computing", computing_s, "#b8c0ca")]
    for number, (phase, seconds) in enumerate(zip(job.phases, phases_s, strict=True)):
        parts.append(TimePart(_PHASES.get(phase, phase), felt * seconds, colour(number)))
    return parts
