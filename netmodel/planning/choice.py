"""The final check: a few of the wirings that a planner found are scored properly, and the best one wins."""

import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from netmodel.fabric.circuits import realise
from netmodel.fabric.model import Pair
from netmodel.fabric.topology import Topology
from netmodel.planning.mlu import mlu
from netmodel.planning.planner import Problem
from netmodel.planning.proposal import allowed
from netmodel.planning.wirings import Wirings
from netmodel.routing.placement import place
from netmodel.routing.routes import Routes
from netmodel.routing.shortest import Ksp
from netmodel.routing.weights import weigh
from netmodel.traffic.flows import Flow
from netmodel.traffic.simulator import Outcome, simulate

MAX_EXACT_SWITCHES = 20
"""On larger fabrics a linear programme takes longer than the whole search, and a finer estimate stands in."""

_CHECKED_FLOWS = 800  # In all checks together, which keeps them under about half a second.
_FINE_ROUNDS = 48
_DOUBT = 0.08
"""A wiring whose finer estimate is this far behind the best is not worth a linear programme."""
_TIE = 1e-6


def ksp_routes(topology: Topology, flows: Sequence[Flow], hosts: Sequence[str]) -> Routes:
    """Tables towards the hosts, and each of the flows on a path of its own, or split over several."""
    router = Ksp()
    return place(router, topology, {}, flows, weigh(topology, {}, flows, Routes(router.tables(topology, {}, hosts))))[0]


def routed(topology: Topology, problem: Problem) -> Outcome:
    """What the problem's flows get once `ksp` has placed them."""
    hosts = sorted({flow.dst for flow in problem.flows})
    return simulate(topology, ksp_routes(topology, problem.flows, hosts), problem.flows)


def final_checks(space: Wirings) -> int:
    """How many wirings are worth scoring properly. Simulating flows is quick, but estimates foretell it less well."""
    if space.spare > MAX_EXACT_SWITCHES:
        return 2
    if flows := len(space.problem.flows):
        return max(6, min(24, _CHECKED_FLOWS // flows))
    return 5 if space.spare <= 10 else 10


def choose(space: Wirings, wirings: np.ndarray, estimates: np.ndarray, checks: int) -> list[Pair]:
    """The best of the wirings, given their estimated MLUs. On a tie, the one with the fewest new circuits."""
    problem = space.problem
    penalty = math.log1p(problem.circuit_cost) + _TIE
    near = _shortlist(np.log(estimates), space.changes(wirings), penalty, 6 * checks, problem)
    wirings = space.stack([space.origin, *wirings[near]])
    changes, logs = space.changes(wirings), np.log(space.split(wirings, _FINE_ROUNDS).mlu)
    few = [0, *1 + _shortlist(logs[1:], changes[1:], penalty, checks, problem)]
    if not problem.flows:
        totals = logs + penalty * changes
        few = [k for k in few if totals[k] <= totals.min() + _DOUBT]

    def score(k: int) -> float:
        topology = problem.topology.rewired(realise(problem.topology, space.pairs(wirings[k])))
        if problem.flows:
            return -math.log(routed(topology, problem).speed(problem.protected))
        return math.log(mlu(topology, space.demand_mbps)) if space.spare <= MAX_EXACT_SWITCHES else logs[k]

    ranked = _ranked(few, score, penalty * changes, 0.0 if problem.flows else -math.inf, problem.time_up(0.7))
    ranked = ranked or sorted(few, key=lambda k: logs[k] + penalty * changes[k])
    return first_allowed(space, (wirings[k] for k in ranked))


def first_allowed(space: Wirings, wirings: Iterable[np.ndarray]) -> list[Pair]:
    """The first of the wirings that can be reached without a hit, where that is asked for."""
    for pairs in map(space.pairs, wirings):
        if allowed(space.problem.topology, pairs):
            return pairs
        if space.problem.time_left_s() <= 0:
            break
    return space.pairs(space.origin)


def _ranked(
    rows: list[int], score: Callable[[int], float], penalties: np.ndarray, perfect: float, time_up: Callable[[], bool]
) -> list[int]:
    """The rows by score plus change penalty, without those that even a perfect score could not put first.

    Empty if there is no time to score them.
    """
    totals: dict[int, float] = {}
    for k in sorted(rows, key=lambda k: penalties[k]):
        if time_up():
            return []
        if perfect + penalties[k] < min(totals.values(), default=math.inf):
            totals[k] = score(k) + penalties[k]
    return sorted(totals, key=totals.__getitem__)


def _shortlist(logs: np.ndarray, changes: np.ndarray, penalty: float, count: int, problem: Problem) -> np.ndarray:
    """The best rows, and for a part of the list those that do nearly as well with fewer changes."""
    totals = logs + penalty * changes
    order = np.argsort(totals, kind="stable")
    # Single paths can undo a large advantage in MLU, so with flows every size of change gets a hearing.
    slack, modest = (math.inf, 2 * count // 3) if problem.flows else (0.015, count // 3)
    close = order[totals[order] <= totals.min(initial=math.inf) + slack]
    groups = [close[changes[close] == size] for size in np.unique(changes[close])]
    in_turn = [group[place] for place in range(modest) for group in groups if place < len(group)]
    return np.array(list(dict.fromkeys([*in_turn[:modest], *order[:count]]))[:count], dtype=int)
