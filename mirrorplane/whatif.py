"""What a router or a planner would do, worked out with no network: `fabric show`, `route`, `split` and `plan`."""

import math
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import permutations
from typing import Any, Literal

import numpy as np

from netmodel.errors import InputError, unknown
from netmodel.fabric.model import Circuit, Fabric
from netmodel.fabric.topology import Topology, Utilization
from netmodel.planning.planner import Planner, Problem, check_size, countdown
from netmodel.planning.proposal import propose, warm_up
from netmodel.planning.staging import Staging
from netmodel.routing.repair import checked_path, repair_table
from netmodel.routing.router import Router
from netmodel.routing.routes import Path, Table, walk

MAX_LISTED_TORS = 128

_HOSTS_AT_ONCE = 64

Outcome = Literal["delivered", "dropped", "dead link", "loop", "wrong host"]


@dataclass(frozen=True)
class Route:
    nodes: tuple[str, ...] | None
    """From the source to the destination, or as far as a raw walk got. None if the first switch drops it."""
    ports: tuple[int, ...] | None
    """The port by which traffic leaves each node. A host's is 0."""
    outcome: Outcome
    fell_back: bool = False
    """Whether the router's own answer was unsound, and has been replaced."""
    shares: Mapping[str, Mapping[int, float]] | None = None
    """For a router that splits, how each switch of the path divides the traffic among its ports."""


@dataclass(frozen=True)
class Plan:
    circuits: frozenset[Circuit]
    staging: Staging
    mlu_before: float
    """Infinite if some demand has no path."""
    mlu_after: float
    decision_ms: float
    mlu_exact: bool = True
    """If not, the MLUs are upper bounds: those of good splittings, which may not be the best."""
    least_mlu: float = 0.0
    """No circuits give the demand a lower MLU."""


def route(
    topology: Topology,
    router: Router,
    pairs: Iterable[tuple[str, str]],
    utilization: Utilization | None = None,
    raw: bool = False,
    seed: int | None = None,
) -> list[Route]:
    """A route for each pair of a switch or host, and a host. With `raw`, nothing is checked or replaced.

    Where a router splits, the path takes the largest shares or, given a seed, is hashed as a connection is.
    Shares that ignore load are all equal, so there it is always hashed.
    """
    fabric, pairs, utilization = topology.fabric, list(pairs), utilization or {}
    sources: dict[str, dict[str, None]] = defaultdict(dict)
    for src, dst in pairs:
        if src not in fabric.index and src not in fabric.host:
            raise unknown("switch or host", src, [*fabric.index, *fabric.host])
        if dst not in fabric.host:
            raise unknown("host", dst, fabric.host)
        sources[dst][src] = None
    if router.splits:
        seed = 0 if seed is None and not router.adapts else seed
        found = dict(_split_routes(topology, router, utilization, sources, raw, seed))
    else:
        found = dict(_single_routes(topology, router, utilization, sources, raw))
    return [found[src, dst] for src, dst in pairs]


def plan(
    topology: Topology,
    planner: Planner,
    demand_mbps: np.ndarray,
    circuit_cost: float = 0.0,
    min_gain: float = 0.0,
    time_s: float | None = None,
    exact: bool = False,
) -> Plan:
    """The planner's circuits and the way to them.

    `circuit_cost` is the relative gain that the planner should ask of each new circuit. With `min_gain`, the
    circuits stay as they are unless the MLU falls by that fraction. After `time_s`, the planner gives its best so
    far. Where the MLUs would take long to solve for, they are upper bounds, unless they must be `exact`.
    """
    from netmodel.planning.bound import is_quick, mlu_bound
    from netmodel.planning.mlu import mlu
    from netmodel.steps.bound import least_mlu

    check_size(topology.fabric)
    demand_mbps, size = np.asarray(demand_mbps, dtype=float), len(topology.fabric.switches)
    if demand_mbps.shape != (size, size) or not np.all(np.isfinite(demand_mbps) & (demand_mbps >= 0)):
        raise InputError(f"the demand must be {size} x {size} finite numbers, none below 0")
    if not (0 <= circuit_cost < math.inf and 0 <= min_gain <= 1):
        raise InputError("the cost of a circuit must be 0 or more, and the least gain from 0 to 1")
    if time_s is not None and not time_s > 0:
        raise InputError("the time for a plan must be above 0 seconds")
    exact = exact or is_quick(topology.fabric, demand_mbps)
    score = mlu if exact else mlu_bound
    before = score(topology, demand_mbps)
    warm_up(planner, problem := Problem(topology, demand_mbps, circuit_cost=circuit_cost))
    started_s = time.perf_counter()
    circuits, staging = propose(planner, replace(problem, time_left_s=countdown(time_s, time.perf_counter)))
    decision_ms = 1000 * (time.perf_counter() - started_s)
    after = before if circuits == topology.circuits else score(topology.rewired(circuits), demand_mbps)
    if min_gain and after > before * (1 - min_gain):
        circuits, staging, after = topology.circuits, Staging((), hitless=True), before
    return Plan(circuits, staging, before, after, decision_ms, exact, least_mlu(topology.fabric, demand_mbps))


def split(topology: Topology, demand_mbps: np.ndarray) -> dict[tuple[str, ...], float]:
    """The switches of each path that the controller would use, and the path's part of its pair's traffic.

    The demand is one matrix, or a stack of them, oldest first. A pair that is cut apart gets no path. Among up to
    128 ToRs, a pair that has lately sent nothing gets a shortest path; among more, it is left out.
    """
    from netmodel.routing.routes import table_paths
    from netmodel.routing.weights import HISTORY, MAX_SPLIT_HOPS, split_tables

    fabric, matrices = topology.fabric, np.array(demand_mbps, dtype=float, ndmin=3)[-HISTORY:]
    names, size = list(fabric.index), len(fabric.switches)
    if matrices.shape[1:] != (size, size) or not np.all(np.isfinite(matrices) & (matrices >= 0)):
        raise InputError(f"each demand must be {size} x {size} finite numbers, none below 0")
    if (hops := _candidate_hops(topology, matrices.sum(0) > 0)) > MAX_SPLIT_HOPS:
        raise InputError(
            f"the paths between the pairs that send have {hops:,} hops in all, past the limit of {MAX_SPLIT_HOPS:,}; "
            "leave out the lightest pairs, or give --circuits that suit the demand"
        )
    history = [{(names[i], names[j]): matrix[i, j] for i, j in np.argwhere(matrix) if i != j} for matrix in matrices]
    tables = split_tables(topology, history)
    shares: dict[tuple[str, ...], float] = defaultdict(float)
    every_pair = permutations(fabric.tors, 2) if len(fabric.tors) <= MAX_LISTED_TORS else ()
    for src, dst in dict.fromkeys([*every_pair, *tables]):
        if (src, dst) in tables:
            for path, share in table_paths(topology, tables[src, dst], src).items():
                shares[(*(port.node for port in path), dst)] += share
        elif src in topology.distances(dst):
            shares[_first_shortest(topology, src, dst)] = 1.0
    return dict(shares)


def fabric_document(fabric: Fabric) -> dict[str, Any]:
    return {
        "name": fabric.name,
        "switches": list(fabric.index),
        "hosts": {host.name: host.switch for host in fabric.hosts},
        "links": [[link.a.node, link.b.node] for link in fabric.links],
        "circuits": [list(circuit.pair) for circuit in fabric.circuits],
        "link_ports": [[link.a.number, link.b.number] for link in fabric.links],
        "link_mbps": [link.rate_mbps for link in fabric.links],
        "circuit_ports": [[circuit.a.number, circuit.b.number] for circuit in fabric.circuits],
        "circuit_mbps": [min(fabric.rate_mbps[end] for end in circuit) for circuit in fabric.circuits],
        "dpids": {switch.name: f"{switch.dpid:016x}" for switch in fabric.switches},
        "host_ips": {host.name: host.ip for host in fabric.hosts},
        "ocs_size": fabric.ocs_size,
        "optical_switches": [asdict(ocs) for ocs in fabric.ocs.values()],
        "uplinks": [
            {"switch": u.port.node, "port": u.port.number, "ingress": u.ingress, "egress": u.egress, "ocs": u.ocs}
            for u in fabric.uplinks
        ],
    }


def routes_document(routes: Sequence[Route]) -> dict[str, Any]:
    document = {
        "paths": [route.nodes for route in routes],
        "ports": [route.ports for route in routes],
        "outcomes": [route.outcome for route in routes],
        "fell_back": [route.fell_back for route in routes],
        "fallbacks": sum(route.fell_back for route in routes),
    }
    shares = [route.shares for route in routes]
    return document | ({"shares": shares} if any(shares) else {})


def plan_document(plan: Plan) -> dict[str, Any]:
    def listed(name: str, circuits: Iterable[Circuit], ports: str) -> dict[str, Any]:
        ordered = sorted(circuits)
        return {name: [list(c.pair) for c in ordered], ports: [[c.a.number, c.b.number] for c in ordered]}

    return listed("circuits", plan.circuits, "circuit_ports") | {
        "stages": [
            listed("remove", stage.remove, "remove_ports") | listed("add", stage.add, "add_ports")
            for stage in plan.staging.stages
        ],
        "mlu_before": plan.mlu_before if math.isfinite(plan.mlu_before) else None,
        "mlu_after": plan.mlu_after if math.isfinite(plan.mlu_after) else None,
        "mlu_exact": plan.mlu_exact,
        "least_mlu": plan.least_mlu,
        "decision_ms": plan.decision_ms,
        "hitless": plan.staging.hitless,
    }


def _candidate_hops(topology: Topology, sends: np.ndarray) -> int:
    """The hops of these pairs' `candidate_paths`, counted from walks of each length with no path listed."""
    from scipy.sparse import csr_array

    from netmodel.routing.weights import MAX_PATHS

    index = topology.fabric.index
    ends = [(index[here], index[there]) for here, links in topology.neighbours.items() for _, there in links]
    if not ends:
        return 0
    links = csr_array((np.ones(len(ends)), tuple(zip(*ends, strict=True))), shape=sends.shape)
    senders = np.flatnonzero(sends.any(1))
    itself = np.eye(len(sends), dtype=bool)[senders]
    wanted, walks = sends[senders] & ~itself, links[senders]
    direct, relayed = walks.toarray(), (walks @ links).toarray()
    total = np.minimum(direct + 2 * relayed, 2 * MAX_PATHS)[wanted].sum()
    seen, walks, length = itself | (direct > 0), csr_array(relayed), 2
    while walks.nnz:
        walks = walks.tocoo()
        new = ~seen[walks.coords]
        place, counts = (walks.row[new], walks.col[new]), np.minimum(walks.data[new], MAX_PATHS)
        seen[place] = True
        total += length * counts[wanted[place]].sum() * (length > 2)
        walks, length = csr_array((counts, place), shape=seen.shape) @ links, length + 1
    return int(total)


def _first_shortest(topology: Topology, src: str, dst: str) -> tuple[str, ...]:
    hops, path = topology.distances(dst), [src]
    while path[-1] != dst:
        path.append(next(there for _, there in topology.neighbours[path[-1]] if hops[there] < hops[path[-1]]))
    return tuple(path)


_Sources = Mapping[str, Iterable[str]]  # By destination.
_Found = Iterator[tuple[tuple[str, str], Route]]


def _single_routes(
    topology: Topology, router: Router, utilization: Utilization, sources: _Sources, raw: bool
) -> _Found:
    for dst, srcs in sources.items():
        paths: dict[str | None, tuple[Path, bool]] = {None: ((), False)}
        for src in srcs:
            switch = _first_switch(topology, src, dst)
            if switch and switch not in paths:
                question = topology, utilization, switch, dst
                paths[switch] = (router.path(*question), False) if raw else checked_path(router, *question)
            yield (src, dst), _described(topology, src, dst, *paths[switch])


def _split_routes(
    topology: Topology, router: Router, utilization: Utilization, sources: _Sources, raw: bool, seed: int | None
) -> _Found:
    hosts = list(sources)
    for start in range(0, len(hosts), _HOSTS_AT_ONCE):
        batch = hosts[start : start + _HOSTS_AT_ONCE]
        tables = router.tables(topology, utilization, batch)
        for dst in batch:
            own = tables.get(dst, {})
            table = own if raw else repair_table(topology, own, dst)[0]
            for src in sources[dst]:
                switch = _first_switch(topology, src, dst)
                salt = None if seed is None else f"{seed} {src} {dst}"
                path = walk(topology, table, switch, salt) if switch else ()
                shares = {port.node: table[port.node] for port in path}
                fell_back = any(shares[node] != own.get(node) for node in shares)
                yield (src, dst), _described(topology, src, dst, path, fell_back, shares)


def _first_switch(topology: Topology, src: str, dst: str) -> str | None:
    """None if the traffic never reaches one."""
    if not (host := topology.fabric.host.get(src)):
        return src
    return host.switch if src != dst and host.nic in topology.peer else None


def _described(
    topology: Topology, src: str, dst: str, path: Path, fell_back: bool, shares: Table | None = None
) -> Route:
    if not path:
        return Route((src,), (), "delivered") if src == dst else Route(None, None, "dropped")
    hosts = topology.fabric.host
    path = (hosts[src].nic, *path) if src in hosts else path
    nodes = tuple(port.node for port in path)
    outcome: Outcome = "dead link"
    if end := topology.peer.get(path[-1]):
        if end.node in hosts:
            outcome = "delivered" if end.node == dst else "wrong host"
        else:
            outcome = "loop" if end.node in nodes else "dropped"
        nodes += (end.node,)
    return Route(nodes, tuple(port.number for port in path), outcome, fell_back, shares)
