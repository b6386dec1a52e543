"""A topology as numbered ports that are joined and parted one circuit at a time, and can go back."""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Sequence

from netmodel.fabric.model import Circuit
from netmodel.fabric.topology import Topology

FREE = -1

_EXPANSIONS = 50  # For each path. Where few exist, looking for one more could take exponential time.

Ends = tuple[int, int]
"""Two switches by number, the lower first."""

Links = tuple[int, ...]
"""A path, as the wiring numbers its ports. Empty if there is none."""


def ends_of(a: int, b: int) -> Ends:
    return (a, b) if a < b else (b, a)


class Wiring:
    """A circuit joins two ports of one OCS, so every wiring that this can reach fits the optical switches."""

    def __init__(self, topology: Topology) -> None:
        self.topology, fabric = topology, topology.fabric
        self.ports = [p for p in sorted(fabric.trunks - topology.down) if p in fabric.uplink or p in topology.peer]
        self.number = {port: i for i, port in enumerate(self.ports)}
        self.owner = [fabric.index[port.node] for port in self.ports]
        self.rate_mbps = [fabric.rate_mbps[port] for port in self.ports]
        self.ocs = [fabric.uplink[port].ocs if port in fabric.uplink else "" for port in self.ports]
        """Empty for the port of a fixed link."""
        self.peer = [self.number[topology.peer[port]] if port in topology.peer else FREE for port in self.ports]
        self.uplinks: list[list[int]] = [[] for _ in fabric.index]
        self.links: list[dict[int, list[int]]] = [{} for _ in fabric.index]
        """For each switch and neighbour, the ports that lead there. So parallel links are one edge."""
        for port, switch in enumerate(self.owner):
            if self.ocs[port]:
                self.uplinks[switch].append(port)
            if self.peer[port] != FREE:
                self.links[switch].setdefault(self.ahead(port), []).append(port)
        self.changes = 0
        """How many new circuits this wiring needs."""
        self.log: list[tuple[int, int, int]] = []
        """The ports of each circuit that was made (1) or removed (-1)."""
        self._surplus: dict[Ends, int] = defaultdict(int)
        self._hops: dict[int, list[int]] | None = None

    def ahead(self, port: int) -> int:
        """The switch that the port leads to."""
        return FREE if self.peer[port] == FREE else self.owner[self.peer[port]]

    def ends(self, port: int) -> Ends:
        return ends_of(self.owner[port], self.ahead(port))

    def between(self, here: int, there: int) -> list[int]:
        return self.links[here].get(there, [])

    def lit(self) -> list[int]:
        """One port of each circuit."""
        return [port for port, far in enumerate(self.peer) if port < far and self.ocs[port]]

    def circuits(self, peer: Sequence[int] = ()) -> frozenset[Circuit]:
        """The present ones, or those of an earlier `peer`."""
        lit = ((port, far) for port, far in enumerate(peer or self.peer) if port < far and self.ocs[port])
        return frozenset(Circuit.between(self.ports[p], self.ports[q]) for p, q in lit)

    def become(self, peer: Sequence[int]) -> None:
        for port, far in enumerate(peer):
            if far == FREE:
                self.part(port)
            elif far != self.peer[port]:
                self.join(port, far)

    def can_join(self, p: int, q: int) -> bool:
        return FREE not in (p, q) and self.owner[p] != self.owner[q] and self.ocs[p] == self.ocs[q]

    def join(self, p: int, q: int) -> list[int]:
        """Make a circuit, in place of any that hold its ports. Returns the ports that are left free by that."""
        freed = [far for far in (self.peer[p], self.peer[q]) if far not in (FREE, p, q)]
        self.part(p)
        self.part(q)
        self._change(p, q, 1)
        return freed

    def part(self, port: int) -> None:
        if self.peer[port] != FREE:
            self._change(port, self.peer[port], -1)

    def swap(self, p: int, q: int) -> None:
        """Join two ports, and their former peers to each other."""
        if len(freed := self.join(p, q)) == 2 and self.can_join(*freed):
            self.join(*freed)

    def undo(self, kept: int = 0) -> None:
        """Go back to where the log had that length."""
        for p, q, sign in reversed(self.log[kept:]):
            self._change(p, q, -sign)
        del self.log[kept:]

    def _change(self, p: int, q: int, sign: int) -> None:
        self.peer[p], self.peer[q] = (q, p) if sign > 0 else (FREE, FREE)
        for near, far in ((p, q), (q, p)):
            links, there = self.links[self.owner[near]], self.owner[far]
            links[there] = sorted({near}.symmetric_difference(links.get(there, ())))
            if not links[there]:
                del links[there]
        before = self._surplus[ends := ends_of(self.owner[p], self.owner[q])]
        self._surplus[ends] = before + sign
        self.changes += max(before + sign, 0) - max(before, 0)
        self.log.append((p, q, sign))
        self._hops = {}

    def hops_to(self, target: int) -> list[int]:
        """From each switch, or -1."""
        if self._hops is None:
            return self.topology.hops.to(target)
        if target not in self._hops:
            hops = self._hops[target] = [-1] * len(self.links)
            seen, frontier, count = {target}, {target}, 0
            while frontier:
                for switch in frontier:
                    hops[switch] = count
                frontier, count = self._beyond(frontier) - seen, count + 1
                seen |= frontier
        return self._hops[target]

    def kth_shortest(self, source: int, target: int, k: int) -> int:
        """The hops of that loop-free path or, if there are fewer, of the longest."""
        near, far = self.links[source], self.links[target]
        if k > 1 and (target in near) + len(near.keys() & far.keys()) >= k:
            return 2
        hops = self.hops_to(target)
        longest = hops[source]
        queue: list[tuple[int, int, tuple[int, ...]]] = [(longest, 0, (source,))]
        for _ in range(_EXPANSIONS * k):
            if not queue or not k:
                break
            length, _, path = heapq.heappop(queue)
            if path[-1] == target:
                longest, k = length, k - 1
                continue
            for there in self.links[path[-1]]:
                if there not in path:
                    heapq.heappush(queue, (len(path) + hops[there], hops[there], (*path, there)))
        return longest

    def reaches(self, a: int, b: int) -> bool:
        """Whether there is a path. It searches from both ends."""
        (near, frontier), (far, other) = ({a}, {a}), ({b}, {b})
        while frontier and frontier.isdisjoint(far):
            near |= frontier
            if len(near) > len(far):
                near, frontier, far, other = far, other, near, frontier
            frontier = self._beyond(frontier) - near
        return bool(frontier)

    def whole_since(self, kept: int) -> bool:
        """Whether all that was connected when the log had that length still is."""
        return all(self.reaches(self.owner[p], self.owner[q]) for p, q, sign in self.log[kept:] if sign < 0)

    def islands(self) -> list[list[int]]:
        """The groups of switches that can reach each other, the largest first."""
        found, seen = [], set[int]()
        for start in (switch for switch in dict.fromkeys(self.owner) if switch not in seen):
            island, frontier = {start}, {start}
            while frontier := self._beyond(frontier) - island:
                island |= frontier
            seen |= island
            found.append(sorted(island))
        return sorted(found, key=len, reverse=True)

    def backbone(self) -> set[int]:
        """The ports of a spanning tree with few branches. A change that leaves it alone needs only one stage."""
        ports, seen, path = set[int](), {0}, [0]
        while path:
            if not (ahead := [there for there in self.links[path[-1]] if there not in seen]):
                path.pop()
                continue
            there = min(ahead, key=lambda there: (len(self.links[there].keys() - seen), there))
            port = self.links[path[-1]][there][0]
            ports |= {port, self.peer[port]}
            seen.add(there)
            path.append(there)
        return ports

    def _beyond(self, switches: Iterable[int]) -> set[int]:
        return set[int]().union(*map(self.links.__getitem__, switches))
