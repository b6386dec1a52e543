"""A wiring as numbered ports that are joined and parted one circuit at a time, and can go back."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from statistics import fmean

from netmodel.fabric.model import Pair
from netmodel.fabric.topology import Topology

FREE = -1

Ends = tuple[int, int]
"""Two switches by number, the lower first."""


def ends_of(a: int, b: int) -> Ends:
    return (a, b) if a < b else (b, a)


class PortWiring:
    """A circuit joins two ports of one OCS, so every wiring that this can reach fits the optical switches."""

    def __init__(self, topology: Topology) -> None:
        fabric = topology.fabric
        ports = [p for p in sorted(fabric.trunks - topology.down) if p in fabric.uplink or p in topology.peer]
        number = {port: i for i, port in enumerate(ports)}
        self.names = list(fabric.index)
        self.owner = [fabric.index[port.node] for port in ports]
        self.rate_mbps = [fabric.rate_mbps[port] for port in ports]
        self.ocs = [fabric.uplink[port].ocs if port in fabric.uplink else "" for port in ports]
        """Empty for the port of a fixed link."""
        self.peer = [number[topology.peer[port]] if port in topology.peer else FREE for port in ports]
        self.ports: list[list[int]] = [[] for _ in self.names]
        for port, switch in enumerate(self.owner):
            self.ports[switch].append(port)
        self.uplinks = [[port for port in own if self.ocs[port]] for own in self.ports]
        self.link_mbps = fmean([self.rate_mbps[port] for own in self.uplinks for port in own] or [1.0])
        self.surplus: dict[Ends, int] = defaultdict(int)
        """The circuits of each pair, less those that it had at the start."""
        self.changes = 0
        """How many new circuits this wiring needs."""
        self.log: list[tuple[int, int, int]] = []
        """Since `keep`: the ports of each circuit that was made (1) or removed (-1)."""

    def ahead(self, port: int) -> int:
        """The switch that the port leads to."""
        return FREE if self.peer[port] == FREE else self.owner[self.peer[port]]

    def ends(self, port: int) -> Ends:
        return ends_of(self.owner[port], self.ahead(port))

    def circuits(self) -> list[int]:
        """One port of each."""
        return [port for port, far in enumerate(self.peer) if port < far and self.ocs[port]]

    def pairs(self) -> list[Pair]:
        return [(self.names[a], self.names[b]) for a, b in map(self.ends, self.circuits())]

    def links(self, a: int, b: int) -> int:
        """How many join the two switches, fixed ones too."""
        return sum(self.ahead(port) == b for port in self.ports[a])

    def can_join(self, p: int, q: int) -> bool:
        return FREE not in (p, q) and self.owner[p] != self.owner[q] and self.ocs[p] == self.ocs[q]

    def join(self, p: int, q: int) -> list[int]:
        """Make a circuit, in place of any that hold its ports. Returns the ports that are left free by that."""
        freed = [far for far in (self.peer[p], self.peer[q]) if far not in (FREE, p, q)]
        for port in (p, q):
            if self.peer[port] != FREE:
                self._change(port, self.peer[port], -1)
        self._change(p, q, 1)
        return freed

    def swap(self, p: int, q: int) -> None:
        """Join two ports, and their former peers to each other."""
        if len(freed := self.join(p, q)) == 2 and self.can_join(*freed):
            self.join(*freed)

    def keep(self) -> None:
        self.log.clear()

    def undo(self, kept: int = 0) -> None:
        """Go back to the last `keep`, or to where the log had that length."""
        for p, q, sign in reversed(self.log[kept:]):
            self._change(p, q, -sign)
        del self.log[kept:]

    def _change(self, p: int, q: int, sign: int) -> None:
        self.peer[p], self.peer[q] = (q, p) if sign > 0 else (FREE, FREE)
        before = self.surplus[ends := ends_of(self.owner[p], self.owner[q])]
        self.surplus[ends] = before + sign
        self.changes += max(before + sign, 0) - max(before, 0)
        self.log.append((p, q, sign))

    def reaches(self, a: int, b: int) -> bool:
        """Whether there is a path. It searches from both ends."""
        (near, frontier), (far, other) = ({a}, {a}), ({b}, {b})
        while frontier and frontier.isdisjoint(far):
            near |= frontier
            if len(near) > len(far):
                near, frontier, far, other = far, other, near, frontier
            frontier = self._beyond(frontier) - near
        return bool(frontier)

    def islands(self) -> list[list[int]]:
        """The groups of switches that can reach each other, the largest first."""
        found, seen = [], set[int]()
        for start in (switch for switch, ports in enumerate(self.ports) if ports and switch not in seen):
            island, frontier = {start}, {start}
            while frontier := self._beyond(frontier) - island:
                island |= frontier
            seen |= island
            found.append(sorted(island))
        return sorted(found, key=len, reverse=True)

    def _beyond(self, switches: Iterable[int]) -> set[int]:
        owner, peer, ports = self.owner, self.peer, self.ports
        return {owner[peer[port]] for switch in switches for port in ports[switch] if peer[port] != FREE}

    def mend(self, loss: Callable[[int], float]) -> None:
        """Join the islands, as far as ports allow, by swapping the circuits whose `loss` is least."""
        whole, *others = self.islands() or [[]]
        if not others:
            return

        def cheapest(ports: Iterable[int]) -> list[int]:
            return sorted(ports, key=lambda port: -1.0 if self.peer[port] == FREE else loss(port))

        offered = cheapest(port for switch in whole for port in self.uplinks[switch])
        for island in others:
            own = cheapest(port for switch in island for port in self.uplinks[switch])
            if used := self._bridged(own, offered):
                # The new circuits carry nothing yet, so they are the first to be given up for the next island.
                offered = [*used, *offered, *own]

    def _bridged(self, near: list[int], far: list[int]) -> list[int]:
        """The ports of the first swap between two islands that leaves them one. Empty if there is none."""
        for p, q in ((p, q) for p in near for q in far if self.can_join(p, q)):
            before, former = len(self.log), [(port, self.peer[port]) for port in (p, q) if self.peer[port] != FREE]
            self.swap(p, q)
            if all(self.reaches(self.owner[a], self.owner[b]) for a, b in former):
                return [p, q]
            self.undo(before)
        return []
