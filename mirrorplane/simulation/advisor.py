"""The router and the planners in this process, with the checks that the controller applies to the agent's answers."""

from collections.abc import Sequence
from functools import cache

from agents.catalogue import load_planner, load_router
from netmodel.control.automation.advisor import Advice, NotNow
from netmodel.control.settings import ControlSettings
from netmodel.fabric.model import Pair
from netmodel.fabric.topology import Topology
from netmodel.planning.planner import Problem
from netmodel.planning.proposal import checked_pairs
from netmodel.routing.placement import place
from netmodel.routing.repair import repair
from netmodel.routing.router import Router
from netmodel.routing.routes import Routes
from netmodel.routing.shortest import Ksp
from netmodel.traffic.flows import Flow, demand_matrix
from netmodel.traffic.tracker import Traffic


class LocalAdvisor:
    def __init__(self, settings: ControlSettings) -> None:
        self.agent_up = True
        self.planner = cache(load_planner)
        self._ksp = Ksp(settings.k)
        self._chosen = self._ksp if settings.router == "ksp" else load_router(settings.router)
        self._needs_agent = settings.router not in ("ksp", "ecmp")
        self._protected = frozenset(settings.protect)

    @property
    def routing(self) -> bool:
        return self.agent_up or not self._needs_agent

    @property
    def reshapes_tables(self) -> bool:
        return self._needs_agent and self._chosen.splits

    @property
    def pins_flows(self) -> bool:
        return self._chosen.adapts and not self._chosen.splits

    @property
    def _router(self) -> Router:
        return self._chosen if self.routing else self._ksp

    def tables(self, topology: Topology) -> Advice:
        routes = Routes(self._chosen.tables(topology, {}, list(topology.fabric.host)) if self.routing else {})
        return Advice(*repair(topology, routes)) if self._needs_agent else Advice(routes)

    def place(self, topology: Topology, traffic: Traffic, routes: Routes) -> Advice:
        return Advice(*place(self._router, topology, traffic.light, traffic.flows, routes))

    def plan(self, topology: Topology, flows: Sequence[Flow], planner: str) -> list[Pair]:
        if not self.agent_up:
            raise NotNow("there is no plan: the agent is unavailable")
        problem = Problem(topology, demand_matrix(topology.fabric, flows), tuple(flows), self._protected)
        return checked_pairs(self.planner(planner).plan(problem), topology)
