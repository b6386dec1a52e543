"""`matching`: a maximum-weight matching for each uplink in turn, as in Helios and c-Through.

Matchings alone often split the fabric, so islands are then joined by the swaps that cost the least demand. On a
large fabric, or when time is short, the matching is greedy.
"""

from collections.abc import Iterator

import networkx as nx
import numpy as np

from agents.planners.beam.wirings import Wirings, all_swaps, swapped
from netmodel.fabric.circuits import Planned
from netmodel.planning.planner import Planner, Problem
from netmodel.planning.search import matched

_MAX_SWITCHES, _LEAST_S = 32, 0.25


class Matching(Planner):
    def plan(self, problem: Problem) -> Planned:
        if len(problem.demand_mbps) > _MAX_SWITCHES or problem.time_left_s() < _LEAST_S:
            return matched(problem)
        space = Wirings(problem)
        if space.settled:
            return space.pairs(space.origin)
        return space.first_allowed(_with_neighbours(space, space.joined(_matched(space))))


def _matched(space: Wirings) -> np.ndarray:
    # Scaled so that the busiest switch just fits: each circuit then serves a fair part of its demand.
    capacity = np.maximum(space.ports * space.rate + space.fixed.sum(1), 1e-9)
    demand = space.demand / (np.maximum(space.demand.sum(0), space.demand.sum(1)) / capacity).max()
    links, free = space.fixed.copy(), space.ports.copy()
    present = space.counts(space.present[None])[0]
    circuits: list[tuple[int, int]] = []
    while np.count_nonzero(free) > 1:
        served = np.clip(demand - links, 0, space.rate[:, None])
        # Ties go to pairs that have no link yet, and then to circuits that are already there.
        weight = served + served.T + 1e-4 / (1 + links) + 1e-6 * (present > 0)
        graph = nx.from_numpy_array(np.triu(weight * np.outer(free > 0, free > 0), 1))
        for a, b in sorted(nx.max_weight_matching(graph, maxcardinality=True)):
            circuits.append((a, b))
            free[[a, b]] -= 1
            links[[a, b], [b, a]] += space.rate[[a, b]]
    return space.of(circuits)


def _with_neighbours(space: Wirings, wiring: np.ndarray) -> Iterator[np.ndarray]:
    """The wiring and then, in case no hitless change reaches it, some that are one swap from it."""
    if space.whole(space.capacity(wiring[None]))[0]:
        yield wiring
    swaps = all_swaps(len(wiring))
    swaps = np.random.default_rng(0).permutation(swaps[space.keys_after(wiring[None], swaps)[1][0]])[:64]
    others = swapped(wiring[None].repeat(len(swaps), 0), swaps)
    yield from others[space.whole(space.capacity(others))]
