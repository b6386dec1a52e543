"""Moving heavy flows onto better routes, one after another, so that they neither stampede nor flap.

Each flow is weighed against the others' demand with its own left out, or it would flee from itself. The
router proposes; the flow moves only if the proposal leaves clearly more bandwidth.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from netmodel.fabric.model import Port
from netmodel.fabric.topology import Topology, Utilization
from netmodel.routing.balance import balance
from netmodel.routing.repair import checked_path, repair_table
from netmodel.routing.router import Router
from netmodel.routing.routes import Routes, spread
from netmodel.routing.shortest import Ksp
from netmodel.traffic.flows import Flow, Key, duties
from netmodel.traffic.simulator import STARVED, simulate

MARGIN = 0.1
"""The gain that a move must bring. It is above the noise of sampled rates."""

_MAX_SWEEPS = 4
_MAX_OFFERS = 256  # Of moves, in one call, though each flow gets one. It keeps a turn of the loop short.
_FEW_FLOWS = 32
_Parts = Mapping[Port, float]


class _Load:
    """The demand on each link. Elastic demand is counted in connections, each for the part of the time it sends."""

    def __init__(self, topology: Topology, light: Utilization, flows: Sequence[Flow]) -> None:
        self.rate_mbps = topology.fabric.rate_mbps
        self.fixed_mbps = defaultdict(float, {port: used * self.rate_mbps[port] for port, used in light.items()})
        self.elastic: dict[Port, float] = defaultdict(float)
        self._present = {flow.key: duty * flow.connections for flow, duty in zip(flows, duties(flows), strict=True)}
        self._met: dict[Port, float] = {}
        self._stale = set(light)

    def add(self, flow: Flow, parts: _Parts, sign: int = 1) -> None:
        totals, amount = (self.elastic, self._present[flow.key]) if flow.elastic else (self.fixed_mbps, flow.mbps)
        for port, part in parts.items():
            totals[port] += sign * amount * part
        self._stale.update(parts)

    def left_mbps(self, port: Port, extra_mbps: float = 0.0, extra_elastic: float = 0.0) -> float:
        """What an elastic flow gets on the link or, with none there, its rate scaled by any overload."""
        rate, fixed = self.rate_mbps[port], self.fixed_mbps[port] + extra_mbps
        elastic = self.elastic[port] + extra_elastic
        if elastic < 1e-6:
            return rate * rate / max(fixed, rate)
        return min(rate, max(rate - fixed, STARVED * rate * rate / max(fixed, rate)) / elastic)

    def met_by(self, flow: Flow) -> Utilization:
        """The utilization that the flow would meet on each link. It is the same for all elastic flows."""
        if not flow.elastic:
            return _Lazy(self.rate_mbps, lambda port: self._used(port, self.left_mbps(port, flow.mbps)))
        for port in self._stale:
            self._met[port] = self._used(port, self.left_mbps(port, extra_elastic=1))
        self._stale.clear()
        return self._met

    def _used(self, port: Port, left_mbps: float) -> float:
        rate = self.rate_mbps[port]
        return round(min(1.0, max(self.fixed_mbps[port] / rate, 1 - left_mbps / rate)), 6)


class _Lazy(Mapping[Port, float]):
    """Values that are worked out when asked for, since a router may look at only a few links."""

    def __init__(self, ports: Collection[Port], value: Callable[[Port], float]) -> None:
        self._ports, self._value = ports, cache(value)

    def __getitem__(self, port: Port) -> float:
        return self._value(port)

    def __iter__(self) -> Iterator[Port]:
        return iter(self._ports)

    def __len__(self) -> int:
        return len(self._ports)


class _Merit(NamedTuple):
    bottleneck_mbps: float
    crowding: float
    """How far the links are oversubscribed, summed. It tells apart routes with the same bottleneck."""
    hops: float

    def beats(self, old: "_Merit") -> bool:
        if self.bottleneck_mbps > old.bottleneck_mbps * (1 + MARGIN):
            return True
        if self.bottleneck_mbps < old.bottleneck_mbps - 1e-9 or self.crowding > old.crowding + 1e-9:
            return False
        return self.crowding < old.crowding * (1 - MARGIN) - 0.5 or self.hops < old.hops - 0.5


def place(
    router: Router,
    topology: Topology,
    light: Utilization,
    flows: Sequence[Flow],
    routes: Routes,
    only: Collection[Key] | None = None,
) -> tuple[Routes, int]:
    """The routes once each flow has had its chance to move, and how many of the router's proposals had to fall back.

    `light` is the load of all traffic that is not among the flows. Pins of other flows are dropped, and splits
    stay as they are. If `only` is given, the other flows keep their routes, and count as load.
    """
    keys = {flow.key for flow in flows if router.adapts and not router.splits}
    start = Routes(dict(routes.tables), {key: path for key, path in routes.pins.items() if key in keys}, routes.splits)
    if not router.adapts:
        return start, 0
    if only is not None:
        return _settle(router, topology, light, flows, start, only)
    if isinstance(router, Ksp) and any(flow.sending for flow in flows):
        unphased = {flow.key for flow in flows if not flow.sending}
        steady = _settle(router, topology, light, flows, start, unphased)[0] if unphased else start
        return balance(topology, light, flows, steady, router.paths), 0
    order = sorted(flows, key=lambda flow: (not flow.elastic, flow.key))
    first = _settle(router, topology, light, order, start)
    if first[0] == start or len(flows) > _FEW_FLOWS or len({flow.elastic for flow in flows}) == 1:
        return first
    # Among few flows it matters if one takes the detour that another needed, so the other order is tried too.
    second = _settle(router, topology, light, sorted(order, key=lambda flow: flow.elastic), start)
    speeds = [simulate(topology, placed, flows).speed() for placed, _ in (first, second)]
    return second if speeds[1] > speeds[0] * (1 + MARGIN) else first


def _settle(
    router: Router,
    topology: Topology,
    light: Utilization,
    flows: Sequence[Flow],
    start: Routes,
    only: Collection[Key] | None = None,
) -> tuple[Routes, int]:
    """Offer each flow a move, or `only` some, in this order, until none takes one."""
    tables, pins = dict(start.tables), dict(start.pins)
    fabric, load = topology.fabric, _Load(topology, light, flows)
    parts = {flow: spread(topology, start, flow.key) for flow in flows}
    # A splitting router's flows to one host share a table, so they can only move together.
    groups: dict[object, list[Flow]] = defaultdict(list)
    for flow in flows:
        load.add(flow, parts[flow])
        between_racks = fabric.host[flow.src].switch != fabric.host[flow.dst].switch
        if parts[flow] and between_racks and flow.key not in start.splits and (only is None or flow.key in only):
            groups[flow.dst if router.splits else flow.key].append(flow)

    def merit(group: list[Flow], ways: Mapping[Flow, _Parts]) -> _Merit:
        ports = {port for flow in group for port in ways[flow] if port in fabric.trunks}
        left = {port: load.left_mbps(port) for port in ports}
        crowding = sum(fabric.rate_mbps[port] / mbps - 1 for port, mbps in left.items())
        return _Merit(min(left.values()), crowding, sum(sum(ways[flow].values()) for flow in group))

    def shift(group: list[Flow], ways: Mapping[Flow, _Parts], sign: int) -> None:
        for flow in group:
            load.add(flow, ways[flow], sign)

    def collides(group: list[Flow], ways: Mapping[Flow, _Parts]) -> bool:
        """Moves take effect in any order. A fixed flow that has room does not move where another may still be."""
        if not vacated_mbps or any(flow.elastic for flow in group):
            return False
        has_room = all(load.fixed_mbps[port] <= fabric.rate_mbps[port] for flow in group for port in parts[flow])
        new = [(flow, port) for flow in group for port in ways[flow].keys() - parts[flow].keys()]
        return has_room and any(
            vacated_mbps[port] and load.fixed_mbps[port] + vacated_mbps[port] + flow.mbps > fabric.rate_mbps[port]
            for flow, port in new
        )

    vacated_mbps: dict[Port, float] = defaultdict(float)
    fell_back = set()
    for _ in range(min(_MAX_SWEEPS, math.ceil(_MAX_OFFERS / max(len(groups), 1)))):
        moved = False
        for name, group in groups.items():
            shift(group, parts, -1)
            proposal, failed = _propose(router, topology, load.met_by(group[0]), group)
            shift(group, parts, 1)
            if failed:
                fell_back.add(name)
            ways = {flow: spread(topology, proposal, flow.key) for flow in group}
            if all(way == parts[flow] for flow, way in ways.items()) or collides(group, ways):
                continue
            before = merit(group, parts)
            shift(group, parts, -1)
            shift(group, ways, 1)
            if merit(group, ways).beats(before):
                for flow in (flow for flow in group if not flow.elastic):
                    for port in parts[flow].keys() - ways[flow].keys():
                        vacated_mbps[port] += flow.mbps * parts[flow][port]
                parts |= ways
                tables |= proposal.tables
                pins |= proposal.pins
                moved = True
            else:
                shift(group, ways, -1)
                shift(group, parts, 1)
        if not moved:
            break
    return Routes(tables, pins, start.splits), len(fell_back)


def _propose(router: Router, topology: Topology, load: Utilization, group: list[Flow]) -> tuple[Routes, bool]:
    """The router's routes for the group, checked, and whether `ksp` had to stand in."""
    flow = group[0]
    if router.splits:
        table, fallbacks = repair_table(topology, router.tables(topology, load, [flow.dst]).get(flow.dst, {}), flow.dst)
        return Routes({flow.dst: table}), fallbacks > 0
    path, failed = checked_path(router, topology, load, topology.fabric.host[flow.src].switch, flow.dst)
    return Routes(pins={flow.key: path}), failed
