"""`bench loop`: the controller's own work in one turn, from measured rates to encoded OpenFlow messages.

The decision core runs on simulated switches that confirm at once, without the planner. Rates come from the simulator.
"""

import math
import random
import resource
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from statistics import median

from controller.openflow.pipeline import Pipeline
from mirrorplane.simulation.advisor import LocalAdvisor
from mirrorplane.simulation.controller import SimulatedController
from netmodel.control.actions import Action, WriteRules
from netmodel.control.answers import answer
from netmodel.control.core import Setup
from netmodel.fabric.builtin import optical
from netmodel.fabric.topology import Topology
from netmodel.steps.prediction import simulate
from netmodel.traffic.flows import Flow
from netmodel.traffic.heavy import Measured
from netmodel.traffic.tracker import Rates
from runtime.settings import Settings

CASES = ("steady", "flows change", "link fails", "the turn after")

_TURNS_TO_FORGET = 12
_UDP_SHARE = 0.1


@dataclass(frozen=True)
class LoopLoad:
    tors: int
    flows: int
    rules: int
    start_ms: float
    """The first turn, which makes every rule."""
    median_ms: dict[str, float]
    worst_ms: dict[str, float]
    peak_mb: float


class _Loop:
    def __init__(self, topology: Topology, rng: random.Random) -> None:
        self._rng, self._fabric, self._settings = rng, topology.fabric, Settings(planner="static")
        self.flows = [self._flow(host) for host in self._fabric.host]
        self._pipelines = {name: Pipeline(self._fabric, name) for name in self._fabric.index}
        setup = Setup(self._fabric, self._settings, periodic_checks=False)
        self.controller = SimulatedController(setup, topology, partial(answer, LocalAdvisor(self._settings)))
        self.controller.before_action = self._encode

    def replace_flows(self) -> None:
        for i in self._rng.sample(range(len(self.flows)), max(1, len(self.flows) // 10)):
            self.flows[i] = self._flow(self.flows[i].src)

    def fail_link(self) -> None:
        """The one that failed before is mended."""
        self.controller.equipment.set_down([self._rng.choice(sorted(self._fabric.circuits)).a])

    def turn_ms(self) -> float:
        """The work of one interval. It is measured halfway, so that a failure has been routed round before that."""
        controller, measured, half_s = self.controller, self._measured(), self._settings.interval_s / 2
        timeline, started_s = controller.timeline, time.perf_counter()
        timeline.run_until(timeline.now_s + half_s)
        controller.turn(Rates(tuple(measured)))
        timeline.run_until(timeline.now_s + half_s)
        timeline.run_until(math.inf, lambda: controller.state.ready)
        return (time.perf_counter() - started_s) * 1000

    def _encode(self, action: Action) -> None:
        if isinstance(action, WriteRules):
            self._pipelines[action.switch].messages(action.rules)

    def _flow(self, src: str) -> Flow:
        hosts = self._fabric.host
        dst = self._rng.choice([name for name in hosts if hosts[name].switch != hosts[src].switch])
        return Flow(src, dst, 10, "udp") if self._rng.random() < _UDP_SHARE else Flow(src, dst, 20)

    def _measured(self) -> list[Measured]:
        desired = self.controller.state.forwarding.desired
        hosts, rates = self._fabric.host, simulate(desired.topology, desired.routes, self.flows).rates_mbps
        # A flow with no route yet, or a starved one, still sends a little.
        sent = {flow: max(rates[flow.key], 1.0) if flow.elastic else flow.mbps for flow in self.flows}
        return [
            Measured(hosts[f.src].ip, hosts[f.dst].ip, 6 if f.elastic else 17, mbps * self._rng.gauss(1, 0.03), 1500)
            for f, mbps in sent.items()
        ]


def measure(tors: int, uplinks: int, repeats: int, seed: int) -> LoopLoad:
    """Every host sends one heavy flow. In "flows change", a tenth of them go somewhere new in one turn.

    The turn in which a link fails routes round it. Among many flows, only "the turn after" moves any for balance.
    """
    loop = _Loop(Topology.initial(optical(tors, uplinks)), random.Random(seed))
    start_ms, times_ms = loop.turn_ms(), defaultdict(list)
    events: tuple[Callable[[], None], ...] = (lambda: None, loop.replace_flows, loop.fail_link, lambda: None)
    for _ in range(repeats):
        for case, event in zip(CASES, events, strict=True):
            for _ in range(_TURNS_TO_FORGET if case in ("steady", "link fails") else 0):
                loop.turn_ms()
            event()
            times_ms[case].append(loop.turn_ms())
    return LoopLoad(
        tors,
        len(loop.flows),
        sum(len(switch.rules) for switch in loop.controller.equipment.switch.values()),
        start_ms,
        {case: median(times) for case, times in times_ms.items()},
        {case: max(times) for case, times in times_ms.items()},
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
    )
