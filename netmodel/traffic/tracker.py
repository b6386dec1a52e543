"""From the collector's noisy rates to a steady picture: which flows are heavy, and what they want."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from netmodel.fabric.model import Fabric, Port
from netmodel.fabric.topology import Topology, Utilization
from netmodel.routing.routes import Routes, spread
from netmodel.traffic.demand import estimate_demand
from netmodel.traffic.flows import Flow, FlowKey, Protocol

_PROTOCOLS: dict[int, Protocol] = {6: "tcp", 17: "udp"}
_HEAVY = {"tcp": 0.02, "udp": 0.05}  # Of a link's rate. The bar is low for TCP, which may be starving.
_ACK_BYTES = 200
_HOLD_S = 2.0  # Outlasts a retransmission timeout, and samples that come a second late.
_SUCCEEDED_S = 0.5  # When new connections begin as others fall silent, one job has made way for the next.
_FADING_S = 1.4  # A rate that falls faster than this time constant is only the collector forgetting.
_NOISE = 0.15


@dataclass(frozen=True)
class Measured:
    """One flow, as the collector has it."""

    src_ip: str
    dst_ip: str
    ip_protocol: int
    mbps: float
    """Where it enters the fabric."""
    mean_frame_bytes: float
    """0 if it is not known."""
    last_hop_mbps: float | None = None
    """Where it enters its destination's switch. None if that is not known."""


@dataclass(frozen=True)
class Traffic:
    flows: tuple[Flow, ...] = ()
    """The heavy flows, each with its estimated demand."""
    carried_mbps: Mapping[FlowKey, float] = field(default_factory=dict)
    """What arrives of each."""
    sent_mbps: Mapping[FlowKey, float] = field(default_factory=dict)
    """What each one's host sends, which for UDP may be much more."""
    peak_mbps: Mapping[FlowKey, float] = field(default_factory=dict)
    """The most that each heavy flow has sent lately."""
    light: Utilization = field(default_factory=dict)
    """The load of all other traffic, where it is enough to matter."""
    silent: tuple[str, ...] = ()
    """Switches that send no sFlow. Traffic that passes no other switch is not known."""


@dataclass
class _Heavy:
    steady_mbps: float
    born_s: float
    alive_s: float
    history: list[tuple[float, float]]

    def ended(self, now_s: float, newest_tcp_s: float) -> bool:
        succeeded = newest_tcp_s > max(self.alive_s, self.born_s + _HOLD_S) - _SUCCEEDED_S
        return now_s - self.alive_s >= (_SUCCEEDED_S if succeeded else _HOLD_S)


class Tracker:
    def __init__(self, fabric: Fabric) -> None:
        self._fabric = fabric
        self._link_mbps = min((fabric.rate_mbps[port] for port in fabric.trunks), default=math.inf)
        self._heavy: dict[FlowKey, _Heavy] = {}
        self._last: tuple[float, dict[FlowKey, float]] = (-math.inf, {})
        self._steady: list[Flow] = []
        self._traffic = Traffic()

    def update(
        self,
        now_s: float,
        measured: Iterable[Measured],
        topology: Topology,
        routes: Routes,
        silent: tuple[str, ...] = (),
    ) -> Traffic:
        data = self._data_flows(measured)
        rates = {key: flow.mbps for key, flow in data.items()}
        then_s, before = self._last
        self._last = now_s, rates
        faded = math.exp((then_s - now_s) / _FADING_S)
        for key, mbps in rates.items():
            if mbps >= _HEAVY[key.protocol] * self._link_mbps and mbps > before.get(key, 0.0) * faded:
                self._heavy.setdefault(key, _Heavy(mbps, now_s, now_s, [])).alive_s = now_s
        newest_s = max((flow.born_s for key, flow in self._heavy.items() if key.protocol == "tcp"), default=-math.inf)
        self._heavy = {key: flow for key, flow in self._heavy.items() if not flow.ended(now_s, newest_s)}
        for key, flow in self._heavy.items():
            mbps = rates.get(key, 0.0)
            flow.history = [(at_s, rate) for at_s, rate in flow.history if now_s - at_s < _HOLD_S] + [(now_s, mbps)]
            if key.protocol == "udp" and abs(mbps - flow.steady_mbps) > _NOISE * max(flow.steady_mbps, self._link_mbps):
                flow.steady_mbps = mbps
        steady = [Flow(key.src, key.dst, self._heavy[key].steady_mbps, key.protocol) for key in sorted(self._heavy)]
        flows = self._traffic.flows if steady == self._steady else tuple(estimate_demand(self._fabric, steady))
        self._steady = steady
        self._traffic = Traffic(
            flows,
            self._arriving({key: data.get(key) for key in self._heavy}),
            {key: rates.get(key, 0.0) for key in self._heavy},
            {key: max(rate for _, rate in flow.history) for key, flow in self._heavy.items()},
            self._light({key: mbps for key, mbps in rates.items() if key not in self._heavy}, topology, routes),
            silent,
        )
        return self._traffic

    def _arriving(self, flows: Mapping[FlowKey, Measured | None]) -> dict[FlowKey, float]:
        """TCP sends about what arrives. UDP is counted at its last switch, and loses its part of any excess there."""
        rates = {key: flow.mbps if flow else 0.0 for key, flow in flows.items()}
        offered_mbps: dict[str, float] = defaultdict(float)
        for key, flow in flows.items():
            if flow and key.protocol == "udp":
                rates[key] = flow.mbps if flow.last_hop_mbps is None else min(flow.mbps, flow.last_hop_mbps)
                offered_mbps[key.dst] += rates[key]
        for key in rates:
            if key.protocol == "udp" and offered_mbps[key.dst] > (limit_mbps := self._fabric.host[key.dst].rate_mbps):
                rates[key] *= limit_mbps / offered_mbps[key.dst]
        return rates

    def _data_flows(self, measured: Iterable[Measured]) -> dict[FlowKey, Measured]:
        """Acknowledgements are left out: they are small, and go wherever their data's sender is."""
        at_ip, flows = self._fabric.host_at, {}
        for flow in measured:
            src, dst, protocol = at_ip.get(flow.src_ip), at_ip.get(flow.dst_ip), _PROTOCOLS.get(flow.ip_protocol)
            if src and dst and src != dst and protocol and (protocol == "udp" or flow.mean_frame_bytes > _ACK_BYTES):
                flows[FlowKey(src.name, dst.name, protocol)] = flow
        return flows

    def _light(self, rates: Mapping[FlowKey, float], topology: Topology, routes: Routes) -> Utilization:
        used, old = utilization(topology, routes, rates), self._traffic.light
        steady = {
            port: min(1.0, u) if abs(u - old.get(port, 0.0)) > _NOISE else old.get(port, 0.0)
            for port, u in used.items()
        }
        return {port: u for port, u in steady.items() if u > _NOISE}


def utilization(topology: Topology, routes: Routes, rates_mbps: Mapping[FlowKey, float]) -> dict[Port, float]:
    """The load that flows of these rates put on each link."""
    used: dict[Port, float] = defaultdict(float)
    for key, mbps in rates_mbps.items():
        for port, part in spread(topology, routes, key).items():
            used[port] += part * mbps / topology.fabric.rate_mbps[port]
    return used
