"""Room for traffic that does not slow down, while some circuits are dark.

Flows do not change their paths at the same instant. So a detour must fit beside both the old and the new path of
every other flow, and then no order of the changes overloads a link.
"""

from collections import defaultdict, deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from netmodel.fabric.model import Port
from netmodel.fabric.topology import Topology, Utilization
from netmodel.routing.routes import Path, Routes, spread
from netmodel.traffic.flows import Flow, Key
from netmodel.traffic.tracker import Traffic

_FULL = 0.97  # Of a link's rate.


@dataclass(frozen=True)
class FixedLoad:
    ways: Mapping[Flow, Mapping[Port, float]]
    """For each heavy flow of a fixed rate, the part of it that leaves each switch port, in the order of its path."""
    light: Utilization

    @classmethod
    def of(cls, topology: Topology, routes: Routes, traffic: Traffic | None) -> "FixedLoad | None":
        """None if all such traffic together would fit on any one link."""
        if traffic is None:
            return None
        fabric, flows = topology.fabric, [flow for flow in traffic.flows if not flow.elastic]
        total_mbps = sum(f.mbps for f in flows) + sum(u * fabric.rate_mbps[port] for port, u in traffic.light.items())
        if total_mbps <= _FULL * min((fabric.rate_mbps[port] for port in fabric.trunks), default=total_mbps):
            return None
        ways = {flow: spread(topology, routes, flow.key) for flow in flows}
        ways = {flow: {port: part for port, part in way.items() if port.number} for flow, way in ways.items() if way}
        return cls(ways, {port: used for port, used in traffic.light.items() if port in fabric.trunks})

    @property
    def pins(self) -> dict[Key, Path]:
        """The flows that take one path."""
        return {flow.key: tuple(way) for flow, way in self.ways.items() if min(way.values()) == 1}

    def around(self, during: Topology) -> tuple["FixedLoad", bool]:
        """The load with a detour for each flow that has lost its path, and whether all of them found room."""
        fabric = during.fabric
        displaced = sorted((f for f, way in self.ways.items() if way.keys() - during.peer.keys()), key=_largest_first)
        # Light traffic has no known paths, so what leaves the dark circuits may turn up anywhere.
        stray_mbps = sum(used * fabric.rate_mbps[port] for port, used in self.light.items() if port not in during.peer)
        base = self._load_mbps(during, self.ways.items())
        lit = (port for port in fabric.trunks if port in during.peer)
        fits = not stray_mbps or all(base[port] + stray_mbps <= _FULL * fabric.rate_mbps[port] for port in lit)
        best: dict[Flow, Mapping[Port, float]] = {}
        for order in (displaced, displaced[::-1]):
            load, found = defaultdict(float, base), dict[Flow, Mapping[Port, float]]()
            for flow in order:
                if path := _path_with_room(during, flow, self.ways[flow], load, stray_mbps):
                    found[flow] = dict.fromkeys(path, 1.0)
                    for port in path:
                        load[port] += flow.mbps * (1 - self.ways[flow].get(port, 0.0))
            best = max(best, found, key=len)
            if len(best) == len(displaced):
                break
        ways = {flow: way for flow, way in self.ways.items() if flow not in displaced} | best
        return replace(self, ways=ways), fits and len(best) == len(displaced)

    def collides(self, topology: Topology, routes: Routes) -> bool:
        """Whether changing to these routes all at once could overload a link, for a moment or for good."""
        both = [(flow, {**way, **spread(topology, routes, flow.key)}) for flow, way in self.ways.items()]
        before, meanwhile = self._load_mbps(topology, self.ways.items()), self._load_mbps(topology, both)
        rate_mbps, trunks = topology.fabric.rate_mbps, topology.fabric.trunks
        return all(before[p] <= rate_mbps[p] for p in trunks) and any(meanwhile[p] > rate_mbps[p] for p in trunks)

    def _load_mbps(self, topology: Topology, ways: Iterable[tuple[Flow, Mapping[Port, float]]]) -> dict[Port, float]:
        load = defaultdict(float, {port: used * topology.fabric.rate_mbps[port] for port, used in self.light.items()})
        for flow, way in ways:
            for port, part in way.items():
                load[port] += part * flow.mbps
        return load


def _largest_first(flow: Flow) -> tuple[float, str]:
    return -flow.mbps, str(flow.key)


def _path_with_room(
    topology: Topology, flow: Flow, old: Mapping[Port, float], load_mbps: Mapping[Port, float], stray_mbps: float
) -> Path:
    """The shortest one. Empty if there is none."""
    fabric = topology.fabric
    source, target = fabric.host[flow.src].switch, fabric.host[flow.dst]
    paths: dict[str, Path] = {source: ()}
    queue = deque([source])
    while queue and target.switch not in paths:
        here = queue.popleft()
        for port, there in topology.neighbours[here]:
            room_mbps = _FULL * fabric.rate_mbps[port] - load_mbps[port] - stray_mbps
            if there not in paths and (old.get(port) == 1 or flow.mbps <= room_mbps):
                paths[there] = (*paths[here], port)
                queue.append(there)
    return (*paths[target.switch], target.port) if target.switch in paths else ()
