"""The search for paths: each lane in turn takes the one that adds least to the cost of all jobs.

A lane that sought only its own best path would take detours that cost the others more than it gains.
"""

import heapq
import math
import random
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from netmodel.fabric.wiring import Links, Wiring
from netmodel.routing.deadlock import Course, Waits, detours
from netmodel.steps.demand import Rates
from netmodel.steps.loads import LinkLoads

POWERS = (4.0, 8.0, 16.0, 32.0)
"""Of the norm, sweep by sweep, for jobs whose bytes are known."""

_NEGOTIATIONS, _MAX_NEGOTIATING, _TOLL = 12, 256, 1.5
_UNTANGLINGS, _NO_LOSS = 6, 0.02
_HOP = 1e-3  # The price of a job's traffic crossing one more link, where nothing is slowed by it.
_ANY, _CLEAR = (0.95, 0.05), (0.7, 0.05)  # Gains: as a part of the old price, and beside the lane's part of its job.


class Bundle(NamedTuple):
    """What some lanes have in common. Prices are worked out once for all of them."""

    src: int
    dst: int
    mbps: Rates
    """Of each lane."""

    def divided(self, parts: int) -> "Bundle":
        return self._replace(mbps=tuple((phase, mbps / parts) for phase, mbps in self.mbps))


Accept = Callable[[int, Links], bool]
"""Whether a lane may move to a path. Where there is such a check, only a clear gain or a shorter path is offered."""


class _Prices(dict[int, float]):
    """Of each link, for one lane of a bundle."""

    def __init__(self, loads: LinkLoads, rates: Rates, hop: float, tolls: Mapping[int, float]) -> None:
        self.tolls = tolls
        self.loads, self.rates, self.hop, self.peak_mbps = loads, rates, hop, sum(mbps for _, mbps in rates)
        self.jobs = {loads.phases[phase].job for phase, _ in rates}

    def __missing__(self, link: int) -> float:
        used = (self.loads.total_mbps[link] + self.peak_mbps) / self.loads.capacity_mbps[link]
        price = self.hop * (1 + min(used, 1) / 8)
        if used > 1:
            price += self.loads.price(link, self.rates, self.jobs) * self.tolls.get(link, 1.0)
        self[link] = price
        return price


class PathSearch:
    def __init__(self, wiring: Wiring, loads: LinkLoads, lanes: Sequence[Bundle], k: int) -> None:
        """No path is longer than the `k`th shortest between its racks."""
        self.wiring, self.loads, self.lanes, self._k = wiring, loads, lanes, k
        self.paths: list[Links] = [()] * len(lanes)
        self.users: list[set[int]] = [set() for _ in wiring.ports]
        self.log: list[tuple[int, Links]] = []
        """Each lane that has moved, and the path that it left."""
        self._job_mbps: dict[int, float] = defaultdict(float)
        for phase, mbps in (cell for lane in lanes for cell in lane.mbps):
            self._job_mbps[loads.phases[phase].job] += mbps
        self._tolls: dict[int, float] = {}
        self._longest: dict[tuple[int, int], int] = {}
        self._lossless: dict[Bundle, list[int]] = {}
        self._standing: Sequence[Course] = ()
        self._waits = Waits(0)

    def put(self, lane: int, path: Links) -> None:
        old, self.paths[lane], rates = self.paths[lane], path, self.lanes[lane].mbps
        self.log.append((lane, old))
        self.loads.add(old, rates, -1)
        self.loads.add(path, rates)
        for link in old:
            self.users[link].remove(lane)
        for link in path:
            self.users[link].add(lane)
        if self._lossless and self.lanes[lane] in self._lossless:
            self._waits.add(pairwise(path))

    def keep_acyclic(self, lanes: Iterable[int], standing: Sequence[Course]) -> None:
        """From now on these lanes take no turn that closes a cycle, among themselves or with the `standing` traffic."""
        self._lossless, self._standing = self._bundles(lanes), list(dict.fromkeys(standing))
        self._survey()

    def untangle(self, lanes: Sequence[int], sharpened: Collection[int], work: float) -> None:
        """Move those of the lanes that close a cycle, and settle all again. The turns that most lanes take stay.

        Much depends on which of them do, so it tries several choices while the work lasts.
        """
        tangled, until, rng = list(self.paths), self.loads.work + 3 * work, random.Random(0)
        lossless = [lane for lane in lanes if self.lanes[lane] in self._lossless and tangled[lane][1:]]
        courses = {lane: Course(*self.lanes[lane][:2], tuple(pairwise(tangled[lane]))) for lane in lossless}
        takers = Counter(turn for course in courses.values() for turn in course.turns)
        claims = {course: min(takers[turn] for turn in course.turns) for course in courses.values()}
        least, best, enough = math.inf, tangled, self.loads.cost() + _NO_LOSS
        for _ in range(_UNTANGLINGS):
            by_claim = sorted(claims, key=lambda course: -claims[course] * rng.uniform(1, 1.5))
            found = detours(self.wiring, [*self._standing, *by_claim])
            if found.keys().isdisjoint(claims) or self.loads.work > until or least < enough:
                break
            self.become(
                [found.get(courses[lane], path) if lane in courses else path for lane, path in enumerate(tangled)]
            )
            self.settle(lanes, sharpened, work)
            if (cost := self.loads.cost()) < least:
                least, best = cost, list(self.paths)
        self.become(best)

    def _survey(self) -> None:
        """Frees the turns that no lane takes any more."""
        self._waits = Waits(len(self.wiring.ports))
        for course in self._standing:
            self._waits.add(course.turns)
        for path in dict.fromkeys(self.paths[lane] for lanes in self._lossless.values() for lane in lanes):
            self._waits.add(pairwise(path))

    def become(self, paths: Sequence[Links]) -> None:
        for lane, path in enumerate(paths):
            if path != self.paths[lane]:
                self.put(lane, path)

    def undo(self) -> None:
        for lane, path in dict(reversed(self.log)).items():
            self.put(lane, path)
        self.log.clear()

    def rewired(self) -> None:
        self._longest.clear()

    def start(self, lanes: Iterable[int]) -> None:
        """Give each of the lanes a shortest path, the nearest first."""
        bundles = self._bundles(lanes)
        hops = {bundle: self._fewest_hops(bundle) for bundle in bundles}
        for bundle in sorted(bundles, key=hops.__getitem__):
            prices = self._prices(bundle)
            for lane in bundles[bundle] if hops[bundle] > 0 else ():
                self.put(lane, path := self._cheapest(bundle, prices, hops[bundle], math.inf))
                for link in path:
                    del prices[link]

    def start_together(self, groups: Sequence[Sequence[int]], sharpened: Collection[int], work: float) -> None:
        """As `start`, but with one path for all lanes of a group."""
        if all(len(group) == 1 for group in groups):
            self.start(group[0] for group in groups)
            return
        wholes = []
        for group in groups:
            mbps: dict[int, float] = defaultdict(float)
            for phase, rate in (cell for lane in group for cell in self.lanes[lane].mbps):
                mbps[phase] += rate
            wholes.append(self.lanes[group[0]]._replace(mbps=tuple(mbps.items())))
        coarse = PathSearch(self.wiring, self.loads, wholes, self._k)
        coarse.start(range(len(wholes)))
        coarse.settle(range(len(wholes)), sharpened, work)
        for group, path in zip(groups, coarse.paths, strict=True):
            for lane in group:
                self.put(lane, path)
        coarse.become([()] * len(wholes))

    def sweep(self, lanes: Iterable[int], accept: Accept | None = None, until: float = math.inf) -> int:
        """Offer a move to each lane that is in a bottleneck or on a detour. Returns how many took one.

        It stops early if the evaluator's work reaches `until`.
        """
        self.loads.cost()
        if self._lossless:
            self._survey()
        moves = 0
        for bundle, own in self._bundles(lanes).items():
            if self.loads.work >= until:
                break
            prices, staying, fewest = self._prices(bundle), {Links()}, self._fewest_hops(bundle)
            for lane in own:
                old = self.paths[lane]
                if old in staying or (len(old) == fewest and not any(map(self.loads.overfull, old))):
                    continue
                if self._offer(lane, prices, accept):
                    moves, staying = moves + 1, {Links()}
                else:
                    staying.add(old)
        return moves

    def settle(self, lanes: Sequence[int], sharpened: Collection[int], work: float) -> None:
        """Sweeps that share the work, with the norm of the `sharpened` jobs rising from one to the next."""
        end = self.loads.work + work
        for done, power in enumerate(POWERS):
            self.loads.sharpen(sharpened, power)
            until = self.loads.work + (end - self.loads.work) / (len(POWERS) + 1 - done)
            moves = self.sweep(lanes, until=end)
            while moves and self.loads.work < until and (more := self.sweep(lanes, until=until)) < moves:
                moves = more
        self._negotiate(set(lanes), end)

    def _negotiate(self, lanes: set[int], until: float) -> None:
        """A link that stays a bottleneck gets dearer, as in PathFinder, so that one lane pushes another aside."""
        least, best = self.loads.cost(), list(self.paths)
        for _ in range(_NEGOTIATIONS):
            peaks = [0.999 * max(hot.values(), default=0) for hot in self.loads.hot]
            worst = {link for hot, peak in zip(self.loads.hot, peaks, strict=True) for link in hot if hot[link] > peak}
            crowd = lanes.intersection(lane for link in worst for lane in self.users[link])
            if not 0 < len(crowd) <= _MAX_NEGOTIATING:
                break
            for link in worst:
                self._tolls[link] = _TOLL * self._tolls.get(link, 1.0)
            self.sweep(sorted(crowd), until=until)
            if (cost := self.loads.cost()) < least:
                least, best = cost, list(self.paths)
        self._tolls.clear()
        self.become(best)

    def _offer(self, lane: int, prices: _Prices, accept: Accept | None) -> bool:
        bundle, old = self.lanes[lane], self.paths[lane]
        self.loads.add(old, bundle.mbps, -1)
        for link in old:
            prices.pop(link, None)
        held, new = sum(map(prices.__getitem__, old)), Links()
        cheaper, by = _CLEAR if accept else _ANY
        below = min(cheaper * held, held - by * prices.hop / _HOP)
        if below > 0:
            new = self._cheapest(
                bundle, prices, max(self._most_hops(bundle), len(old) * (bundle in self._lossless)), below
            )
        if not new and len(old) > self._fewest_hops(bundle):
            new = self._cheapest(bundle, prices, len(old) - 1, held)
        self.loads.add(old, bundle.mbps)
        moving = bool(new) and (accept is None or accept(lane, new))
        if moving:
            self.put(lane, new)
        for link in new if moving else old:
            del prices[link]
        return moving

    def _cheapest(self, bundle: Bundle, prices: _Prices, longest: int, below: float) -> Links:
        """A*, on which a switch is visited again only by fewer hops."""
        links, target, price = self.wiring.links, bundle.dst, prices.__getitem__
        if longest == 1:
            port = min(links[bundle.src][target], key=price)
            return (port,) if price(port) < below else ()
        hops, hop, fewest = self.wiring.hops_to(target), prices.hop, dict[int, int]()
        lossless = bool(self._lossless) and bundle in self._lossless
        queue: list[tuple[float, int, float, Links]] = [(0.0, bundle.src, 0.0, ())]
        while queue:
            _, here, cost, path = heapq.heappop(queue)
            if here == target:
                return path
            if fewest.get(here, longest) <= len(path):
                continue
            fewest[here], left = len(path), longest - len(path) - 1
            barred = self._waits.barred_after(path) if lossless else 0
            for there in links[here] if left else (target,):
                if hops[there] <= left and fewest.get(there, longest + 1) > len(path) + 1:
                    ports = [port for port in links[here][there] if not barred >> port & 1] if barred else None
                    if ports == []:
                        continue
                    port = min(ports or links[here][there], key=price)
                    self.loads.work += 1
                    if (bound := (after := cost + price(port)) + hop * hops[there]) < below:
                        heapq.heappush(queue, (bound, there, after, (*path, port)))
        return ()

    def _fewest_hops(self, bundle: Bundle) -> int:
        return 1 if bundle.dst in self.wiring.links[bundle.src] else self.wiring.hops_to(bundle.dst)[bundle.src]

    def _most_hops(self, bundle: Bundle) -> int:
        if bundle[:2] not in self._longest:
            self._longest[bundle[:2]] = self.wiring.kth_shortest(bundle.src, bundle.dst, self._k)
            self.loads.work += 8 * self._k
        return self._longest[bundle[:2]]

    def _prices(self, bundle: Bundle) -> _Prices:
        jobs = ((self.loads.phases[phase].job, mbps) for phase, mbps in bundle.mbps)
        hop = _HOP * sum(self.loads.jobs[job].weight * mbps / self._job_mbps[job] for job, mbps in jobs)
        return _Prices(self.loads, bundle.mbps, hop, self._tolls)

    def _bundles(self, lanes: Iterable[int]) -> dict[Bundle, list[int]]:
        bundles = defaultdict(list)
        for lane in lanes:
            bundles[self.lanes[lane]].append(lane)
        return bundles
