"""Room for traffic that does not slow down, while some circuits are dark.

Flows do not change their paths at the same instant. So a detour must fit beside both the old and the new path of
every other flow, and then no order of the changes overloads a link. Where that leaves no room, flows move in rounds,
and one may step aside for another.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial

from netmodel.fabric.model import Port
from netmodel.fabric.topology import Topology, Utilization
from netmodel.routing.routes import Path, Routes, spread
from netmodel.traffic.flows import Flow, Key
from netmodel.traffic.tracker import Traffic

_FULL = 0.97  # Of a link's rate.
_ALONE = 1.4  # A flow fits a link that it has to itself even if it seems this much too large, since rates are noisy.
MAX_ROUNDS = 8

_Spare = dict[Port, float]


@dataclass(frozen=True)
class FixedLoad:
    link_shares: Mapping[Flow, Mapping[Port, float]]
    """For each heavy flow of a fixed rate, the part of it that leaves each switch port, in the order of its path."""
    light: Utilization

    @classmethod
    def of(cls, topology: Topology, routes: Routes, traffic: Traffic | None) -> "FixedLoad | None":
        """None if all such traffic together would fit on any one link, or if it is losing packets already."""
        if traffic is None:
            return None
        fabric, flows = topology.fabric, [flow for flow in traffic.flows if not flow.elastic]
        total_mbps = sum(f.mbps for f in flows) + sum(u * fabric.rate_mbps[port] for port, u in traffic.light.items())
        if total_mbps <= _FULL * min((fabric.rate_mbps[port] for port in fabric.trunks), default=total_mbps):
            return None
        link_shares = {flow: spread(topology, routes, flow.key) for flow in flows}
        link_shares = {
            flow: {port: part for port, part in by_link.items() if port.number}
            for flow, by_link in link_shares.items()
            if by_link
        }
        load = cls(link_shares, {port: used for port, used in traffic.light.items() if port in fabric.trunks})
        return None if load.overloads(topology) else load

    @property
    def pins(self) -> dict[Key, Path]:
        """The flows that take one path."""
        return {flow.key: tuple(by_link) for flow, by_link in self.link_shares.items() if min(by_link.values()) == 1}

    def overloads(self, topology: Topology) -> bool:
        load, rate_mbps = self._load_mbps(topology), topology.fabric.rate_mbps
        users = Counter(port for by_link in self.link_shares.values() for port in by_link)
        return any(
            load[port] > rate_mbps[port] * (_ALONE if users[port] == 1 else 1) for port in topology.fabric.trunks
        )

    def collides(self, topology: Topology, routes: Routes) -> bool:
        """Whether changing to these routes all at once would bring an overload, for a moment or for good."""
        both = {flow: {**by_link, **spread(topology, routes, flow.key)} for flow, by_link in self.link_shares.items()}
        return replace(self, link_shares=both).overloads(topology)

    def around(self, during: Topology) -> "FixedLoad | None":
        """The load once all flows have left the links that are dark. None if there is no room for that."""
        load, fabric = self, during.fabric
        for _ in range(MAX_ROUNDS):
            if not (moved := load.after_a_round(during)):
                break
            load = moved
        spare = load._spare_mbps(during)
        strays_fit = not load._stray_mbps(during) or all(spare[port] >= 0 for port in fabric.trunks & spare.keys())
        return load if strays_fit and not load._displaced(during) else None

    def after_a_round(self, during: Topology) -> "FixedLoad | None":
        """The load after the moves that can be made together now. None if there are none."""
        if not (displaced := self._displaced(during)):
            return None
        spare, moves = self._spare_mbps(during), {}
        find = partial(_path_with_room, during, replace(self, link_shares={})._spare_mbps(during))
        for flow in displaced:
            if path := find(flow, _plus(spare, flow, self.link_shares[flow])):
                moves[flow] = dict.fromkeys(path, 1.0)
                spare = _plus(spare, flow, {port: self.link_shares[flow].get(port, 0.0) - 1 for port in path})
        moves = moves or self._step_aside(find, displaced, spare)
        return replace(self, link_shares={**self.link_shares, **moves}) if moves else None

    def _step_aside(
        self, find: Callable[[Flow, _Spare], Path], displaced: list[Flow], spare: _Spare
    ) -> dict[Flow, dict[Port, float]]:
        """A move of one other flow, after which the first of the displaced ones has a path."""
        flow = displaced[0]
        for other in sorted(self.link_shares.keys() - displaced, key=_largest_first):
            without = _plus(spare, other, self.link_shares[other])
            wanted = find(flow, _plus(without, flow, self.link_shares[flow]))
            reserved = _plus(without, flow, {port: self.link_shares[flow].get(port, 0.0) - 1 for port in wanted})
            if wanted and (path := find(other, reserved)):
                return {other: dict.fromkeys(path, 1.0)}
        return {}

    def _displaced(self, during: Topology) -> list[Flow]:
        return sorted(
            (flow for flow, by_link in self.link_shares.items() if by_link.keys() - during.peer.keys()),
            key=_largest_first,
        )

    def _stray_mbps(self, during: Topology) -> float:
        """Light traffic has no known paths, so what leaves the dark circuits may turn up anywhere."""
        rate_mbps = during.fabric.rate_mbps
        return sum(used * rate_mbps[port] for port, used in self.light.items() if port not in during.peer)

    def _spare_mbps(self, during: Topology) -> _Spare:
        load, stray_mbps = self._load_mbps(during), self._stray_mbps(during)
        return {port: _FULL * during.fabric.rate_mbps[port] - load[port] - stray_mbps for port in during.peer}

    def _load_mbps(self, topology: Topology) -> dict[Port, float]:
        load = defaultdict(float, {port: used * topology.fabric.rate_mbps[port] for port, used in self.light.items()})
        for flow, by_link in self.link_shares.items():
            for port, part in by_link.items():
                load[port] += part * flow.mbps
        return load


def _largest_first(flow: Flow) -> tuple[float, str]:
    return -flow.mbps, str(flow.key)


def _plus(spare: _Spare, flow: Flow, parts: Mapping[Port, float]) -> _Spare:
    return spare | {port: spare[port] + part * flow.mbps for port, part in parts.items() if port in spare}


def _path_with_room(topology: Topology, empty: _Spare, flow: Flow, spare: _Spare) -> Path:
    """The shortest one, or () if there is none. `empty` is what links would have to spare with no heavy flow."""

    def fits(port: Port) -> bool:
        alone = spare[port] > empty[port] - 1e-6 and flow.mbps <= _ALONE * topology.fabric.rate_mbps[port]
        return alone or flow.mbps <= spare[port]

    source, target = topology.fabric.host[flow.src].switch, topology.fabric.host[flow.dst]
    paths: dict[str, Path] = {source: ()}
    queue = deque([source])
    while queue and target.switch not in paths:
        here = queue.popleft()
        for port, there in topology.neighbours[here]:
            if there not in paths and fits(port):
                paths[there] = (*paths[here], port)
                queue.append(there)
    return (*paths[target.switch], target.port) if target.switch in paths else ()
