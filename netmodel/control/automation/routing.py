"""The routes that the controller wants for a topology and its heavy flows, and what they are predicted to give.

`update_routes` may take long or wait for the agent, so the core only asks for it, and a driver calls it.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from netmodel.control.automation.advisor import Advisor
from netmodel.fabric.model import Port
from netmodel.fabric.topology import Topology
from netmodel.routing.deadlock import untangled, with_acknowledgements
from netmodel.routing.repair import repair_table, valid_pins, valid_splits
from netmodel.routing.routes import Routes, Table, spread
from netmodel.routing.weights import RackDemand, weigh
from netmodel.steps.demand import Demand
from netmodel.steps.prediction import predict, speed_of
from netmodel.traffic.flows import FlowKey, Key, route_keys
from netmodel.traffic.tracker import Traffic

MANY_FLOWS = 100

BUSY = 0.75
"""Of a link's rate."""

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
    """Links of which several flows want more than there is, with the part of each pair that crosses them."""
    by_router: bool = True
    """False if the tables did not come from the chosen router."""
    placed: bool = True
    """Whether heavy flows were free to move."""
    moved: tuple[Key, ...] = ()
    fallbacks: int = 0
    rounds_left: int = 0
    """For how many more turns flows may go on moving under this same traffic. A bound, so that none flaps."""
    steps_s: Mapping[str, float] = field(default_factory=dict)
    """The predicted step of each job that moves in phases."""
    slowdowns: Mapping[str, float] = field(default_factory=dict)
    """Of each job that counts, which is all unless some are protected."""
    others: Mapping[str, float] = field(default_factory=dict)
    """The slowdowns of the rest."""

    @property
    def every_slowdown(self) -> dict[str, float]:
        return {**self.slowdowns, **self.others}

    def fits(self, traffic: Traffic | None) -> bool:
        return traffic is None or (self.traffic.flows, self.traffic.light) == (traffic.flows, traffic.light)

    def contention(self, traffic: Traffic, protected: frozenset[str]) -> tuple[Port, ...]:
        """Demand is an estimate, so a contended link must also really be busy."""
        rate_mbps, peak_mbps = self.topology.fabric.rate_mbps, traffic.peak_mbps
        return tuple(
            port
            for port, parts in sorted(self.contended.items())
            if sum(part * peak_mbps.get(key, 0.0) for key, part in parts.items()) >= BUSY * rate_mbps[port]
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
    only: frozenset[Key] | None = None
    """The flows that may move, if not all."""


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
    lossless = with_acknowledgements(flow.pair for flow in traffic.flows if flow.roce) if traffic else current.lossless
    traffic, more = traffic or Traffic(), 0
    if move and advisor.pins_flows:
        routes = weigh(topology, traffic.light, traffic.flows, routes, question.history)
    if move:
        routes, more = advisor.place(topology, traffic, routes, question.only)
    rounds_left = 0 if routes == start else rounds_left
    routes = untangled(topology, replace(routes, lossless=lossless))
    demand = Demand(topology.fabric, traffic.flows)
    link_shares = {key: spread(topology, routes, key) for key in demand.lanes}
    outcome = predict(topology, demand, link_shares)
    slowdowns = outcome.slowdowns()
    counted = outcome.slowdowns(question.protected) if question.protected else slowdowns
    moved = (
        demand.lanes[key].flow.key
        for key, by_link in link_shares.items()
        if move and by_link != spread(topology, current, key)
    )
    return RoutingState(
        topology,
        traffic,
        idle,
        routes,
        speed_of(counted),
        outcome.contended,
        by_router,
        placed=move,
        moved=tuple(dict.fromkeys(moved)),
        fallbacks=fallbacks + more,
        rounds_left=rounds_left,
        steps_s=outcome.steps_s,
        slowdowns=counted,
        others={job: slowdown for job, slowdown in slowdowns.items() if job not in counted},
    )


def _own_routes(topology: Topology, tables: Mapping[str, Table], current: Routes, traffic: Traffic | None) -> Routes:
    """The pins and splits that still work and whose flows go on. A new connection starts where its pair was."""
    pins, splits = current.pins, current.splits
    if traffic is not None:
        pins = {key: pins[key] for key in pins.keys() & route_keys(traffic.flows)}
        pins |= {f.key: current.pins[f.pair] for f in traffic.flows if f.key not in pins and f.pair in current.pins}
        pins = dict(sorted(pins.items()))
        splits = {flow.pair: splits[flow.pair] for flow in traffic.flows if flow.hashed and flow.pair in splits}
    return Routes(tables, valid_pins(topology, pins), valid_splits(topology, splits))
