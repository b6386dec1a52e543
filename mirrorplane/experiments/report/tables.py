"""The page's tables. A wide one is dealt out over several, so that no column falls off a phone or a sheet of paper."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from mirrorplane.experiments.record import Record
from mirrorplane.experiments.results import metrics
from mirrorplane.experiments.results.experiment import Results
from mirrorplane.experiments.results.faults import fault_effects
from mirrorplane.experiments.results.metrics import Estimate, Metric
from mirrorplane.experiments.results.sweep import PointResults, SweepResults
from mirrorplane.experiments.results.verdict import contest, deciding_metric, ranking, too_few_steps
from mirrorplane.experiments.results.wording import figure, spread
from mirrorplane.experiments.scenarios.sweep import label

MAX_COLUMNS = 3
MAX_FAULTS = 20
"""Of each arm. The events list them all."""

COUNTS = {
    "rewires": "times that circuits were changed",
    "reroutes": "times that heavy flows were moved to other paths",
    "rollbacks": "rewires that were undone",
    "repairs": "changes of circuits that made up for a failure",
    "failed_changes": "changes of circuits that did not complete",
    "fallbacks": "times that a plain router stood in for the chosen one",
    "packets_sent": "probes, which are small numbered packets",
    "packets_lost": "probes that never arrived",
    "checks": "things that the scenario's driver verified",
    "unfinished_jobs": "jobs that were still running when their run ended",
    "unrecovered_runs": "runs in which the job stayed slow to the end",
    "unended_outages": "runs that ended while probes were still being lost",
    "missing_runs": "runs that were planned and not finished",
}


class Cell(NamedTuple):
    text: str
    remark: str = ""
    look: str = ""


class Grid(NamedTuple):
    corner: str
    columns: Sequence[str]
    rows: list[tuple[str, list[Cell]]]


def _grids(
    corner: str, rows: Iterable[str], columns: Sequence[str], cell: Callable[[str, str], Cell]
) -> Iterator[Grid]:
    names, pieces = list(rows), -(-len(columns) // MAX_COLUMNS)
    for piece in range(pieces):
        own = columns[len(columns) * piece // pieces : len(columns) * (piece + 1) // pieces]
        yield Grid(corner, own, [(name, [cell(name, column) for column in own]) for name in names])


def estimate_cell(found: Estimate | None) -> Cell:
    return Cell(figure(found), spread(found.interval)) if found else Cell("")


def jobs_by_arms(results: Results, metric_name: str) -> Iterator[Grid]:
    """`step_s` or `job_s`, for each job by itself. One job alone needs no such table."""

    def samples(name: str, record: Record) -> list[float]:
        if not (job := record.jobs.get(name)):
            return []
        return [job.elapsed_s(record.seconds)] if metric_name == "job_s" else metrics.median_step_s(job, record)

    def cell(name: str, arm: str) -> Cell:
        def unfinished(record: Record) -> bool:
            return name in record.jobs and not record.jobs[name].finished

        if reason := results.unlike(arm, metric_name):
            return Cell("not comparable", reason)
        metric = Metric(name, "s", "", partial(samples, name), censored=unfinished)
        own = estimate_cell(metrics.estimate(metric, arms[arm]))
        against = None if arm == results.baseline else contest(metric, arms[arm], arms.get(results.baseline, ()))
        if not against or results.unlike(results.baseline, metric_name):
            return own
        return Cell(own.text, f"{figure(against.factor)} times as fast", against.finding)

    arms, names = results.arms, dict.fromkeys(name for record in results.records for name in record.jobs)
    return _grids("Job", names, list(arms) if len(names) > 1 else [], cell)


def faults(results: Results) -> Grid:
    rows = []
    for arm, records in results.arms.items():
        for what, start_s, end_s, cost_s in fault_effects(records[0])[:MAX_FAULTS]:
            end = "not mended" if end_s is None else f"{end_s:.1f}"
            cost = "met no job" if cost_s is None else f"{cost_s:.1f}"
            rows.append((f"{arm}: {what}", [Cell(f"{start_s:.1f}"), Cell(end), Cell(cost)]))
    return Grid("Arm and fault", ["Start (s)", "End (s)", "Cost (s)"], rows)


def winners(sweep: SweepResults) -> Grid:
    """For each point and its jobs: the best arm, its lead over the next, and the cost of its fabric."""
    rows = [(f"{point.label}: {_jobs(point.results)}", _winner(point.results)) for point in sweep.begun]
    return Grid("Point and job", ["Winner", "Margin", "Cost"], rows)


def _jobs(results: Results) -> str:
    kinds = dict.fromkeys(job.kind or job.name or "job" for job in results.scenario.jobs)
    return ", ".join(kinds) or "no job"


def _winner(results: Results) -> list[Cell]:
    name = deciding_metric(results)
    ranked = ranking(results, name) if name else None
    if not ranked or not ranked.level or too_few_steps(results):
        return [Cell("none", "too few steps" if ranked and ranked.level else ""), Cell(""), Cell("")]
    best, origin = ranked.arms[0], results.origin
    lead = ranked.lead_over(ranked.behind[0]) if ranked.behind else None
    margin = Cell("")
    if lead:
        doubt = "" if lead.finding == "better" else ", not surely"
        margin = Cell(f"{figure(lead.factor)} times", f"over {ranked.behind[0]}{doubt}")
    cost = origin.cost(best)
    priced = Cell(f"{cost:,.0f}", origin.prices.currency) if cost is not None and origin.prices else Cell("")
    return [Cell(", ".join(ranked.level), ranked.shown(best) + ", a tie" * bool(ranked.level[1:])), margin, priced]


def counts(results: Results) -> Iterator[Grid]:
    totals = {arm: {"runs": len(records)} | results.counts(arm) for arm, records in results.arms.items()}
    keys = {heading(name): name for name in ("runs", *results.counted)}
    return _grids("Arm", totals, list(keys), lambda arm, title: Cell(f"{totals[arm].get(keys[title], 0):,}"))


def heading(name: str) -> str:
    return name.replace("_", " ").capitalize()


def bill(results: Results) -> Iterator[Grid]:
    """What each arm's fabric is made of, and what that costs."""

    def cell(arm: str, column: str) -> Cell:
        fabric, cost, base = origin.fabrics[arm], origin.cost(arm) or 0, origin.cost(results.baseline)
        if column == "Fabric":
            return Cell(fabric.name.partition("@")[0], f"{fabric.link_mbps:g} Mbit/s")
        if column.startswith("Cost"):
            return Cell(f"{cost:,.0f}", f"{cost / base:.0%} of the baseline" if base else "")
        return Cell(f"{fabric.switch_ports:,}", f"and {fabric.ocs_ports:,} of an OCS" * bool(fabric.ocs_ports))

    origin = results.origin
    columns = ["Fabric", "Switch ports", f"Cost ({origin.prices and origin.prices.currency})"]
    return _grids("Arm", results.arms, columns, cell)


def settings(results: Results) -> tuple[dict[str, str], dict[str, dict[str, str]]]:
    """Those that all arms share, and each arm's others."""
    arms = {arm: results.origin.arm_settings.get(arm, {}) for arm in results.arms}
    first = next(iter(arms.values()))
    shared = [key for key in first if all(own.get(key) == first[key] for own in arms.values())]
    others = {arm: {key: _typed(value) for key, value in own.items() if key not in shared} for arm, own in arms.items()}
    return {key: _typed(first[key]) for key in shared}, {arm: own for arm, own in others.items() if own}


def _typed(value: Any) -> str:
    if isinstance(value, list | tuple):
        return ", ".join(map(str, value)) or "unset"
    return "unset" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def contests(sweep: SweepResults, arm: str) -> Iterator[Grid]:
    """The arm against the baseline at each point: the last key across, and the others down."""
    *others, last = sweep.points[0].values
    places: dict[tuple[str, str], PointResults] = {}
    for point in sweep.points:
        values = {key: point.values[key] for key in others}
        places[label(values) if others[1:] else "".join(values.values()), point.values[last]] = point

    def cell(row: str, column: str) -> Cell:
        point = places[row, column]
        if not (found := point.against_baseline(arm)):
            return Cell("no ratio" if arm in point.results.arms else "not run")
        word = {"better": "wins", "worse": "loses", "tie": "ties", "ahead": "leads", "behind": "trails"}[found.finding]
        return Cell(f"{figure(found.factor)} {word}", spread(found.factor.interval), found.finding)

    rows, columns = (list(dict.fromkeys(place[i] for place in places)) for i in (0, 1))
    return _grids(last if not others else "" if others[1:] else others[0], rows, columns, cell)
