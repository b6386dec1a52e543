"""From pairs of switches, in which planners think, to circuits between ports, and to the OCS's cross-connects."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from netmodel.errors import InputError
from netmodel.fabric.model import Circuit, Fabric, Pair, Port
from netmodel.fabric.topology import Topology


def ends(circuits: Iterable[Circuit]) -> frozenset[Port]:
    return frozenset(end for circuit in circuits for end in circuit)


def named(circuits: Iterable[Circuit]) -> list[str]:
    return [str(circuit) for circuit in sorted(circuits)]


def assign_ports(ports: Iterable[Port], pairs: Iterable[Pair]) -> list[Circuit]:
    """A circuit for each pair, on the first of `ports` that are still free."""
    free: dict[str, list[Port]] = defaultdict(list)
    for port in reversed(list(ports)):
        free[port.node].append(port)
    circuits = []
    for a, b in pairs:
        if a == b:
            raise InputError(f"circuit {a}-{b} joins a switch to itself")
        for switch in (a, b):
            if not free[switch]:
                raise InputError(f"{switch} has no uplink left for the circuit {a}-{b}")
        circuits.append(Circuit.between(free[a].pop(), free[b].pop()))
    return circuits


def usable_uplinks(topology: Topology) -> list[Port]:
    return [port for port in topology.fabric.uplink if port not in topology.down]


def realise(topology: Topology, pairs: Iterable[Pair]) -> frozenset[Circuit]:
    """Circuits that join exactly these pairs, leaving every working circuit that they include in place."""
    wanted = Counter((min(pair), max(pair)) for pair in pairs)
    kept = set()
    for circuit in sorted(topology.circuits):
        if wanted[circuit.pair] and circuit.a in topology.peer:
            wanted[circuit.pair] -= 1
            kept.add(circuit)
    taken = {end for circuit in kept for end in circuit}
    free = (port for port in usable_uplinks(topology) if port not in taken)
    return frozenset(kept).union(assign_ports(free, sorted(wanted.elements())))


def cross_connects(fabric: Fabric, circuits: Iterable[Circuit]) -> dict[int, int]:
    """From ingress to egress, two for each circuit."""
    ends = [way for a, b in circuits for way in ((a, b), (b, a))]
    for port, _ in ends:
        if port not in fabric.uplink:
            raise InputError(f"{port} is not cabled to the OCS")
    connections = {fabric.uplink[a].ingress: fabric.uplink[b].egress for a, b in ends}
    if len(connections) < len(ends):
        raise InputError("an uplink can be in only one circuit")
    return connections
