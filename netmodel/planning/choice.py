"""The final check: a few wirings are scored on the routes that would really be installed, and the best one wins."""

import math
from collections.abc import Iterable, Sequence
from itertools import chain, zip_longest

from netmodel.fabric.circuits import Planned
from netmodel.fabric.model import Circuit
from netmodel.fabric.topology import Topology
from netmodel.planning.bound import mlu_bound
from netmodel.planning.mlu import mlu
from netmodel.planning.planner import Problem
from netmodel.planning.proposal import allowed
from netmodel.routing.placement import place
from netmodel.routing.repair import repair_table
from netmodel.routing.router import Router
from netmodel.routing.routes import Routes
from netmodel.routing.shortest import Ksp
from netmodel.routing.weights import weigh
from netmodel.steps.demand import Demand
from netmodel.steps.prediction import Outcome, simulate
from netmodel.traffic.flows import Flow

MAX_EXACT_SWITCHES, _MAX_CHECKED_SWITCHES = 20, 128
"""For a matrix. Past the first, `mlu_bound` stands in for the linear programme, and past the second it is slow too."""

_CHECKED_LANES = 600  # In all checks together, which keeps them under about half a second.
_WORTH_CHANGING = 0.01  # The gain for which all circuits would be changed.

_Circuits = frozenset[Circuit]


def fresh_routes(
    topology: Topology, flows: Sequence[Flow], hosts: Sequence[str], router: Router | None = None
) -> Routes:
    """Tables towards the hosts, and each of the flows on a path of its own, or split over several."""
    router = router or Ksp()
    tables = router.tables(topology, {}, hosts)
    if type(router) is not Ksp:
        tables = {host: repair_table(topology, tables.get(host, {}), host)[0] for host in hosts}
    routes = weigh(topology, {}, flows, Routes(tables)) if router.adapts and not router.splits else Routes(tables)
    return place(router, topology, {}, flows, routes)[0]


def routed(topology: Topology, problem: Problem) -> Outcome:
    """What the problem's flows get once its router has placed them."""
    hosts = sorted({flow.dst for flow in problem.flows})
    return simulate(topology, fresh_routes(topology, problem.flows, hosts, problem.router), problem.flows)


def penalty(problem: Problem) -> float:
    """For each new circuit, on the logarithm of the speed."""
    least = _WORTH_CHANGING / max(len(problem.topology.fabric.uplinks) / 2, 1) if problem.flows else 1e-6
    return math.log1p(problem.circuit_cost) + least


def choose(problem: Problem, origin: _Circuits, found: Sequence[_Circuits], proposed: Sequence[_Circuits]) -> Planned:
    """The best of those that there is work and time to check. Each list has its most promising first."""
    in_turn = (circuits for circuits in chain(*zip_longest(found, proposed)) if circuits is not None)
    ranked = list(dict.fromkeys([*in_turn, origin]))
    few = list(dict.fromkeys([ranked[0], origin, *ranked]))[: _checks(problem)]
    totals: dict[_Circuits, float] = {}
    time_up, each = problem.time_up(0.7), penalty(problem)
    for circuits in few if few[1:] else ():
        changes = each * len(circuits - problem.topology.circuits)
        if time_up():
            break
        if not problem.flows or changes < min(totals.values(), default=math.inf):  # Or no speed could put it first.
            totals[circuits] = _score(problem, problem.topology.rewired(circuits)) + changes
    return first_allowed(problem, dict.fromkeys([*sorted(totals, key=totals.__getitem__), *ranked]), origin)


def first_allowed(problem: Problem, wirings: Iterable[_Circuits], origin: _Circuits) -> Planned:
    """The first of the wirings that can be reached without a hit, where that is asked for."""
    for circuits in wirings:
        if circuits == origin or allowed(problem.topology, _as_plan(problem.topology, circuits)):
            return _as_plan(problem.topology, circuits)
        if problem.time_left_s() <= 0:
            break
    return _as_plan(problem.topology, origin)


def _as_plan(topology: Topology, circuits: _Circuits) -> Planned:
    """Pairs leave the ports to be chosen for a hitless change. But where uplinks differ in rate, the ports matter."""
    uplinks = topology.fabric.uplinks
    alike = len({(uplink.port.node, uplink.rate_mbps) for uplink in uplinks}) == len({u.port.node for u in uplinks})
    return [circuit.pair for circuit in sorted(circuits)] if alike else sorted(circuits)


def _checks(problem: Problem) -> int:
    size = len(problem.demand_mbps)
    if not problem.flows:
        return 8 if size <= 10 else 12 if size <= MAX_EXACT_SWITCHES else 5 * (size <= _MAX_CHECKED_SWITCHES)
    lanes = Demand(problem.topology.fabric, problem.flows).lanes.values()
    checks = min(24, _CHECKED_LANES // (size + sum(8 if lane.flow.hashed else 1 for lane in lanes)))
    return checks if checks > 3 else 0 if type(problem.router) is Ksp else 3  # The search itself routes as `ksp` does.


def _score(problem: Problem, topology: Topology) -> float:
    if problem.flows:
        return -math.log(routed(topology, problem).speed(problem.protected))
    demand_mbps = problem.demand_mbps * (topology.hops.between >= 0)
    return math.log(max((mlu if len(demand_mbps) <= MAX_EXACT_SWITCHES else mlu_bound)(topology, demand_mbps), 1e-12))
