"""The routes that the controller wants for a topology and its heavy flows, and what they are predicted to give.

`update_routes` may take long or wait for the agent, so the core only asks for it, and a driver calls it.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

from netmodel.control.automation.advisor import Advisor
from netmodel.fabric.model import Port
from netmodel.fabric.topology import Topology
from netmodel.routing.repair import repair_table, valid_pins, valid_splits
from netmodel.routing.routes import Routes, Table, spread
from netmodel.routing.weights import RackDemand, divisible, weigh
from netmodel.traffic.flows import FlowKey, Key
from netmodel.traffic.simulator import Outcome, simulate_ways
from netmodel.traffic.tracker import Traffic

_BUSY = 0.75
_REROUTE_ROUNDS = 3
_MANY_FLOWS = 200


@dataclass(frozen=True)
class RoutingState:
    """Routes for one topology and one picture of the traffic."""

    topology: Topology
    traffic: Traffic
    idle: Routes
    """The router's tables for this topology with no load."""
    routes: Routes
    speed: float
    """How near the traffic comes to what it wants, 0..1, in the simulator."""
    contended: Mapping[Port, Mapping[FlowKey, float]] = field(default_factory=dict)
    """Links of which several flows want more than there is, with the part of each pair that crosses them."""
    by_router: bool = True
    """False if the tables did not come from the chosen router."""
    placed: bool = True
    """Whether all heavy flows were free to move."""
    moved: tuple[Key, ...] = ()
    fallbacks: int = 0
    rounds_left: int = 0
    """For how many more turns flows may go on moving under this same traffic. A bound, so that none flaps."""
    steps_s: Mapping[str, float] = field(default_factory=dict)
    """The predicted step of each job that moves in phases."""

    def fits(self, traffic: Traffic | None) -> bool:
        return traffic is None or (self.traffic.flows, self.traffic.light) == (traffic.flows, traffic.light)

    def contention(self, traffic: Traffic, protected: frozenset[str]) -> tuple[Port, ...]:
        """Demand is an estimate, so a contended link must also really be busy."""
        rate_mbps, peak_mbps = self.topology.fabric.rate_mbps, traffic.peak_mbps
        return tuple(
            port
            for port, parts in sorted(self.contended.items())
            if sum(part * peak_mbps.get(key, 0.0) for key, part in parts.items()) >= _BUSY * rate_mbps[port]
            and (not protected or any({key.src, key.dst} <= protected for key in parts))
        )


@dataclass(frozen=True)
class RoutesQuestion:
    topology: Topology
    traffic: Traffic | None
    current: Routes
    move: bool
    """Whether heavy flows may move. They never do while the traffic is not known."""
    protected: frozenset[str]
    last: RoutingState | None = None
    keep_tables: bool = False
    """Whether to start from the current tables in place of the router's."""
    history: tuple[RackDemand, ...] = ()
    """What flows of many connections have wanted lately, oldest first."""


def update_routes(advisor: Advisor, question: RoutesQuestion) -> RoutingState:
    topology, traffic, current, last = question.topology, question.traffic, question.current, question.last
    move, fallbacks, rounds_left = question.move and traffic is not None, 0, _REROUTE_ROUNDS
    if last and last.topology == topology and (last.by_router or not advisor.routing):
        if last.fits(traffic) and last.placed:
            rounds_left = max(last.rounds_left - 1, 0)
        topology, idle, by_router = last.topology, last.idle, last.by_router
    elif question.keep_tables:
        idle, by_router = Routes(current.tables), False
    else:
        (idle, fallbacks), by_router = advisor.tables(topology), advisor.routing
    tables = dict(idle.tables)
    if advisor.reshapes_tables:
        for host in (
            current.tables.keys() if traffic is None else current.tables.keys() & {flow.dst for flow in traffic.flows}
        ):
            kept, replaced = repair_table(topology, current.tables[host], host)
            tables[host] = tables[host] if replaced else kept
    start = routes = _own_routes(topology, tables, current, traffic)
    traffic, more = traffic or Traffic(), 0
    displaced = _displaced(topology, traffic, start, last) if move else None
    if move and advisor.pins_flows and displaced is None:
        routes = weigh(topology, traffic.light, traffic.flows, routes, question.history)
    if move:
        routes, more = advisor.place(topology, traffic, routes, displaced)
    ways = {flow.key: spread(topology, routes, flow.key) for flow in traffic.flows}
    outcome = simulate_ways(topology, traffic.flows, [ways[flow.key] for flow in traffic.flows])
    return RoutingState(
        topology,
        traffic,
        idle,
        routes,
        outcome.speed(question.protected),
        _by_pair(outcome, ways),
        by_router,
        placed=move and displaced is None,
        moved=tuple(key for key, way in ways.items() if move and way != spread(topology, current, key)),
        fallbacks=fallbacks + more,
        rounds_left=0 if routes == start else rounds_left,
        steps_s=outcome.steps_s,
    )


def _displaced(topology: Topology, traffic: Traffic, routes: Routes, last: RoutingState | None) -> set[Key] | None:
    """The flows that a change of links has put on another way. None if all flows are to be looked at.

    Among many flows these go first, so that they need not wait for the rest. The next turn looks at all.
    """
    same_hosts = last and last.topology.fabric is topology.fabric
    if len(traffic.flows) <= _MANY_FLOWS or not last or not same_hosts or last.topology == topology:
        return None
    unpinned = (flow.key for flow in traffic.flows if flow.key not in routes.pins)
    return {key for key in unpinned if spread(topology, routes, key) != spread(last.topology, last.routes, key)}


def _own_routes(topology: Topology, tables: Mapping[str, Table], current: Routes, traffic: Traffic | None) -> Routes:
    """The pins and splits that still work and whose flows go on. A new connection starts where its pair was."""
    pins, splits = current.pins, current.splits
    if traffic is not None:
        pins = {f.key: path for f in traffic.flows if (path := pins.get(f.key) or pins.get(f.pair))}
        splits = {f.pair: splits[f.pair] for f in traffic.flows if f.pair in splits and divisible(topology, f)}
    return Routes(tables, valid_pins(topology, pins), valid_splits(topology, splits))


def _by_pair(outcome: Outcome, ways: Mapping[Key, Mapping[Port, float]]) -> dict[Port, dict[FlowKey, float]]:
    """The part of each pair that crosses each contended link."""
    count = Counter(flow.pair for flow in outcome.flows)
    parts: dict[Port, dict[FlowKey, float]] = {port: {} for port in outcome.contended}
    for port, keys in outcome.contended.items():
        for key in keys:
            parts[port][key.pair] = parts[port].get(key.pair, 0.0) + ways[key][port] / count[key.pair]
    return parts
