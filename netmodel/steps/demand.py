"""Demand as all predictions and searches see it: jobs, their phases, and the lanes that carry them.

A lane is traffic that one rule steers, with the rate that it needs in each phase for that phase to run at its best.
Elastic flows that send all the time and share hosts are a job of one phase, and so is each fixed-rate flow.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

import numpy as np

from netmodel.fabric.model import Fabric
from netmodel.traffic.demand import best_phases_s
from netmodel.traffic.flows import Flow, FlowKey, Key, Sending, host_groups

_UNPROTECTED = 0.02

Rates = tuple[tuple[int, float], ...]
"""Phases by number, each with Mbit/s."""


class DemandJob(NamedTuple):
    name: str
    kind: Literal["phased", "steady", "fixed"]
    weight: float = 1.0
    """In a search. Steady flows are only guessed to be one job, so each pair of them weighs as much as a job does.

    It is next to nothing if other jobs are protected and this one is not.
    """
    best_step_s: float = 1.0
    slack: float = 0.0
    """The part of its best step by which its phases can grow unfelt, since it computes meanwhile."""


class Phase(NamedTuple):
    job: int
    share: float
    """Its part of the job's best step."""


class Lane(NamedTuple):
    flow: Flow
    keys: tuple[Key, ...]
    """Its own, and those of the connections that have been seen in it."""
    mbps: Rates
    connections: tuple[float, ...]
    """In each of those phases."""

    @property
    def key(self) -> Key:
        return self.keys[0]

    @property
    def peak_mbps(self) -> float:
        return max(mbps for _, mbps in self.mbps)

    @property
    def hashed(self) -> bool:
        """Whether it is a job's, and the search may cut it into parts for switches to hash it over."""
        return self.flow.hashed and self.flow.sending is not None


class Demand:
    def __init__(self, fabric: Fabric, flows: Iterable[Flow], protected: frozenset[str] = frozenset()) -> None:
        self.fabric, self.flows = fabric, tuple(flows)
        self.jobs: list[DemandJob] = []
        self.phases: list[Phase] = []
        self.lanes: dict[Key, Lane] = {}
        """Jobs that send between the same two hosts share lanes, since no rule can tell them apart."""
        jobs: dict[str, list[Flow]] = defaultdict(list)
        for name, flow in counted_flows(flow for flow in self.flows if flow.mbps > 0):
            jobs[name].append(flow)
        guarded = {name for name, own in jobs.items() if any({f.src, f.dst} <= protected for f in own)}
        for name, own in jobs.items():
            weight = 1.0 if name in guarded or not guarded else _UNPROTECTED
            if own[0].sending:
                self._add_phased(DemandJob(name, "phased", weight), own[0].sending, own)
            else:
                pairs = len({flow.pair for flow in own})
                self._add_steady(DemandJob(name, "steady" if own[0].elastic else "fixed", weight * pairs), own)

    def racks(self, lane: Lane) -> tuple[int, int]:
        index, host = self.fabric.index, self.fabric.host
        return index[host[lane.flow.src].switch], index[host[lane.flow.dst].switch]

    def _add_steady(self, job: DemandJob, flows: Sequence[Flow]) -> None:
        for flow in flows:
            self._add(Lane(flow, (flow.key,), ((len(self.phases), flow.mbps),), (flow.connections,)))
        self.phases.append(Phase(len(self.jobs), 1.0))
        self.jobs.append(job)

    def _add_phased(self, job: DemandJob, sending: Sending, flows: Sequence[Flow]) -> None:
        """Phases that load all links alike are one."""
        megabits = np.array([flow.sending.megabits for flow in flows if flow.sending])
        counts = np.array([flow.connections_by_phase for flow in flows])
        best_s = best_phases_s(self.fabric, flows)
        alike: dict[bytes, list[int]] = defaultdict(list)
        for phase in np.flatnonzero(best_s).tolist():
            shape = (megabits[:, phase] / megabits[:, phase].max()).astype(np.float32).round(5)
            alike[shape.tobytes() + counts[:, phase].tobytes()].append(phase)
        first, kept = len(self.phases), [phases[0] for phases in alike.values()]
        phases_s = float(best_s.sum())
        step_s = sending.step_s(phases_s)
        self.phases += [Phase(len(self.jobs), float(best_s[phases].sum()) / step_s) for phases in alike.values()]
        self.jobs.append(job._replace(best_step_s=step_s, slack=max(sending.overlap_s - phases_s, 0.0) / step_s))
        rates = (megabits[:, kept] / best_s[kept]).tolist()
        for flow, mbps, connections in zip(flows, rates, counts[:, kept].tolist(), strict=True):
            lanes = flow.lane_keys
            used = [(first + p, min(n, len(lanes)), mbps[p], n) for p, n in enumerate(connections) if mbps[p]]
            for number, keys in enumerate(lanes):
                if own := [((phase, rate / ways), n / ways) for phase, ways, rate, n in used if number < ways]:
                    self._add(Lane(flow, keys, *zip(*own, strict=True)))

    def _add(self, lane: Lane) -> None:
        if other := self.lanes.get(lane.key):
            lane = other._replace(mbps=other.mbps + lane.mbps, connections=other.connections + lane.connections)
        self.lanes[lane.key] = lane


def counted_flows(flows: Iterable[Flow], protected: frozenset[str] = frozenset()) -> list[tuple[str, Flow]]:
    """Each flow with the name of its job. If any runs between `protected` hosts, only such flows count."""
    flows, group = list(flows), dict[FlowKey, str]()
    for pairs in host_groups(flow.pair for flow in flows if flow.elastic and not flow.sending):
        group |= dict.fromkeys(pairs, f"flows of {min(pairs).src}")
    named = [(flow.sending.job if flow.sending else group.get(flow.pair) or str(flow.pair), flow) for flow in flows]
    return [(name, flow) for name, flow in named if flow.src in protected and flow.dst in protected] or named
