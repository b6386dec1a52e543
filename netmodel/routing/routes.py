"""Routes: a forwarding table for each destination, and a path of its own for each heavy flow."""

import random
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

from netmodel.fabric.model import Port
from netmodel.fabric.topology import Topology
from netmodel.traffic.flows import FlowKey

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
    pins: Mapping[FlowKey, Path] = field(default_factory=dict)
    """Flows that follow a path of their own instead of their destination's table."""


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


def _draw(shares: Shares, salt: str, switch: str) -> int:
    return random.Random(f"{salt} {switch}").choices(list(shares), list(shares.values()))[0]


def delivers(topology: Topology, path: Path, switch: str, host: str) -> bool:
    """Whether the path leads from the switch to the host over working links, and through no switch twice."""
    here = switch
    for port in path:
        if port.node != here or port not in topology.peer:
            return False
        here = topology.peer[port].node
    return here == host and len({port.node for port in path}) == len(path)


def spread(topology: Topology, routes: Routes, key: FlowKey) -> dict[Port, float]:
    """The part of a flow that each link carries, its sender's link included. Empty if any of it is lost."""
    source = topology.fabric.host[key.src]
    if source.nic not in topology.peer:
        return {}
    if key in routes.pins:
        path = routes.pins[key]
        return dict.fromkeys((source.nic, *path), 1.0) if delivers(topology, path, source.switch, key.dst) else {}
    table = routes.tables.get(key.dst, {})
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
