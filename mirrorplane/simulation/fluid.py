"""The driver for traffic that is a matrix between ToRs, fluid and split optimally."""

import hashlib
import math
from functools import lru_cache
from typing import Any

import numpy as np

from mirrorplane.simulation.controller import SimulatedController
from mirrorplane.simulation.equipment import SWITCHING_S
from netmodel.control.actions import Ask, AskProposal, AskRoutes
from netmodel.control.automation.policy import RewirePolicy, cost_s
from netmodel.control.automation.proposal import Proposal
from netmodel.control.automation.routing import RoutingState
from netmodel.control.core import Setup
from netmodel.control.observations import ProposalMade, RoutesFound
from netmodel.errors import InputError
from netmodel.fabric.model import Circuit, Fabric
from netmodel.fabric.topology import Topology
from netmodel.planning.mlu import mlu
from netmodel.planning.planner import Planner, Problem
from netmodel.planning.proposal import propose
from netmodel.planning.staging import Staging, stage
from netmodel.routing.routes import Routes
from netmodel.routing.shortest import Ksp
from netmodel.traffic.flows import Flow
from netmodel.traffic.tracker import Traffic
from runtime.settings import Settings

CIRCUIT_COST = 0.005
"""So that planners do not change circuits for gains too small to measure."""

Speeds = dict[tuple[frozenset[Circuit], bytes], float]
"""Speeds that have been worked out, by circuits and demand. Runs of one trace share them."""


class FluidNetwork:
    """The decision core on a fabric whose traffic is a matrix. Its questions are answered by linear programming."""

    def __init__(self, fabric: Fabric, planner: Planner, settings: Settings, speeds: Speeds) -> None:
        self.rewires, self.rewiring_s, self.troubled = 0, 0.0, 0
        self._fabric, self._planner, self._speeds = fabric, planner, speeds
        self._host_at = {fabric.index[host.switch]: host.name for host in fabric.hosts}
        self._demand = self._expected = np.zeros((len(fabric.switches),) * 2)
        self._traffic = Traffic()
        self._plans: dict[tuple[frozenset[Circuit], bytes], tuple[frozenset[Circuit], Staging]] = {}
        self._tables = lru_cache(2)(lambda topology: Routes(Ksp().tables(topology, {}, list(fabric.host))))
        self._cost_s = 0.0
        # The planner is ours to call, whatever the settings name. A matrix has no hosts to protect.
        setup = Setup(fabric, settings.model_copy(update={"planner": "replay", "protect": ()}), periodic_checks=False)
        self._controller = SimulatedController(setup, Topology.initial(fabric), self._answer, -1.0)
        self._controller.timeline.run_until(0.0)

    def speed(self, demand: np.ndarray, topology: Topology | None = None) -> float:
        topology = topology or self._controller.state.forwarding.discovery.topology
        if (key := (topology.circuits, hashlib.sha256(demand.tobytes()).digest())) not in self._speeds:
            self._speeds[key] = 1 / max(mlu(topology, demand), 1.0)
        return self._speeds[key]

    def turn(self, now_s: float, demand: np.ndarray, expected: np.ndarray) -> float:
        """One turn of the loop. Planners are shown the `expected` demand. Returns the time that a rewire costs."""
        controller, timeline, speed = self._controller, self._controller.timeline, self.speed(demand)
        hosts, cells = self._host_at, zip(*demand.nonzero(), strict=True)
        flows = tuple(Flow(hosts[i], hosts[j], float(demand[i, j]), "udp") for i, j in cells if i != j)
        sent = {flow.pair: flow.mbps for flow in flows}
        self._demand, self._expected = demand, expected
        self._traffic = Traffic(flows, {key: speed * mbps for key, mbps in sent.items()}, sent, sent)
        self.troubled += RewirePolicy(controller.state.setup.settings).could_gain([1 / speed])
        timeline.run_until(now_s)
        controller.turn(self._traffic)
        timeline.run_until(timeline.now_s)
        timeline.run_until(math.inf, lambda: not controller.state.rewiring.rewire)
        counters = controller.state.counters
        if counters["rewires"] + counters["rollbacks"] == self.rewires:
            return 0.0
        self.rewires, self.rewiring_s = self.rewires + 1, self.rewiring_s + self._cost_s
        return self._cost_s

    def tally(self) -> dict[str, Any]:
        refused = self._controller.state.counters["refused_plans"]
        return {"rewires": self.rewires, "rewiring_s": self.rewiring_s, "refused": refused, "troubled": self.troubled}

    def _answer(self, ask: Ask) -> RoutesFound | ProposalMade:
        if isinstance(ask, AskRoutes):
            return RoutesFound(ask.request, self._routing(ask.question.topology, self._demand))
        assert isinstance(ask, AskProposal)
        now, source = ask.question.present.topology, ask.question.source
        try:
            back = source.topology.circuits if isinstance(source, RoutingState) else None
            circuits, staging = (back, stage(now, back)) if back else self._plan(now)
        except InputError as error:
            return ProposalMade(ask.request, None, str(error), unsafe=True)
        before, after = (self._routing(topology, self._expected) for topology in (now, now.rewired(circuits)))
        proposal = Proposal(before, staging, after)
        self._cost_s = cost_s(proposal.before.topology, proposal.staging, SWITCHING_S, proposal.gain)
        return ProposalMade(ask.request, proposal)

    def _plan(self, topology: Topology) -> tuple[frozenset[Circuit], Staging]:
        """A long coflow asks the same question again and again."""
        if (key := (topology.circuits, self._expected.tobytes())) not in self._plans:
            self._plans = {key: propose(self._planner, Problem(topology, self._expected, circuit_cost=CIRCUIT_COST))}
        return self._plans[key]

    def _routing(self, topology: Topology, demand: np.ndarray) -> RoutingState:
        """Optimal splitting lets all flows share any bottleneck, so the slowest link stands for it."""
        speed, routes = self.speed(demand, topology), self._tables(topology)
        link = min(sorted(self._fabric.trunks), key=self._fabric.rate_mbps.__getitem__)
        contended = {link: dict.fromkeys(self._traffic.sent_mbps, 1.0)} if speed < 1 else {}
        return RoutingState(topology, self._traffic, routes, routes, speed, contended, slowdowns={"all": 1 / speed})
