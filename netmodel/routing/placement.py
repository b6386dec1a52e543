"""Heavy flows onto better routes, so that they neither stampede nor flap.

For `ksp` the search for paths proposes, and any other router proposes for itself. The evaluator judges them all. A lane
that has a route leaves it only for a clear gain, or for a shorter one that is as good.
"""

import math
import random
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise

from netmodel.fabric.model import Port
from netmodel.fabric.topology import Topology, Utilization
from netmodel.fabric.wiring import Links, Wiring
from netmodel.routing.deadlock import Course
from netmodel.routing.repair import checked_path, repair_table
from netmodel.routing.router import Router
from netmodel.routing.routes import Path, Routes, Table, spread, table_paths
from netmodel.routing.rules import SLOTS, outputs_of
from netmodel.routing.search import POWERS, Accept, Bundle, PathSearch
from netmodel.routing.shortest import Ksp
from netmodel.steps.demand import Demand, Lane
from netmodel.steps.goal import gain
from netmodel.steps.loads import LinkLoads
from netmodel.steps.prediction import LinkShares, predict
from netmodel.traffic.flows import Flow, Key, route_keys
from netmodel.traffic.sharing import STARVED

MARGIN = 0.1
"""The overload from which a lane is moved. It is above the noise of sampled rates."""

_JOB_GAIN = 1.02  # For which the lanes of jobs that move in phases are dealt anew.
_WORK = 600_000  # Under a second.
_MAX_SWEEPS, _MAX_ORDERS, _FEW_LANES = 4, 4, 128
_MAX_OFFERS = 256  # Of another router, in one call, though each lane gets one. It keeps a turn of the loop short.
_HASHED_PARTS = 8192  # Of all hashed flows together.


def place(
    router: Router,
    topology: Topology,
    light: Utilization,
    flows: Sequence[Flow],
    routes: Routes,
    only: Collection[Key] | None = None,
) -> tuple[Routes, int]:
    """The routes once each flow has had its chance to move, and how many of the router's proposals had to fall back.

    `light` is the load of all traffic that is not among the flows. Pins of other flows are dropped. If `only` is
    given, the other flows keep their routes, and count as load.
    """
    keys = route_keys(flows) if router.adapts and not router.splits else ()
    start = Routes(dict(routes.tables), {key: path for key, path in routes.pins.items() if key in keys}, routes.splits)
    if not router.adapts or not flows:
        return start, 0
    placing = _Placing(topology, light, Demand(topology.fabric, flows), start, only)
    if type(router) is Ksp:
        placing.search(placing.free, router.k)
        return _dealt_anew(placing, start, light, router.k).routes(), 0
    placing.search([lane for lane in placing.free if lane.hashed and not router.splits], Ksp().k)
    fallbacks = placing.ask(router, [lane for lane in placing.free if router.splits or not lane.hashed])
    return placing.routes(), fallbacks


def _dealt_anew(placing: "_Placing", start: Routes, light: Utilization, k: int) -> "_Placing":
    """A slowed job may need paths that others hold. So the jobs at its racks start afresh with it, if they are few."""
    demand = placing.demand
    lanes = {lane: lane.flow.sending.job for lane in demand.lanes.values() if lane.flow.sending}
    if not any(lane.key in start.pins or lane.key in start.splits for lane in lanes):
        return placing
    before = placing.slowdowns(placing.link_shares)
    slowed = [lane for lane in placing.free if lane in lanes and before[lanes[lane]] > 1 + MARGIN]
    hosts = demand.fabric.host
    racks = {hosts[lane.flow.src].switch for lane in slowed}
    near = {job for lane, job in lanes.items() if any(port.node in racks for port in placing.link_shares[lane.key])}
    keys = {key for lane, job in lanes.items() if job in near for key in lane.keys}
    if not 0 < len(keys & demand.lanes.keys()) <= 2 * _FEW_LANES:
        return placing
    fresh = _Placing(placing.topology, light, demand, placing.routes().without(keys), keys)
    fresh.search(fresh.free, k)
    return fresh if gain(before, fresh.slowdowns(fresh.link_shares)) > _JOB_GAIN else placing


class _Placing:
    def __init__(
        self, topology: Topology, light: Utilization, demand: Demand, start: Routes, only: Collection[Key] | None
    ) -> None:
        self.topology, self.demand = topology, demand
        self.wiring = wiring = Wiring(topology)
        room = (max(1 - light.get(port, 0.0), STARVED) for port in wiring.ports)
        self.loads = LinkLoads(demand.jobs, demand.phases, [a * b for a, b in zip(wiring.rate_mbps, room, strict=True)])
        self.tables, self.pins, self.splits = dict(start.tables), dict(start.pins), dict(start.splits)
        self.link_shares = {key: spread(topology, start, key) for key in demand.lanes}
        self.free = [
            lane
            for key, lane in demand.lanes.items()
            if self.link_shares[key] and len(set(demand.racks(lane))) == 2 and (only is None or lane.flow.key in only)
            if lane.flow.sending or key not in start.splits  # The weights of steady flows have a history.
        ]
        self.free.sort(key=lambda lane: (not lane.flow.elastic, -lane.peak_mbps, lane.key))
        self._carry(self.link_shares, 1)
        self.loads.sharpen((number for number, job in enumerate(demand.jobs) if job.kind == "phased"), POWERS[-1])
        self._vacated_mbps: dict[int, float] = defaultdict(float)

    def routes(self) -> Routes:
        """The connections of a lane need rules only if it leaves its pair's path."""
        for lane in self.demand.lanes.values():
            path = self.pins.get(lane.key)
            for key in lane.keys[1:] if path else ():
                if path == self.pins.get(key.pair):
                    self.pins.pop(key, None)
                else:
                    self.pins[key] = self.pins[lane.key]
        return Routes(self.tables, self.pins, self.splits)

    def slowdowns(self, link_shares: LinkShares) -> dict[str, float]:
        return predict(self.topology, self.demand, link_shares).slowdowns()

    def search(self, lanes: Sequence[Lane], k: int) -> None:
        """A hashed flow moves in equal parts. The lanes of a new job start afresh, and all others where they are."""
        owners, bundles, held = list[Lane](), list[Bundle](), list[Links]()
        hashed_mbps = sum(lane.peak_mbps for lane in lanes if lane.hashed)
        for lane in lanes:
            wanted = _HASHED_PARTS * lane.peak_mbps / hashed_mbps if lane.hashed else 1
            paths = self._present_paths(lane, min(SLOTS, 2 ** round(math.log2(max(wanted, 1)))))
            if paths:
                self._carry({lane.key: self.link_shares[lane.key]}, -1)
                owners += [lane] * len(paths)
                bundles += [Bundle(*self.demand.racks(lane), lane.mbps).divided(len(paths))] * len(paths)
                held += paths
        search = PathSearch(self.wiring, self.loads, bundles, k)
        search.become(held)

        def accept(part: int, new: Links) -> bool:
            old = search.paths[part]
            return (len(new) < len(old) or self._overloaded(old)) and self._leaves(owners[part], old, new)

        fresh = [part for part, path in enumerate(held) if not path]
        new_jobs = {self.demand.phases[phase].job for part in fresh for phase, _ in bundles[part].mbps}
        search.start_together(self._together(owners, fresh), new_jobs, _WORK / 2)
        search.settle(fresh, new_jobs, _WORK)
        if lossless := [part for part, lane in enumerate(owners) if lane.flow.roce]:
            search.keep_acyclic(lossless, self._standing({owners[part].key for part in fresh}))
            search.untangle(fresh, new_jobs, _WORK / 2)
        self._improve(search, accept, _WORK / 3)
        moved = {lane.key for lane, old, new in zip(owners, held, search.paths, strict=True) if new != old}
        paths_of: dict[Key, list[Path]] = defaultdict(list)
        for lane, path in zip(owners, search.paths, strict=True):
            if lane.key in moved:
                last = self.topology.fabric.host[lane.flow.dst].port
                paths_of[lane.key].append((*(self.wiring.ports[link] for link in path), last))
        self._install(paths_of, settled=not fresh)

    def _together(self, owners: Sequence[Lane], parts: Sequence[int]) -> list[list[int]]:
        """A pair whose NIC is no faster than a link starts on one path, which serves it before its ports are seen."""
        fabric, groups = self.topology.fabric, defaultdict(list)
        for part in parts:
            flow = owners[part].flow
            src, dst = fabric.host[flow.src], fabric.host[flow.dst]
            narrow = min(src.rate_mbps, dst.rate_mbps) <= fabric.trunk_rates_mbps[src.switch][0]
            groups[flow.pair if narrow and not flow.hashed else part].append(part)
        return list(groups.values())

    def _standing(self, fresh: Collection[Key]) -> list[Course]:
        """The turns that RoCE takes now. If new ones make no cycle with them, a lane can move with no halt."""
        courses = []
        for key, lane in self.demand.lanes.items():
            if lane.flow.roce and key not in fresh and min(self.link_shares[key].values(), default=0) == 1:
                courses.append(Course(*self.demand.racks(lane), tuple(pairwise(self._links(self.link_shares[key])))))
        return courses

    def _improve(self, search: PathSearch, accept: Accept, work: float) -> None:
        """It matters if one lane takes the detour that another needed. So a few are offered moves in several orders."""
        order, rng = list(range(len(search.paths))), random.Random(len(self.pins))
        if len(order) > _FEW_LANES:  # The work may not last for all. The next turn begins with others.
            rng.shuffle(order)
        until = self.loads.work + work
        least, best, vacated = math.inf, search.paths, self._vacated_mbps
        search.log.clear()
        for _ in range(max(1, min(_MAX_ORDERS, _FEW_LANES // max(len(order), 1)))):
            search.undo()
            self._vacated_mbps = vacated.copy()
            for _ in range(_MAX_SWEEPS):
                if not search.sweep(order, accept, until):
                    break
            if (cost := self.loads.cost()) < least - MARGIN / 4:
                least, best = cost, list(search.paths)
            if not search.log or not any(self.loads.hot):
                break
            order = order[::-1] if order == sorted(order) else rng.sample(order, len(order))
        search.become(best)

    def _present_paths(self, lane: Lane, parts: int) -> list[Links]:
        """Empty paths for a job's lane that has no route of its own yet, and none for one that tables spread."""
        key, number = lane.key, self.wiring.number
        if lane.flow.sending and key not in (self.splits if lane.flow.hashed else self.pins):
            return [()] * parts
        if parts == 1 and min(self.link_shares[key].values()) == 1:
            return [self._links(self.link_shares[key])]
        if key not in self.splits:
            return []
        paths, reached = list[Links](), 0.0
        first = self.topology.fabric.host[key.src].switch
        for path, share in table_paths(self.topology, self.splits[key.pair], first).items():
            reached += share
            paths += [tuple(map(number.__getitem__, path[:-1]))] * (round(reached * parts) - len(paths))
        return paths

    def _install(self, paths_of: Mapping[Key, Sequence[Path]], settled: bool) -> None:
        """Jobs that had their routes already must gain by the exact prediction too."""
        pins, splits = dict(self.pins), dict(self.splits)
        for key, paths in paths_of.items():
            if self.demand.lanes[key].hashed:
                splits[key.pair] = _merged(self.topology, paths)
                pins.pop(key, None)
            else:
                pins[key] = paths[0]
        link_shares = self.link_shares | {
            key: spread(self.topology, Routes(self.tables, pins, splits), key) for key in paths_of
        }
        checked = settled and paths_of and all(self.demand.lanes[key].flow.sending for key in paths_of)
        if not checked or gain(self.slowdowns(self.link_shares), self.slowdowns(link_shares)) >= _JOB_GAIN:
            self.pins, self.splits, self.link_shares = pins, splits, link_shares

    def ask(self, router: Router, lanes: Sequence[Lane]) -> int:
        """Offer each lane the router's own way for it. Returns how many offers were not sound."""
        groups: dict[object, list[Lane]] = defaultdict(list)
        for lane in lanes:
            # A splitting router's flows to one host share a table, so they can only move together.
            groups[lane.flow.dst if router.splits else lane.key].append(lane)
        unsound = set()
        for _ in range(min(_MAX_SWEEPS, math.ceil(_MAX_OFFERS / max(len(groups), 1)))):
            answers = [self._offer(router, group) for group in groups.values()]
            unsound |= {name for name, (_, failed) in zip(groups, answers, strict=True) if failed}
            if not any(moved for moved, _ in answers):
                break
        return len(unsound)

    def _offer(self, router: Router, group: Sequence[Lane]) -> tuple[bool, bool]:
        """Whether the group moved, and whether `ksp` had to stand in."""
        old, cost = {lane.key: self.link_shares[lane.key] for lane in group}, self.loads.cost()
        self._carry(old, -1)
        proposal, failed = _propose(router, self.topology, _Met(self, group[0]), group[0])
        new = {key: spread(self.topology, proposal, key) for key in old}
        self._carry(new, 1)
        saved = cost - self.loads.cost()
        self._carry(new, -1)
        self._carry(old, 1)
        before, after = ([self._links(by_link) for by_link in link_shares.values()] for link_shares in (old, new))
        clear = saved > MARGIN / 4 and any(map(self._overloaded, before))
        shorter = saved > -1e-9 and _hops(new) < _hops(old) - 0.5
        if not (clear or shorter) or not all(map(self._leaves, group, before, after)):
            return False, failed
        self._carry(old, -1)
        self._carry(new, 1)
        self.link_shares |= new
        self.tables |= proposal.tables
        self.pins |= proposal.pins
        return True, failed

    def _overloaded(self, links: Links) -> bool:
        return any(stretch > 1 + MARGIN for link in links for stretch in self.loads.stretches(link).values())

    def _leaves(self, lane: Lane, old: Links, new: Links) -> bool:
        """Moves take effect in any order. A fixed flow that has room does not move where another may still be."""
        if lane.flow.elastic:
            return True
        mbps, vacated = lane.flow.mbps, self._vacated_mbps
        left = {link: self.loads.capacity_mbps[link] - self.loads.means_mbps(link)[0] for link in (*old, *new)}
        has_room = all(left[link] >= 0 for link in old)
        if has_room and any(vacated[link] and vacated[link] + mbps > left[link] for link in {*new} - {*old}):
            return False
        for link in {*old} - {*new}:
            vacated[link] += mbps
        return True

    def _links(self, by_link: Mapping[Port, float]) -> Links:
        return tuple(self.wiring.number[port] for port in by_link if port in self.wiring.number)

    def _carry(self, link_shares: LinkShares, sign: int) -> None:
        for key, by_link in link_shares.items():
            for link in self._links(by_link):
                self.loads.add((link,), self.demand.lanes[key].mbps, sign * by_link[self.wiring.ports[link]])


class _Met(Mapping[Port, float]):
    """The part of each link that a lane would not get. It is worked out when asked for."""

    def __init__(self, placing: _Placing, lane: Lane) -> None:
        self._wiring, self._loads, self._mbps = placing.wiring, placing.loads, lane.flow.mbps

    def __getitem__(self, port: Port) -> float:
        link = self._wiring.number[port]
        fixed, elastic = self._loads.means_mbps(link)
        left = max(self._loads.capacity_mbps[link] - fixed, 0.0) * self._mbps / (self._mbps + elastic)
        return round(1 - left / self._wiring.rate_mbps[link], 6)

    def __iter__(self) -> Iterator[Port]:
        return iter(self._wiring.ports)

    def __len__(self) -> int:
        return len(self._wiring.ports)


def _propose(router: Router, topology: Topology, load: Utilization, lane: Lane) -> tuple[Routes, bool]:
    """The router's routes for the lane, checked, and whether `ksp` had to stand in."""
    flow = lane.flow
    if router.splits:
        table, fallbacks = repair_table(topology, router.tables(topology, load, [flow.dst]).get(flow.dst, {}), flow.dst)
        return Routes({flow.dst: table}), fallbacks > 0
    path, failed = checked_path(router, topology, load, topology.fabric.host[flow.src].switch, flow.dst)
    return Routes(pins={lane.key: path}), failed


def _hops(link_shares: LinkShares) -> float:
    return sum(sum(by_link.values()) for by_link in link_shares.values())


def _merged(topology: Topology, paths: Sequence[Path]) -> Table:
    """A table that divides a flow as these equal parts do, but for the longest if they would make a loop together."""
    paths = sorted(paths, key=len)
    counts: dict[str, Counter[int]] = defaultdict(Counter)
    for port in (port for path in paths for port in path):
        counts[port.node][port.number] += 1
    try:
        TopologicalSorter({s: [topology.ahead[s][n] for n in own] for s, own in counts.items()}).prepare()
    except CycleError:
        return _merged(topology, paths[:-1])
    return {switch: {n: slots / SLOTS for n, slots in outputs_of(own)} for switch, own in counts.items()}
