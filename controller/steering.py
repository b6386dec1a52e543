"""The routes that the controller wants, kept up with the topology and the heavy flows, and what they will give."""

from dataclasses import dataclass

from controller.agent.advisor import Advisor
from controller.traffic import Traffic, utilization
from netmodel.fabric.model import Port
from netmodel.fabric.topology import Topology
from netmodel.routing.repair import repair_table, valid_pins
from netmodel.routing.routes import Routes, spread
from netmodel.traffic.flows import FlowKey
from netmodel.traffic.simulator import Outcome, simulate

_BUSY = 0.5
_FURTHER_TURNS = 3


@dataclass(frozen=True)
class Course:
    """Routes for one topology and one picture of the traffic."""

    topology: Topology
    idle: Routes
    """The router's tables for this topology with no load."""
    routes: Routes
    outcome: Outcome
    traffic: Traffic
    by_router: bool
    """False if the chosen router could not be asked for the tables."""
    placed: bool
    """Whether the heavy flows were free to move."""
    fallbacks: int
    unrest: int
    """For how many more turns flows may go on moving under this same traffic. A bound, so that none flaps."""

    def moved(self, before: Routes) -> list[FlowKey]:
        """The heavy flows whose way differs from that in the earlier routes."""
        keys = [flow.key for flow in self.traffic.flows] if self.placed else []
        return [key for key in keys if spread(self.topology, before, key) != spread(self.topology, self.routes, key)]

    def contention(self, traffic: Traffic, protected: frozenset[str]) -> list[Port]:
        """Links of which several flows want more than there is.

        Every TCP flow is assumed to want all it can get, so the link must also really be busy.
        """
        used = utilization(self.topology, self.routes, traffic.peak_mbps) if self.outcome.contended else {}
        return sorted(
            port
            for port, keys in self.outcome.contended.items()
            if used.get(port, 0.0) >= _BUSY and (not protected or any({k.src, k.dst} <= protected for k in keys))
        )


def steer(
    advisor: Advisor, topology: Topology, traffic: Traffic | None, last: Course | None, current: Routes, move: bool
) -> Course:
    """The course to take now. With nothing new it is the last one.

    Heavy flows stay where they are unless they may `move`, and always while the traffic or the router is unknown.
    """
    fallbacks, unrest, move = 0, _FURTHER_TURNS, move and traffic is not None and not advisor.awaited
    if last and last.topology == topology and (last.by_router or not advisor.routing):
        same = traffic is None or (last.traffic.flows, last.traffic.light) == (traffic.flows, traffic.light)
        if same and not (move and (last.unrest or not last.placed)):
            return last
        unrest = last.unrest - 1 if same and last.placed else unrest
        topology, idle, by_router = last.topology, last.idle, last.by_router
    elif last is None and any(current.tables.values()) and not advisor.routing:
        idle, by_router = Routes(current.tables), False  # Whoever installed them knew better than a fallback.
    else:
        (idle, fallbacks), by_router = advisor.tables(topology), advisor.routing
    keys = set(current.pins) if traffic is None else {flow.key for flow in traffic.flows}
    tables = dict(idle.tables)
    if advisor.reshapes_tables:
        for host in current.tables.keys() if traffic is None else current.tables.keys() & {key.dst for key in keys}:
            kept, unsound = repair_table(topology, current.tables[host], host)
            tables[host] = tables[host] if unsound else kept
    routes = Routes(tables, valid_pins(topology, {key: path for key, path in current.pins.items() if key in keys}))
    traffic = traffic or Traffic()
    placed, more = advisor.place(topology, traffic, routes) if move else (routes, 0)
    outcome = simulate(topology, placed, traffic.flows)
    unrest = 0 if placed == routes else unrest
    return Course(topology, idle, placed, outcome, traffic, by_router, move, fallbacks + more, unrest)
