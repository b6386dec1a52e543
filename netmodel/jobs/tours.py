"""Packing tours of some racks into the links that there are, so that the busiest link is as little used as can be.

Each tour in turn is lifted out and laid again where links are cheapest, and a link's price rises steeply with its load.
"""

import random
from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra

Tour = list[int]
"""Switches by number. The last sends to the first."""

_POWERS = (2, 4, 6, 8, 8, 8, 8, 8)  # Of the prices, sweep by sweep.
_WORK = 3000  # Racks of all tours that are laid in one packing. Counted, so that the answer is the same everywhere.
_KICKS = 4
_FAR = 1e12  # Between switches that failures have cut apart.


class TourPacking:
    def __init__(self, capacity_mbps: np.ndarray, others_mbps: np.ndarray, work: int = _WORK) -> None:
        self._capacity_mbps, self._work = capacity_mbps, work
        self._links = csr_array(capacity_mbps)
        self._number = np.zeros(capacity_mbps.shape, int)
        self._number[self._links.nonzero()] = np.arange(self._links.nnz)
        self._taken = others_mbps[self._links.nonzero()] / self._links.data
        """The part of each link that other traffic has."""
        self._rng = random.Random(0)

    def pack(self, racks: Sequence[int], count: int) -> list[Tour]:
        """That many tours of equal weight. They are left in the links, for the next call to reckon with."""
        uplinks_mbps = self._capacity_mbps[list(racks)].sum(1).min()
        if len(racks) < 3 or not uplinks_mbps:
            return [list(racks) for _ in range(count)]
        # Links are numbered as a sparse matrix holds them, and stops by their place among the racks.
        weight = uplinks_mbps / count / self._links.data
        stops = np.array(racks)
        orders = [list(range(len(racks))) for _ in range(count)]
        loads = np.zeros((count, len(weight)))
        least, best, taken = np.inf, list(orders), self._taken
        for power in _POWERS[-max(1, self._work // (count * len(racks))) :]:
            for number in self._rng.sample(range(count), count):
                used = self._taken + loads.sum(0) - loads[number]
                prices = self._links.copy()
                prices.data = (used + weight) ** power - used**power
                distances, before = dijkstra(prices, indices=stops, return_predecessors=True)
                orders[number] = self._shortened(orders[number], np.minimum(distances[:, stops], _FAR))
                loads[number] = weight * self._crossings(orders[number], stops, before)
            used = self._taken + loads.sum(0)
            if (cost := (used ** _POWERS[-1]).sum()) < least:
                least, best, taken = cost, list(orders), used
        self._taken = taken
        return stops[best].tolist()

    def _crossings(self, order: Tour, stops: np.ndarray, before: np.ndarray) -> np.ndarray:
        """How often the tour crosses each link, given the switch before each on the shortest paths from each stop."""
        crossings = np.zeros(self._links.nnz)
        for src, here in zip(order, stops[order[1:] + order[:1]].tolist(), strict=True):
            while (previous := before[src, here]) >= 0:
                crossings[self._number[previous, here]] += 1
                here = previous
        return crossings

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
