"""The pictures of an experiment: what happened over time, and the arms side by side."""

import math
import textwrap
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from mirrorplane.experiments.metrics import metrics_of
from mirrorplane.experiments.record import BIN_S, Record
from mirrorplane.experiments.results import SIGNS, Results
from mirrorplane.experiments.scenario import Arm

STYLE: Any = {
    "text.parse_math": False,  # Names are the user's, and may hold dollar signs.
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.alpha": 0.25,
    "legend.frameon": False,
}
_WIDTH = 9.0
_MARKS: dict[str, tuple[str, Any]] = {
    "onset": ("background starts", ":"),
    "fault": ("fault", "-."),
    "rewire": ("rewire", "-"),
    "rollback": ("rollback", (0, (8, 2))),
    "repair": ("repair", "--"),
    "failure": ("failed change", (0, (4, 1, 1, 1, 1, 1))),
}

Draw = Callable[[Axes, Record, object], object]


def _colour(index: int) -> object:
    return colormaps["tab10"](index % 10)


def _steps(axes: Axes, record: Record, colour: object) -> None:
    for i, job in enumerate(record.jobs.values()):
        own = colour if len(record.jobs) == 1 else _colour(i)
        axes.stairs(job.step_seconds, [job.start_s, *job.step_ends_s], baseline=None, color=own, linewidth=1.8)
        if not job.finished and (seconds := job.begun_step_seconds(record.seconds)[len(job.step_ends_s) :]):
            axes.hlines(seconds, record.seconds - seconds[0], record.seconds, color=own, linewidth=1.8, linestyle=":")
            axes.annotate("unfinished", (record.seconds, seconds[0]), ha="right", va="top", fontsize=9)


def _throughput(kind: str, axes: Axes, record: Record, colour: object) -> None:
    mbps = np.array(record.bins(kind)) / BIN_S
    axes.stairs(mbps, np.arange(len(mbps) + 1) * BIN_S, baseline=None, color=colour, linewidth=1.8)


def _gaps(axes: Axes, record: Record, colour: object) -> None:
    lengths_ms = [1000 * (gap.to_s - gap.from_s) for gap in record.gaps]
    axes.plot([gap.from_s for gap in record.gaps], lengths_ms, ".", color=colour)
    if not record.gaps:
        axes.text(0.5, 0.5, "no probe was lost", transform=axes.transAxes, ha="center", backgroundcolor="white")


def _series(name: str, axes: Axes, record: Record, colour: object) -> None:
    axes.plot(*zip(*record.series.get(name, ()), strict=True), ".", color=colour)


def timelines(results: Results) -> Iterator[Figure]:
    """For each thing that was measured over time, a strip for each arm's first run, all on the same scales."""
    firsts = [records[0] for records in results.arms.values()]
    drawings: dict[str, Draw] = {}
    if any(record.jobs for record in firsts):
        drawings["Step time (s)"] = _steps
    for kind in ("tcp", "udp"):
        if any(kind in record.megabits or kind in record.sending for record in firsts):
            drawings[f"{kind.upper()} received (Mbit/s)"] = partial(_throughput, kind)
    if any("packets_sent" in record.counts for record in firsts):
        drawings["Gaps in the probes (ms)"] = _gaps
    drawings |= {name: partial(_series, name) for record in firsts for name in record.series}
    for label, draw in drawings.items():
        yield _strips(label, firsts, draw, results.scenario.arms)


def _strips(label: str, records: list[Record], draw: Draw, arms: Mapping[str, Arm]) -> Figure:
    figure = Figure(figsize=(_WIDTH, 1.3 + 1.05 * len(records) + 0.6 * (len(records) == 1)), layout="constrained")
    strips = figure.subplots(len(records), sharex=True, sharey=True, squeeze=False)[:, 0]
    legend = {}
    for i, (axes, record) in enumerate(zip(strips, records, strict=True)):
        draw(axes, record, _colour(i))
        axes.set_title(record.arm, loc="left", fontsize=10, fontweight="bold", pad=2)
        about = textwrap.shorten(arms[record.arm].description, 90)
        axes.set_title(about, loc="right", fontsize=9, color="dimgrey", pad=2)
        for kind, (name, style) in _MARKS.items():
            if times_s := [event.time_s for event in record.events if event.kind == kind]:
                look = {"color": "black", "linestyle": style, "linewidth": 1, "alpha": 0.8 if len(times_s) < 9 else 0.2}
                axes.vlines(times_s, 0, 1, transform=axes.get_xaxis_transform(), **look)
                legend[name] = Line2D([], [], color="black", linestyle=style, linewidth=1)
    strips[0].set_xlim(0, max(record.seconds for record in records) or 1)
    strips[0].set_ylim(0, 1.08 * strips[0].get_ylim()[1])
    strips[-1].set_xlabel("Time since the run began (s)")
    figure.supylabel(label, fontsize=10)
    if legend:
        figure.legend(legend.values(), legend.keys(), loc="outside upper right", ncols=len(legend))
    return figure


def comparison(results: Results) -> Figure | None:
    """A bar for each arm and metric, with its confidence interval. One that is only a bound is hatched."""
    metrics, arms = metrics_of(results.records), list(results.arms)
    if not metrics:
        return None
    figures = [results.estimates(arm) for arm in arms]
    columns = min(3, len(metrics))
    rows = math.ceil(len(metrics) / columns)
    figure = Figure(figsize=(_WIDTH, rows * (0.9 + 0.32 * len(arms))), layout="constrained")
    panels = figure.subplots(rows, columns, sharey=True, squeeze=False).flatten()
    for axes, (name, metric) in zip(panels, metrics.items(), strict=False):
        for i, own in enumerate(figures):
            if name in own:
                (value, low, high), bound = own[name]
                error = None if low is None or high is None else [[value - low], [high - value]]
                hatch = "//" if bound else None
                bars = axes.barh(i, value, xerr=error, color=_colour(i), capsize=3, height=0.7, hatch=hatch)
                if bound:
                    axes.bar_label(bars, [f"{SIGNS[bound]}{value:.3g}"], padding=2, fontsize=9)
                    axes.margins(x=0.25)
        axes.set_title(metric.title, loc="left", fontsize=10)
        axes.set_xlim(left=0)
        axes.grid(axis="y", visible=False)
    for axes in panels[len(metrics) :]:
        axes.remove()
    panels[0].set_yticks(range(len(arms)), arms)
    panels[0].set_ylim(len(arms) - 0.5, -0.5)
    return figure
