"""A problem as arrays, for planners that look at thousands of wirings.

A wiring is an array of slots, each with the numbers of two switches. An uplink without a circuit shares a slot
with `spare`, one past the last switch. A swap exchanges an end of one slot with an end of another, so no
sequence of swaps can exceed the ports. Most methods take a stack of wirings.
"""

from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np
from scipy.sparse.csgraph import shortest_path

from agents.planners.beam.estimate import ROUNDS, Splitting, split
from netmodel.errors import InputError
from netmodel.fabric.circuits import Planned, fitting, realise, usable_uplinks
from netmodel.fabric.model import Circuit, Pair
from netmodel.planning.choice import first_allowed
from netmodel.planning.mlu import capacity_matrix, reachable
from netmodel.planning.planner import Problem

MAX_SWITCHES, MAX_UPLINKS = 256, 2048


def all_swaps(slots: int) -> np.ndarray:
    """Rows (i, j, flip): slots (a, b) and (c, d) become (a, c) and (b, d), or with a flip (a, d) and (b, c)."""
    first, second = np.repeat(np.triu_indices(slots, 1), 2, axis=1)
    return np.stack([first, second, np.arange(len(first)) % 2], axis=1)


def swap_ends(wirings: np.ndarray, swaps: np.ndarray) -> tuple[np.ndarray, ...]:
    """For each wiring and swap, the switches a, b, c, d: a-b and c-d go, and a-c and b-d come."""
    i, j, flip = swaps.T
    ends = wirings.reshape(len(wirings), -1)
    return tuple(ends.take(end, axis=1) for end in (2 * i, 2 * i + 1, 2 * j + flip, 2 * j + 1 - flip))


def swapped(wirings: np.ndarray, swaps: np.ndarray) -> np.ndarray:
    """Each wiring after its own swap."""
    rows, (i, j, flip) = np.arange(len(wirings)), swaps.T
    after = wirings.copy()
    after[rows, i, 1], after[rows, j, flip] = wirings[rows, j, flip], wirings[rows, i, 1]
    return after


class Wirings:
    """All the wirings that a problem allows. Capacity is in mean uplinks, and the largest demand is 1."""

    def __init__(self, problem: Problem) -> None:
        topology, fabric = problem.topology, problem.topology.fabric
        self.problem = problem
        self.names = list(fabric.index)
        self.spare = size = len(self.names)
        uplinks = usable_uplinks(topology)
        if uplinks and (size > MAX_SWITCHES or len(uplinks) > MAX_UPLINKS):
            raise InputError(f"{fabric.name}: this takes at most {MAX_SWITCHES} switches and {MAX_UPLINKS} uplinks")
        owners = np.array([fabric.index[port.node] for port in uplinks], dtype=int)
        rates_mbps = np.array([fabric.rate_mbps[port] for port in uplinks])
        self.unit_mbps = float(rates_mbps.mean()) if uplinks else 1.0
        self.ports = np.bincount(owners, minlength=size)
        self.rate = np.bincount(owners, rates_mbps, size) / np.maximum(self.ports, 1) / self.unit_mbps
        planes = np.zeros((size, len(fabric.ocs)))
        planes[owners, [list(fabric.ocs).index(fabric.uplink[port].ocs) for port in uplinks]] = 1
        self.joinable = planes @ planes.T > 0
        """The switches that have uplinks on the same OCS. A slot of any others holds no circuit."""
        self.fixed = capacity_matrix(topology.rewired(())) / self.unit_mbps
        lit = (circuit.pair for circuit in sorted(topology.circuits) if circuit.a in topology.peer)
        self.present = self.of((fabric.index[a], fabric.index[b]) for a, b in lit)
        self._present_counts = self.counts(self.present[None])[0]

        wanted_mbps = problem.demand_mbps * (1 - np.eye(size))
        self._ends = wanted_mbps.any(0) | wanted_mbps.any(1) | np.isin(self.names, fabric.tors)
        self._affinity = np.maximum(wanted_mbps, wanted_mbps.T) / (wanted_mbps.max() or 1.0)
        mended = self.joined(self.filled(self.present)) if self._islands(self.present) > 1 else self.present
        self.origin = mended if self._islands(mended) < self._islands(self.present) else self.present
        """Where planning starts: the present wiring, mended if it is split."""
        self.together = reachable(self.capacity(self.origin[None])[0]) & np.outer(self._ends, self._ends)
        """The pairs of switches that every plan must connect. Failures may have cut others apart for good."""
        self.demand_mbps = wanted_mbps * self.together
        self.demand = self.demand_mbps / (self.demand_mbps.max() or 1.0)

    @property
    def settled(self) -> bool:
        """Whether there is nothing to choose: no demand, or no two slots to swap."""
        return len(self.origin) < 2 or not self.demand.any()

    def of(self, pairs: Iterable[Sequence[int]]) -> np.ndarray:
        """The wiring with these circuits, and a slot for each uplink that they leave free."""
        circuits = np.array([pair for pair in pairs if self.spare not in pair], dtype=int).reshape(-1, 2)
        free = np.repeat(np.arange(self.spare), self.ports - np.bincount(circuits.ravel(), minlength=self.spare))
        return np.concatenate([circuits, np.stack([free, np.full_like(free, self.spare)], axis=1)])

    def stack(self, wirings: Sequence[np.ndarray]) -> np.ndarray:
        """Wirings with different numbers of slots as one array, padded with empty slots."""
        stacked = np.full((len(wirings), max(map(len, wirings)), 2), self.spare)
        for row, wiring in zip(stacked, wirings, strict=True):
            row[: len(wiring)] = wiring
        return stacked

    def pairs(self, wiring: np.ndarray) -> list[Pair]:
        """Its circuits, as far as the optical switches can hold them together."""
        slots = [(a, b) for a, b in np.sort(wiring).tolist() if b != self.spare]
        pairs, topology = [(self.names[a], self.names[b]) for a, b in slots], self.problem.topology
        if len(topology.fabric.ocs) < 2:
            return pairs
        worth = {(min(pair), max(pair)): self._affinity[slot] for pair, slot in zip(pairs, slots, strict=True)}
        return fitting(topology, pairs, worth)

    def circuits(self, wiring: np.ndarray) -> frozenset[Circuit]:
        return realise(self.problem.topology, self.pairs(wiring))

    def first_allowed(self, wirings: Iterable[np.ndarray]) -> Planned:
        return first_allowed(self.problem, map(self.circuits, wirings), self.circuits(self.origin))

    def counts(self, wirings: np.ndarray) -> np.ndarray:
        """The number of circuits between each two switches."""
        side = self.spare + 1
        cells = (np.arange(len(wirings))[:, None] * side + wirings[..., 0]) * side + wirings[..., 1]
        one_way = np.bincount(cells.ravel(), minlength=len(wirings) * side**2).astype(np.float32)
        one_way = one_way.reshape(-1, side, side)[:, :-1, :-1]
        return one_way + one_way.transpose(0, 2, 1)

    def capacity(self, wirings: np.ndarray) -> np.ndarray:
        rates = (self.rate[:, None] * self.joinable).astype(np.float32)
        return self.fixed.astype(np.float32) + self.counts(wirings) * rates

    def changes(self, wirings: np.ndarray) -> np.ndarray:
        """How many new circuits each wiring needs."""
        return np.maximum(self.counts(wirings) - self._present_counts, 0).sum((1, 2)).astype(int) // 2

    def whole(self, capacity: np.ndarray) -> np.ndarray:
        """Which of the capacity matrices do not partition the fabric."""
        return (reachable(capacity) >= self.together).all((1, 2))

    def split(self, wirings: np.ndarray, rounds: int = ROUNDS) -> Splitting:
        """The demand spread over each wiring. One that partitions the fabric has an infinite MLU."""
        capacity = self.capacity(wirings)
        whole = self.whole(capacity)
        capacity[~whole] = 1
        splitting = split(capacity, self.demand, self.hops, rounds)
        if not self.demand.any():
            splitting.mlu[:] = splitting.spread[:] = 1  # All connected wirings are then equally good.
        splitting.mlu[~whole] = splitting.spread[~whole] = np.inf
        return splitting

    @cached_property
    def hops(self) -> int:
        """The length of walk that estimates must cover: a detour longer than any path at the start."""
        distances = shortest_path(self.capacity(self.origin[None])[0], unweighted=True)
        return max(7, int(distances[self.together].max()) + 2)

    def keys(self, wirings: np.ndarray) -> np.ndarray:
        """A hash of each wiring that ignores the order of its slots."""
        return self._codes[wirings[..., 0], wirings[..., 1]].sum(-1)

    def keys_after(self, wirings: np.ndarray, swaps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each wiring and swap: the key of the result, and whether it is another valid wiring."""
        a, b, c, d = swap_ends(wirings, swaps)
        code, side = self._codes.take, self.spare + 1
        change = code(a * side + c) + code(b * side + d) - code(a * side + b) - code(c * side + d)
        valid = (change != 0) & ((a != c) | (a == self.spare)) & ((b != d) | (b == self.spare))
        return self.keys(wirings)[:, None] + change, valid

    @cached_property
    def _codes(self) -> np.ndarray:
        codes = np.random.default_rng(0).integers(2**45, size=(self.spare + 1,) * 2)
        codes[-1] = codes[:, -1] = 0
        return codes + codes.T

    def greedy(self) -> np.ndarray:
        """A wiring made from nothing, for the demand alone."""
        wiring = self.joined(self.filled(self.of([])))
        return wiring if self.whole(self.capacity(wiring[None]))[0] else self.origin

    def filled(self, wiring: np.ndarray) -> np.ndarray:
        """The wiring with its free uplinks paired greedily, the largest demand for each link first."""
        links = self.counts(wiring[None])[0]
        free, circuits = self.ports - links.sum(1), wiring.tolist()
        links += self.fixed
        while np.count_nonzero(free) > 1:
            gain = (self._affinity + 1e-6) / (1 + links) ** 2 * np.outer(free > 0, free > 0) * self.joinable
            np.fill_diagonal(gain, 0)
            if not gain.any():
                break
            a, b = np.unravel_index(gain.argmax(), gain.shape)
            circuits.append([a, b])
            free[[a, b]] -= 1
            links[[a, b], [b, a]] += 1
        return self.of(circuits)

    def joined(self, wiring: np.ndarray) -> np.ndarray:
        """The wiring with its islands joined, as far as ports allow, by the swaps that cost the least demand."""
        affinity = np.pad(self._affinity, (0, 1))
        while self._islands(wiring) > 1:
            swaps, (count, island) = all_swaps(len(wiring)), self._components(wiring)
            a, b, c, d = (ends[0] for ends in swap_ends(wiring[None], swaps))
            across = np.flatnonzero(
                (np.maximum(a, c) < self.spare) & (island[a % self.spare] != island[c % self.spare])
            )
            served = affinity / np.pad(np.maximum(self.counts(wiring[None])[0], 1), (0, 1), constant_values=1)
            loss = served[a, b] + served[c, d] - affinity[a, c] - affinity[b, d]
            tries = (swapped(wiring[None], swaps[[k]])[0] for k in across[np.argsort(loss[across], kind="stable")])
            better = next((after for after in tries if self._components(after)[0] < count), None)
            if better is None:
                break
            wiring = self.of(better.tolist())
        return wiring

    def _components(self, wiring: np.ndarray) -> tuple[int, np.ndarray]:
        """How many parts the fabric falls into, and for each switch the first one of its part."""
        first = reachable(self.capacity(wiring[None])[0]).argmax(1)
        return len(set(first.tolist())), first

    def _islands(self, wiring: np.ndarray) -> int:
        return len(set(self._components(wiring)[1][self._ends].tolist()))
