"""The search for circuits: from the best of several starts, by swaps that the evaluator finds to lower the cost."""

import math
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from netmodel.fabric.circuits import Planned, beams, realise
from netmodel.fabric.model import Circuit, Pair
from netmodel.fabric.wiring import FREE, Ends, Links, Wiring
from netmodel.planning.choice import choose, first_allowed, penalty
from netmodel.planning.construction import SPREADS, DirectCircuits, Needs, shorten
from netmodel.planning.planner import Problem, check_size
from netmodel.planning.sketch import sketch
from netmodel.routing.search import PathSearch
from netmodel.routing.shortest import Ksp
from netmodel.steps.loads import LinkLoads

_WORK = 60_000
"""Of the evaluator, for the swaps and as much again for the starts, times the root of the number of switches."""
_WORK_PER_S = 200_000  # If time is short, the starts share it, so that they can be compared.
_LEAST_STARTS = 3  # Beside the present circuits, whatever work they take.
_PATIENCE = 60  # Swaps in a row that bring nothing.
_FOR_A_MATRIX = 0.1  # Of the effort. Its MLU turns on long detours, which lanes follow only roughly.
_POWER = 12.0
_ANY_PATH = 12  # The `k` that stands for a matrix's freedom to take any path.
_MAX_SHORTENED, _SHORTENING_SWAPS = 128, 4000
_SEARCH_SHARE = 0.6  # Of the time. The rest is for the final check, and for finding a hitless way.


class _Found(NamedTuple):
    cost: float
    peer: list[int]
    paths: list[Links]


def search(problem: Problem, proposals: Sequence[Sequence[Pair]] = (), effort: float = 1.0) -> Planned:
    """The best circuits found. Work is counted, so with time enough the answer does not depend on the machine."""
    state = CircuitSearch(problem, problem.time_up(_SEARCH_SHARE))
    proposed = [realise(problem.topology, pairs) for pairs in proposals]
    if state.time_up():
        return first_allowed(problem, [*proposed, state.matched()], state.origin)
    effort *= 1.0 if problem.flows else _FOR_A_MATRIX
    state.try_starts(proposed[:2], effort)
    state.try_swaps(effort)
    if problem.flows and not proposed and type(problem.router) is Ksp and not any(state.loads.hot):
        return first_allowed(problem, state.finalists(), state.origin)  # Nothing is slowed, so no check can do better.
    return choose(problem, state.origin, state.finalists(), proposed)


def matched(problem: Problem) -> Planned:
    """A greedy matching alone."""
    state = CircuitSearch(problem, lambda: True)
    return first_allowed(problem, [state.matched()], state.origin)


class CircuitSearch:
    """A wiring with its traffic on it, and all that were found on the way."""

    def __init__(self, problem: Problem, time_up: Callable[[], bool]) -> None:
        check_size(problem.topology.fabric)
        self.wiring, self.time_up = Wiring(problem.topology), time_up
        jobs, phases, self._lanes = drawn = sketch(problem)
        self._needs = Needs(drawn)
        if len(self.wiring.islands()) > 1:
            direct = DirectCircuits(self.wiring, self._needs)
            direct.make()
            direct.fill(port for ports in self.wiring.uplinks for port in ports)
        self.origin, self._origin_peer = self.wiring.circuits(), list(self.wiring.peer)
        """The present circuits, mended if they leave the fabric split."""
        self.loads = LinkLoads(jobs, phases, self.wiring.rate_mbps)
        k = _ANY_PATH if not problem.flows else problem.router.k if isinstance(problem.router, Ksp) else 1
        self.paths = PathSearch(self.wiring, self.loads, self._lanes, k)
        self._sharpened = [number for number, job in enumerate(jobs) if job.kind == "phased" or not problem.flows]
        self._penalty = penalty(problem) * sum(job.weight for job in jobs)
        self._work = min(_WORK * math.sqrt(len(self.wiring.links)), _WORK_PER_S * max(problem.time_left_s(), 1e-3))
        self._found: list[_Found] = []
        self._cost, self._rng = math.inf, random.Random(0)

    def matched(self, spread: float | None = SPREADS[0], first: Iterable[Ends] = ()) -> frozenset[Circuit]:
        self.wiring.become(self._origin_peer)
        DirectCircuits(self.wiring, self._needs, spread, first).make(load=self.wiring.backbone().__contains__)
        return self.wiring.circuits()

    def finalists(self) -> list[frozenset[Circuit]]:
        """The best first."""
        return [self.wiring.circuits(found.peer) for found in sorted(self._found, key=lambda found: found.cost)[:12]]

    def try_starts(self, proposals: Iterable[frozenset[Circuit]], effort: float) -> None:
        """Route the traffic on the present circuits and on each other start, and go on from the best."""
        self._work *= min(effort, 1.0)
        self._route_afresh()
        if not any(self.loads.hot):
            return
        islands = len(self.wiring.islands())
        seen, until = {self.origin}, self.loads.work + min(max(effort, 1), 4) * 1.5 * self._work
        for circuits in self._starts(proposals):
            if circuits not in seen and len(self.wiring.islands()) <= islands:
                seen.add(circuits)
                self._route_afresh()
            if (
                self.time_up()
                or (self.loads.work > until and len(seen) > _LEAST_STARTS * min(effort, 1))
                or not any(self.loads.hot)
            ):
                break
        self._go_to(self._found[0])
        if len(self.loads.jobs) > 1:
            self._serve_jobs()
        self._go_to(min(self._found, key=lambda found: found.cost))

    def _starts(self, proposals: Iterable[frozenset[Circuit]]) -> Iterator[frozenset[Circuit]]:
        """Makes each in turn, the most promising first."""
        wiring, number, pairs = self.wiring, self.wiring.number, self._needs.of_pair
        yield from map(self.matched, SPREADS[:2])
        if sum(b not in wiring.links[a] for a, b in pairs) > len(pairs) / 4 and len(wiring.links) <= _MAX_SHORTENED:
            shorten(wiring, self._needs, min(_SHORTENING_SWAPS, len(wiring.ports) ** 2), self.time_up)
            yield wiring.circuits()
        elif odd := [ends for ends in self._needs.mirrored() if all(len(wiring.uplinks[end]) % 2 for end in ends)]:
            yield self.matched(first=odd)
        for circuits in proposals:
            peer = {number[near]: number[far] for near, far in beams(circuits).items()}
            wiring.become([peer.get(p, FREE) if wiring.ocs[p] else far for p, far in enumerate(wiring.peer)])
            yield circuits
        yield from map(self.matched, SPREADS[2:])

    def _route_afresh(self) -> None:
        lanes = range(len(self._lanes))
        self.paths.become([()] * len(lanes))
        self.paths.rewired()
        self.loads.cost()
        self.paths.start(lanes)
        self.paths.settle(lanes, self._sharpened, self._work / 3)
        self.loads.sharpen(self._sharpened, _POWER)
        self._cost = math.inf
        self._settle(note=True)

    def _go_to(self, found: _Found) -> None:
        self.wiring.become(found.peer)
        self.paths.rewired()
        self.paths.become(found.paths)
        self._cost = math.inf
        self._settle()

    def _serve_jobs(self) -> None:
        """Offer each slowed job its direct circuits. It changes less than a whole construction does."""
        loads, direct = self.loads, DirectCircuits(self.wiring, self._needs)
        lanes_of = [list[int]() for _ in loads.jobs]
        for number, lane in enumerate(self._lanes):
            lanes_of[loads.phases[lane.mbps[0][0]].job].append(number)
        until = loads.work + 2 * self._work
        slowest = sorted(range(len(lanes_of)), key=lambda job: (1 - loads.slowdowns[job]) * loads.jobs[job].weight)
        for job in 2 * slowest:
            if loads.slowdowns[job] > 1 and loads.work < until and not self.time_up():
                direct.make(self._needs.of_job[job], self._load)
                if self.wiring.log:
                    self._reroute(lanes_of[job])
        self._settle(note=True)

    def try_swaps(self, effort: float) -> None:
        """Give a lane in a bottleneck a direct circuit, or one more, in place of two that carry little."""
        wiring, until, failures = self.wiring, self.loads.work + max(effort, 1) * self._work, 0
        tried: set[tuple[int, int]] = set()
        while any(self.loads.hot) and self.loads.work < until and failures < effort * _PATIENCE and not self.time_up():
            crowd = self._bottleneck()
            self.paths.sweep(crowd)
            self._settle()
            swaps = [swap for lane in self._rng.sample(crowd, min(len(crowd), 3)) for swap in self._swaps_for(lane)]
            loads = {port: self._load(port) for swap in swaps for port in swap}
            swap = min((s for s in swaps if s not in tried), key=lambda s: loads[s[0]] + loads[s[1]], default=None)
            failures += 1
            if swap:
                tried.add(swap)
                wiring.swap(*swap)
                if self._reroute(crowd, note=True):
                    failures, tried = 0, tried if self._rng.random() < 0.8 else set()

    def _bottleneck(self) -> list[int]:
        """The lanes on one of the links that cost most, drawn at random."""
        loads = self.loads
        slowed = [(phase, hot) for phase, hot in zip(loads.phases, loads.hot, strict=True) if hot]
        worth = [loads.jobs[job].weight * share * (1 - 1 / loads.slowdowns[job]) + 1e-12 for (job, share), _ in slowed]
        hot = self._rng.choices(slowed, worth)[0][1]
        loads.work += len(slowed)
        return sorted(self.paths.users[max(self._rng.choices(list(hot), k=min(len(hot), 16)), key=hot.__getitem__)])

    def _swaps_for(self, lane: int) -> list[tuple[int, int]]:
        wiring, (src, dst, _) = self.wiring, self._lanes[lane]
        slowest = min((wiring.rate_mbps[port] for port in wiring.between(src, dst)), default=0.0)
        # Parallel circuits are alike, so one of each neighbour's stands for all.
        near, far = (
            {(wiring.ahead(p), wiring.ocs[p], wiring.rate_mbps[p]): p for p in wiring.uplinks[here]}.values()
            for here in (src, dst)
        )
        self.loads.work += len(near) * len(far) // 4
        return [
            (p, q)
            for p in near
            for q in far
            if wiring.can_join(p, q) and wiring.peer[p] != q
            if (wiring.ahead(p) != dst and wiring.ahead(q) != src)
            or min(wiring.rate_mbps[p], wiring.rate_mbps[q]) > slowest
            if wiring.ahead(p) != wiring.ahead(q) or wiring.peer[p] == FREE
        ]

    def _load(self, port: int) -> float:
        """Of the circuit on this port, both ways, as a part of its rate."""
        if (far := self.wiring.peer[port]) == FREE:
            return 0.0
        return (sum(self.loads.means_mbps(port)) + sum(self.loads.means_mbps(far))) / self.wiring.rate_mbps[port]

    def _reroute(self, lanes: Iterable[int], note: bool = False) -> bool:
        """After a change of circuits: these lanes, and those that it displaced. Returns whether the change is kept."""
        wiring, paths = self.wiring, self.paths
        if not wiring.whole_since(0):
            wiring.undo()
            return False
        moving = set(lanes)
        for p, q, _ in wiring.log:
            # Parallel circuits take over from each other, so their lanes are dealt anew too.
            a, b = wiring.owner[p], wiring.owner[q]
            moving.update(*(paths.users[port] for port in (p, q, *wiring.between(a, b), *wiring.between(b, a))))
        for lane in sorted(moving):
            paths.put(lane, ())
        paths.rewired()
        paths.start(sorted(moving))
        paths.sweep(sorted(moving))
        return self._settle(note)

    def _settle(self, note: bool = False) -> bool:
        """Keep the change under way if it gains, or else undo it."""
        cost = self.loads.cost() + self._penalty * self.wiring.changes
        if kept := cost < self._cost - 1e-9 or not (self.wiring.log or self.paths.log):
            self._cost = cost
            self.wiring.log.clear()
            self.paths.log.clear()
        else:
            self.wiring.undo()
            self.paths.undo()
            self.paths.rewired()
            self.loads.cost()
        if kept and note:
            self._found.append(_Found(cost, list(self.wiring.peer), list(self.paths.paths)))
            del self._found[8:-8]
        return kept
