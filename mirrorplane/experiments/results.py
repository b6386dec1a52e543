"""An experiment's results: the table, `results.json` and the CSV files."""

import json
import os
import platform
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, field
from importlib.metadata import version
from itertools import zip_longest
from pathlib import Path
from typing import Any

from mirrorplane.experiments import metrics
from mirrorplane.experiments.metrics import Estimate, first_job, metrics_of, onset_step
from mirrorplane.experiments.record import BIN_S, JobRecord, Record
from mirrorplane.experiments.scenario import DECISIONS, Scenario
from mirrorplane.experiments.statistics import Interval
from mirrorplane.spreadsheet import write_csv

FORMAT = 1
_PACKAGES = ("mirrorplane", "torch", "mininet", "os-ken", "numpy")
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

SIGNS = {None: "", "at least": ">", "at most": "<"}


@dataclass
class Results:
    TABLES = ("summary", "steps", "events", "gaps", "series")

    scenario: Scenario
    simulated: bool
    records: list[Record] = field(default_factory=list)
    folder: Path | None = None
    error: str | None = None
    """What stopped the experiment before its last run had ended."""

    @property
    def arms(self) -> dict[str, list[Record]]:
        """The runs of each arm that has any."""
        runs = {arm: [record for record in self.records if record.arm == arm] for arm in self.scenario.arms}
        return {arm: records for arm, records in runs.items() if records}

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
            alike = name != "job_s" or self.scenario.arms[arm].steps == self.scenario.arms[self.baseline].steps
            if metric.compared and alike and arm != self.baseline:
                found[f"{name}_ratio"] = metrics.ratio(metric, arms[arm], arms.get(self.baseline, ()))
        return {name: estimate for name, estimate in found.items() if estimate}

    def table(self, intervals: bool = True) -> tuple[list[str], list[list[str]]]:
        """A header, and a row for each arm."""
        figures = {arm: self.estimates(arm) for arm in self.arms}
        counts = {arm: self.counts(arm) for arm in self.arms}
        columns = {"Arm": list(self.arms)}
        for name, metric in metrics_of(self.records).items():
            for key, title in ((name, metric.title), (f"{name}_ratio", f"/ {self.baseline}")):
                if any(key in own for own in figures.values()):
                    cells = [_cell(own.get(key), intervals) for own in figures.values()]
                    columns[f"{key}\n{title}"] = cells
        for name in dict.fromkeys(name for own in counts.values() for name in own):
            if name == "packets_lost" or any(own.get(name) for own in counts.values()):
                columns[name.replace("_", " ").capitalize()] = [f"{own.get(name, 0):,}" for own in counts.values()]
        return [key.split("\n")[-1] for key in columns], [list(row) for row in zip(*columns.values(), strict=True)]

    def notes(self) -> list[str]:
        """What a reader of the table should know about how it was made."""
        scenario = self.scenario
        seeds = f"seed {scenario.seed}" + (f" to {scenario.seed + scenario.repeats - 1}" * (scenario.repeats > 1))
        where = "Simulated"
        if not self.simulated:
            where = "Live ({datapath} datapath, TCP {congestion_control})".format(**self.records[0].conditions)
        intervals = "Intervals are at 95%, over runs."
        if all(len(records) < 2 for records in self.arms.values()):
            intervals = "One run of each arm gives no interval; use --repeats."
        notes = [f"{where} on {scenario.fabric}, {seeds}. {intervals}", *self._censored_notes()]
        if any(job.kind == "dml" and not job.data and not self.simulated for job in scenario.jobs):
            notes.append("The CNN trained on generated images of CIFAR-10's shape; --data DIR reads the real ones.")
        notes += [f"{arm} ran {own.steps} steps." for arm, own in scenario.arms.items() if own.steps]
        if limited := dict.fromkeys(record.arm for record in self.records if record.conditions.get("cpu_limited")):
            notes.append(f"The processors were saturated, and may have set the pace, in: {', '.join(limited)}.")
        if len(self.records) < (planned := len(scenario.arms) * scenario.repeats):
            notes.append(f"Only {len(self.records)} of {planned} runs were finished, and the figures are theirs alone.")
        if self.error:
            notes.append(f"The experiment stopped early: {self.error}")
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
        settings = scenario.model_dump(mode="json", exclude={"settings", "arms"})
        settings |= scenario.settings.model_dump(mode="json", include=set(DECISIONS))
        settings["congestion_control"] = self.records[0].conditions.get("congestion_control")
        return {
            "format": FORMAT,
            "experiment": scenario.name,
            "simulated": self.simulated,
            "complete": len(self.records) == len(scenario.arms) * scenario.repeats,
            "error": self.error,
            "settings": settings,
            "seed": scenario.seed,
            "versions": {"python": platform.python_version(), "linux": platform.release()}
            | {package: version(package) for package in _PACKAGES},
            "cores": os.cpu_count(),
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
        return document | self.counts(arm) | {"metrics": figures, "runs": [_run(record) for record in records]}

    def write_json(self, folder: Path) -> None:
        draft = folder / "results.json.part"
        draft.write_text(json.dumps(self.document(), allow_nan=False, indent=1))
        draft.replace(folder / "results.json")

    def write_csv(self, folder: Path) -> None:
        summary: list[Sequence[object]] = []
        for arm in self.arms:
            summary += [(arm, name, *interval, bound) for name, (interval, bound) in self.estimates(arm).items()]
            summary += [(arm, name, total, None, None, None) for name, total in self.counts(arm).items()]
        _write(folder / "summary.csv", "arm,metric,value,low,high,bound", summary)
        for name, header, rows in (
            ("steps", "job,step,end_s,seconds", _step_rows),
            ("events", "time_s,kind,text", lambda record: record.events),
            ("gaps", "src,dst,lost,from_s,to_s", lambda record: record.gaps),
            ("series", "name,time_s,value", _series_rows),
        ):
            own = [(record.arm, record.seed, *row) for record in self.records for row in rows(record)]
            if own:
                _write(folder / f"{name}.csv", f"arm,seed,{header}", own)


def _cell(estimate: Estimate | None, with_interval: bool) -> str:
    if estimate is None:
        return "-"
    interval, bound = estimate
    spec = ".0f" if abs(interval.value) >= 100 else ".1f" if abs(interval.value) >= 10 else ".3f"
    return SIGNS[bound] + format(interval if with_interval else interval.value, spec)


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


def _write(path: Path, header: str, rows: Iterable[Sequence[object]]) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        write_csv(file, header.split(","), rows)
