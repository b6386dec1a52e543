"""A problem's traffic as streams between racks, each in a phase of a job.

Flows that send all the time are jobs of one phase, as the simulator groups them. A matrix with no flows is one such
job, scaled so that its busiest switch is just full. Its slowdown is then its MLU over a lower bound.
"""

import math
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from netmodel.planning.planner import Problem
from netmodel.traffic.flows import Flow, host_groups

_PAIRS_PER_SWITCH = 12
"""Only so many of the heaviest pairs are followed, on average."""
_STREAM = 0.5  # Of a link: traffic that can be divided is cut into streams no larger than this.
_MAX_STREAMS = 16  # Of one pair in one phase.
_ENOUGH_STREAMS = 2048  # Of all pairs. Where there would be more, they are cut more coarsely.
_UNPROTECTED = 0.02


class RackStream(NamedTuple):
    """Traffic that keeps to one path."""

    src: int
    dst: int
    mbps: float
    """What it needs for its phase to run at its best."""
    phase: int
    hashed: bool
    """Whether switches hash it over direct and two-hop paths, and so never over longer ones."""


class StepPhase(NamedTuple):
    job: int
    share: float
    """Its part of the job's best step."""


@dataclass
class Needs:
    streams: list[RackStream] = field(default_factory=list)
    phases: list[StepPhase] = field(default_factory=list)
    weights: list[float] = field(default_factory=list)
    """Of each job: the pairs of hosts that it has, as in the simulator's speed."""
    any_path: bool = False
    """Whether streams may take any path, as the MLU assumes, or only those that `ksp` offers."""


@dataclass
class _Wanted:
    mbps: float = 0.0
    connections: int = 0
    hashed: bool = True


_ByPair = dict[tuple[int, int, int], _Wanted]  # By source, destination and phase.


def needs_of(problem: Problem, link_mbps: float) -> Needs:
    needs = Needs(any_path=not problem.flows)
    wanted = _of_flows(problem, needs) if problem.flows else _of_matrix(problem, needs)
    limit = _PAIRS_PER_SWITCH * len(problem.demand_mbps)
    stream_mbps = max(_STREAM * link_mbps, sum(pair.mbps for pair in wanted.values()) / _ENOUGH_STREAMS)
    for src, dst, phase in sorted(wanted, key=lambda key: -wanted[key].mbps)[:limit]:
        pair = wanted[src, dst, phase]
        parts = min(pair.connections, _MAX_STREAMS, math.ceil(0.999 * pair.mbps / stream_mbps))
        needs.streams += [RackStream(src, dst, pair.mbps / parts, phase, pair.hashed)] * parts
    return needs


def _of_matrix(problem: Problem, needs: Needs) -> _ByPair:
    topology, size = problem.topology, len(problem.demand_mbps)
    fabric, capacity_mbps = topology.fabric, np.zeros(size)
    for port in sorted(fabric.trunks - topology.down):
        capacity_mbps[fabric.index[port.node]] += fabric.rate_mbps[port]
    demand = problem.demand_mbps * np.outer(capacity_mbps > 0, capacity_mbps > 0)
    np.fill_diagonal(demand, 0)
    if not demand.any():
        return {}
    demand = demand / (np.maximum(demand.sum(0), demand.sum(1)) / np.maximum(capacity_mbps, 1e-9)).max()
    # Pairs that tie at the limit are all left out, since a few of them would be no picture of the rest.
    lighter = max(demand.size - _PAIRS_PER_SWITCH * size - 1, 0)
    pairs = np.argwhere(demand > np.partition(demand.ravel(), lighter)[lighter]).tolist()
    needs.phases.append(StepPhase(0, 1.0))
    needs.weights.append(len(pairs))
    return {(src, dst, 0): _Wanted(float(demand[src, dst]), _MAX_STREAMS, False) for src, dst in pairs}


def _of_flows(problem: Problem, needs: Needs) -> _ByPair:
    fabric, wanted = problem.topology.fabric, defaultdict[tuple[int, int, int], _Wanted](_Wanted)
    jobs = _jobs([flow for flow in problem.flows if flow.mbps > 0])
    protected = {flow.pair for flow in problem.flows if {flow.src, flow.dst} <= problem.protected}
    for flows in jobs:
        pairs = {flow.pair for flow in flows}
        needs.weights.append(len(pairs & protected) or len(pairs) * (_UNPROTECTED if protected else 1.0))
        sizes = [(flow, *size) for flow in flows for size in enumerate(_megabits(flow)) if size[1]]
        best_s: dict[int, float] = defaultdict(float)
        for flow, phase, megabits in sizes:
            best_s[phase] = max(best_s[phase], megabits / flow.mbps)
        step_s = sum(best_s.values()) + (flows[0].sending.compute_s if flows[0].sending else 0.0)
        number = {phase: len(needs.phases) + k for k, phase in enumerate(best_s)}
        needs.phases += [StepPhase(len(needs.weights) - 1, phase_s / step_s) for phase_s in best_s.values()]
        for flow, phase, megabits in sizes:
            src, dst = (fabric.index[fabric.host[name].switch] for name in (flow.src, flow.dst))
            if src != dst:
                pair = wanted[src, dst, number[phase]]
                pair.mbps += megabits / best_s[phase]
                pair.connections += flow.connections
                pair.hashed &= flow.connections > 1 and flow.protocol == "tcp"
    return wanted


def _jobs(flows: list[Flow]) -> list[list[Flow]]:
    groups = host_groups(flow.pair for flow in flows if flow.elastic and not flow.sending)
    group = {pair: number for number, pairs in enumerate(groups) for pair in pairs}
    jobs: dict[Hashable, list[Flow]] = defaultdict(list)
    for flow in flows:
        jobs[flow.sending.job if flow.sending else group.get(flow.pair, flow.pair)].append(flow)
    return list(jobs.values())


def _megabits(flow: Flow) -> tuple[float, ...]:
    return flow.sending.megabits if flow.sending else (flow.mbps,)
