"""The heavy flows over time: when each sends, how much, and over which connections."""

import copy
import math
from collections.abc import Iterable, Iterator, Mapping, Set
from dataclasses import dataclass, field
from itertools import compress
from typing import Any, NamedTuple, Self

import numpy as np

from netmodel.traffic.flows import ROCE_PORT, ConnectionKey, FlowKey, Key, Ports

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
        if self.ip_protocol != 17:
            return False
        to_roce = sum(mbps for (_, port), mbps in self.connections_mbps.items() if port == ROCE_PORT)
        return 2 * to_roce > sum(self.connections_mbps.values())


def sends(mbps: float, before_mbps: float, elapsed_s: float) -> bool:
    """Whether a rate has had new samples since it was last read."""
    return mbps > before_mbps * math.exp(-elapsed_s / _FADING_S)


def unsmoothed(mbps: Any, before_mbps: Any, elapsed_s: float) -> Any:
    """The rate that was really sent between two of the collector's readings. Rates may be arrays."""
    kept = math.exp(-elapsed_s / SMOOTHING_S)
    return (mbps - kept * before_mbps) / (1 - kept)


class _Connection(NamedTuple):
    mbps: float
    steady_mbps: float
    alive_s: float


class _Listed(NamedTuple):
    """The connections of one pair."""

    known: Mapping[Ports, _Connection] = {}
    largest_mbps: float = 0.0
    unlisted_s: float = -math.inf


class Strand(NamedTuple):
    """What of a heavy flow gets a route of its own: one connection, or all."""

    row: int
    key: Key
    steady_mbps: float
    connections: int = 1


class HeavyFlows:
    """Each array has a row for each of `keys`. A flow that has ended stays a while, since its phase may come again."""

    def __init__(self) -> None:
        self.keys: list[FlowKey] = []
        self.first_s = self.born_s = self.alive_s = self.held_s = np.zeros(0)
        """When each was first seen, last came back after having ended, last sent, and last crossed a full link."""
        self.mbps = self._steady_mbps = np.zeros(0)
        self.ended = self.roce = self.elastic = np.zeros(0, bool)
        self._times_s, self._megabits = np.zeros(0), np.zeros((0, 0))
        self._listed: dict[FlowKey, _Listed] = {}

    def after(self, now_s: float, data: Mapping[FlowKey, Measured], sending: Set[FlowKey], link_mbps: float) -> Self:
        """With one more reading. These flows are left as they were."""
        rows = {key: row for row, key in enumerate(self.keys)}
        remembered = compress(self.keys, now_s - self.alive_s < WINDOW_S / 2)
        keys = sorted({**dict.fromkeys(remembered), **dict.fromkeys(sending)})
        source = np.array([rows.get(key, -1) for key in keys], int)

        def carried_over(values: np.ndarray, if_new: float) -> np.ndarray:
            return np.concatenate([values, np.full((1, *values.shape[1:]), if_new, values.dtype)])[source]

        new, sent = copy.copy(self), np.array([key in sending for key in keys], bool)
        new.keys, new.mbps = keys, np.array([data[key].mbps if key in data else 0.0 for key in keys], float)
        new.first_s, new.held_s = carried_over(self.first_s, now_s), carried_over(self.held_s, -math.inf)
        new.alive_s = np.where(sent, now_s, carried_over(self.alive_s, now_s))
        ended = carried_over(self.ended, False)
        new.born_s, new.ended = np.where(sent & ended, now_s, carried_over(self.born_s, now_s)), ended & ~sent
        steady_mbps = carried_over(self._steady_mbps, 0.0)
        changed = (source < 0) | (abs(new.mbps - steady_mbps) > NOISE * np.maximum(steady_mbps, link_mbps))
        new._steady_mbps = np.where(changed, new.mbps, steady_mbps)
        new._megabits, elapsed_s = carried_over(self._megabits, 0.0), now_s - self._times_s.max(initial=-math.inf)
        if elapsed_s > 0:
            mbps = unsmoothed(new.mbps, carried_over(self.mbps, 0.0), elapsed_s)
            new._append(now_s, np.where(source < 0, 0.0, mbps))
        new.roce, new._listed = carried_over(self.roce, False), {k: self._listed[k] for k in keys if k in self._listed}
        for row, key in enumerate(keys):
            if key in data and data[key].connections_mbps:
                new.roce[row] = data[key].roce
                new._listed[key] = new._relisted(row, now_s, elapsed_s, data[key], link_mbps)
        new.elastic = new.roce | np.array([key.protocol == "tcp" for key in keys], bool)
        return new

    def mean_mbps(self, seconds: float | np.ndarray) -> np.ndarray:
        """Over the last seconds, or since each was first seen."""
        times_s = self._times_s
        start = np.minimum(times_s.searchsorted(times_s[-1] - seconds - 0.05), len(times_s) - 2)
        start = np.maximum(start, times_s[:-1].searchsorted(self.first_s))
        megabits = np.maximum(0.0, self._megabits[:, -1] - self._megabits[np.arange(len(start)), start])
        return np.divide(megabits, times_s[-1] - times_s[start], out=self.mbps.copy(), where=start < len(times_s) - 1)

    def rates_mbps(self, times_s: np.ndarray) -> np.ndarray:
        """The means between each of these times and the next."""
        columns = np.interp(times_s, self._times_s, np.arange(len(self._times_s)))
        earlier = self._megabits[:, np.floor(columns).astype(int)]
        later = self._megabits[:, np.ceil(columns).astype(int)]
        return np.maximum(np.diff(earlier + (later - earlier) * (columns % 1)) / np.diff(times_s), 0)

    def strands(self, rows: Iterable[int], multipath: bool) -> Iterator[Strand]:
        """For each of these flows, one for each of a few connections, oldest first, or else one for all."""
        steady_mbps, alive_s, nothing = self._steady_mbps.tolist(), self.alive_s.tolist(), _Listed()
        for row in rows:
            key = self.keys[row]
            known, _, unlisted_s = self._listed.get(key, nothing) if multipath else nothing
            if key.protocol == "tcp" and (len(known) > FEW_CONNECTIONS or alive_s[row] - unlisted_s < HOLD_S):
                # The count is rounded, since small connections come and go.
                yield Strand(row, key, steady_mbps[row], 2 ** round(math.log2(max(len(known), FEW_CONNECTIONS + 1))))
            elif len(known) < 2:
                yield Strand(row, key, steady_mbps[row])
            else:
                yield from (Strand(row, ConnectionKey(*key, *ports), one.steady_mbps) for ports, one in known.items())

    def _append(self, now_s: float, mbps: np.ndarray) -> None:
        """The running sum of what each flow has sent gives its rate over any span of time."""
        times_s, megabits = self._times_s, self._megabits
        total = megabits[:, -1] + mbps * (now_s - times_s[-1]) if len(times_s) else mbps
        old = max(0, int(times_s.searchsorted(now_s - WINDOW_S, "right")) - 1)
        self._times_s, self._megabits = np.append(times_s[old:], now_s), np.column_stack([megabits[:, old:], total])

    def _relisted(self, row: int, now_s: float, elapsed_s: float, measured: Measured, link_mbps: float) -> _Listed:
        """Connections are timed by the flow's own sending, so they outlast a pause in which all are silent."""
        rates, old = measured.connections_mbps, self._listed.get(self.keys[row], _Listed())
        largest_mbps = max(old.largest_mbps * math.exp(-elapsed_s / WINDOW_S), *rates.values())
        least_mbps = _LARGE * max(*rates.values(), largest_mbps / len(rates))
        new = sorted(ports for ports, mbps in rates.items() if mbps >= least_mbps and ports not in old.known)
        known = {**old.known, **{ports: _Connection(0.0, rates[ports], now_s) for ports in new}}
        hold_s = WINDOW_S / 2 if len(known) <= FEW_CONNECTIONS else HOLD_S  # A few may well take turns.
        kept = {}
        for ports, one in known.items():
            mbps = rates.get(ports, 0.0)
            alive_s = now_s if mbps >= least_mbps and sends(mbps, one.mbps, elapsed_s) else one.alive_s
            changed = abs(mbps - one.steady_mbps) > NOISE * max(one.steady_mbps, link_mbps / len(known))
            if self.alive_s[row] - alive_s < hold_s:
                kept[ports] = _Connection(mbps, mbps if changed else one.steady_mbps, alive_s)
        unlisted = len(rates) > 1 and now_s - self.born_s[row] > HOLD_S and sum(rates.values()) < measured.mbps / 2
        return _Listed(kept, largest_mbps, now_s if unlisted else old.unlisted_s)
