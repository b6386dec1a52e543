"""`bench budgets`: the step times that each planner gives training jobs, against the processor time that it has."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice, product
from pathlib import Path
from statistics import fmean, geometric_mean
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from agents.planners.baselines.search import Search
from agents.planners.radrl.planner import Guided
from mirrorplane.bench.mixes import job_mixes, problem_of
from mirrorplane.bench.planners import load_compared
from mirrorplane.experiments.results.statistics import ratio_interval
from netmodel.control.automation.policy import RewirePolicy, cost_s
from netmodel.control.settings import ControlSettings
from netmodel.errors import InputError, unknown
from netmodel.fabric.model import Circuit, Fabric
from netmodel.fabric.topology import Topology
from netmodel.planning.choice import routed
from netmodel.planning.planner import Planner, Problem, check_size, countdown
from netmodel.planning.proposal import propose, warm_up

FORMAT = 1
PLOT = "budgets.png"
INTERVAL_S = 120.0
"""From one change of the jobs to the next."""
_HORIZON = 2  # In intervals. Most jobs outlast one, and so does the gain of a rewire.


class JobFamily(NamedTuple):
    jobs: str
    intervals: int = 1
    light_s: float | None = None
    """How long circuits take to light. None: a rewire is free, and always made."""


FAMILIES = {
    "rings": JobFamily("rings"),
    "pipelines": JobFamily("pipelines"),
    "experts": JobFamily("experts"),
    "come-and-go": JobFamily("mixed", intervals=4, light_s=10.0),
}


@dataclass
class Episode:
    """The jobs of each interval, and the speeds that have been worked out for them."""

    family: JobFamily
    problems: list[Problem]
    speeds: dict[tuple[int, frozenset[Circuit]], float]

    @classmethod
    def draw(cls, fabric: Fabric, family: JobFamily, rng: np.random.Generator) -> "Episode":
        mixes = islice(job_mixes(fabric, family.jobs, rng), family.intervals)
        return cls(family, [problem_of(Topology.initial(fabric), jobs) for jobs in mixes], {})

    def speed(self, interval: int, topology: Topology) -> float:
        if (key := (interval, topology.circuits)) not in self.speeds:
            self.speeds[key] = routed(topology, self.problems[interval]).speed()
        return self.speeds[key]

    def play(self, planner: Planner, budget_s: float) -> tuple[float, float]:
        """The jobs' step time over their best, and the longest that a plan took. A refused plan changes nothing."""
        topology, speeds, longest_s = self.problems[0].topology, [], 0.0
        policy = RewirePolicy(ControlSettings(horizon_s=_HORIZON * INTERVAL_S, min_gain=0.0))
        for interval, problem in enumerate(self.problems):
            warm_up(planner, problem)
            started_s, time_left_s = time.process_time(), countdown(budget_s, time.process_time)
            try:
                circuits, staging = propose(planner, replace(problem, topology=topology, time_left_s=time_left_s))
            except InputError:
                speeds.append(self.speed(interval, topology))
                continue
            longest_s = max(longest_s, time.process_time() - started_s)
            rewired = topology.rewired(circuits)
            speed = self.speed(interval, rewired)
            if self.family.light_s is not None:
                before = self.speed(interval, topology)
                lost_s = cost_s(topology, staging, self.family.light_s, speed / before)
                pays = policy.pays(speed / before, lost_s)
                rewired, speed = (rewired, speed * (1 - lost_s / INTERVAL_S)) if pays else (topology, before)
            topology = rewired
            speeds.append(speed)
        return 1 / geometric_mean(speeds), longest_s


def at_equal_time(
    fabric: Fabric,
    families: Sequence[str],
    names: Sequence[str],
    budgets_s: Sequence[float],
    seeds: range,
    progress: Callable[[int, int], object],
) -> dict[str, Any]:
    """For each family and budget: every planner's step times, and the first planner's over the best other's."""
    check_size(fabric)
    for family in families:
        if family not in FAMILIES:
            raise unknown("family", family, FAMILIES)
    planners = {name: _tireless(load_compared(name)) for name in names}
    if len(planners) < 2 or not families or not budgets_s or not all(0 < s < math.inf for s in budgets_s):
        raise InputError("name at least two planners, a family, and budgets above 0 seconds")
    points, done = [], 0
    for family in families:
        # Training draws from [1, seed].
        episodes = [Episode.draw(fabric, FAMILIES[family], np.random.default_rng([2, seed])) for seed in seeds]
        for budget_s in sorted(budgets_s):
            runs: dict[str, list[tuple[float, float]]] = {name: [] for name in planners}
            for episode, name in product(episodes, planners):
                runs[name].append(episode.play(planners[name], budget_s))
                progress(done := done + 1, len(families) * len(budgets_s) * len(seeds) * len(planners))
            points.append({"family": family, "budget_s": budget_s} | _compared(runs))
    return {"format": FORMAT, "fabric": fabric.name, "seeds": list(seeds), "points": points}


def _tireless(planner: Planner) -> Planner:
    """Ours stop after a counted amount of work. Here only the time is to stop them."""
    if isinstance(planner, Search | Guided):
        planner.effort = math.inf
    return planner


def _compared(runs: Mapping[str, list[tuple[float, float]]]) -> dict[str, Any]:
    steps = {name: [step for step, _ in found] for name, found in runs.items()}
    first, *others = steps
    rival = min(others, key=lambda name: fmean(steps[name]))
    return {
        "planners": {
            name: {"step": fmean(steps[name]), "steps": steps[name], "longest_s": max(s for _, s in found)}
            for name, found in runs.items()
        },
        "best_other": rival,
        "ratio": ratio_interval(steps[first], steps[rival], paired=True)._asdict(),
    }


def plot(results: Mapping[str, Any], path: Path) -> None:
    families = list(dict.fromkeys(point["family"] for point in results["points"]))
    figure = Figure(figsize=(1 + 2.3 * len(families), 3.2), layout="constrained")
    panels = figure.subplots(1, len(families), squeeze=False)[0]
    for panel, family in zip(panels, families, strict=True):
        points = [point for point in results["points"] if point["family"] == family]
        budgets_s = [point["budget_s"] for point in points]
        for name, marker in zip(points[0]["planners"], "osD^vx+" * len(points[0]["planners"]), strict=False):
            steps = [point["planners"][name]["step"] for point in points]
            panel.plot(budgets_s, steps, marker=marker, fillstyle="none", label=name)
        panel.set(title=family, xscale="log", xlabel="budget (s)")
        panel.set_xticks(budgets_s, [f"{budget_s:g}" for budget_s in budgets_s])
        panel.minorticks_off()
        panel.grid(alpha=0.3)
    panels[0].set_ylabel("step time / best")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=6, frameon=False)
    figure.savefig(path, dpi=100)
