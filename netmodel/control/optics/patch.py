"""Circuits as an OCS sees them, and what to make of the desired ones when some of the optics fail."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

from netmodel.fabric.circuits import ends
from netmodel.fabric.model import Circuit, Fabric, Port
from netmodel.fabric.topology import Topology


@dataclass(frozen=True)
class Patch:
    """What the OCS reports of our ports."""

    connections: Mapping[int, int]
    """Those from one of our ingresses to one of our egresses. No other is ever changed."""
    circuits: frozenset[Circuit]
    """The connections that pair up."""
    unusable: frozenset[Port]
    """Uplinks whose OCS port has failed, is disabled, or is connected to somebody else's."""

    @classmethod
    def of(cls, fabric: Fabric, connections: Mapping[int, int], unusable: Collection[int]) -> "Patch":
        owner = {number: uplink.port for uplink in fabric.uplinks for number in (uplink.ingress, uplink.egress)}
        ours = {i: e for i, e in connections.items() if i in owner and e in owner}
        shared = {number for ends in connections.items() - ours.items() for number in ends}
        reaches = {owner[i]: owner[e] for i, e in ours.items()}
        circuits = frozenset(Circuit(a, b) for a, b in reaches.items() if a.node < b.node and reaches.get(b) == a)
        return cls(ours, circuits, frozenset(owner[n] for n in shared.union(unusable) if n in owner))

    @cached_property
    def peer(self) -> dict[Port, Port]:
        """The far end of each uplink that is in a circuit."""
        return {a: b for circuit in self.circuits for a, b in (circuit, circuit[::-1])}


def attainable(
    topology: Topology,
    desired: frozenset[Circuit],
    failed: Collection[Circuit],
    barred: frozenset[Port],
    fixed: frozenset[Circuit] = frozenset(),
) -> frozenset[Circuit]:
    """The desired circuits that can work, and any others that it takes to keep the fabric in one piece.

    No `barred` port is given a circuit. The `fixed` circuits on such ports work, and stay.
    A circuit that fails does not say which of its ends is at fault. A port that fails with two partners does.
    """
    strikes = Counter(end for circuit in failed for end in circuit)
    circuits = frozenset(c for c in desired if c not in failed and not barred.intersection(c)) | fixed
    while not (now := topology.rewired(circuits)).connected:
        used = ends(circuits)
        usable = [port for port in topology.fabric.uplink if port not in barred and strikes[port] < 2]
        free = sorted((port for port in usable if port not in used), key=lambda port: strikes[port])
        if bridge := _bridge(now, free, failed):
            circuits |= {bridge}
            continue
        # An island with no free port gives up a circuit that it can spare.
        spare = (c for c in sorted(circuits - fixed) if len(now.rewired(circuits - {c}).islands) == len(now.islands))
        swaps = ((c, _bridge(now, [*free, *c], failed)) for c in spare)
        old, new = next(((old, new) for old, new in swaps if new), (None, None))
        if new is None:
            break
        circuits = circuits - {old} | {new}
    return circuits


def _bridge(topology: Topology, ports: list[Port], failed: Collection[Circuit]) -> Circuit | None:
    island = {switch: i for i, tors in enumerate(topology.islands) for switch in topology.distances(min(tors))}
    for a, b in combinations((port for port in ports if port.node in island), 2):
        if island[a.node] != island[b.node] and (circuit := Circuit.between(a, b)) not in failed:
            return circuit
    return None
