"""Routes: a forwarding table for each destination, and a path or a weighted set of paths for each heavy flow."""

import random
from collections import ChainMap, defaultdict
from collections.abc import Container, Mapping
from dataclasses import dataclass, field, replace

from netmodel.fabric.model import Host, Port
from netmodel.fabric.topology import Topology
from netmodel.traffic.flows import FlowKey, Key

Shares = Mapping[int, float]
"""A switch's output ports for one destination, each with its part of the traffic. They sum to 1."""

Table = Mapping[str, Shares]
"""Every switch's shares for one destination host. A switch that is left out drops the traffic."""

Path = tuple[Port, ...]
"""The port by which traffic leaves each switch. The last one leads to the destination host."""


@dataclass(frozen=True)
class Routes:
    tables: Mapping[str, Table] = field(default_factory=dict)
    """By destination host."""
    pins: Mapping[Key, Path] = field(default_factory=dict)
    """Flows that follow a path of their own instead of their destination's table."""
    splits: Mapping[FlowKey, Table] = field(default_factory=dict)
    """Flows of many connections, which switches hash over several paths.

    Each has a table of its own, for the switches on those paths. So its packets are told from those that start at a
    switch which relays them, and two racks can relay for each other without a loop.
    """
    lossless: tuple[FlowKey, ...] = ()
    """The pairs that carry RoCE, whose links must not wait for each other in a cycle."""

    def without(self, keys: Container[Key]) -> "Routes":
        """These flows follow the tables again."""
        pins = {key: path for key, path in self.pins.items() if key not in keys}
        return replace(self, pins=pins, splits={key: table for key, table in self.splits.items() if key not in keys})


def beside(table: Table, host: Host) -> Table:
    """The table towards a host that is reached as another one of its rack is. It copies nothing."""
    return ChainMap({host.switch: {host.port.number: 1.0}}, table)  # type: ignore[arg-type]


def is_beside(table: Table, other: Table) -> bool:
    return isinstance(table, ChainMap) and table.maps[1] is other


def walk(topology: Topology, table: Table, switch: str, salt: str | None = None) -> Path:
    """Follow a table from a switch, as far as it goes: to a host, a drop, a dead port or once round a loop.

    Each switch takes its largest share or, given a `salt`, hashes it as a real switch hashes a connection.
    """
    path: list[Port] = []
    seen = set()
    while switch not in seen and (shares := table.get(switch)):
        seen.add(switch)
        path.append(Port(switch, max(shares, key=shares.__getitem__) if salt is None else _draw(shares, salt, switch)))
        if path[-1] not in topology.peer:
            break
        switch = topology.peer[path[-1]].node
    return tuple(path)


def table_paths(topology: Topology, table: Table, switch: str) -> dict[Path, float]:
    """Each way through a table from a switch, with its part of the traffic."""
    if switch not in table:
        return {(): 1.0}
    return {
        (port, *rest): share * part
        for port, share in ((Port(switch, number), share) for number, share in table[switch].items())
        for rest, part in table_paths(topology, table, topology.peer[port].node).items()
    }


def paths_of(topology: Topology, routes: Routes, key: Key) -> dict[Path, float]:
    """Each way that a flow takes on sound routes, with its part of the traffic."""
    if pin := routes.pins.get(key, routes.pins.get(key.pair)):
        return {pin: 1.0}
    table = routes.splits.get(key.pair) or routes.tables[key.dst]
    return table_paths(topology, table, topology.fabric.host[key.src].switch)


def _draw(shares: Shares, salt: str, switch: str) -> int:
    if len(shares) == 1:
        return next(iter(shares))
    return random.Random(f"{salt} {switch}").choices(list(shares), list(shares.values()))[0]


def delivers(topology: Topology, path: Path, switch: str, host: str) -> bool:
    """Whether the path leads from the switch to the host over working links, and through no switch twice."""
    here = switch
    for port in path:
        if port.node != here or port not in topology.peer:
            return False
        here = topology.peer[port].node
    return here == host and len({port.node for port in path}) == len(path)


def spread(topology: Topology, routes: Routes, key: Key) -> dict[Port, float]:
    """The part of a flow that each link carries, its sender's link included. Empty if any of it is lost."""
    source = topology.fabric.host[key.src]
    if source.nic not in topology.peer:
        return {}
    if (path := routes.pins.get(key, routes.pins.get(key.pair))) is not None:
        return dict.fromkeys((source.nic, *path), 1.0) if delivers(topology, path, source.switch, key.dst) else {}
    table = routes.splits.get(key.pair) or routes.tables.get(key.dst, {})
    parts = defaultdict(float, {source.nic: 1.0})
    front = {source.switch: 1.0}
    for _ in topology.fabric.switches:
        reached: dict[str, float] = defaultdict(float)
        for switch, part in front.items():
            if not table.get(switch):
                return {}
            for number, share in table[switch].items():
                port = Port(switch, number)
                if port not in topology.peer:
                    return {}
                parts[port] += part * share
                reached[topology.peer[port].node] += part * share
        reached.pop(key.dst, None)
        if not reached:
            return dict(parts)
        front = reached
    return {}
