"""Packing tours of some racks into the links that there are, so that the busiest link is as little used as can be.

Each tour in turn is lifted out and laid again where links are cheapest, and a link's price rises steeply with its load.
"""

import random
from collections.abc import Sequence

import numpy as np
from scipy.sparse.csgraph import shortest_path

from netmodel.fabric.topology import Topology
from netmodel.planning.mlu import capacity_matrix

Tour = list[int]
"""Switches by number. The last sends to the first."""

_POWERS = (2, 4, 6, 8, 8, 8, 8, 8)  # Of the prices, sweep by sweep.
_WORK = 3000  # Racks of all tours that are laid in one packing. Counted, so that the answer is the same everywhere.
_KICKS = 4
_FAR = 1e12  # Between switches that failures have cut apart.


class TourPacking:
    def __init__(self, topology: Topology, others_mbps: np.ndarray) -> None:
        self._capacity_mbps = capacity_matrix(topology)
        self._linked = self._capacity_mbps > 0
        self._taken = np.divide(others_mbps, self._capacity_mbps, out=np.zeros_like(others_mbps), where=self._linked)
        """The part of each link that other traffic has."""
        self._rng = random.Random(0)

    def pack(self, racks: Sequence[int], count: int) -> list[Tour]:
        """That many tours of equal weight. They are left in the links, for the next call to reckon with."""
        uplinks_mbps = self._capacity_mbps[list(racks)].sum(1).min()
        tours = [list(racks) for _ in range(count)]
        if len(racks) < 3 or not uplinks_mbps:
            return tours
        weight = np.divide(
            uplinks_mbps / count, self._capacity_mbps, out=np.zeros_like(self._taken), where=self._linked
        )
        loads = [np.zeros_like(weight) for _ in tours]
        least, best, taken = np.inf, list(tours), self._taken
        for power in _POWERS[-max(1, _WORK // (count * len(racks))) :]:
            for number in self._rng.sample(range(count), count):
                used = self._taken + sum(loads) - loads[number]
                distances, before = shortest_path((used + weight) ** power - used**power, return_predecessors=True)
                tours[number] = self._shortened(tours[number], np.minimum(distances, _FAR))
                loads[number] = weight * _crossings(tours[number], before)
            used = self._taken + sum(loads)
            if (cost := (used ** _POWERS[-1]).sum()) < least:
                least, best, taken = cost, list(tours), used
        self._taken = taken
        return best

    def _shortened(self, tour: Tour, distances: np.ndarray) -> Tour:
        """The best of descents from the tour, from its reverse, and from the best so far with a part turned round."""
        found = [_descended(start, distances) for start in (tour, tour[::-1])]
        for _ in range(_KICKS):
            best = min(found, key=lambda each: _length(each, distances))
            first, last = sorted(self._rng.sample(range(len(tour) + 1), 2))
            found.append(_descended(best[:first] + best[first:last][::-1] + best[last:], distances))
        return min(reversed(found), key=lambda each: _length(each, distances))


def _length(tour: Tour, distances: np.ndarray) -> float:
    return float(distances[tour, tour[1:] + tour[:1]].sum())


def _descended(tour: Tour, distances: np.ndarray) -> Tour:
    """Lets two neighbouring stretches change places, which keeps their direction, for as long as that shortens it."""
    later = np.triu(np.ones((len(tour),) * 2, bool), 1)
    later[0] = False
    while True:
        hops = distances[tour, tour[1:] + tour[:1]]
        for dearest in np.argsort(-hops)[:3].tolist():
            turned = tour[dearest:] + tour[:dearest]
            between = distances[np.ix_(turned, turned[1:] + turned[:1])]  # From each stop to the one after each.
            own = between.diagonal()
            gains = own[0] + (own - between[0])[:, None] + (own - between[:, 0])[None, :] - between
            i, j = divmod(int(np.where(later, gains, 0).argmax()), len(tour))
            if later[i, j] and gains[i, j] > 1e-9 * own[0]:
                tour = [turned[0], *turned[i + 1 : j + 1], *turned[1 : i + 1], *turned[j + 1 :]]
                break
        else:
            return tour


def _crossings(tour: Tour, before: np.ndarray) -> np.ndarray:
    """How often the tour crosses each link, given the switch before each on the shortest paths."""
    crossings = np.zeros(before.shape)
    for src, here in zip(tour, tour[1:] + tour[:1], strict=True):
        while (previous := before[src, here]) >= 0:
            crossings[previous, here] += 1
            here = previous
    return crossings
