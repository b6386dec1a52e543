"""An experiment's results: the table, `results.json` and the CSV files."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, field
from itertools import zip_longest
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from mirrorplane.experiments.record import BIN_S, JobRecord, Record
from mirrorplane.experiments.results import metrics
from mirrorplane.experiments.results.metrics import METRICS, Estimate, Metric, first_job, metrics_of, onset_step
from mirrorplane.experiments.results.origin import Origin
from mirrorplane.experiments.results.statistics import Interval
from mirrorplane.experiments.results.wording import figure, spread
from mirrorplane.experiments.scenarios.scenario import DECISIONS, Scenario
from mirrorplane.simulation.equipment import CARRIER_S
from mirrorplane.spreadsheet import write_csv

FORMAT = 1
_ORIGIN = TypeAdapter(Origin)
_CHANGES = {
    "rewire": "rewires",
    "reroute": "reroutes",
    "rollback": "rollbacks",
    "repair": "repairs",
    "failure": "failed_changes",
}
"""The kinds of journal entry that changed routes or circuits, or tried to, and the names of their counts."""

_CENSORED: dict[str, tuple[Callable[[Record], int], str]] = {
    "unfinished_jobs": (metrics.unfinished_jobs, "a job did not finish"),
    "unrecovered_runs": (metrics.never_recovered, "the job never recovered"),
    "unended_outages": (metrics.ended_in_outage, "an outage never ended"),
}
"""What a run can end in the middle of: the name of its count, how to count it, and how the notes put it."""


@dataclass
class Results:
    TABLES = ("summary", "steps", "events", "gaps", "series")
    SUMMARY = ("arm", "metric", "value", "low", "high", "bound")

    scenario: Scenario
    simulated: bool
    records: list[Record] = field(default_factory=list)
    folder: Path | None = None
    error: str | None = None
    """What stopped the experiment before its last run had ended."""
    origin: Origin = field(default_factory=Origin)
    warnings: list[str] = field(default_factory=list)
    stopped_short: bool = False
    """For a file of an earlier release, which does not list the arms that never ran."""

    @property
    def planned(self) -> int:
        return len(self.scenario.arms) * self.scenario.repeats

    @property
    def complete(self) -> bool:
        return len(self.records) >= self.planned and not self.stopped_short

    @property
    def metrics(self) -> dict[str, Metric]:
        return metrics_of(self.records)

    @property
    def compares_fabrics(self) -> bool:
        return bool(self.origin.fabrics) and any(arm.fabric for arm in self.scenario.arms.values())

    @property
    def has_faults(self) -> bool:
        return any(event.kind == "fault" for record in self.records for event in record.events)

    @property
    def arms(self) -> dict[str, list[Record]]:
        """The runs of each arm that has any."""
        runs = defaultdict(list)
        for record in self.records:
            runs[record.arm].append(record)
        return {arm: runs[arm] for arm in self.scenario.arms if arm in runs}

    @property
    def baseline(self) -> str:
        return self.scenario.baseline or next(iter(self.scenario.arms))

    @property
    def failures(self) -> list[str]:
        return [f"{record.arm}, seed {record.seed}: {text}" for record in self.records for text in record.failures]

    def counts(self, arm: str) -> dict[str, int]:
        """Totals over the arm's runs."""
        totals, records = Counter(dict.fromkeys(_CHANGES.values(), 0)), self.arms[arm]
        for record in records:
            totals.update(_CHANGES[event.kind] for event in record.events if event.kind in _CHANGES)
            totals.update(record.counts)
        censored = {name: sum(map(count, records)) for name, (count, _) in _CENSORED.items()}
        return dict(totals) | censored | {"missing_runs": max(0, self.scenario.repeats - len(records))}

    def figures(self, arm: str) -> dict[str, Interval]:
        """Each metric, and as `NAME_ratio` its value over the baseline arm's. `estimates` says which are bounds."""
        return {name: found.interval for name, found in self.estimates(arm).items()}

    def estimates(self, arm: str) -> dict[str, Estimate]:
        """`figures`, each with its `bound`: "at least" or "at most" where a run ended too soon to show more."""
        arms = self.arms
        found = {}
        for name, metric in metrics_of(arms[arm]).items():
            found[name] = metrics.estimate(metric, arms[arm])
            alike = not metric.by_length or self.length(arm) == self.length(self.baseline)
            if metric.compared and alike and arm != self.baseline:
                found[f"{name}_ratio"] = metrics.ratio(metric, arms[arm], arms.get(self.baseline, ()))
        return {name: estimate for name, estimate in found.items() if estimate}

    def length(self, arm: str) -> tuple[int, ...]:
        """The steps that each of its jobs is to run."""
        return tuple(self.scenario.arms[arm].steps or job.steps or self.scenario.steps for job in self.scenario.jobs)

    def unlike(self, arm: str, name: str) -> str:
        """Why the arm's figure for that metric must not stand beside the others', if it must not."""
        lengths = Counter(map(self.length, self.arms))
        usual, own = max(lengths, key=lambda one: (lengths[one], one)), self.length(arm)
        odd = name in METRICS and METRICS[name].by_length and own != usual
        return f"ran {sum(own):,} steps, not {sum(usual):,}" if odd else ""

    def is_reference(self, arm: str) -> bool:
        """Whether it is spared the background traffic that other arms meet."""
        background = any(traffic.kind != "probes" for traffic in self.scenario.traffic)
        return background and not self.scenario.arms[arm].background

    def assumed(self, name: str) -> bool:
        """Whether the metric only echoes the simulator's constants."""
        return self.simulated and name in ("gap_ms", "loss_pct")

    def cell(self, arm: str, name: str, intervals: bool = True) -> str:
        return self._cell(arm, name, self.estimates(arm).get(name), intervals)

    def _cell(self, arm: str, name: str, found: Estimate | None, intervals: bool) -> str:
        if found is None:
            return "-"
        if reason := self.unlike(arm, name):
            return reason
        if name == "recovery_s" and all(map(metrics.never_recovered, self.arms[arm])):
            return "never"
        remark = "assumed" if self.assumed(name) else spread(found.interval) * intervals
        return figure(found) + f" ({remark})" * bool(remark)

    def table(self, intervals: bool = True) -> tuple[list[str], list[list[str]]]:
        """A header, and a row for each arm."""
        figures = {arm: self.estimates(arm) for arm in self.arms}
        counts = {arm: self.counts(arm) for arm in self.arms}
        columns = {"Arm": list(self.arms)}
        if self.compares_fabrics and self.origin.prices:
            columns[f"Cost ({self.origin.prices.currency})"] = [f"{self.origin.cost(arm):,.0f}" for arm in self.arms]
        for name, metric in self.metrics.items():
            for key, title in ((name, metric.title), (f"{name}_ratio", f"/ {self.baseline}")):
                if any(key in own for own in figures.values()):
                    cells = [self._cell(arm, key, own.get(key), intervals) for arm, own in figures.items()]
                    columns[f"{key}\n{title}"] = cells
        for name in self.counted:
            columns[name.replace("_", " ").capitalize()] = [f"{own.get(name, 0):,}" for own in counts.values()]
        return [key.split("\n")[-1] for key in columns], [list(row) for row in zip(*columns.values(), strict=True)]

    @property
    def counted(self) -> list[str]:
        """The counts that are worth showing."""
        counts = [self.counts(arm) for arm in self.arms]
        names = dict.fromkeys(name for own in counts for name in own)
        return [name for name in names if name == "packets_lost" or any(own.get(name) for own in counts)]

    @property
    def where(self) -> str:
        if self.simulated or not self.records:
            return "Simulated" if self.simulated else "Live"
        conditions = self.records[0].conditions
        return f"Live ({conditions.get('datapath')} datapath, TCP {conditions.get('congestion_control')})"

    @property
    def sampling(self) -> str:
        first, repeats = self.scenario.seed, self.scenario.repeats
        seeds = f"seed {first}" + f" to {first + repeats - 1}" * (repeats > 1)
        if all(len(records) < 2 for records in self.arms.values()):
            return f"{seeds}. One run of each arm gives no interval; use --repeats."
        return f"{seeds}. Figures are means over runs, with intervals at 95%. Counts are totals."

    def notes(self) -> list[str]:
        """What a reader of the table should know about how it was made."""
        fabric = f"the hosts of {self.scenario.fabric}" if self.compares_fabrics else self.scenario.fabric
        stopped = [f"The experiment stopped early: {self.error}"] * bool(self.error)
        return [f"{self.where} on {fabric}, {self.sampling}", *self.caveats(), *stopped, *self.warnings]

    def caveats(self) -> list[str]:
        scenario, notes = self.scenario, self._censored_notes()
        if any(map(self.assumed, self.metrics)):
            notes.append(
                f"Gaps and losses are not measured. The simulator assumes a failure shows in {1000 * CARRIER_S:g} ms."
            )
        if any(job.kind == "dml" and not job.data and not self.simulated for job in scenario.jobs):
            notes.append("The CNN trained on generated images of CIFAR-10's shape; --data DIR reads the real ones.")
        notes += [f"{arm} ran {own.steps} steps." for arm, own in scenario.arms.items() if own.steps]
        if spraying := [arm for arm, own in scenario.arms.items() if own.spray]:
            notes.append(f"Perfect load balancing is assumed, and not computed, for: {', '.join(spraying)}.")
        if self.compares_fabrics and any(not f.target for f in scenario.faults if f.kind in ("link", "switch")):
            notes.append("What fails is drawn on each arm's own fabric, so it differs between them.")
        if limited := dict.fromkeys(record.arm for record in self.records if record.conditions.get("cpu_limited")):
            notes.append(f"The processors were saturated, and may have set the pace, in: {', '.join(limited)}.")
        if not self.complete:
            planned = f"of {self.planned}" if len(self.records) < self.planned else "of the"
            notes.append(f"Only {len(self.records)} {planned} runs were finished, and the figures are theirs alone.")
        return notes

    def _censored_notes(self) -> list[str]:
        notes = [
            f"{arm}: {text} in {runs} of {len(records)} run(s)."
            for arm, records in self.arms.items()
            for count, text in _CENSORED.values()
            if (runs := sum(count(record) > 0 for record in records))
        ]
        return notes and [*notes, "Such runs count with the time that had passed, so a figure after > or < is a bound."]

    def document(self) -> dict[str, Any]:
        """The content of `results.json`."""
        scenario = self.scenario
        settings = scenario.model_dump(mode="json", exclude={"settings", "arms", "sweep"})
        settings |= scenario.settings.model_dump(mode="json", include=set(DECISIONS))
        settings["congestion_control"] = self.records[0].conditions.get("congestion_control") if self.records else None
        return {
            "format": FORMAT,
            "experiment": scenario.name,
            "simulated": self.simulated,
            "complete": self.complete,
            "error": self.error,
            "settings": settings,
            "seed": scenario.seed,
            "scenario": scenario.model_dump(mode="json", exclude_unset=True),
            **_ORIGIN.dump_python(self.origin, mode="json"),
            "baseline": self.baseline,
            "notes": self.notes(),
            "failures": self.failures,
            "arms": {arm: self._arm(arm, records) for arm, records in self.arms.items()},
        }

    def _arm(self, arm: str, records: list[Record]) -> dict[str, Any]:
        document: dict[str, Any] = self.scenario.arms[arm].model_dump(mode="json", exclude_unset=True)
        if job := first_job(records[0]):
            document |= _job(job, records[0]) | {"onset_step": onset_step(records[0])}
        figures = {name: one.interval._asdict() | {"bound": one.bound} for name, one in self.estimates(arm).items()}
        return (
            document
            | self.counts(arm)
            | {"cost": self.origin.cost(arm), "metrics": figures, "runs": list(map(_run, records))}
        )

    def write_json(self, folder: Path) -> None:
        write_document(folder, self.document())

    def summary(self) -> list[Sequence[object]]:
        """The rows of `summary.csv`."""
        summary: list[Sequence[object]] = []
        for arm in self.arms:
            summary += [(arm, name, *interval, bound) for name, (interval, bound) in self.estimates(arm).items()]
            summary += [(arm, name, total, None, None, None) for name, total in self.counts(arm).items()]
            summary += [(arm, "cost", self.origin.cost(arm), None, None, None)] * self.compares_fabrics
        return summary

    def write_csv(self, folder: Path) -> None:
        write_table(folder / "summary.csv", self.SUMMARY, self.summary())
        for name, header, rows in (
            ("steps", "job,step,end_s,seconds", _step_rows),
            ("events", "time_s,kind,text", lambda record: record.events),
            ("gaps", "src,dst,lost,from_s,to_s", lambda record: record.gaps),
            ("series", "name,time_s,value", _series_rows),
        ):
            own = [(record.arm, record.seed, *row) for record in self.records for row in rows(record)]
            if own:
                write_table(folder / f"{name}.csv", f"arm,seed,{header}".split(","), own)


def _job(job: JobRecord, record: Record) -> dict[str, Any]:
    """An unfinished job's total runs to the end of the run."""
    return {"step_seconds": job.step_seconds, "total_seconds": job.elapsed_s(record.seconds), "finished": job.finished}


def _run(record: Record) -> dict[str, Any]:
    document: dict[str, Any] = asdict(record) | {"onset_step": onset_step(record)}
    for key in ("jobs", "predicted"):
        for name, job in getattr(record, key).items():
            document[key][name] |= _job(job, record)
    return document | {key: [row._asdict() for row in getattr(record, key)] for key in ("events", "gaps")}


def _step_rows(record: Record) -> Iterable[Sequence[object]]:
    """A step that was under way when the run ended has no `end_s`."""
    for name, job in record.jobs.items():
        steps = zip_longest(job.step_ends_s, job.begun_step_seconds(record.seconds))
        yield from ((name, i, *step) for i, step in enumerate(steps))


def _series_rows(record: Record) -> Iterable[Sequence[object]]:
    for kind in dict.fromkeys([*record.megabits, *record.sending]):
        bins = max(record.megabits.get(kind, []), record.bins(kind), key=len)
        yield from ((f"{kind}_mbps", i * BIN_S, megabits / BIN_S) for i, megabits in enumerate(bins))
    for name, points in record.series.items():
        yield from ((name, *point) for point in points)


def write_document(folder: Path, document: dict[str, Any]) -> None:
    draft = folder / "results.json.part"
    try:
        draft.write_text(json.dumps(document, allow_nan=False, indent=1))
        draft.replace(folder / "results.json")
    finally:
        draft.unlink(missing_ok=True)


def write_table(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        write_csv(file, header, rows)
