"""One heavy flow over time: when it sends, how much, and over which connections."""

import bisect
import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from netmodel.traffic.flows import ROCE_PORT, Flow, FlowKey

SMOOTHING_S = 0.7
"""The time constant of the collector's rates."""

HOLD_S = 2.0
"""How long a silent flow still counts. It outlasts a retransmission timeout, and samples that come a second late."""

WINDOW_S = 16.0
"""How far back rates are kept."""

NOISE = 0.15

FEW_CONNECTIONS = 12
"""Up to this many of a pair get paths of their own. More are left to a hash, which then seldom leaves a path idle."""

_FADING_S = 2 * SMOOTHING_S  # A rate that falls faster than this time constant is only the collector forgetting.
_LARGE = 0.1  # Of a pair's largest connection. Smaller ones get no path of their own.

Ports = tuple[int, int]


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
    connections_mbps: Mapping[Ports, float] = field(default_factory=dict, compare=False)
    """By source and destination port. The collector lists only a host's largest."""

    @property
    def roce(self) -> bool:
        to_roce = sum(mbps for (_, port), mbps in self.connections_mbps.items() if port == ROCE_PORT)
        return self.ip_protocol == 17 and 2 * to_roce > sum(self.connections_mbps.values())


def sends(mbps: float, before_mbps: float, elapsed_s: float) -> bool:
    """Whether a rate has had new samples since it was last read."""
    return mbps > before_mbps * math.exp(-elapsed_s / _FADING_S)


def steadied(steady_mbps: float, mbps: float, scale_mbps: float) -> float:
    """The old value, unless the new one differs by more than sampling noise."""
    return mbps if abs(mbps - steady_mbps) > NOISE * max(steady_mbps, scale_mbps) else steady_mbps


@dataclass
class _Connection:
    mbps: float
    steady_mbps: float
    alive_s: float


class HeavyFlow:
    def __init__(self, key: FlowKey, now_s: float, mbps: float) -> None:
        self.key = key
        self.first_s = self.born_s = self.alive_s = now_s
        """When it was first seen, when it last came back after having ended, and when it last sent."""
        self.ended = False
        self.held_s = -math.inf
        """When it last crossed a full link."""
        self.roce = False
        self.mbps = self.steady_mbps = mbps
        self._times_s, self._megabits = [now_s], [0.0]
        self._connections: dict[Ports, _Connection] = {}
        self._largest_mbps = 0.0
        self._unlisted_s = -math.inf

    @property
    def elastic(self) -> bool:
        return self.key.protocol == "tcp" or self.roce

    def add(self, now_s: float, measured: Measured | None, link_mbps: float) -> None:
        """Take a reading. The collector's smoothing is undone, so that what was sent is known for any span of time."""
        mbps, elapsed_s = measured.mbps if measured else 0.0, now_s - self._times_s[-1]
        if elapsed_s > 0:
            kept = math.exp(-elapsed_s / SMOOTHING_S)
            old = max(0, bisect.bisect(self._times_s, now_s - WINDOW_S) - 1)
            self._megabits.append(self._megabits[-1] + elapsed_s * (mbps - kept * self.mbps) / (1 - kept))
            self._times_s.append(now_s)
            del self._megabits[:old], self._times_s[:old]
        self.mbps, self.steady_mbps = mbps, steadied(self.steady_mbps, mbps, link_mbps)
        if measured and measured.connections_mbps:
            self.roce = measured.roce
            self._add_connections(now_s, elapsed_s, measured, link_mbps)

    def mean_mbps(self, seconds: float) -> float:
        """Over the last seconds, or since it was first seen."""
        start = min(bisect.bisect_left(self._times_s, self._times_s[-1] - seconds - 0.05), len(self._times_s) - 2)
        if start < 0:
            return self.mbps
        return max(0.0, self._megabits[-1] - self._megabits[start]) / (self._times_s[-1] - self._times_s[start])

    def rates_mbps(self, times_s: np.ndarray) -> np.ndarray:
        """The mean between each of these times and the next."""
        return np.maximum(np.diff(np.interp(times_s, self._times_s, self._megabits)) / np.diff(times_s), 0)

    def flows(self, multipath: bool) -> list[Flow]:
        """A flow for each of a few connections, oldest first, or else one for all, with its steady rate."""
        src, dst, protocol = self.key
        count = len(self._connections) if multipath else 1
        unlisted = multipath and self.alive_s - self._unlisted_s < HOLD_S
        if protocol == "tcp" and (count > FEW_CONNECTIONS or unlisted):
            # The count is rounded, since small connections come and go.
            rounded = 2 ** round(math.log2(max(count, FEW_CONNECTIONS + 1)))
            return [Flow(src, dst, self.steady_mbps, connections=rounded)]
        if count < 2:
            return [Flow(src, dst, self.steady_mbps, protocol, roce=self.roce)]
        listed = self._connections.items()
        return [Flow(src, dst, one.steady_mbps, protocol, ports, roce=self.roce) for ports, one in listed]

    def _add_connections(self, now_s: float, elapsed_s: float, measured: Measured, link_mbps: float) -> None:
        """They are timed by the flow's own sending, so they outlast a pause in which all are silent."""
        rates, known = measured.connections_mbps, self._connections
        self._largest_mbps = max(self._largest_mbps * math.exp(-elapsed_s / WINDOW_S), *rates.values())
        for ports, mbps in sorted(rates.items()):
            if mbps >= _LARGE * max(*rates.values(), self._largest_mbps / len(rates)):
                one = known.setdefault(ports, _Connection(0.0, mbps, now_s))
                one.alive_s = now_s if sends(mbps, one.mbps, elapsed_s) else one.alive_s
        for ports, one in known.items():
            one.mbps = rates.get(ports, 0.0)
            one.steady_mbps = steadied(one.steady_mbps, one.mbps, link_mbps / len(known))
        hold_s = WINDOW_S / 2 if len(known) <= FEW_CONNECTIONS else HOLD_S  # A few may well take turns.
        self._connections = {ports: one for ports, one in known.items() if self.alive_s - one.alive_s < hold_s}
        if len(rates) > 1 and now_s - self.born_s > HOLD_S and sum(rates.values()) < measured.mbps / 2:
            self._unlisted_s = now_s
