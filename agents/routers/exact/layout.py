"""A fabric and its link state as arrays, with a row for each switch and a slot for each of its ports."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from netmodel.fabric.builtin import MAX_ARITY, fattree
from netmodel.fabric.model import Fabric, Port
from netmodel.fabric.topology import Topology, Utilization

EDGE, AGGREGATION, CORE = range(3)


@dataclass(frozen=True)
class States:
    """Several states of one fabric. Each array is indexed by state, switch and slot."""

    live: np.ndarray
    far: np.ndarray
    """The switch at the other end. For a host link or a dead one, it is the number of switches."""
    sent: np.ndarray
    received: np.ndarray

    def __len__(self) -> int:
        return len(self.live)

    def __getitem__(self, rows: np.ndarray | slice | tuple) -> "States":
        return States(self.live[rows], self.far[rows], self.sent[rows], self.received[rows])

    def same(self, one: int, other: int) -> bool:
        return all(np.array_equal(a[one], a[other]) for a in (self.live, self.far, self.sent, self.received))


class Layout:
    """Where each port is in the arrays. On a fat tree, slots follow the port numbers; elsewhere trunks come first."""

    def __init__(self, fabric: Fabric) -> None:
        self.fabric = fabric
        self.names = list(fabric.index)
        self.switches = len(self.names)
        self.arity = _arity(fabric)
        """K for a fat tree, and 0 for any other fabric."""
        trunks = _numbered(fabric.trunks)
        self.trunk_slots = max(trunks.values(), default=-1) + 1
        hosts = {port: self.trunk_slots + i for port, i in _numbered(h.port for h in fabric.hosts).items()}
        slots = {port: port.number - 1 if self.arity else slot for port, slot in (trunks | hosts).items()}
        self.place = {port: (fabric.index[port.node], slot) for port, slot in slots.items()}
        self.slots = max(slots.values(), default=0) + 1
        self.ports = np.full((self.switches, self.slots), None)
        self.numbers, self.rate_mbps = np.zeros(self.ports.shape, dtype=np.int64), np.zeros(self.ports.shape)
        self.whole_share = np.full(self.ports.shape, None)
        """The table entry that sends everything by each port. Tables share them, as making each anew is slow."""
        for port, place in self.place.items():
            self.ports[place], self.rate_mbps[place] = port, fabric.rate_mbps[port]
            self.numbers[place], self.whole_share[place] = port.number, {port.number: 1.0}
        self.host_switch, self.host_slot = self.places(host.port for host in fabric.hosts)
        self.tors = np.unique(self.host_switch)

    def places(self, ports: Iterable[Port]) -> tuple[np.ndarray, np.ndarray]:
        """The switches and the slots of those ports."""
        switch, slot = np.array([self.place[port] for port in ports], dtype=np.int64).reshape(-1, 2).T.copy()
        return switch, slot

    @cached_property
    def address(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """On a fat tree, each switch's tier, its pod (-1 for a core) and its position in the pod or among the cores."""
        half = self.arity // 2
        tier, number = np.divmod(np.arange(self.switches), self.arity * half)
        return tier, np.where(tier == CORE, -1, number // half), np.where(tier == CORE, number, number % half)

    @cached_property
    def _intact(self) -> tuple[np.ndarray, np.ndarray]:
        """The far switch of each slot with nothing failed, and the hops between any two switches."""
        topology = Topology.initial(self.fabric)
        hops = [[found[name] for name in self.names] + [self.switches] for found in map(topology.distances, self.names)]
        return Reader(self, topology).far, np.array(hops, dtype=np.int16)

    def towards(self, hosts: np.ndarray) -> np.ndarray:
        """On a fat tree, for each host, the slots that lie on a shortest path to its ToR in the intact tree."""
        far, hops = self._intact
        left = hops[self.host_switch[hosts]]
        return left[:, far] < left[:, :-1, None]

    def between(self, switch: int, host: int) -> np.ndarray:
        """The switches that a route from the switch to the host may cross."""
        if not self.arity:
            return np.arange(self.switches)
        hops, tor = self._intact[1], self.host_switch[host]
        return np.flatnonzero(hops[switch, :-1] + hops[tor, :-1] == hops[switch, tor])


@lru_cache(maxsize=8)
def layout_of(fabric: Fabric) -> Layout:
    return Layout(fabric)


class Reader:
    """One topology's wiring as arrays, and its link state under any load."""

    def __init__(self, layout: Layout, topology: Topology) -> None:
        self.layout, self.topology = layout, topology
        self.live = np.zeros(layout.ports.shape, dtype=bool)
        self.far = np.full(layout.ports.shape, layout.switches)
        self._peers = np.full(layout.ports.shape, None)
        for port, place in layout.place.items():
            if peer := topology.peer.get(port):
                self.live[place], self._peers[place] = True, peer
                self.far[place] = layout.fabric.index.get(peer.node, layout.switches)

    def read(
        self, utilization: Utilization, sent: np.ndarray | bool = True, received: np.ndarray | bool = True
    ) -> States:
        """The state under that load. Looking a load up can be slow, so two masks say which slots matter."""

        def loads(ports: np.ndarray, wanted: np.ndarray | bool) -> np.ndarray:
            found, mask = np.zeros(ports.shape), self.live & wanted
            found[mask] = [utilization.get(port, 0.0) for port in ports[mask].tolist()]
            return found.clip(0, 1)[None]

        return States(self.live[None], self.far[None], loads(self.layout.ports, sent), loads(self._peers, received))


def _numbered(ports: Iterable[Port]) -> dict[Port, int]:
    """Each port's rank among those of its switch."""
    ranks: dict[Port, int] = {}
    counts: dict[str, int] = {}
    for port in sorted(ports):
        ranks[port] = counts[port.node] = counts.get(port.node, -1) + 1
    return ranks


def _arity(fabric: Fabric) -> int:
    """K, if the fabric is cabled as `fattree:K` is, whatever its names and rates."""

    def cabling(some: Fabric) -> set[frozenset[tuple[int, int]]]:
        cables = [(link.a, link.b) for link in some.links] + [(host.port, host.port) for host in some.hosts]
        return {frozenset((some.index[end.node], end.number) for end in cable) for cable in cables}

    arity = math.isqrt(len(fabric.switches) * 4 // 5)
    if fabric.uplinks or arity % 2 or not 2 <= arity <= MAX_ARITY or 5 * arity**2 != 4 * len(fabric.switches):
        return 0
    return arity if cabling(fabric) == cabling(fattree(arity)) else 0
