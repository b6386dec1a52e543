"""The router and the planners in this process, with the checks that the controller applies to the agent's answers."""

from collections.abc import Collection, Sequence
from functools import cache

from agents.catalogue import load_planner, load_router
from netmodel.control.automation.advisor import Advice, NotNow
from netmodel.control.settings import ControlSettings
from netmodel.fabric.circuits import Planned
from netmodel.fabric.topology import Topology
from netmodel.planning.planner import Problem
from netmodel.planning.proposal import checked_pairs
from netmodel.routing.placement import place
from netmodel.routing.repair import repair
from netmodel.routing.router import Router
from netmodel.routing.routes import Routes
from netmodel.routing.shortest import Ecmp, Ksp
from netmodel.traffic.flows import Flow, Key, demand_matrix
from netmodel.traffic.tracker import Traffic


class LocalAdvisor:
    def __init__(self, settings: ControlSettings) -> None:
        self.agent_up = True
        self.planner = cache(load_planner)
        self._ksp = Ksp(settings.k)
        self._local = {"ksp": self._ksp, "ecmp": Ecmp()}.get(settings.router)
        self._chosen = self._local or load_router(settings.router)
        self._protected = frozenset(settings.protect)

    @property
    def routing(self) -> bool:
        return self.agent_up or self._local is not None

    @property
    def reshapes_tables(self) -> bool:
        return self._local is None and self._chosen.splits

    @property
    def pins_flows(self) -> bool:
        return self._chosen.adapts and not self._chosen.splits

    @property
    def _router(self) -> Router:
        return self._chosen if self.routing else self._ksp

    def tables(self, topology: Topology) -> Advice:
        if self._local:
            return Advice(Routes(self._local.idle_tables(topology)))
        tables = self._chosen.tables(topology, {}, list(topology.fabric.host)) if self.routing else {}
        return Advice(*repair(topology, Routes(tables)))

    def place(
        self, topology: Topology, traffic: Traffic, routes: Routes, only: Collection[Key] | None = None
    ) -> Advice:
        return Advice(*place(self._router, topology, traffic.light, traffic.flows, routes, only))

    def plan(self, topology: Topology, flows: Sequence[Flow], planner: str) -> Planned:
        if not self.agent_up:
            raise NotNow("there is no plan: the agent is unavailable")
        demand_mbps = demand_matrix(topology.fabric, flows)
        problem = Problem(topology, demand_mbps, tuple(flows), self._protected, router=self._chosen)
        return checked_pairs(self.planner(planner).plan(problem), topology)
