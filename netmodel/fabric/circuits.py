"""From pairs of switches, in which planners think, to circuits between ports, and to the OCS's cross-connects."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from netmodel.errors import InputError
from netmodel.fabric.model import Circuit, Fabric, Link, Pair, Port, Uplink
from netmodel.fabric.ocs_assignment import OcsAssignment, assign_to_ocs
from netmodel.fabric.topology import Topology

Planned = Sequence[Pair | Circuit]
"""Pairs of switches, repeated for parallel circuits. Or else circuits, where it matters which ports they take."""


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


def ring_with_chords(uplinks: Sequence[Uplink]) -> tuple[Circuit, ...]:
    """Circuits to start from where none are given: a chain through all switches, and then chords of growing length."""
    free: dict[str, dict[str, list[Port]]] = defaultdict(lambda: defaultdict(list))
    for uplink in reversed(uplinks):
        free[uplink.port.node][uplink.ocs].append(uplink.port)
    degrees = Counter(uplink.port.node for uplink in uplinks)
    names = [name for name, _ in degrees.most_common()]
    circuits = []

    def join(a: str, b: str) -> bool:
        room = {ocs: min(len(ports), len(free[b][ocs])) for ocs, ports in free[a].items()}
        ocs = max(room, key=room.__getitem__)
        if room[ocs]:
            circuits.append(Circuit.between(free[a][ocs].pop(), free[b][ocs].pop()))
        return room[ocs] > 0

    for count, name in enumerate(names):
        any(join(name, earlier) for earlier in reversed(names[:count]))
    rings = max(degrees.values(), default=0) / 2
    growing = [round(len(names) ** (ring / rings)) for ring in range(1, math.ceil(rings))]
    strides = [stride for stride in (*growing, *range(len(names) // 2, 0, -1)) if stride < len(names)]
    if names[1:]:
        join(names[0], names[-1])
    made = 0
    while made < len(circuits):
        made = len(circuits)
        for stride in strides:
            names = [name for name in names if any(free[name].values())]
            for i, name in enumerate(names if names and stride % len(names) else ()):
                join(name, names[(i + stride) % len(names)])
    return tuple(circuits)


def usable_uplinks(topology: Topology) -> list[Port]:
    return [port for port in topology.fabric.uplink if port not in topology.down]


def realise(topology: Topology, pairs: Iterable[Pair | Circuit]) -> frozenset[Circuit]:
    """Circuits that join exactly these pairs, leaving in place every working circuit among them that can stay."""
    pairs = list(pairs)
    if len(given := [pair for pair in pairs if isinstance(pair, Circuit)]) == len(pairs):
        cross_connects(topology.fabric, given)  # Refuses what no OCS can make.
        if broken := sorted(c for c in given if c.a.node == c.b.node or not topology.down.isdisjoint(c)):
            raise InputError(f"the circuit {broken[0]} cannot carry traffic")
        return frozenset(Circuit.between(*circuit) for circuit in given)
    wanted, uplink = counted(pairs), topology.fabric.uplink
    assign_ports(usable_uplinks(topology), sorted(wanted.elements()))  # Refuses what exceeds a switch's uplinks.
    dealt = _dealt(topology, wanted, {})
    if missing := wanted - counted(pair for pair, _ in dealt.elements()):
        raise InputError(f"no optical switch has a free port at both ends of the circuit {'-'.join(min(missing))}")
    kept = set()
    for circuit in sorted(topology.circuits):
        if dealt[place := (circuit.pair, uplink[circuit.a].ocs)] and circuit.a in topology.peer:
            dealt[place] -= 1
            kept.add(circuit)
    taken = ends(kept)
    return frozenset(kept) | on_ports(topology.fabric, [p for p in usable_uplinks(topology) if p not in taken], dealt)


def fitting(topology: Topology, pairs: Iterable[Pair], worth: Mapping[Pair, float]) -> list[Pair]:
    """Those of the pairs that the optical switches can hold together. Pairs of least `worth` (0..1) go first."""
    return sorted(pair for pair, _ in _dealt(topology, counted(pairs), worth).elements())


def on_ports(fabric: Fabric, ports: list[Port], dealt: OcsAssignment) -> frozenset[Circuit]:
    """The circuits, each on the first of `ports` that are free on its OCS."""
    return frozenset(
        circuit
        for name in fabric.ocs
        for circuit in assign_ports(
            (port for port in ports if fabric.uplink[port].ocs == name),
            sorted(pair for pair, ocs in dealt.elements() if ocs == name),
        )
    )


def places(fabric: Fabric, circuits: Iterable[Circuit]) -> OcsAssignment:
    return Counter((circuit.pair, fabric.uplink[circuit.a].ocs) for circuit in circuits)


def frozen(topology: Topology, ports: frozenset[Port]) -> Topology:
    """The topology for a plan that leaves these uplinks alone: their circuits are fixed links."""
    if not ports:
        return topology
    fabric, held = topology.fabric, sorted(c for c in topology.circuits if not ports.isdisjoint(c))
    links = (*fabric.links, *(Link(a, b, fabric.rate_mbps[a]) for a, b in held))
    gone = ports | ends(held)
    uplinks = tuple(uplink for uplink in fabric.uplinks if uplink.port not in gone)
    fabric = replace(fabric, links=links, uplinks=uplinks, circuits=())
    return Topology(fabric, topology.circuits.difference(held), topology.down)


def beams(circuits: Iterable[Circuit]) -> dict[Port, Port]:
    """Where each uplink's light goes."""
    return {a: b for circuit in circuits for a, b in (circuit, circuit[::-1])}


def cross_connects(fabric: Fabric, circuits: Iterable[Circuit], ocs: str | None = None) -> dict[int, int]:
    """From ingress to egress, two for each circuit. Where there are several optical switches, name one."""
    ends = [way for a, b in circuits for way in ((a, b), (b, a))]
    for port, _ in ends:
        if port not in fabric.uplink:
            raise InputError(f"{port} is not cabled to the OCS")
    if len(dict(ends)) < len(ends):
        raise InputError("an uplink can be in only one circuit")
    ways = [(fabric.uplink[a], fabric.uplink[b]) for a, b in ends]
    for near, far in ways:
        if near.ocs != far.ocs:
            raise InputError(f"{near.port} is on {near.ocs} and {far.port} on {far.ocs}, so no circuit can join them")
    return {near.ingress: far.egress for near, far in ways if ocs in (None, near.ocs)}


def counted(plan: Iterable[Pair | Circuit]) -> Counter[Pair]:
    pairs = (pair.pair if isinstance(pair, Circuit) else pair for pair in plan)
    return Counter((min(pair), max(pair)) for pair in pairs)


def _dealt(topology: Topology, wanted: Counter[Pair], worth: Mapping[Pair, float]) -> OcsAssignment:
    fabric = topology.fabric
    ports = Counter((port.node, fabric.uplink[port].ocs) for port in usable_uplinks(topology))
    return assign_to_ocs(wanted, places(fabric, (c for c in topology.circuits if c.a in topology.peer)), ports, worth)
