"""`bench loop`: the controller's own work in one turn, from measured rates to encoded OpenFlow messages.

The switches, the OCS and the collector are left out, and so is the planner. Rates come from the simulator.
"""

import random
import resource
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from statistics import median

from controller.agent.advisor import Advisor
from controller.agent.client import AgentClient
from controller.desired import Desired
from controller.openflow.pipeline import Pipeline
from controller.patching import Patch, attainable
from controller.status import Status
from controller.steering import Course, steer
from controller.telemetry.sflow_client import Measured
from controller.traffic import Tracker
from netmodel.fabric.builtin import optical
from netmodel.fabric.circuits import cross_connects
from netmodel.fabric.topology import Topology
from netmodel.routing.rules import Rules, rounds
from netmodel.traffic.flows import Flow
from netmodel.traffic.simulator import simulate
from runtime.settings import Address, Settings

CASES = ("steady", "flows change", "link fails")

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
        self.topology, self._rng, fabric = topology, rng, topology.fabric
        self.flows = [self._flow(host) for host in fabric.host]
        self.installed: Rules = {}
        self._tracker, self._desired = Tracker(fabric), Desired(topology)
        self._pipelines = {name: Pipeline(fabric, name) for name in fabric.index}
        unused_agent = AgentClient(Address("127.0.0.1", 0))
        self._advisor = Advisor(fabric, Settings(), unused_agent, Status(), print)
        self._connections = cross_connects(fabric, topology.circuits)
        self._course: Course | None = None
        self._now_s = 0.0

    def replace_flows(self) -> None:
        for i in self._rng.sample(range(len(self.flows)), max(1, len(self.flows) // 10)):
            self.flows[i] = self._flow(self.flows[i].src)

    def fail_link(self) -> None:
        """The one that failed before is mended."""
        whole = Topology.initial(self.topology.fabric)
        self.topology = whole.without([self._rng.choice(sorted(whole.circuits)).a])

    def turn_ms(self) -> float:
        measured, desired, fabric = self._measured(), self._desired, self.topology.fabric
        self._now_s += Settings().interval_s
        started_s = time.perf_counter()
        traffic = self._tracker.update(self._now_s, measured, desired.topology, desired.routes)
        patch = Patch.of(fabric, self._connections, ())
        attainable(self.topology, patch.circuits, (), patch.unusable)
        last = self._course
        self._course = steer(self._advisor, self.topology, traffic, last, desired.routes, True)
        self._course.contention(traffic, frozenset())
        if self._course is not last:
            desired.update(self.topology, frozenset(), self._course.routes)
            for batch in rounds(self.topology, self.installed, desired.rules):
                changes = defaultdict(list)
                for change in batch:
                    changes[change.switch].append(change)
                for switch, own in changes.items():
                    self._pipelines[switch].messages(own)
            self.installed = desired.rules
        return (time.perf_counter() - started_s) * 1000

    def _flow(self, src: str) -> Flow:
        hosts = self.topology.fabric.host
        dst = self._rng.choice([name for name in hosts if hosts[name].switch != hosts[src].switch])
        return Flow(src, dst, 10, "udp") if self._rng.random() < _UDP_SHARE else Flow(src, dst, 20)

    def _measured(self) -> list[Measured]:
        hosts, rates = self.topology.fabric.host, simulate(self.topology, self._desired.routes, self.flows).rates_mbps
        # A flow with no route yet, or a starved one, still sends a little.
        sent = {flow: max(rates[flow.key], 1.0) if flow.elastic else flow.mbps for flow in self.flows}
        return [
            Measured(hosts[f.src].ip, hosts[f.dst].ip, 6 if f.elastic else 17, mbps * self._rng.gauss(1, 0.03), 1500)
            for f, mbps in sent.items()
        ]


def measure(tors: int, uplinks: int, repeats: int, seed: int) -> LoopLoad:
    """Every host sends one heavy flow. In "flows change", a tenth of them go somewhere new in one turn."""
    loop = _Loop(Topology.initial(optical(tors, uplinks)), random.Random(seed))
    start_ms, times_ms = loop.turn_ms(), defaultdict(list)
    events: tuple[Callable[[], None], ...] = (lambda: None, loop.replace_flows, loop.fail_link)
    for _ in range(repeats):
        for case, event in zip(CASES, events, strict=True):
            for _ in range(_TURNS_TO_FORGET if case == "steady" else 0):
                loop.turn_ms()
            event()
            times_ms[case].append(loop.turn_ms())
    return LoopLoad(
        tors,
        len(loop.flows),
        sum(map(len, loop.installed.values())),
        start_ms,
        {case: median(times) for case, times in times_ms.items()},
        {case: max(times) for case, times in times_ms.items()},
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
    )
