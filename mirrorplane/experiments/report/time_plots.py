"""What happened over time, as lines and marks. The page and `timeline.png` both draw these."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Literal, NamedTuple

from mirrorplane.experiments.record import BIN_S, Record
from mirrorplane.experiments.results.experiment import Results

COLOURS = ("#1f6fb2", "#d9730d", "#2a8c4a", "#c4362c", "#7d55b0", "#8c564b", "#c2479b", "#5f6b78", "#8a8c12", "#0e93a6")

MARKS: dict[str, tuple[str, tuple[int, ...]]] = {
    "onset": ("background starts", (1, 3)),
    "fault": ("fault", (6, 2, 1, 2)),
    "mended": ("fault ends", (2, 2)),
    "rewire": ("rewire", (1, 0)),
    "rollback": ("rollback", (10, 3)),
    "repair": ("repair", (4, 3)),
    "failure": ("failed change", (4, 1, 1, 1, 1, 1)),
}
"""The kinds of event that get a vertical line, each with its name and dashes."""

Points = Sequence[tuple[float, float]]


class Curve(NamedTuple):
    points: Points
    style: Literal["line", "dots", "unfinished"] = "line"
    colour: str = COLOURS[0]


class Strip(NamedTuple):
    """One arm's first run."""

    arm: str
    curves: list[Curve]
    marks: dict[str, list[float]]
    remark: str


class TimePlot(NamedTuple):
    """Its strips share their scales."""

    title: str
    strips: list[Strip]
    end_s: float
    least: float
    most: float
    jobs: Mapping[str, str]
    """The colour of each job, if the lines are of several."""

    @property
    def marks(self) -> list[str]:
        return [kind for kind in MARKS if any(kind in strip.marks for strip in self.strips)]


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def time_plots(results: Results) -> Iterator[TimePlot]:
    firsts = [records[0] for records in results.arms.values()]
    if names := list(dict.fromkeys(name for record in firsts for name in record.jobs)):
        jobs = dict(zip(names, COLOURS, strict=False)) if 1 < len(names) <= len(COLOURS) else {}
        title = "Step time (s)" + f", a line for each of {len(names)} jobs" * (len(names) > len(COLOURS))
        plot = _plot(title, firsts, partial(_steps, jobs), "no step ended", jobs)
        yield plot._replace(strips=[strip._replace(remark=_remark(results, strip)) for strip in plot.strips])
    for kind in ("tcp", "udp"):
        if any(kind in record.megabits or kind in record.sending for record in firsts):
            yield _plot(f"{kind.upper()} received (Mbit/s)", firsts, partial(_throughput, kind), "none was sent")
    if any("packets_sent" in record.counts for record in firsts):
        title = "Gaps in the probes (ms)" + ", as the simulator assumes them" * results.simulated
        yield _plot(title, firsts, _gaps, "no probe was lost")
    for name in dict.fromkeys(name for record in firsts for name in record.series):
        yield _plot(name, firsts, partial(_series, name), "not measured")


def _remark(results: Results, strip: Strip) -> str:
    """A strip that ends early must not be taken for a quick one."""
    remarks = results.unlike(strip.arm, "job_s"), strip.remark, results.scenario.arms[strip.arm].description
    return "; ".join(filter(None, remarks))


def _plot(
    title: str, records: list[Record], curves: Callable[[Record], list[Curve]], empty: str, jobs: Mapping[str, str] = {}
) -> TimePlot:
    strips = []
    for record in records:
        own = [curve for curve in curves(record) if curve.points]
        marks = {kind: times for kind in MARKS if (times := [e.time_s for e in record.events if e.kind == kind])}
        unfinished = any(curve.style == "unfinished" for curve in own)
        strips.append(Strip(record.arm, own, marks, "a dotted step never ended" * unfinished if own else empty))
    values = [0.0, *(value for strip in strips for curve in strip.curves for _, value in curve.points)]
    return TimePlot(title, strips, max(r.seconds for r in records) or 1, min(values), 1.08 * max(values) or 1, jobs)


def _stairs(edges_s: Sequence[float], values: Sequence[float]) -> Points:
    return [(time_s, value) for i, value in enumerate(values) for time_s in edges_s[i : i + 2]]


def _steps(colours: Mapping[str, str], record: Record) -> list[Curve]:
    curves = []
    for name, job in record.jobs.items():
        own, edges_s = colours.get(name, COLOURS[0]), [job.start_s, *job.step_ends_s]
        under_way = job.begun_step_seconds(record.seconds)[len(job.step_ends_s) :]
        curves.append(Curve(_stairs(edges_s, job.step_seconds), "line", own))
        curves.append(Curve(_stairs([edges_s[-1], record.seconds], under_way), "unfinished", own))
    return curves


def _throughput(kind: str, record: Record) -> list[Curve]:
    mbps = [megabits / BIN_S for megabits in record.bins(kind)]
    sent = kind in record.megabits or kind in record.sending
    return [Curve(_stairs([i * BIN_S for i in range(len(mbps) + 1)], mbps))] * sent


def _gaps(record: Record) -> list[Curve]:
    return [Curve([(gap.from_s, 1000 * (gap.to_s - gap.from_s)) for gap in record.gaps], "dots")]


def _series(name: str, record: Record) -> list[Curve]:
    return [Curve(record.series.get(name, ()), "dots")]
