"""What the agents of switches and of hosts share: a state database, and a flow table that the model fills.

An agent does no I/O and reads no clock. It is told what happens on its own bridge, and acts through a `Datapath`.
"""

import math
import random
import socket
import struct
from abc import ABC, abstractmethod
from collections import Counter
from typing import Any, NamedTuple, Protocol

from agents.protocol.database import StateDatabase
from agents.protocol.network import FrozenModel
from netmodel.routing.deployment import Deployment

TO_ALL_EVERY = 4
"""One periodic HNSA in this many goes to every pod, so that a pod's first flow to another is not placed blind."""

MAX_FLOWS = 8192
RENEW_S = 0.5

_HOLD_ROUNDS = 3.5
_LISTEN_S, _QUIET_S, _LONGEST_WAIT_S = 0.04, 0.03, 0.9  # TCP sends its first packet again after 1 s.
_IP = struct.Struct("!12xHB5xHxB2x4s4s")
_TCP, _UDP, _SYN, _ACK = 6, 17, 0x02, 0x10

Route = tuple[int, ...]
"""The port by which to leave each switch on the way up. Empty leaves the flow to the static routes."""


class FlowId(NamedTuple):
    src: str
    dst: str
    protocol: int
    src_port: int
    dst_port: int


def flow_of(frame: bytes) -> tuple[FlowId, bool] | None:
    """The flow of an IPv4 packet, and whether it opens a TCP connection."""
    if len(frame) < _IP.size:
        return None
    ethertype, first, fragment, protocol, src, dst = _IP.unpack_from(frame)
    transport = frame[14 + 4 * (first & 15) :][:14] if protocol in (_TCP, _UDP) and not fragment & 0x3FFF else b""
    ports = int.from_bytes(transport[:2]), int.from_bytes(transport[2:4])
    opens = protocol == _TCP and len(transport) == 14 and transport[13] & (_SYN | _ACK) == _SYN
    return (
        (FlowId(socket.inet_ntoa(src), socket.inet_ntoa(dst), protocol, *ports), opens) if ethertype == 0x0800 else None
    )


class Datapath(Protocol):
    def send(self, port: int, frame: bytes) -> None:
        """Put an HNSA on a link, ahead of any queued data."""

    def install(self, flow: FlowId, route: Route) -> None:
        """Until the flowlet ends, which the agent is told."""

    def release(self, in_port: int, frame: bytes, route: Route, opens: bool) -> None:
        """Send on a packet that waited for its decision."""

    def renew(self) -> None:
        """Go on handing new flows to the agent. If this is not repeated, they take the static routes."""

    def overlook(self, pod: int) -> None:
        """For a few seconds, show the agent no more packets from this pod."""

    def count(self) -> None:
        """Read the ports' counters."""


class _HeldPacket(NamedTuple):
    due_s: float
    since_s: float
    in_port: int
    frame: bytes
    window_s: float = _LISTEN_S


class ProtocolAgent(ABC):
    def __init__(self, name: str, network: FrozenModel, deployment: Deployment, datapath: Datapath, seed: int) -> None:
        self.name, self.network, self.deployment, self.datapath = name, network, deployment, datapath
        self.counts = Counter[str]()
        self.rng = random.Random(f"{seed} {name}")
        self.database = StateDatabase(network, _HOLD_ROUNDS * TO_ALL_EVERY * deployment.period_s, self.rng, self.counts)
        self.flows: dict[FlowId, Route] = {}
        self._waiting: dict[FlowId, _HeldPacket] = {}
        self._renew_s = -math.inf
        self._failures = 0

    @abstractmethod
    def heard(self, now_s: float, port: int, frame: bytes) -> None:
        """A frame of the HNSAs' type came in."""

    @abstractmethod
    def decide(self, host: int) -> Route: ...

    @abstractmethod
    def works(self, route: Route, host: int) -> bool: ...

    @abstractmethod
    def is_first_hop(self) -> bool: ...

    def placed(self, now_s: float, route: Route) -> None:  # noqa: B027
        """A new connection has taken this route."""

    def punted(self, now_s: float, in_port: int, frame: bytes) -> None:
        """A packet on its way up has no entry in the flow table.

        Connections that open together would all choose the same idle links. So each waits a moment at its first hop,
        and backs off, by ever more, while it hears that others are being placed.
        """
        if not (found := flow_of(frame)) or found[0] in self._waiting:
            return
        flow, opens = found
        if opens and self.is_first_hop() and flow not in self.flows and len(self._waiting) < MAX_FLOWS:
            self._waiting[flow] = _HeldPacket(now_s + self.rng.uniform(0, _LISTEN_S), now_s, in_port, frame)
        else:
            self._place(now_s, flow, in_port, frame, opens)

    def ended(self, flow: FlowId) -> None:
        self.flows.pop(flow, None)

    def advance(self, now_s: float) -> float:
        """Do what is due, and return when to be called again. Call it after each other call too."""
        if now_s >= self._renew_s:
            self._renew_s = now_s + RENEW_S
            self.datapath.renew()
            self.database.expire(now_s)
        if self._failures != self.database.failures:
            self._failures = self.database.failures
            self._move_failed_flows()
        for flow, waiting in [item for item in self._waiting.items() if item[1].due_s <= now_s]:
            window_s = min(3 * waiting.window_s, waiting.since_s + _LONGEST_WAIT_S - now_s)
            if now_s < self.database.urgent_s + _QUIET_S and window_s > 2 * _LISTEN_S:
                self._waiting[flow] = waiting._replace(due_s=now_s + self.rng.uniform(0, window_s), window_s=window_s)
            else:
                del self._waiting[flow]
                self._place(now_s, flow, waiting.in_port, waiting.frame, opens=True)
        return min([self._renew_s, *(waiting.due_s for waiting in self._waiting.values())])

    def report(self, now_s: float) -> dict[str, Any]:
        names = self.network.layout.names
        ages_s = {names[origin]: round(now_s - at_s, 3) for origin, (at_s, _) in sorted(self.database.heard.items())}
        expired = [names[origin] for origin in sorted(self.database.expired)]
        return {"state": "running", "flows": len(self.flows), "ages_s": ages_s, "expired": expired, **self.counts}

    def _place(self, now_s: float, flow: FlowId, in_port: int, frame: bytes, opens: bool) -> None:
        if (host := self._host(flow)) is None:
            return
        if flow not in self.flows and len(self.flows) < MAX_FLOWS:
            self.flows[flow] = self.decide(host)
            self.datapath.install(flow, self.flows[flow])
            if opens:
                self.placed(now_s, self.flows[flow])
        self.datapath.release(in_port, frame, self.flows.get(flow, ()), opens)

    def _move_failed_flows(self) -> None:
        for flow, route in self.flows.items():
            host = self._host(flow)
            assert host is not None
            if route and not self.works(route, host) and (new := self.decide(host)) != route:
                self.flows[flow] = new
                self.counts["moves"] += 1
                self.datapath.install(flow, new)

    def _host(self, flow: FlowId) -> int | None:
        fabric = self.network.layout.fabric
        return fabric.host_number[fabric.host_at[flow.dst].name] if flow.dst in fabric.host_at else None
