"""From the collector's noisy rates to a steady picture: which flows are heavy, and what they want."""

import copy
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from itertools import compress

import numpy as np

from netmodel.fabric.model import Fabric, Port
from netmodel.fabric.topology import Topology, Utilization
from netmodel.routing.routes import Routes, spread
from netmodel.traffic.crossings import Crossings
from netmodel.traffic.demand import estimate_demand
from netmodel.traffic.flows import ConnectionKey, Flow, FlowKey, Key, Protocol, duties
from netmodel.traffic.heavy import HOLD_S, NOISE, WINDOW_S, HeavyFlows, Measured, Strand, sends
from netmodel.traffic.watched import WatchedJob, watch_jobs

_PROTOCOLS: dict[int, Protocol] = {6: "tcp", 17: "udp"}
_HEAVY_ELASTIC, _HEAVY_FIXED = 0.02, 0.05  # Of a link's rate. The bar is low for elastic flows, which may be starving.
_ACK_BYTES = 200
_ACKED = 0.12  # Acknowledgements come to under 5% of their data, and sampling adds to that.
_SUCCEEDED_S = 0.5  # When new connections begin as others fall silent, one job has made way for the next.
_FULL_COUNTED, _FULL_SAMPLED = 0.8, 0.92  # Of a link's rate. Counters are exact, but come late.
_YOUNG_S = 2.5  # Until then no counter covers a new flow, and it is taken to be greedy.
_HELD_S = 3.0  # For this long after crossing a full link, a flow is greedy.
_WATCH_S = 0.5  # Between looks at the jobs' phases.
_LIFETIMES = 64  # The fewest that are kept. A fabric with more hosts keeps one for each.
_LIFETIMES_KEPT_S = 120.0
_ENOUGH_ENDED = 1 / 3
"""Flows that ended tell of those that go on only if they are this many beside them. A starved flow seems to end too."""


@dataclass(frozen=True)
class Traffic:
    flows: tuple[Flow, ...] = ()
    """The heavy flows, each with its estimated demand. The mappings below are by pair, all connections together."""
    carried_mbps: Mapping[FlowKey, float] = field(default_factory=dict)
    """What arrives of each. In a job whose steps can be seen, it is the mean over a step."""
    sent_mbps: Mapping[FlowKey, float] = field(default_factory=dict)
    """What each one's host sends, which for UDP may be much more."""
    peak_mbps: Mapping[FlowKey, float] = field(default_factory=dict)
    """What each has sent lately, while it was sending."""
    light: Utilization = field(default_factory=dict)
    """The load of all other traffic, where it is enough to matter."""
    silent: tuple[str, ...] = ()
    """Switches that send no sFlow. Traffic that passes no other switch is not known."""
    unproven: frozenset[FlowKey] = frozenset()
    """Flows whose demand is still a guess: none of their links has been full, or no whole step has been seen."""
    remaining_s: Mapping[FlowKey, float] = field(default_factory=dict)
    """How long flows of that age have gone on lately. A flow that has outlived them all is left out."""
    steps_s: Mapping[FlowKey, float] = field(default_factory=dict)
    """The step of each flow's job, where it can be seen."""
    slowness: float = 1.0
    """How many times longer than usual the rates are smoothed, since samples are sparse."""
    recent_mbps: Mapping[FlowKey, float] = field(default_factory=dict)
    """As `carried_mbps`, or the last second's mean if that is more. Smoothed rates take two seconds to rise."""


@dataclass(frozen=True)
class Rates:
    """One reading of the collector."""

    flows: tuple[Measured, ...]
    counted_mbps: Mapping[Port, float] = field(default_factory=dict)
    """What ports have sent in the last second or so, by their own counters."""
    silent: tuple[str, ...] = ()
    slowness: float = 1.0
    """If the collector smooths this many times longer than `SMOOTHING_S`, every span of time here is as much longer."""


class Tracker:
    """All that is known of the watched traffic. It is a value: `after` makes the next one."""

    def __init__(self, fabric: Fabric, multipath: bool = True) -> None:
        self.traffic = Traffic()
        self._fabric, self._multipath = fabric, multipath
        self._link_mbps = min((fabric.rate_mbps[port] for port in fabric.trunks), default=math.inf)
        self._heavy = HeavyFlows()
        self._read_s = self._watched_s = -math.inf
        self._data: Mapping[FlowKey, Measured] = {}
        self._lifetimes: list[tuple[float, float]] = []
        """When each flow ended, and how long it had lasted."""
        self._watched: list[FlowKey] = []
        self._jobs: list[WatchedJob] = []
        self._job_number: dict[FlowKey, int] = {}
        self._estimated: object = None
        self._crossings = Crossings(Topology.initial(fabric), Routes(), [])

    def after(self, now_s: float, rates: Rates, topology: Topology, routes: Routes) -> "Tracker":
        new = copy.copy(self) if rates.slowness == self.traffic.slowness else Tracker(self._fabric, self._multipath)
        new._fabric = topology.fabric
        new._follow(now_s / rates.slowness, new._data_flows(rates.flows))
        new._watch()
        new.traffic = new._picture(rates, topology, routes)
        return new

    def _follow(self, now_s: float, data: Mapping[FlowKey, Measured]) -> None:
        sending = set()
        for key, found in data.items():
            bar = _HEAVY_ELASTIC if key.protocol == "tcp" or found.roce else _HEAVY_FIXED
            before_mbps = self._data[key].mbps if key in self._data else 0.0
            if found.mbps >= bar * self._link_mbps and sends(found.mbps, before_mbps, now_s - self._read_s):
                sending.add(key)
        self._read_s, self._data = now_s, data
        self._heavy = heavy = self._heavy.after(now_s, data, sending, self._link_mbps)
        newest_s = heavy.born_s.max(where=heavy.elastic & ~heavy.ended, initial=-math.inf)
        succeeded = newest_s > np.maximum(heavy.alive_s, heavy.born_s + HOLD_S) - _SUCCEEDED_S
        succeeded &= np.array([not job.phases for job in self._jobs] + [True])[self._job_numbers()]
        ending = ~heavy.ended & (now_s - heavy.alive_s >= np.where(succeeded, _SUCCEEDED_S, HOLD_S))
        heavy.ended |= ending
        lifetimes = self._lifetimes + [(now_s, seconds) for seconds in (heavy.alive_s - heavy.born_s)[ending].tolist()]
        self._lifetimes = lifetimes[-max(_LIFETIMES, len(self._fabric.hosts)) :]

    def _watch(self) -> None:
        """A flow that has ended still belongs to its job if it has come back before."""
        heavy, now_s = self._heavy, self._read_s
        keys = list(compress(heavy.keys, ~heavy.ended | (heavy.born_s > heavy.first_s)))
        if now_s >= self._watched_s + _WATCH_S or keys != self._watched:
            self._jobs, self._watched, self._watched_s = watch_jobs(now_s, heavy, keys, self._jobs), keys, now_s
            self._job_number = {key: number for number, job in enumerate(self._jobs) for key in job.flows}

    def _job_numbers(self) -> np.ndarray:
        """Each heavy flow's place in `_jobs`, or -1."""
        return np.array([self._job_number.get(key, -1) for key in self._heavy.keys], int)

    def _picture(self, rates: Rates, topology: Topology, routes: Routes) -> Traffic:
        heavy, now_s, jobs = self._heavy, self._read_s, self._job_numbers()
        steps_s = np.array([job.step_s or 0.0 for job in self._jobs] + [0.0])[jobs]
        current, stepping = ~heavy.ended | (now_s - heavy.alive_s < steps_s), steps_s > 0

        def by_pair(values: np.ndarray, rows: np.ndarray = current) -> dict[FlowKey, float]:
            return dict(zip(compress(heavy.keys, rows.tolist()), values[rows].tolist(), strict=True))

        strands = list(heavy.strands(np.flatnonzero(current).tolist(), self._multipath))
        self._note_full_links(strands, topology, routes, rates.counted_mbps)
        paced, unproven = self._paced(jobs, (jobs >= 0) & ~stepping)
        flows = self._demand(strands, paced)
        step_mbps = heavy.mean_mbps(steps_s)
        sent = by_pair(np.where(stepping, step_mbps, heavy.mbps))
        recent = by_pair(np.where(stepping, step_mbps, np.maximum(heavy.mbps, heavy.mean_mbps(1.0))))
        peaks = by_pair(np.maximum(heavy.mean_mbps(1.0), heavy.mean_mbps(_HELD_S)))
        phased = [flow for flow in flows if flow.sending]
        duty = {flow.pair: part for flow, part in zip(phased, duties(phased), strict=True) if part < 1}
        peaks |= {key: max(peaks[key], sent[key] / part) for key, part in duty.items()}
        remaining_s = self._remaining_s(current & ~stepping)
        return Traffic(
            flows,
            self._arriving(sent, self._data),
            sent,
            peaks,
            self._light({key: flow.mbps for key, flow in self._data.items() if key not in sent}, topology, routes),
            rates.silent,
            frozenset(compress(heavy.keys, unproven & current)),
            by_pair(remaining_s * rates.slowness, current & ~stepping & ~np.isnan(remaining_s)),
            by_pair(steps_s * rates.slowness, current & stepping),
            rates.slowness,
            self._arriving(recent, self._data),
        )

    def _note_full_links(
        self, strands: list[Strand], topology: Topology, routes: Routes, counted_mbps: Mapping[Port, float]
    ) -> None:
        heavy, rows = self._heavy, np.array([strand.row for strand in strands], int)
        crossings = self._crossings = self._crossings.of(topology, routes, [strand.key for strand in strands])
        ages_s = self._read_s - heavy.born_s
        rising = (ages_s > 0.55) & (ages_s < _YOUNG_S)  # The collector's rate takes two seconds to rise.
        mbps = np.maximum(heavy.mbps, rising * heavy.mean_mbps(np.minimum(ages_s, 1.0)))
        sampled = crossings.load(mbps[rows] / np.bincount(rows)[rows]) / crossings.rates_mbps
        counted = np.array([counted_mbps.get(port, math.nan) for port in self._fabric.rate_mbps]) / crossings.rates_mbps
        uncounted = np.isnan(counted) | (crossings.load(ages_s[rows] < _YOUNG_S) > 0)
        full = (counted >= _FULL_COUNTED) | (uncounted & (sampled >= _FULL_SAMPLED))
        heavy.held_s[rows[crossings.over(full)]] = self._read_s

    def _paced(self, jobs: np.ndarray, stepless: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The flows that get all that they want, and those of which it is too early to say.

        A job waits for its slowest flow, so one that is held back holds back all. A job that sends in bursts is greedy.
        """

        def since_s(times_s: np.ndarray) -> np.ndarray:
            latest_s = np.full(len(self._jobs) + 1, -math.inf)
            np.maximum.at(latest_s, jobs, times_s)
            return self._read_s - latest_s[jobs]

        heavy, phased = self._heavy, np.array([bool(job.phases) for job in self._jobs] + [False])[jobs]
        free = stepless & ~phased & (since_s(heavy.held_s) >= _HELD_S)
        young = since_s(heavy.born_s) < _YOUNG_S
        return free & ~young, (free & young) | (stepless & phased & (since_s(heavy.first_s) < WINDOW_S / 2))

    def _demand(self, strands: list[Strand], paced: np.ndarray) -> tuple[Flow, ...]:
        heavy, sendings = self._heavy, {key: one for job in self._jobs for key, one in job.sendings.items()}
        rows = np.array([strand.row for strand in strands], int)
        counts, mbps = np.bincount(rows)[rows], np.array([strand.steady_mbps for strand in strands])
        elastic_mbps = np.where(paced[rows], np.maximum(mbps, _HEAVY_ELASTIC * self._link_mbps / counts), 0.0)
        known_mbps, roce = np.where(heavy.elastic[rows], elastic_mbps, mbps).tolist(), heavy.roce[rows].tolist()
        inputs = [(strand.key, strand.connections) for strand in strands], known_mbps, roce, sendings
        if inputs == self._estimated:
            return self.traffic.flows
        self._estimated, flows = inputs, []
        for (_, key, _, connections), flow_mbps, is_roce, count in zip(strands, known_mbps, roce, counts, strict=True):
            ports = (key.src_port, key.dst_port) if isinstance(key, ConnectionKey) else None
            sending = sendings[key.pair].divided(int(count)) if key.pair in sendings else None
            flows.append(Flow(key.src, key.dst, flow_mbps, key.protocol, ports, connections, is_roce, sending))
        return tuple(estimate_demand(self._fabric, flows, {strand.key for strand in compress(strands, paced[rows])}))

    def _remaining_s(self, living: np.ndarray) -> np.ndarray:
        """For each flow, or NaN where those that have ended tell nothing."""
        heavy, now_s = self._heavy, self._read_s
        ended_s = [seconds for at_s, seconds in self._lifetimes if now_s - at_s < _LIFETIMES_KEPT_S]
        # One that falls silent as others begin has ended. Otherwise it may only be starving.
        newest_s = heavy.born_s.max(where=heavy.elastic, initial=-math.inf)
        fading = ~heavy.ended & (now_s - heavy.alive_s > _SUCCEEDED_S) & (newest_s > heavy.alive_s - _SUCCEEDED_S)
        lifetimes_s, ages_s = np.sort(np.append(ended_s, (heavy.alive_s - heavy.born_s)[fading])), now_s - heavy.born_s
        # A flow is seen to end about a second late, so one that is just past a lifetime has not outlived it.
        longer = len(lifetimes_s) - lifetimes_s.searchsorted(ages_s - 1, "right")
        as_old = living.sum() - np.sort(ages_s[living]).searchsorted(ages_s - 1, "right")
        means_s = np.append(0.0, lifetimes_s[::-1].cumsum())[longer] / np.maximum(longer, 1)
        return np.where(longer >= np.maximum(1, _ENOUGH_ENDED * as_old), np.maximum(0.0, means_s - ages_s), math.nan)

    def _arriving(self, sent_mbps: Mapping[FlowKey, float], data: Mapping[FlowKey, Measured]) -> dict[FlowKey, float]:
        """TCP sends about what arrives. UDP is counted at its last switch, and loses its part of any excess there."""
        rates = dict(sent_mbps)
        offered_mbps: dict[str, float] = defaultdict(float)
        for key in (key for key in rates if key.protocol == "udp" and key in data):
            if (last_hop_mbps := data[key].last_hop_mbps) is not None and last_hop_mbps < data[key].mbps:
                rates[key] = last_hop_mbps * (rates[key] / data[key].mbps)
            offered_mbps[key.dst] += rates[key]
        for key in rates:
            if key.protocol == "udp" and offered_mbps[key.dst] > (limit_mbps := self._fabric.host[key.dst].rate_mbps):
                rates[key] *= limit_mbps / offered_mbps[key.dst]
        return rates

    def _data_flows(self, measured: Iterable[Measured]) -> dict[FlowKey, Measured]:
        """Acknowledgements are left out: they are small, and go wherever their data's sender is."""
        at_ip, flows = self._fabric.host_at, {}
        by_ends = {(flow.src_ip, flow.dst_ip, flow.ip_protocol): flow for flow in measured}
        for flow in by_ends.values():
            src, dst, protocol = at_ip.get(flow.src_ip), at_ip.get(flow.dst_ip), _PROTOCOLS.get(flow.ip_protocol)
            data = flow.mean_frame_bytes > _ACK_BYTES or (protocol == "udp" and not flow.roce)
            if src and dst and src != dst and protocol and data:
                back = by_ends.get((flow.dst_ip, flow.src_ip, flow.ip_protocol))
                flows[FlowKey(src.name, dst.name, protocol)] = _without_acks(flow, back) if back else flow
        return flows

    def _light(self, rates: Mapping[Key, float], topology: Topology, routes: Routes) -> Utilization:
        used, old = utilization(topology, routes, rates), self.traffic.light
        steady = {
            port: min(1.0, u) if abs(u - old.get(port, 0.0)) > NOISE else old.get(port, 0.0) for port, u in used.items()
        }
        return {port: u for port, u in steady.items() if u > NOISE}


def _without_acks(flow: Measured, back: Measured) -> Measured:
    """The flow without those connections that only acknowledge what comes the other way."""
    others = back.connections_mbps
    # Each end of a RoCE connection sends to one port from any other, so the ports do not tell what answers what.
    unmatched_mbps = max(others.values(), default=0.0) if flow.roce else 0.0
    data = {
        ports: mbps
        for ports, mbps in flow.connections_mbps.items()
        if mbps > _ACKED * others.get(ports[::-1], unmatched_mbps)
    }
    return replace(flow, connections_mbps=data)


def utilization(topology: Topology, routes: Routes, rates_mbps: Mapping[Key, float]) -> dict[Port, float]:
    """The load that flows of these rates put on each link."""
    used: dict[Port, float] = defaultdict(float)
    for key, mbps in rates_mbps.items():
        for port, part in spread(topology, routes, key).items():
            used[port] += part * mbps / topology.fabric.rate_mbps[port]
    return used
