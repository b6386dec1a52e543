"""Matching, then local search: each slowed job is offered its direct circuits, and then single swaps are tried."""

import math
import random
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from netmodel.fabric.model import Pair
from netmodel.planning.planner import Problem, check_size
from netmodel.planning.proposal import allowed
from netmodel.planning.sparse.direct import DirectCircuits
from netmodel.planning.sparse.loads import LinkLoads
from netmodel.planning.sparse.needs import needs_of
from netmodel.planning.sparse.ports import FREE, PortWiring

_WORK = 50_000
"""Ports that the search may look at, times the root of the number of switches."""
_PATIENCE = 100  # Swaps in a row that bring nothing.
_LEAST_GAIN = 0.05  # For which a circuit is changed, as the logarithm of the speed of one pair of hosts.
_RESERVE = 8
"""The time kept for checking that a hitless way leads to the answer, as a multiple of what setting out took."""
_AT_ONCE = 64  # Streams that are routed between two looks at the time.


class Swap(NamedTuple):
    """Two ports to join, for the sake of a stream. Their former peers are joined to each other."""

    p: int
    q: int
    stream: int


SwapRanker = Callable[["Descent", Sequence[Swap]], Sequence[float]]
"""How promising each of the swaps is."""


def least_loaded(search: "Descent", swaps: Sequence[Swap]) -> list[float]:
    """The rule of thumb: give up the circuits that carry least."""
    load = {port: search.load(port) for swap in swaps for port in swap[:2]}
    return [-load[p] - load[q] for p, q, _ in swaps]


def matched(problem: Problem) -> list[Pair]:
    """The matching alone."""
    search = Descent(problem)
    return _first_allowed(problem, [search.matched(), search.origin])


def descend(problem: Problem, rank: SwapRanker = least_loaded, effort: float = 1.0) -> list[Pair]:
    """The best circuits found. Work is counted, so with time enough the answer does not depend on the machine."""
    given_s, search = problem.time_left_s(), Descent(problem)
    reserve_s = _RESERVE * (given_s - problem.time_left_s()) if given_s < math.inf else 0.0

    def time_up() -> bool:
        return problem.time_left_s() <= reserve_s

    if any(time_up() for _ in chain(search.start(), search.serve_jobs())):
        return _first_allowed(problem, [search.matched(), search.origin])
    served = search.wiring.pairs()
    if search.needs.any_path and all(search.wiring.links(*ends) for ends in chain(*search.direct.of_job)):
        # The MLU then turns on long detours, which streams do not take, and swaps were seen to raise it.
        return _first_allowed(problem, [served, search.origin])
    limit, failures = search.loads.work + effort * _WORK * math.sqrt(len(search.wiring.names)), 0
    while search.loads.work < limit and failures < effort * _PATIENCE and not time_up() and any(search.loads.hot):
        search.rebalance()
        swaps = search.swaps()
        gain = search.attempt(max(zip(rank(search, swaps), swaps, strict=True))[1]) if swaps else 0.0
        failures = 0 if gain > 0 else failures + 1
    return _first_allowed(problem, [search.wiring.pairs(), served, search.origin])


def _first_allowed(problem: Problem, answers: list[list[Pair]]) -> list[Pair]:
    return next(pairs for pairs in answers if pairs == answers[-1] or allowed(problem.topology, pairs))


class Descent:
    """A wiring with its traffic, which only ever changes for the better."""

    def __init__(self, problem: Problem) -> None:
        check_size(problem.topology.fabric)
        self.wiring = wiring = PortWiring(problem.topology)
        self.needs = needs_of(problem, wiring.link_mbps)
        self.direct = DirectCircuits(wiring, self.needs)
        if len(wiring.islands()) > 1:
            self.direct.make(self.direct.wanted)
            self.direct.fill(port for ports in wiring.uplinks for port in ports)
            wiring.keep()
        self.origin = wiring.pairs()
        """The present circuits, mended if they leave the fabric split."""
        self.loads = LinkLoads(wiring, self.needs)
        self.penalty = _LEAST_GAIN + math.log1p(problem.circuit_cost) * sum(self.needs.weights)
        self.tried: set[tuple[int, int]] = set()
        self._rng, self._cost = random.Random(0), math.inf

    def matched(self) -> list[Pair]:
        """The circuits if every pair were given what the matching has for it."""
        self.direct.make(self.direct.wanted)
        pairs = self.wiring.pairs()
        self.wiring.undo()
        return pairs

    def start(self) -> Iterator[None]:
        """Route all streams, with pauses. Those that have a direct link go first, and keep it."""
        streams = self.needs.streams
        order = sorted(range(len(streams)), key=lambda k: not self.wiring.links(streams[k].src, streams[k].dst))
        for first in range(0, len(order), _AT_ONCE):
            yield
            self.loads.reroute(order[first : first + _AT_ONCE])
        self.loads.promise()
        self._settle()

    def serve_jobs(self) -> Iterator[None]:
        """Offer each slowed job its direct circuits, with a pause before each."""
        loads, streams_of = self.loads, [list[int]() for _ in self.needs.weights]
        for number, stream in enumerate(self.needs.streams):
            streams_of[self.needs.phases[stream.phase].job].append(number)
        for job in 2 * sorted(range(len(streams_of)), key=lambda job: -loads.slowdowns[job] * self.needs.weights[job]):
            if loads.slowdowns[job]:
                yield
                self.direct.make(self.direct.of_job[job], self.load)
                if self.wiring.log:
                    self._settle(loads.reroute(loads.displaced().union(streams_of[job])))

    def load(self, port: int) -> float:
        """Of the circuit on this port, both ways."""
        far = self.wiring.peer[port]
        return 0.0 if far == FREE else self.loads.mean[port] + self.loads.mean[far]

    def rebalance(self) -> None:
        """Offer other paths to the streams on a bottleneck."""
        self._settle(self.loads.reroute(self._on_a_bottleneck()))

    def _on_a_bottleneck(self) -> list[int]:
        """The streams on one of the links that cost most, drawn at random."""
        loads, phases = self.loads, self.needs.phases
        if not (slowed := [phase for phase, hot in enumerate(loads.hot) if hot]):
            return []
        worth = [self.needs.weights[phases[p].job] * phases[p].share * (loads.stretch(p) - 1) for p in slowed]
        hot = loads.hot[self._rng.choices(slowed, worth)[0]]
        loads.work += len(slowed)
        return sorted(loads.users[max(self._rng.choices(list(hot), k=min(len(hot), 16)), key=hot.__getitem__)])

    def swaps(self) -> list[Swap]:
        """Untried swaps that would give a direct circuit to a stream on a bottleneck."""
        wiring, streams, users = self.wiring, self.needs.streams, self._on_a_bottleneck()
        return [
            Swap(p, q, number)
            for number in self._rng.sample(users, min(len(users), 3))
            for p in wiring.uplinks[streams[number].src]
            for q in wiring.uplinks[streams[number].dst]
            if wiring.can_join(p, q)
            and wiring.ahead(p) != streams[number].dst
            and wiring.ahead(q) != streams[number].src
            and (wiring.ahead(p) != wiring.ahead(q) or wiring.peer[p] == FREE)
            and (p, q) not in self.tried
        ]

    def attempt(self, swap: Swap, keep: bool = True) -> float:
        """What the swap gains. It is made if that is anything, unless `keep` is false."""
        wiring, loads = self.wiring, self.loads
        crowded = max(loads.paths[swap.stream], key=loads.mean.__getitem__)
        wiring.swap(swap.p, swap.q)
        removed = [(wiring.owner[p], wiring.owner[q]) for p, q, sign in wiring.log if sign < 0]
        whole = all(wiring.reaches(a, b) for a, b in removed)
        gain = self._settle(whole and loads.reroute(loads.displaced() | loads.users[crowded] | {swap.stream}), keep)
        if keep:
            self.tried.add((swap.p, swap.q))
            if gain > 0 and self._rng.random() < 0.1:
                self.tried.clear()
        return gain

    def _settle(self, sound: bool = True, keep: bool = True) -> float:
        """Keep the change under way if it gains, or else undo it. Returns its gain."""
        cost = self.loads.cost() + self.penalty * self.wiring.changes if sound else math.inf
        gain = self._cost - cost - 1e-9
        if gain > 0 and keep:
            self.loads.keep()
            self._cost = cost
        else:
            self.loads.undo()
            self.loads.cost()
        return gain
