"""Quick constructions: direct circuits for the traffic that needs them most, made with the fewest changes."""

import heapq
import math
import random
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from netmodel.fabric.wiring import FREE, Ends, Wiring, ends_of
from netmodel.planning.sketch import Sketch

SPREADS = (None, 0.5, 0.15, 2.0)
"""A pair's claim to another circuit is its need over the square of the circuits that it has, plus this. So a small one
serves many pairs, and a large one the heaviest. With None, the claim is what that circuit would carry."""

_PRESENT = 1.02  # Near ties go to the circuits that are there already.

_Socket = tuple[int, str, float]
"""What tells uplinks apart: their switch, their OCS and their rate."""
_Kind = tuple[_Socket, _Socket]


class Needs:
    """What each pair of racks would carry on direct circuits."""

    def __init__(self, sketch: Sketch) -> None:
        self.of_pair: dict[Ends, list[tuple[float, float]]] = defaultdict(list)
        """For each direction and phase: its Mbit/s, and its part of its job's time."""
        self.of_job: list[set[Ends]] = [set() for _ in sketch.jobs]
        cells, totals = defaultdict[tuple[int, int, int], float](float), defaultdict[int, float](float)
        for src, dst, rates in sketch.lanes:
            for phase, mbps in rates:
                cells[src, dst, phase] += mbps
                totals[phase] += mbps
        for (src, dst, phase), mbps in cells.items():
            job, share = sketch.phases[phase]
            self.of_pair[ends_of(src, dst)].append((mbps, sketch.jobs[job].weight * share * mbps / totals[phase]))
            self.of_job[job].add(ends_of(src, dst))
        self._next = {src: dst for src, dst, _ in sorted(cells, key=cells.__getitem__)}

    def mirrored(self) -> Iterator[Ends]:
        """Chords across each ring of racks, over which a hop can go round by a link that is idle in that direction."""
        following = dict(self._next)
        while following:
            ring = [next(iter(following))]
            while following.get(after := following.pop(ring[-1])) is not None:
                ring.append(after)
            yield from (ends_of(ring[i], ring[-1 - i]) for i in range(len(ring) // 2))


class DirectCircuits:
    """A greedy matching, and the changes that give it to all pairs or to some."""

    def __init__(
        self, wiring: Wiring, needs: Needs, spread: float | None = SPREADS[0], first: Iterable[Ends] = ()
    ) -> None:
        """The `first` pairs get a circuit each, whatever their need."""
        self._wiring, self._needs, self._spread, self._rng = wiring, needs, spread, random.Random(0)
        self._socket = list(zip(wiring.owner, wiring.ocs, wiring.rate_mbps, strict=True))
        self._link_mbps = max((rate for _, ocs, rate in self._socket if ocs), default=1.0)
        self.wanted: dict[Ends, Counter[_Kind]] = defaultdict(Counter)
        self._match(first)

    def _claim(self, ends: Ends, had_mbps: float) -> float:
        cells, links = self._needs.of_pair.get(ends, ()), had_mbps / self._link_mbps
        unserved = [(mbps, worth) for mbps, worth in cells if mbps > 1.001 * had_mbps]
        if self._spread is None:
            carried = sum(worth * min(mbps - had_mbps, self._link_mbps) / mbps for mbps, worth in unserved)
            return carried / (links + 1) ** 2
        return sum(worth * mbps for mbps, worth in unserved) / self._link_mbps / (links + self._spread) ** 2

    def _match(self, first: Iterable[Ends]) -> None:
        wiring, present = self._wiring, Counter(map(self._kind, self._wiring.lit()))
        free = [Counter(self._socket[port] for port in ports) for ports in wiring.uplinks]
        had_mbps: dict[Ends, float] = defaultdict(float)
        for port in (port for port, far in enumerate(wiring.peer) if port < far and not wiring.ocs[port]):
            had_mbps[wiring.ends(port)] += wiring.rate_mbps[port]

        def offer(ends: Ends) -> tuple[float, float, Ends]:
            there = self.wanted[ends].total() < len(self._wiring.between(*ends))
            return -self._claim(ends, had_mbps[ends]) * (_PRESENT if there else 1), self._rng.random(), ends

        def merit(kind: _Kind) -> tuple[float, bool, int]:
            """Enough rate for what is left to carry, then a circuit that is there, then the OCS with most room."""
            left_mbps = max((mbps for mbps, _ in self._needs.of_pair.get(ends, ())), default=math.inf) - had_mbps[ends]
            return min(kind[0][2], kind[1][2], left_mbps), present[kind] > 0, min(free[a][kind[0]], free[b][kind[1]])

        queue = sorted([*((-math.inf, 0.0, ends) for ends in first), *map(offer, self._needs.of_pair)])
        while queue and queue[0][0] < 0:
            a, b = ends = heapq.heappop(queue)[2]
            if kinds := [(near, far) for near in +free[a] for far in +free[b] if near[1] == far[1]]:
                near, far = kind = max(kinds, key=merit)
                free[a][near], free[b][far], present[kind] = free[a][near] - 1, free[b][far] - 1, present[kind] - 1
                self.wanted[ends][kind] += 1
                had_mbps[ends] += min(near[2], far[2])
                heapq.heappush(queue, offer(ends))

    def make(self, pairs: Iterable[Ends] | None = None, load: Callable[[int], float] = lambda port: 0.0) -> None:
        """Give the pairs their circuits, in place of unwanted ones with the least `load`, and stay connected."""
        wiring, freed = self._wiring, set[int]()
        for ends in sorted(self.wanted if pairs is None else pairs):
            for kind in (self.wanted[ends] - Counter(map(self._kind, self._wiring.between(*ends)))).elements():
                freed.update(wiring.join(*(self._spare_port(socket, load) for socket in kind)))
        if freed or pairs is None:
            self.fill(freed)

    def fill(self, ports: Iterable[int]) -> None:
        """Pair those of the ports that are free, at random, which keeps paths short for traffic yet to come."""
        wiring, waiting = self._wiring, list[int]()
        free = sorted(port for port in ports if wiring.peer[port] == FREE)
        for p in sorted(self._rng.sample(free, len(free)), key=wiring.rate_mbps.__getitem__):
            if (q := next((q for q in reversed(waiting) if wiring.can_join(p, q)), FREE)) == FREE:
                waiting.append(p)
            else:
                waiting.remove(q)
                wiring.join(p, q)
        waiting.sort(key=wiring.ocs.__getitem__)
        by_loss = sorted(wiring.lit(), key=self._loss) if waiting[1:] else []
        for p, q in zip(waiting[::2], waiting[1::2], strict=False):
            any(self._spliced(port, p, q) for port in by_loss)
        self._mend()

    def _mend(self) -> None:
        """Join the islands, as far as ports allow. A rack with spare uplinks relays a circuit, which loses nothing."""
        wiring = self._wiring
        whole, *others = wiring.islands() or [[]]
        loss = {port: self._loss(port) for own in wiring.uplinks for port in own} if others else {}
        far = [port for switch in whole for port in wiring.uplinks[switch]]
        for island in others:
            near, kept = [port for switch in island for port in wiring.uplinks[switch]], len(wiring.log)
            near, far = (sorted(ports, key=loss.__getitem__) for ports in (near, far))
            if self._relayed(near, far) or self._relayed(far, near) or self._bridged(near, far):
                loss |= {port: self._loss(port) for p, q, _ in wiring.log[kept:] for port in (p, q)}
                far = near + far

    def _relayed(self, near: list[int], far: list[int]) -> bool:
        wiring = self._wiring
        for p in far if near and self._loss(near[0]) > 0 else ():
            if self._loss(p) > 0:
                break
            others = (q for q in wiring.uplinks[wiring.owner[p]] if q != p and self._loss(q) <= 0)
            if any(self._spliced(near[0], p, q) for q in others):
                return True
        return False

    def _spliced(self, port: int, p: int, q: int) -> bool:
        """Put two ports in the middle of the circuit on `port`, unless that cuts anything off."""
        wiring, kept, far = self._wiring, len(self._wiring.log), self._wiring.peer[port]
        if not (wiring.can_join(p, port) and wiring.can_join(q, far)):
            return False
        freed = [end for end in (*wiring.join(p, port), *wiring.join(q, far)) if end != far]
        if len(freed) == 2 and wiring.can_join(*freed):
            wiring.join(*freed)
        return self._kept_if_whole(kept)

    def _bridged(self, near: list[int], far: list[int]) -> bool:
        kept = len(self._wiring.log)
        for p, q in ((p, q) for p in near for q in far if self._wiring.can_join(p, q)):
            self._wiring.swap(p, q)
            if self._kept_if_whole(kept):
                return True
        return False

    def _kept_if_whole(self, kept: int) -> bool:
        if not (whole := self._wiring.whole_since(kept)):
            self._wiring.undo(kept)
        return whole

    def _loss(self, port: int) -> float:
        """What the circuit on this port is worth. One that relays a wanted circuit is worth next to nothing more."""
        wiring = self._wiring
        if wiring.peer[port] == FREE:
            return -1.0
        had_mbps = sum(wiring.rate_mbps[p] for p in wiring.between(*wiring.ends(port))) - wiring.rate_mbps[port]
        return self._claim(wiring.ends(port), had_mbps) or 1e-9 * any(map(self._lacks, wiring.ends(port)))

    def _lacks(self, switch: int) -> bool:
        links = self._wiring.links[switch].items()
        return any(self.wanted[ends_of(switch, there)].total() > len(ports) for there, ports in links)

    def _spare_port(self, socket: _Socket, load: Callable[[int], float]) -> int:
        """A free one, or else the least loaded of those whose circuits are not wanted."""
        wiring = self._wiring
        ports = [port for port in wiring.uplinks[socket[0]] if self._socket[port] == socket]
        if free := [port for port in ports if wiring.peer[port] == FREE]:
            return free[0]
        held = Counter(map(self._kind, ports))
        return min((p for p in ports if held[self._kind(p)] > self.wanted[wiring.ends(p)][self._kind(p)]), key=load)

    def _kind(self, port: int) -> _Kind:
        near, far = self._socket[port], self._socket[self._wiring.peer[port]]
        return (near, far) if near < far else (far, near)


def shorten(wiring: Wiring, needs: Needs, swaps: int, time_up: Callable[[], bool]) -> None:
    """Where racks have more partners than uplinks: swaps at random, kept if the traffic then crosses fewer links."""
    size, rng = len(wiring.links), random.Random(0)
    worth = np.zeros((size, size), np.float32)
    for ends, cells in needs.of_pair.items():
        worth[ends] = sum(part for _, part in cells)
    linked = np.eye(size, dtype=np.float32)

    def hops(switches: Iterable[int]) -> float:
        """Beyond the first, once the links of these switches have been read anew."""
        for switch in switches:
            linked[switch] = 0
            linked[switch, [switch, *wiring.links[switch]]] = 1
        reached, total = linked, 0.0
        for _ in range(size):
            if not (missing := float(np.vdot(worth, reached == 0))):
                break
            reached, total = np.minimum(reached @ linked, 1), total + missing
        return total

    least, ports, touched = hops(range(size)), [port for own in wiring.uplinks for port in own], list[int]()
    for turn in range(swaps if len(ports) > 1 else 0):
        if not least or (turn % 256 == 0 and time_up()):
            break
        (p, q), kept = rng.sample(ports, 2), len(wiring.log)
        if wiring.can_join(p, q) and wiring.can_join(wiring.peer[p], wiring.peer[q]):
            touched = [*touched[-4:], *wiring.ends(p), *wiring.ends(q)]
            wiring.swap(p, q)
            if (found := hops(touched)) < least and wiring.whole_since(kept):
                least = found
            else:
                wiring.undo(kept)
