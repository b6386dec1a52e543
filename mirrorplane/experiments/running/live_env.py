"""The Gymnasium environment's live twin: the same spaces, with real circuits and measured rewards."""

import time
from typing import Any

from agents.planners.radrl.environment import Observation, Preview, RewiringEnv
from mirrorplane.lab import Lab
from netmodel.errors import InputError
from netmodel.fabric.circuits import realise
from netmodel.fabric.topology import Topology
from netmodel.planning.planner import Problem
from netmodel.steps.prediction import Outcome
from netmodel.traffic.flows import Flow, demand_matrix


class LiveRewiringEnv(RewiringEnv):
    """Steps a running lab through its controller's API. The caller starts the traffic.

    The score is the speed of the heavy flows as sFlow measures it, `settle_s` after each swap. `reset` takes the
    network as it finds it. `preview` still asks the simulator.
    """

    def __init__(self, lab: Lab, settle_s: float = 3.0, swap_cost: float = 0.004, max_steps: int | None = None) -> None:
        if lab.settings.planner != "static":
            raise InputError("start the lab with planner='static', or its controller would rewire as well")
        self._lab, self._settle_s = lab, settle_s
        super().__init__(lab.fabric, lambda *_: self._look(), swap_cost, max_steps)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        if options:
            raise InputError("a live environment's problem is the traffic that runs on it, so it takes no options")
        return super().reset(seed=seed)

    def _look(self) -> Problem:
        self._lab.wait_ready()
        start = Topology.initial(self.fabric).rewired(())
        topology = start.rewired(realise(start, self._lab.api("GET", "/api/status")["circuits"]))
        seen = self._lab.api("GET", "/api/network")["flows"]
        flows = tuple(Flow(f["src"], f["dst"], f["demand_mbps"], f["protocol"]) for f in seen)
        self._carried_mbps = {flow.key: min(f["carried_mbps"], flow.mbps) for flow, f in zip(flows, seen, strict=True)}
        return Problem(topology, demand_matrix(self.fabric, flows), flows, frozenset(self._lab.settings.protect))

    def _enter(self, problem: Problem) -> None:
        super()._enter(problem)
        self.score = Outcome(problem.flows, self._carried_mbps, {}, {}).speed(problem.protected)

    def _make(self, swap: Preview) -> float:
        before = self.score
        self._lab.api("POST", "/api/rewire", {"circuits": self.space.pairs(swap.wirings[0])})
        time.sleep(self._settle_s)
        self._enter(self._look())
        return self.score - before - self.swap_cost
