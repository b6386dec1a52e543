"""`bench planners`: every planner on the same demands, which no training run has seen."""

import resource
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from agents.catalogue import load_planner, planners
from agents.planners.baselines.milp import Milp, Solution, solve
from agents.planners.radrl.ablations import RandomProposals, Unchecked
from agents.planners.radrl.planner import Drl, RaDrl
from agents.planners.radrl.problems import shuffled
from mirrorplane.bench.mixes import job_mixes, problem_of
from mirrorplane.experiments.results.statistics import mean_interval
from netmodel.errors import InputError, unknown
from netmodel.fabric.circuits import Planned
from netmodel.fabric.model import Fabric, Port
from netmodel.fabric.topology import Topology
from netmodel.formats.names import names_file
from netmodel.planning.choice import fresh_routes, routed
from netmodel.planning.mlu import mlu
from netmodel.planning.planner import Planner, Problem
from netmodel.planning.proposal import propose, warm_up
from netmodel.routing.routes import spread
from netmodel.traffic.flows import Flow
from netmodel.traffic.workloads import draw_demand

FORMAT = 1
MAX_TORS = 128
ABLATIONS: dict[str, Callable[[], Planner]] = {
    "random-proposals": RandomProposals,
    "radrl-unchecked": lambda: Unchecked(RaDrl()),
    "drl-unchecked": lambda: Unchecked(Drl()),
}
_HEAVY = 0.05
"""As in the controller, only flows above this part of a link get a path of their own."""

_Answer = tuple[Topology | None, bool, float]
"""The new topology or None if it was refused, whether the way there is hitless, and the milliseconds taken."""


@dataclass(frozen=True)
class Case:
    """One planner's answer to one problem."""

    mlu: float
    routed_mlu: float
    decision_ms: float
    changed: int
    hitless: bool
    refused: bool
    """The answer was unsafe, so the circuits stayed as they were."""


def draw_problems(fabric: Fabric, kinds: Sequence[str], count: int, seed: int) -> list[Problem]:
    """The kinds in turn. Every second round of them starts from random circuits instead of the fabric's own."""
    if len(fabric.tors) > MAX_TORS:
        raise InputError(f"{fabric.name}: the benchmark takes at most {MAX_TORS} ToRs")
    if not Topology.initial(fabric).connected:
        raise InputError(f"{fabric.name} starts with circuits that do not connect its ToRs")
    problems = []
    for number in range(count):
        rng = np.random.default_rng([2, seed, number])  # Training draws from [1, seed].
        problem = Problem(Topology.initial(fabric), draw_demand(fabric, kinds[number % len(kinds)], rng))
        problems.append(shuffled(problem, rng) if number // len(kinds) % 2 else problem)
    return problems


def draw_jobs(topology: Topology, seed: int, number: int) -> Problem:
    kind = "mixed" if len(topology.fabric.hosts) > 8 else "small"
    return problem_of(topology, next(job_mixes(topology.fabric, kind, np.random.default_rng([2, seed, number]))))


def compare(
    problems: Sequence[Problem],
    names: Sequence[str],
    milp_s: float,
    progress: Callable[[int, int], object],
    seed: int = 0,
) -> dict[str, Any]:
    """Each planner's cases and their summary. Ratios are to `milp`'s lower bound if it ran, or else to the best."""
    known = [*planners(), *ABLATIONS]
    for name in names:
        if name not in known and not names_file(name):
            raise unknown("planner", name, known)
    milp = _Bounding(milp_s)
    compared = {name: milp if name == "milp" else load_compared(name) for name in names or known}
    answers: dict[str, list[_Answer]] = {}
    peak_mb = {}
    for name, planner in compared.items():
        answers[name] = []
        for problem in problems:
            answers[name].append(_ask(planner, problem))
            progress(sum(map(len, answers.values())), len(compared) * len(problems))
        peak_mb[name] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    cases = {name: [_score(*pair) for pair in zip(problems, found, strict=True)] for name, found in answers.items()}
    best = np.min([[case.mlu for case in found] for found in cases.values()], axis=0)
    bounds = np.array([solution.bound for solution in milp.solutions])
    bounded = len(bounds) == len(problems) and bool(bounds.all())
    reference = np.minimum(bounds, best) if bounded else best
    jobs = [draw_jobs(problem.topology, seed, number) for number, problem in enumerate(problems)]
    steps = {name: _step(load_compared(name), jobs) for name in compared}
    return {
        "format": FORMAT,
        "reference": "lower bound" if bounded else "best found",
        "reference_mlu": reference.tolist(),
        "proven": sum(solution.proven for solution in milp.solutions),
        "planners": {
            name: _summary(found, reference)
            | {"process_peak_mb": peak_mb[name], "failures": getattr(compared[name], "failures", 0)}
            | {"step": steps[name], "step_rank": 1 + sum(step < 0.999 * steps[name] for step in steps.values())}
            for name, found in cases.items()
        },
    }


def routed_mlu(topology: Topology, demand_mbps: np.ndarray) -> float:
    """The MLU when each pair of ToRs is one flow on the one path that `ksp` gives it."""
    fabric = topology.fabric
    host = {fabric.index[host.switch]: host.name for host in fabric.hosts}
    flows = [Flow(host[a], host[b], demand_mbps[a, b], "udp") for a, b in np.argwhere(demand_mbps).tolist()]
    heavy_mbps = _HEAVY * min(fabric.rate_mbps[port] for port in fabric.trunks)
    routes = fresh_routes(topology, [f for f in flows if f.mbps >= heavy_mbps], sorted(host.values()))
    load: dict[Port, float] = defaultdict(float)
    for flow in flows:
        for port, part in spread(topology, routes, flow.key).items():
            load[port] += flow.mbps * part / fabric.rate_mbps[port]
    return float(max(load[port] for port in fabric.trunks))


class _Bounding(Milp):
    """`milp`, keeping what it proves on the way."""

    def __init__(self, limit_s: float) -> None:
        super().__init__(limit_s)
        self.solutions: list[Solution] = []

    def plan(self, problem: Problem) -> Planned:
        self.solutions.append(solve(problem, self.limit_s))
        return self.solutions[-1].pairs


def load_compared(name: str) -> Planner:
    return ABLATIONS[name]() if name in ABLATIONS else load_planner(name)


def _ask(planner: Planner, problem: Problem) -> _Answer:
    warm_up(planner, problem)
    started = time.perf_counter()
    try:
        circuits, staging = propose(planner, problem)
        after, hitless = problem.topology.rewired(circuits), staging.hitless
    except InputError:
        after, hitless = None, True
    return after, hitless, 1000 * (time.perf_counter() - started)


def _step(planner: Planner, jobs: Sequence[Problem]) -> float:
    """The jobs' steps over their best, on the planner's circuits."""
    speeds = [routed(_ask(planner, problem)[0] or problem.topology, problem).speed() for problem in jobs]
    return 1 / statistics.geometric_mean(speeds)


def _score(problem: Problem, answer: _Answer) -> Case:
    proposed, hitless, decision_ms = answer
    after, demand = proposed or problem.topology, problem.demand_mbps
    changed = len(after.circuits - problem.topology.circuits)
    return Case(mlu(after, demand), routed_mlu(after, demand), decision_ms, changed, hitless, proposed is None)


def _summary(cases: list[Case], reference: np.ndarray) -> dict[str, Any]:
    ratios = [case.mlu / least for case, least in zip(cases, reference.tolist(), strict=True)]
    return {
        "mlu": statistics.fmean(case.mlu for case in cases),
        "ratio": mean_interval(ratios).within(1)._asdict(),
        "worst_ratio": max(ratios),
        "routed_mlu": statistics.fmean(case.routed_mlu for case in cases),
        "decision_ms": statistics.median(case.decision_ms for case in cases),
        "slowest_ms": max(case.decision_ms for case in cases),
        "changed": statistics.fmean(case.changed for case in cases),
        "hitless": sum(case.hitless for case in cases),
        "refused": sum(case.refused for case in cases),
        "cases": [asdict(case) for case in cases],
    }
