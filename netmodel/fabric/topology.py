"""A topology: the graph that a fabric forms with one set of circuits and failures."""

from collections import deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from netmodel.fabric.hops import Hops
from netmodel.fabric.model import Circuit, Fabric, Port

Utilization = Mapping[Port, float]
"""The load on the link direction that leaves each port, 0..1. A port that is left out is idle."""


@dataclass(frozen=True)
class Topology:
    fabric: Fabric
    circuits: frozenset[Circuit]
    down: frozenset[Port] = frozenset()
    """Ports that carry nothing, in either direction. An uplink among them is given no circuit."""
    _distances: dict[str, dict[str, int]] = field(default_factory=dict, init=False, compare=False, repr=False)

    @classmethod
    def initial(cls, fabric: Fabric) -> "Topology":
        return cls(fabric, frozenset(fabric.circuits))

    def rewired(self, circuits: Iterable[Circuit]) -> "Topology":
        circuits = frozenset(circuits)
        return self if circuits == self.circuits else replace(self, circuits=circuits)

    def without(self, ports: Iterable[Port]) -> "Topology":
        return replace(self, down=self.down.union(ports))

    @cached_property
    def peer(self) -> dict[Port, Port]:
        """The far end of every port whose link works, host links too."""
        cables = [(link.a, link.b) for link in self.fabric.links] + sorted(self.circuits)
        cables += [(host.port, host.nic) for host in self.fabric.hosts]
        live = [(a, b) for a, b in cables if a not in self.down and b not in self.down]
        return dict(live) | {b: a for a, b in live}

    @cached_property
    def neighbours(self) -> dict[str, list[tuple[Port, str]]]:
        """For each switch, its working ports to other switches, in order, each with the switch it leads to."""
        found: dict[str, list[tuple[Port, str]]] = {name: [] for name in self.fabric.index}
        for port, far in sorted(self.peer.items()):
            if port.node in found and far.node in found:
                found[port.node].append((port, far.node))
        return found

    @cached_property
    def ahead(self) -> dict[str, dict[int, str]]:
        """For each switch, the switch or host that each working port number leads to."""
        found: dict[str, dict[int, str]] = {name: {} for name in self.fabric.index}
        for port, far in self.peer.items():
            if port.node in found:
                found[port.node][port.number] = far.node
        return found

    @cached_property
    def hops(self) -> Hops:
        return Hops(self.neighbours)

    def distances(self, switch: str) -> dict[str, int]:
        """Hops to `switch` from each switch that can reach it, nearest first."""
        if switch not in self._distances:
            hops, queue = {switch: 0}, deque([switch])
            while queue:
                here = queue.popleft()
                for _, there in self.neighbours[here]:
                    if there not in hops:
                        hops[there] = hops[here] + 1
                        queue.append(there)
            self._distances[switch] = hops
        return self._distances[switch]

    @cached_property
    def islands(self) -> list[frozenset[str]]:
        """The groups of ToRs that can reach each other."""
        groups, left = [], dict.fromkeys(self.fabric.tors)
        while left:
            groups.append(frozenset(self.distances(next(iter(left))).keys() & left.keys()))
            left = {tor: None for tor in left if tor not in groups[-1]}
        return groups

    @property
    def connected(self) -> bool:
        return len(self.islands) <= 1
