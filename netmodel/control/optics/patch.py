"""Circuits as an OCS sees them, and what to make of the desired ones when some of the optics fail."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

from netmodel.fabric.circuits import beams, ends
from netmodel.fabric.model import Circuit, Port, Uplink
from netmodel.fabric.topology import Topology


@dataclass(frozen=True)
class Patch:
    """What one OCS, or several together, report of our ports."""

    connections: Mapping[Port, Port]
    """From uplink to uplink, one way. No connection with anyone else's port at either end is ever changed."""
    unusable: frozenset[Port] = frozenset()
    """Uplinks whose OCS port has failed, is disabled, or is connected to somebody else's."""

    @classmethod
    def of(cls, uplinks: Iterable[Uplink], connections: Mapping[int, int], unusable: Collection[int]) -> "Patch":
        """From the port numbers of the OCS that these uplinks are on."""
        owner = {number: uplink.port for uplink in uplinks for number in (uplink.ingress, uplink.egress)}
        ours = {i: e for i, e in connections.items() if i in owner and e in owner}
        shared = {number for ends in connections.items() - ours.items() for number in ends}
        taken = frozenset(owner[number] for number in shared.union(unusable) if number in owner)
        return cls({owner[i]: owner[e] for i, e in ours.items()}, taken)

    @classmethod
    def joined(cls, patches: Collection["Patch"]) -> "Patch":
        connections = {a: b for patch in patches for a, b in patch.connections.items()}
        return cls(connections, frozenset().union(*(patch.unusable for patch in patches)))

    @cached_property
    def circuits(self) -> frozenset[Circuit]:
        """The connections that pair up."""
        reaches = self.connections
        return frozenset(Circuit(a, b) for a, b in reaches.items() if a.node < b.node and reaches.get(b) == a)

    @cached_property
    def peer(self) -> dict[Port, Port]:
        """The far end of each uplink that is in a circuit."""
        return beams(self.circuits)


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
        if now.rewired(circuits.union(c for c in failed if barred.isdisjoint(c))).connected:
            break  # The dark circuits may yet light, and are no reason to darken another.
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
        same_ocs = topology.fabric.uplink[a].ocs == topology.fabric.uplink[b].ocs
        if same_ocs and island[a.node] != island[b.node] and (circuit := Circuit.between(a, b)) not in failed:
            return circuit
    return None
