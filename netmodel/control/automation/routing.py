"""The routes that the controller wants for a topology and its heavy flows, and what they are predicted to give.

`update_routes` may take long or wait for the agent, so the core only asks for it, and a driver calls it.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from netmodel.control.automation.advisor import Advisor
from netmodel.fabric.model import Port
from netmodel.fabric.topology import Topology
from netmodel.routing.repair import repair_table, valid_pins
from netmodel.routing.routes import Routes, spread
from netmodel.traffic.flows import FlowKey
from netmodel.traffic.simulator import simulate
from netmodel.traffic.tracker import Traffic

_BUSY = 0.5
_REROUTE_ROUNDS = 3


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
    """Links of which several flows want more than there is, with the part of each flow that crosses them."""
    by_router: bool = True
    """False if the tables did not come from the chosen router."""
    placed: bool = True
    """Whether the heavy flows were free to move."""
    moved: tuple[FlowKey, ...] = ()
    fallbacks: int = 0
    rounds_left: int = 0
    """For how many more turns flows may go on moving under this same traffic. A bound, so that none flaps."""

    def fits(self, traffic: Traffic | None) -> bool:
        return traffic is None or (self.traffic.flows, self.traffic.light) == (traffic.flows, traffic.light)

    def contention(self, traffic: Traffic, protected: frozenset[str]) -> tuple[Port, ...]:
        """Every TCP flow is assumed to want all that it can get, so a contended link must also really be busy."""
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
    keys = set(current.pins) if traffic is None else {flow.key for flow in traffic.flows}
    tables = dict(idle.tables)
    if advisor.reshapes_tables:
        for host in current.tables.keys() if traffic is None else current.tables.keys() & {key.dst for key in keys}:
            kept, replaced = repair_table(topology, current.tables[host], host)
            tables[host] = tables[host] if replaced else kept
    start = Routes(tables, valid_pins(topology, {key: path for key, path in current.pins.items() if key in keys}))
    traffic = traffic or Traffic()
    routes, more = advisor.place(topology, traffic, start) if move else (start, 0)
    outcome = simulate(topology, routes, traffic.flows)
    ways = {flow.key: spread(topology, routes, flow.key) for flow in traffic.flows}
    return RoutingState(
        topology,
        traffic,
        idle,
        routes,
        outcome.speed(question.protected),
        {port: {key: ways[key][port] for key in keys} for port, keys in outcome.contended.items()},
        by_router,
        placed=move,
        moved=tuple(key for key, way in ways.items() if move and way != spread(topology, current, key)),
        fallbacks=fallbacks + more,
        rounds_left=0 if routes == start else rounds_left,
    )
