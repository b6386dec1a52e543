"""Direct circuits for the traffic that needs them most: a greedy matching, made with the fewest changes."""

import heapq
import random
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable

from netmodel.planning.sparse.needs import Needs
from netmodel.planning.sparse.ports import FREE, Ends, PortWiring, ends_of

_PRESENT = 1.02  # Near ties go to the circuits that are there already.


class DirectCircuits:
    def __init__(self, wiring: PortWiring, needs: Needs) -> None:
        self._wiring, self._rng = wiring, random.Random(0)
        self._needs: dict[Ends, list[tuple[float, float]]] = defaultdict(list)
        """For each direction and phase of a pair: how many links it needs, and what a link is worth to it."""
        self.of_job: list[set[Ends]] = [set() for _ in needs.weights]
        links, totals = defaultdict[tuple[int, int, int], float](float), defaultdict[int, float](float)
        for stream in needs.streams:
            links[stream.src, stream.dst, stream.phase] += stream.mbps / wiring.link_mbps
            totals[stream.phase] += stream.mbps / wiring.link_mbps
        for (src, dst, phase), count in links.items():
            job, share = needs.phases[phase]
            self._needs[ends_of(src, dst)].append((count, needs.weights[job] * share / totals[phase]))
            self.of_job[job].add(ends_of(src, dst))
        self.wanted = self._matched()
        """How many links each pair should have."""

    def gain(self, ends: Ends, nth: int) -> float:
        """What the pair's nth link is worth."""
        return sum(worth * min(max(need - nth + 1, 0), 1) for need, worth in self._needs.get(ends, ())) / nth**2

    def loss(self, port: int) -> float:
        """What the circuit on this port is worth."""
        ends = self._wiring.ends(port)
        return self.gain(ends, self._wiring.links(*ends))

    def _matched(self) -> Counter[Ends]:
        wiring, wanted = self._wiring, Counter[Ends]()
        free = [len(ports) for ports in wiring.uplinks]
        wanted.update(wiring.ends(port) for port, far in enumerate(wiring.peer) if port < far and not wiring.ocs[port])

        def offer(ends: Ends) -> tuple[float, Ends]:
            nth = wanted[ends] + 1
            return -self.gain(ends, nth) * (_PRESENT if nth <= wiring.links(*ends) else 1), ends

        queue = sorted(map(offer, self._needs))
        while queue and queue[0][0] < -1e-6:
            a, b = ends = heapq.heappop(queue)[1]
            if free[a] and free[b]:
                free[a], free[b] = free[a] - 1, free[b] - 1
                wanted[ends] += 1
                heapq.heappush(queue, offer(ends))
        return wanted

    def make(self, pairs: Iterable[Ends], load: Callable[[int], float] = lambda port: 0.0) -> None:
        """Give these pairs their circuits, in place of unwanted ones with the least `load`, and stay connected."""
        wiring, freed = self._wiring, set[int]()
        lacking = [
            (-self.gain(ends, nth + 1), ends) for ends in pairs for nth in range(wiring.links(*ends), self.wanted[ends])
        ]
        for _, (a, b) in sorted(lacking):
            near, far = self._spare(a, load), self._spare(b, load)
            if options := [(near[p] + far[q], p, q) for p in near for q in far if wiring.can_join(p, q)]:
                freed.update(wiring.join(*min(options)[1:]))
        if lacking:
            self.fill(freed)

    def fill(self, ports: Iterable[int]) -> None:
        """Pair those of the ports that are free, at random, which keeps paths short for traffic yet to come."""
        wiring, waiting = self._wiring, list[int]()
        free = sorted(port for port in ports if wiring.peer[port] == FREE)
        for p in self._rng.sample(free, len(free)):
            if (q := next((q for q in waiting if wiring.can_join(p, q)), FREE)) == FREE:
                waiting.append(p)
            else:
                waiting.remove(q)
                wiring.join(p, q)
        for p, q in zip(waiting[::2], waiting[1::2], strict=False):
            self._splice(p, q)
        wiring.mend(self.loss)

    def _splice(self, p: int, q: int) -> None:
        """Put two free ports, which cannot be joined to each other, in the middle of a new circuit that is spare."""
        wiring = self._wiring
        for a, b, _ in reversed(wiring.log):
            fits = wiring.peer[a] == b and wiring.can_join(p, a) and wiring.can_join(q, b)
            if fits and not self.wanted[wiring.ends(a)]:
                wiring.join(p, a)
                wiring.join(q, b)
                return

    def _spare(self, switch: int, load: Callable[[int], float]) -> dict[int, float]:
        """The switch's uplinks that no wanted circuit needs, each with the harm of taking it."""
        wiring, spare = self._wiring, {}
        for port in wiring.uplinks[switch]:
            if wiring.peer[port] == FREE:
                spare[port] = -1.0
            elif wiring.links(*(ends := wiring.ends(port))) > self.wanted[ends]:
                spare[port] = load(port)
        return spare
