"""From the collector's noisy rates to a steady picture: which flows are heavy, and what they want."""

import math
from bisect import bisect
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from statistics import fmean

import numpy as np

from netmodel.fabric.model import Fabric, Port
from netmodel.fabric.topology import Topology, Utilization
from netmodel.routing.routes import Routes, spread
from netmodel.traffic.crossings import Crossings
from netmodel.traffic.demand import estimate_demand
from netmodel.traffic.flows import Flow, FlowKey, Protocol, duties
from netmodel.traffic.heavy import HOLD_S, NOISE, WINDOW_S, HeavyFlow, Measured, sends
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
_TELLING = 1 / 3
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


class Tracker:
    def __init__(self, fabric: Fabric, multipath: bool = True) -> None:
        self._fabric, self._multipath = fabric, multipath
        self._link_mbps = min((fabric.rate_mbps[port] for port in fabric.trunks), default=math.inf)
        self._forget()

    def _forget(self) -> None:
        self._heavy: dict[FlowKey, HeavyFlow] = {}
        """Also those that ended a short while ago, since they may be a phase that comes again."""
        self._last: tuple[float, dict[FlowKey, float]] = (-math.inf, {})
        self._lifetimes: deque[tuple[float, float]] = deque(maxlen=max(_LIFETIMES, len(self._fabric.hosts)))
        self._jobs: list[WatchedJob] = []
        self._watched: tuple[float, set[FlowKey]] = (-math.inf, set())
        self._estimated: object = None
        self._crossings = Crossings(Topology.initial(self._fabric), Routes(), [])
        self._traffic = Traffic()

    def update(
        self,
        now_s: float,
        measured: Iterable[Measured],
        topology: Topology,
        routes: Routes,
        silent: tuple[str, ...] = (),
        counted_mbps: Mapping[Port, float] = {},
        slowness: float = 1.0,
    ) -> Traffic:
        """`counted_mbps` is what ports have sent in the last second or so, by their own counters.

        If the collector smooths `slowness` times longer than `SMOOTHING_S`, every span of time here is as much longer.
        """
        if slowness != self._traffic.slowness:
            self._forget()
        self._fabric, now_s = topology.fabric, now_s / slowness
        data = self._data_flows(measured)
        self._follow(now_s, data)
        self._watch(now_s)
        job_of = {key: job for job in self._jobs for key in job.flows}
        steps_s = {key: job.step_s for key, job in job_of.items() if job.step_s}
        current = {
            key: flow
            for key, flow in sorted(self._heavy.items())
            if not flow.ended or now_s - flow.alive_s < steps_s.get(key, 0.0)
        }
        light = self._light({key: flow.mbps for key, flow in data.items() if key not in current}, topology, routes)
        self._note_full_links(now_s, current, topology, routes, counted_mbps)
        paced, unproven = self._paced(now_s)
        flows = self._demand(current, job_of, paced)
        sent = {key: flow.mean_mbps(steps_s[key]) if key in steps_s else flow.mbps for key, flow in current.items()}
        peaks = {key: max(flow.mean_mbps(1.0), flow.mean_mbps(_HELD_S)) for key, flow in current.items()}
        peaks |= {
            f.pair: max(peaks[f.pair], sent[f.pair] / d) for f, d in zip(flows, duties(flows), strict=True) if d < 1
        }
        ages_s = {key: now_s - flow.born_s for key, flow in current.items() if key not in steps_s}
        self._traffic = Traffic(
            flows,
            self._arriving(sent, data),
            sent,
            peaks,
            light,
            silent,
            frozenset(unproven & current.keys()),
            {key: seconds * slowness for key, seconds in self._remaining(now_s, ages_s).items()},
            {key: steps_s[key] * slowness for key in current if key in steps_s},
            slowness,
        )
        return self._traffic

    def _follow(self, now_s: float, data: Mapping[FlowKey, Measured]) -> None:
        (then_s, before), heavy = self._last, self._heavy
        self._last = now_s, {key: flow.mbps for key, flow in data.items()}
        for key, found in data.items():
            bar = _HEAVY_ELASTIC if key.protocol == "tcp" or found.roce else _HEAVY_FIXED
            if found.mbps >= bar * self._link_mbps and sends(found.mbps, before.get(key, 0.0), now_s - then_s):
                flow = heavy.get(key) or heavy.setdefault(key, HeavyFlow(key, now_s, found.mbps))
                flow.born_s, flow.alive_s, flow.ended = now_s if flow.ended else flow.born_s, now_s, False
        self._heavy = heavy = {key: flow for key, flow in heavy.items() if now_s - flow.alive_s < WINDOW_S / 2}
        for key, flow in heavy.items():
            flow.add(now_s, data.get(key), self._link_mbps)
        newest_s = max((flow.born_s for flow in heavy.values() if flow.elastic and not flow.ended), default=-math.inf)
        phased = {key for job in self._jobs if job.phases for key in job.flows}
        for flow in (flow for flow in heavy.values() if not flow.ended):
            succeeded = flow.key not in phased and newest_s > max(flow.alive_s, flow.born_s + HOLD_S) - _SUCCEEDED_S
            if now_s - flow.alive_s >= (_SUCCEEDED_S if succeeded else HOLD_S):
                flow.ended = True
                self._lifetimes.append((now_s, flow.alive_s - flow.born_s))

    def _watch(self, now_s: float) -> None:
        """A flow that has ended still belongs to its job if it has come back before."""
        flows = {key: flow for key, flow in self._heavy.items() if not flow.ended or flow.born_s > flow.first_s}
        if now_s >= self._watched[0] + _WATCH_S or flows.keys() != self._watched[1]:
            self._jobs, self._watched = watch_jobs(now_s, flows, self._jobs), (now_s, set(flows))

    def _note_full_links(
        self,
        now_s: float,
        current: Mapping[FlowKey, HeavyFlow],
        topology: Topology,
        routes: Routes,
        counted_mbps: Mapping[Port, float],
    ) -> None:
        parts = [(heavy, flow.key) for heavy in current.values() for flow in heavy.flows(self._multipath)]
        crossings = self._crossings = self._crossings.of(topology, routes, [key for _, key in parts])
        counts, sampled_mbps = Counter(heavy.key for heavy, _ in parts), {}
        for key, heavy in current.items():
            # The collector's rate takes two seconds to rise to a new flow's.
            rising = 0.55 < (age_s := now_s - heavy.born_s) < _YOUNG_S
            sampled_mbps[key] = max(heavy.mbps, heavy.mean_mbps(min(age_s, 1.0)) if rising else 0.0) / counts[key]
        counted = np.array([counted_mbps.get(port, math.nan) for port in crossings.ports]) / crossings.rates_mbps
        sampled = crossings.load([sampled_mbps[heavy.key] for heavy, _ in parts]) / crossings.rates_mbps
        uncounted = np.isnan(counted) | (crossings.load([now_s - heavy.born_s < _YOUNG_S for heavy, _ in parts]) > 0)
        for number in crossings.over((counted >= _FULL_COUNTED) | (uncounted & (sampled >= _FULL_SAMPLED))):
            parts[number][0].held_s = now_s

    def _paced(self, now_s: float) -> tuple[set[FlowKey], set[FlowKey]]:
        """The flows that get all that they want, and those of which it is too early to say.

        A job waits for its slowest flow, so one that is held back holds back all. A job that sends in bursts is greedy.
        """
        paced: set[FlowKey] = set()
        unproven: set[FlowKey] = set()
        for job in (job for job in self._jobs if not job.step_s):
            flows = [self._heavy[key] for key in job.flows]
            if job.phases and now_s - max(flow.first_s for flow in flows) < WINDOW_S / 2:
                unproven |= job.flows
            elif not job.phases and now_s - max(flow.held_s for flow in flows) >= _HELD_S:
                (unproven if now_s - max(flow.born_s for flow in flows) < _YOUNG_S else paced).update(job.flows)
        return paced, unproven

    def _demand(
        self, current: Mapping[FlowKey, HeavyFlow], job_of: Mapping[FlowKey, WatchedJob], paced: set[FlowKey]
    ) -> tuple[Flow, ...]:
        flows = []
        for key, heavy in current.items():
            parts, sending = heavy.flows(self._multipath), job_of[key].sendings.get(key) if key in job_of else None
            each = sending.divided(len(parts)) if sending and parts[1:] else sending
            for flow in parts:
                mbps = max(flow.mbps, _HEAVY_ELASTIC * self._link_mbps / len(parts)) if key in paced else 0.0
                flows.append(replace(flow, mbps=mbps, sending=each) if flow.elastic else flow)
        if flows == self._estimated:
            return self._traffic.flows
        self._estimated = flows
        return tuple(estimate_demand(self._fabric, flows, {flow.key for flow in flows if flow.pair in paced}))

    def _remaining(self, now_s: float, ages_s: Mapping[FlowKey, float]) -> dict[FlowKey, float]:
        lifetimes_s = [seconds for ended_s, seconds in self._lifetimes if now_s - ended_s < _LIFETIMES_KEPT_S]
        fading = (flow for flow in self._heavy.values() if not flow.ended and now_s - flow.alive_s > _SUCCEEDED_S)
        # One that falls silent as others begin has ended. Otherwise it may only be starving.
        newest_s = max((flow.born_s for flow in self._heavy.values() if flow.elastic), default=-math.inf)
        lifetimes_s += (flow.alive_s - flow.born_s for flow in fading if newest_s > flow.alive_s - _SUCCEEDED_S)
        lifetimes_s.sort()
        living_s, remaining_s = sorted(ages_s.values()), {}
        for age_s in set(living_s):
            # A flow is seen to end about a second late, so one that is just past a lifetime has not outlived it.
            longer_s = lifetimes_s[bisect(lifetimes_s, age_s - 1) :]
            if longer_s and len(longer_s) >= _TELLING * (len(living_s) - bisect(living_s, age_s - 1)):
                remaining_s[age_s] = max(0.0, fmean(longer_s) - age_s)
        return {key: remaining_s[age_s] for key, age_s in ages_s.items() if age_s in remaining_s}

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

    def _light(self, rates: Mapping[FlowKey, float], topology: Topology, routes: Routes) -> Utilization:
        used, old = utilization(topology, routes, rates), self._traffic.light
        steady = {
            port: min(1.0, u) if abs(u - old.get(port, 0.0)) > NOISE else old.get(port, 0.0) for port, u in used.items()
        }
        return {port: u for port, u in steady.items() if u > NOISE}


def _without_acks(flow: Measured, back: Measured) -> Measured:
    """The flow without those connections that only acknowledge what comes the other way."""
    others = back.connections_mbps
    data = {ports: mbps for ports, mbps in flow.connections_mbps.items() if mbps > _ACKED * others.get(ports[::-1], 0)}
    return replace(flow, connections_mbps=data)


def utilization(topology: Topology, routes: Routes, rates_mbps: Mapping[FlowKey, float]) -> dict[Port, float]:
    """The load that flows of these rates put on each link."""
    used: dict[Port, float] = defaultdict(float)
    for key, mbps in rates_mbps.items():
        for port, part in spread(topology, routes, key).items():
            used[port] += part * mbps / topology.fabric.rate_mbps[port]
    return used
