"""A problem's demand as the search for circuits follows it: lanes between racks, merged where there are many.

A matrix with no flows is one job, scaled so that its busiest switch is just full. Its slowdown is then its MLU over
that of the switch.
"""

import math
from collections import Counter, defaultdict
from statistics import fmean
from typing import NamedTuple

import numpy as np

from netmodel.planning.planner import Problem
from netmodel.routing.rules import SLOTS
from netmodel.routing.search import Bundle
from netmodel.steps.demand import Demand, DemandJob, Phase

_ENOUGH_LANES = 1024
_FINEST = 1 / 4  # Of a link. Traffic that can be divided is cut no finer than this.
_PAIRS_PER_SWITCH = 12  # Only so many of a matrix's heaviest pairs are followed, on average.


class Sketch(NamedTuple):
    jobs: list[DemandJob]
    phases: list[Phase]
    lanes: list[Bundle]


def sketch(problem: Problem) -> Sketch:
    fabric = problem.topology.fabric
    jobs, phases, whole = _of_flows(problem) if problem.flows else _of_matrix(problem)
    link_mbps = fmean([fabric.rate_mbps[port] for port in fabric.trunks] or [1.0])
    peaks = [max(mbps for _, mbps in bundle.mbps) for bundle, _ in whole]
    part_mbps = max(_FINEST * link_mbps, sum(peaks) / _ENOUGH_LANES)
    lanes = []
    for (bundle, most), peak_mbps in zip(whole, peaks, strict=True):
        parts = min(most, math.ceil(0.999 * peak_mbps / part_mbps))
        lanes += [bundle.divided(parts)] * parts
    return Sketch(jobs, phases, lanes)


_Whole = tuple[list[DemandJob], list[Phase], list[tuple[Bundle, int]]]
"""With traffic between two racks, and the most parts that it can be cut into."""


def _of_flows(problem: Problem) -> _Whole:
    demand = Demand(problem.topology.fabric, problem.flows, problem.protected)
    few, parts = len(demand.lanes) <= _ENOUGH_LANES, Counter[tuple]()
    totals: dict[tuple, dict[int, float]] = defaultdict(lambda: defaultdict(float))
    for lane in demand.lanes.values():
        key = *demand.racks(lane), lane.mbps if few else tuple(phase for phase, _ in lane.mbps)
        parts[key] += SLOTS if lane.flow.hashed else 1
        for phase, mbps in lane.mbps:
            totals[key][phase] += mbps
    whole = [
        (Bundle(key[0], key[1], tuple(own.items())), parts[key]) for key, own in totals.items() if key[0] != key[1]
    ]
    return demand.jobs, demand.phases, whole


def _of_matrix(problem: Problem) -> _Whole:
    rates = problem.topology.fabric.trunk_rates_mbps.values()
    capacity_mbps, size = np.array([sum(own) for own in rates]), len(rates)
    demand = problem.demand_mbps * np.outer(capacity_mbps > 0, capacity_mbps > 0) * (1 - np.eye(size))
    if not demand.any():
        return [], [], []
    demand = demand / (np.maximum(demand.sum(0), demand.sum(1)) / np.maximum(capacity_mbps, 1e-9)).max()
    # Pairs that tie at the limit are all left out, since a few of them would be no picture of the rest.
    lighter = max(demand.size - _PAIRS_PER_SWITCH * size - 1, 0)
    pairs = np.argwhere(demand > np.partition(demand.ravel(), lighter)[lighter]).tolist()
    whole = [(Bundle(src, dst, ((0, float(demand[src, dst])),)), SLOTS) for src, dst in pairs]
    return [DemandJob("matrix", "steady")], [Phase(0, 1.0)], whole
