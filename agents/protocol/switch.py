"""The agent of one switch. It advertises its own links, passes on others' HNSAs, and decides its flows' next hops."""

import math
from collections.abc import Mapping

import numpy as np

from agents.protocol.agent import TO_ALL_EVERY, Datapath, ProtocolAgent, Route, flow_of
from agents.protocol.network import FrozenModel
from agents.routers.exact.layout import AGGREGATION, CORE, EDGE
from netmodel.formats.hnsa import HnsaFrame
from netmodel.routing.deployment import FIRST_LABEL, Deployment, pod_of

_RECEIVER_S = 12.0  # How long a pod stays in the receiver database after its last packet was seen.
_CLAIM_PERIODS = 3  # A new connection counts as filling its link until the counters can have shown it.
_BURST, _URGENT_A_PERIOD = 8, 0.25  # Of HNSAs for new connections. They keep the overhead within the paper's bound.
_SENT, _RECEIVED = 0, 1


class SwitchAgent(ProtocolAgent):
    def __init__(
        self, name: str, network: FrozenModel, deployment: Deployment, datapath: Datapath, seed: int = 0
    ) -> None:
        super().__init__(name, network, deployment, datapath, seed)
        layout = network.layout
        self.index = layout.fabric.index[name]
        self.receivers: dict[int, float] = {}
        """The receiver database: when each pod's traffic was last seen on its way down through here."""
        self._tiers, self._pods, _ = (part.tolist() for part in layout.address)
        self._tier, self._pod = self._tiers[self.index], self._pods[self.index]
        self._down, self._up = range(1, network.half + 1), range(network.half + 1, layout.slots + 1)
        self._live = np.ones(layout.slots, dtype=bool)
        self._loads = np.zeros((2, layout.slots))
        self._claimed_until_s = np.full((2, layout.slots), -math.inf)
        self._counted: tuple[float, np.ndarray] | None = None
        self._due_s: float | None = None
        self._round = self.rng.randrange(TO_ALL_EVERY)
        self._sequence, self._credit = 0, float(_BURST)

    def port_changed(self, now_s: float, port: int, up: bool) -> None:
        if 1 <= port <= len(self._live) and self._live[port - 1] != up:
            self._live[port - 1] = up
            self._advertise(now_s, urgent=True)

    def counted(self, now_s: float, octets: Mapping[int, tuple[int, int]]) -> None:
        """What each port has sent and received. It ends a period."""
        totals = np.array([octets.get(slot + 1, (0, 0)) for slot in range(len(self._live))], dtype=float).T
        if self._counted and now_s > self._counted[0]:
            mbps = (totals - self._counted[1]) * 8e-6 / (now_s - self._counted[0])
            self._loads = mbps / self.network.layout.rate_mbps[self.index]
        self._counted, self._round = (now_s, totals), self._round + 1
        self._credit = min(self._credit + _URGENT_A_PERIOD, _BURST)
        self._advertise(now_s, urgent=False)

    def seen(self, now_s: float, in_port: int, frame: bytes) -> None:
        """A copy of a packet: one on its way down, or the labelled first one of a connection."""
        if frame[12:14] == b"\x88\x47":
            self.placed(now_s, ((int.from_bytes(frame[14:17]) >> 4) - FIRST_LABEL,))
        elif (found := flow_of(frame)) and in_port in self._up:
            if (pod := pod_of(found[0].src)) < self.deployment.arity:
                self.receivers[pod] = now_s
                self.datapath.overlook(pod)
            if found[1]:
                self._claim(now_s, _RECEIVED, in_port)

    def heard(self, now_s: float, port: int, frame: bytes) -> None:
        """The multicast rules of Appendix C.3. No HNSA is believed that comes from a host."""
        if self._tier == EDGE and port in self._down:
            self.counts["hnsas_from_hosts"] += 1
        elif (own := HnsaFrame.of(frame)) and own.origin == self.index:
            return
        elif message := self.database.take(now_s, frame):
            self._pass_on(message, frame, port)

    def advance(self, now_s: float) -> float:
        wake_s, period_s = super().advance(now_s), self.deployment.period_s
        if self._tier == CORE:  # No switch's attention is on a core.
            return wake_s
        if self._due_s is None:
            self._due_s = now_s + self.rng.uniform(0, period_s)
            self._advertise(now_s, urgent=True)
        elif now_s >= self._due_s:
            self._due_s = max(self._due_s + period_s, now_s + period_s / 2)
            self.datapath.count()
        return min(wake_s, self._due_s)

    def is_first_hop(self) -> bool:
        return self._tier == EDGE

    def decide(self, host: int) -> Route:
        uplink = self.database.decide(self.index, host)
        return () if uplink is None else (self._up[uplink],)

    def works(self, route: Route, host: int) -> bool:
        return self.database.leads(self.index, self._up.index(route[0]), host)

    def placed(self, now_s: float, route: Route) -> None:
        if route and route[0] in self._up:
            self._claim(now_s, _SENT, route[0])

    def _claim(self, now_s: float, way: int, port: int) -> None:
        self._claimed_until_s[way, port - 1] = now_s + _CLAIM_PERIODS * self.deployment.period_s
        if self._credit >= 1:
            self._credit -= 1
            self._advertise(now_s, urgent=True)
        else:
            self.database.put(self.index, self._content(now_s))

    def _content(self, now_s: float) -> int:
        return self.network.advertise(self._live, *np.maximum(self._loads, self._claimed_until_s > now_s))

    def _advertise(self, now_s: float, urgent: bool) -> None:
        if self._tier == CORE:
            return
        self.receivers = {pod: seen_s for pod, seen_s in self.receivers.items() if now_s < seen_s + _RECEIVER_S}
        to_all = urgent or not self._round % TO_ALL_EVERY
        pods = self.deployment.pods if to_all else self.deployment.pods & {self._pod, *self.receivers}
        # Numbers follow the clock, so those of an agent that has restarted are still the newest.
        self._sequence = max(self._sequence + 1, int(now_s * 1000))
        message = HnsaFrame(
            urgent, self.index, self._sequence % 2**32, sum(1 << pod for pod in pods), self._content(now_s)
        )
        self.database.put(self.index, message.content)
        self.database.urgent_s = now_s if urgent else self.database.urgent_s
        self.counts["hnsas_originated"] += 1
        self._pass_on(message, message.frame(), None)

    def _pass_on(self, message: HnsaFrame, frame: bytes, came_by: int | None) -> None:
        ports: list[int] = []
        if self._tier == CORE:
            others = (pod for pod in range(self.deployment.arity) if pod != self._pods[message.origin])
            ports += (pod + 1 for pod in others if message.pods >> pod & 1)
        elif self._tier == AGGREGATION:
            leaves_pod = self._pods[message.origin] == self._pod and message.pods & ~(1 << self._pod)
            ports += (*self._down, *(self._up if leaves_pod else ()))
        else:
            ports += (*(self._up if came_by is None else ()), *(self._down if self.deployment.at_edge else ()))
        for port in ports:
            if port != came_by and self._live[port - 1]:
                self.datapath.send(port, frame)
