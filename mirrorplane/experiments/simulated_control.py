"""The controller's decisions without the controller: the same estimate, placement and rule for rewiring."""

from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import replace

from agents.catalogue import load_planner, load_router
from mirrorplane.experiments.record import Event
from netmodel.errors import InputError
from netmodel.fabric.model import Circuit, Port
from netmodel.fabric.topology import Topology
from netmodel.planning.planner import Problem
from netmodel.planning.policy import OUTAGE_S, STAGE_S, RewirePolicy, cost_s
from netmodel.planning.proposal import propose
from netmodel.planning.staging import Staging
from netmodel.routing.placement import place
from netmodel.routing.repair import repair
from netmodel.routing.routes import Routes
from netmodel.routing.shortest import Ksp
from netmodel.traffic.demand import estimate_demand
from netmodel.traffic.flows import Flow, demand_matrix
from netmodel.traffic.simulator import simulate
from runtime.settings import Settings


class SimulatedControl:
    def __init__(self, settings: Settings, topology: Topology, events: list[Event]) -> None:
        self.topology = topology
        self.fallbacks = 0
        self._settings, self._events = settings, events
        self._router = Ksp(settings.k) if settings.router == "ksp" else load_router(settings.router)
        self._planner = load_planner(settings.planner) if topology.fabric.uplinks else None
        self._policy = RewirePolicy(settings)
        self._protected = frozenset(settings.protect)
        self._carried: Sequence[Flow] = ()
        self._flows: list[Flow] = []
        self._speed, self._contended = 1.0, False
        self._phases: deque[tuple[float, frozenset[Circuit]]] = deque()
        """The rewire under way: from each of these times, the circuits that are lit."""
        self.routes = self._routed(topology)

    @property
    def rewiring(self) -> bool:
        return bool(self._phases)

    def next_s(self) -> float:
        return self._phases[0][0] if self._phases else float("inf")

    def advance(self, now_s: float) -> None:
        while self.next_s() <= now_s:
            self._settle(self.topology.rewired(self._phases.popleft()[1]), afresh=not self._phases)
            if not self._phases:
                self._events.append(Event(now_s, "rewire", self._story))
                self._policy.rewired(now_s)

    def failures(self, down: Iterable[Port]) -> None:
        self._settle(replace(self.topology, down=frozenset(down)))

    def turn(self, now_s: float, carried: Sequence[Flow]) -> None:
        """One turn of the control loop, given the flows that telemetry shows."""
        if self.rewiring:
            return
        if carried != self._carried:
            before = self.routes
            self._carried, self._flows = carried, estimate_demand(self.topology.fabric, carried)
            self._install(self._placed(self.topology, before))
            if self.routes.pins.items() - before.pins.items() or self.routes.tables != before.tables:
                self._events.append(Event(now_s, "reroute", f"predicted speed {self._speed:.0%}"))
        troubled = self._contended and self._policy.could_gain(self._speed)
        if self._policy.due(now_s, frozenset(flow.key for flow in carried) if troubled else None):
            self._plan(now_s)

    def rewire(self, now_s: float, circuits: frozenset[Circuit], staging: Staging, why: str) -> None:
        lit = self.topology.circuits
        self._story = f"{len(circuits - lit)} new circuit(s); {why}"
        if staging.hitless and self._settings.staged:
            for stage in staging.stages:
                self._phases.append((now_s, lit - set(stage.remove)))
                now_s, lit = now_s + STAGE_S, (lit - set(stage.remove)) | set(stage.add)
        else:
            self._phases.append((now_s, lit & circuits))
            now_s += OUTAGE_S
        self._phases.append((now_s, circuits))

    def _plan(self, now_s: float) -> None:
        if self._planner is None:
            return
        flows, demand_mbps = tuple(self._flows), demand_matrix(self.topology.fabric, self._flows)
        try:
            circuits, staging = propose(self._planner, Problem(self.topology, demand_mbps, flows, self._protected))
        except InputError as error:
            self._events.append(Event(now_s, "refusal", str(error)))
            self._policy.declined(now_s)
            return
        after = self.topology.rewired(circuits)
        speed = simulate(after, self._routed(after), self._flows).speed(self._protected) if staging.stages else 0
        why = f"predicted speed {self._speed:.0%} to {speed:.0%}"
        if not self._policy.pays(self._speed, speed, cost_s(self.topology, staging)):
            self._policy.declined(now_s)
        elif self._settings.advise_only:
            self._events.append(Event(now_s, "advice", why))
            self._policy.declined(now_s)
        else:
            self.rewire(now_s, circuits, staging, why)

    def _settle(self, topology: Topology, afresh: bool = False) -> None:
        self.topology = topology
        self._install(self._routed(topology, None if afresh else self.routes))

    def _routed(self, topology: Topology, old: Routes | None = None) -> Routes:
        """The router's tables for the topology, with the flows placed. Old pins that still deliver are kept."""
        tables = self._router.tables(topology, {}, list(topology.fabric.host))
        routes, fallbacks = repair(topology, Routes(tables))
        self.fallbacks += fallbacks
        return self._placed(topology, repair(topology, Routes(routes.tables, old.pins))[0] if old else routes)

    def _placed(self, topology: Topology, routes: Routes) -> Routes:
        if self._settings.reroute:
            routes, fallbacks = place(self._router, topology, {}, self._flows, routes)
            self.fallbacks += fallbacks
        return routes

    def _install(self, routes: Routes) -> None:
        outcome = simulate(self.topology, routes, self._flows)
        self.routes, self._speed, self._contended = routes, outcome.speed(self._protected), bool(outcome.contended)
