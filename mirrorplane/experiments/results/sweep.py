"""The results of a sweep: those of each point, and where each arm beats the baseline."""

from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from mirrorplane.experiments.record import Record
from mirrorplane.experiments.results.experiment import FORMAT, Results, write_document, write_table
from mirrorplane.experiments.results.metrics import METRICS
from mirrorplane.experiments.results.verdict import Contest, Finding, contest, deciding_metric, too_few_steps
from mirrorplane.experiments.results.wording import counted, figure, joined, number
from mirrorplane.experiments.scenarios.scenario import Scenario
from mirrorplane.experiments.scenarios.sweep import label

_FINDINGS: dict[Finding, str] = {
    "better": "is better at",
    "worse": "is worse at",
    "tie": "ties at",
    "ahead": "leads, but not surely, at",
    "behind": "trails, but not surely, at",
}


class PointResults(NamedTuple):
    values: dict[str, str]
    results: Results

    @property
    def label(self) -> str:
        return label(self.values)

    def against_baseline(self, arm: str) -> Contest | None:
        results, arms = self.results, self.results.arms
        name = deciding_metric(results)
        if not name or arm == results.baseline or not {arm, results.baseline} <= arms.keys():
            return None
        if results.unlike(arm, name) or results.unlike(results.baseline, name):
            return None
        return None if too_few_steps(results) else contest(METRICS[name], arms[arm], arms[results.baseline])


@dataclass
class SweepResults:
    scenario: Scenario
    """With its sweep."""
    points: list[PointResults]
    folder: Path | None = None
    error: str | None = None
    warnings: list[str] = field(default_factory=list)

    @property
    def begun(self) -> list[PointResults]:
        """The points that have any run."""
        return [point for point in self.points if point.results.records]

    @property
    def records(self) -> list[Record]:
        return [record for point in self.points for record in point.results.records]

    @property
    def baseline(self) -> str:
        return self.points[0].results.baseline

    @property
    def rivals(self) -> list[str]:
        return [arm for arm in self.scenario.arms if arm != self.baseline]

    @property
    def complete(self) -> bool:
        return all(point.results.complete for point in self.points)

    @property
    def failures(self) -> list[str]:
        return [f"{point.label}: {text}" for point in self.points for text in point.results.failures]

    def verdict(self) -> list[str]:
        """For each arm, the points at which it surely beats the baseline, and those at which it surely loses."""
        brief = [point for point in self.begun if self.rivals and too_few_steps(point.results)]
        sentences = [f"There were too few steps to name a winner at {self._where(brief)}."] if brief else []
        for arm in self.rivals:
            found = defaultdict(list)
            for point in self.begun:
                if one := point.against_baseline(arm):
                    found[one.finding].append(point)
            sentences += [
                f"Beside {self.baseline}, {arm} {text} {self._where(found[finding])}."
                for finding, text in _FINDINGS.items()
                if found[finding]
            ]
        return sentences or self._extremes()

    def _where(self, points: list[PointResults]) -> str:
        """Points that differ only in the last key are named together."""
        if len(points) == len(self.begun) > 1:
            return "every point"
        groups = defaultdict(list)
        for point in points:
            *others, (key, last) = point.values.items()
            groups[label(dict(others))].append(last)
        every = len({point.values[key] for point in self.begun})
        return "; ".join(
            f"{others} with {f'every {key}' if len(names) == every > 1 else joined(names)}"
            if others
            else f"{key}={joined(names)}"
            for others, names in groups.items()
        )

    def _extremes(self) -> list[str]:
        """With no arms to compare, the points are what is compared."""
        if not (name := deciding_metric(self.begun[0].results)):
            return ["Nothing was measured by which to rank the points."]
        metric, arm = METRICS[name], next(iter(self.begun[0].results.arms))
        found = {
            p.label: one for p in self.begun if arm in p.results.arms and (one := p.results.estimates(arm).get(name))
        }
        ends = (pick(found, key=lambda where: found[where].interval.value) for pick in (min, max))
        low, high = (f"{figure(found[where])} {metric.unit} at {where}" for where in ends)
        return [f"The {metric.noun} of {arm} ranges from {low} to {high}."]

    def table(self, intervals: bool = True) -> tuple[list[str], list[list[str]]]:
        """A header, and a row for each point and arm, with the metric that decides."""
        rows = []
        for point in self.begun:
            results, name = point.results, deciding_metric(point.results)
            for arm in results.arms:
                cells = (
                    [METRICS[name].title, *(results.cell(arm, key, intervals) for key in (name, f"{name}_ratio"))]
                    if name
                    else ["-"] * 3
                )
                cost, base = results.origin.cost(arm), results.origin.cost(self.baseline)
                rows.append([*point.values.values(), arm, *cells, number(cost / base) if cost and base else "-"])
        header = [*self.points[0].values, "Arm", "Metric", "Mean", f"/ {self.baseline}", f"Cost / {self.baseline}"]
        shown = [i for i in range(len(header)) if any(row[i] != "-" for row in rows)]
        return [header[i] for i in shown], [[row[i] for i in shown] for row in rows]

    def notes(self) -> list[str]:
        """A note that holds at only some points names them."""
        where = defaultdict(list)
        for point in self.begun:
            for note in point.results.caveats():
                where[note].append(point)
        first = self.begun[0].results
        notes = [f"{first.where}, at {counted(len(self.points), 'point')}, {first.sampling}"]
        notes += [note if len(at) == len(self.begun) else f"At {self._where(at)}: {note}" for note, at in where.items()]
        if len(self.begun) < len(self.points):
            notes.append(f"Only {len(self.begun)} of {len(self.points)} points were begun.")
        return notes + [f"The experiment stopped early: {self.error}"] * bool(self.error) + self.warnings

    def document(self) -> dict[str, Any]:
        """The content of `results.json`. Each point has the document of an experiment of its own."""
        return {
            "format": FORMAT,
            "experiment": self.scenario.name,
            "complete": self.complete,
            "error": self.error,
            "notes": self.notes(),
            "failures": self.failures,
            "scenario": self.scenario.model_dump(mode="json", exclude_unset=True),
            "points": [{"values": point.values} | point.results.document() for point in self.points],
        }

    def write_json(self, folder: Path) -> None:
        write_document(folder, self.document())

    def write_csv(self, folder: Path) -> None:
        rows = [(*point.values.values(), *row) for point in self.begun for row in point.results.summary()]
        write_table(folder / "summary.csv", [*self.points[0].values, *Results.SUMMARY], rows)
