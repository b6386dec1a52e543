"""Cutting a change of circuits into stages.

A stage removes circuits that stand in the way of new ones, and makes every new circuit whose ports are then free.
Each can take seconds, so it removes as many as leave the fabric connected, and leave room for traffic of fixed rates.
Where that leads nowhere, stages remove one or two circuits. Any connected staging can be cut that fine.

The stages are then evened out, if that takes no more of them. A fabric that is barely connected has long paths and
little bandwidth, and its switches need many rounds to change their routes in a safe order.
"""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain

from netmodel.fabric.model import Circuit, Port
from netmodel.fabric.topology import Topology
from netmodel.planning.detours import FixedLoad

MAX_DEAD_ENDS = 300
"""The search for a connected order gives up after this many. With three uplinks it rarely meets one."""

_MAX_DEAD_ENDS_WITH_LOAD = 30


@dataclass(frozen=True)
class Stage:
    """One move of the mirrors. While it lasts, neither the removed nor the added circuits carry traffic."""

    remove: tuple[Circuit, ...]
    add: tuple[Circuit, ...]


@dataclass(frozen=True)
class Staging:
    stages: tuple[Stage, ...]
    hitless: bool
    """Whether the fabric stays connected throughout. ToRs that are cut off before and after do not count."""
    overloads: bool = False
    """Whether traffic of fixed rates that fits now will not fit during some stage."""


def stage(topology: Topology, target: frozenset[Circuit], load: FixedLoad | None = None) -> Staging:
    """The stages that lead from the topology's circuits to exactly the target's.

    Where no order keeps the fabric connected, everything moves at once: the gap is then one switching time.
    """
    remove, add = sorted(topology.circuits - target), sorted(target - topology.circuits)
    if not remove and not add:
        return Staging((), True)
    after = topology.rewired(target)
    searches = [(load, True)] * bool(load) + [(None, True), (None, False)]
    for respected, bold in searches if keeps_together(topology, after) else ():
        if stages := _Order(topology, remove, add, respected, len(remove) if bold else 0).find():
            if bold:
                stages = _evened(stages, partial(_Order, topology, remove, add, respected))
            return Staging(stages, keeps_together(after, topology), respected is not load)
    return Staging((Stage(tuple(remove), tuple(add)),), False)


def _evened(stages: tuple[Stage, ...], search: Callable[[int], "_Order"]) -> tuple[Stage, ...]:
    """No more stages, with a smaller largest one. Equal ones are tried first, and then the size halfway there."""
    sizes = [len(one.remove) for one in stages]
    even = math.ceil(sum(sizes) / len(sizes)) + 1
    for most in sorted({even, (even + max(sizes)) // 2}):
        if most < max(sizes) and (found := search(most).find()) and len(found) <= len(stages):
            return found
    return stages


def keeps_together(before: Topology, after: Topology) -> bool:
    """Whether all ToRs that can reach each other before still can after."""
    return all(any(island <= other for other in after.islands) for island in before.islands)


class _Order:
    """A depth-first search over what has been removed so far. It first tries the largest next stage, up to `most`."""

    def __init__(
        self, topology: Topology, remove: list[Circuit], add: list[Circuit], load: FixedLoad | None, most: int
    ) -> None:
        self.topology, self.most = topology, most
        self.circuits, self.loads = set(topology.circuits), [load]
        holder = {end: circuit for circuit in remove for end in circuit}
        self.blockers = {new: frozenset(holder[end] for end in new if end in holder) for new in add}
        self.standing, self.waiting = set(remove), set(add)
        self.links: dict[str, Counter[str]] = defaultdict(Counter)
        self.capacity_mbps: dict[str, float] = defaultdict(float)
        for ports in topology.neighbours.values():
            for port, there in ports:
                self._count(port, there, 1)

    def find(self) -> tuple[Stage, ...] | None:
        stages: list[Stage] = []
        options = [self._next_stages()]
        dead_ends: set[frozenset[Circuit]] = set()
        while self.waiting:
            step = next(options[-1], None)
            if step is None:
                dead_ends.add(frozenset(self.waiting))
                options.pop()
                if not stages or len(dead_ends) > (_MAX_DEAD_ENDS_WITH_LOAD if self.loads[0] else MAX_DEAD_ENDS):
                    return None
                self._undo(stages.pop())
            elif not dead_ends or frozenset(self.waiting).difference(step.add) not in dead_ends:
                self._apply(step)
                stages.append(step)
                options.append(self._next_stages())
        return (*stages, Stage(tuple(sorted(self.standing)), ())) if self.standing else tuple(stages)

    def _next_stages(self) -> Iterator[Stage]:
        blocked = {new: self.blockers[new] & self.standing for new in sorted(self.waiting)}

        def removing(gone: Iterable[Circuit]) -> Stage:
            gone = frozenset(gone)
            return Stage(tuple(sorted(gone)), tuple(new for new, old in blocked.items() if old <= gone))

        if self.most and (largest := removing(self._largest(blocked.values()))).add:
            yield largest
        for remove in sorted({tuple(sorted(old)) for old in blocked.values()}, key=self._harm):
            if self._survives(remove) and self._has_room(remove):
                yield removing(remove)

    def _largest(self, blockers: Collection[frozenset[Circuit]]) -> frozenset[Circuit]:
        """Asking for room is slow, so it is first asked for all that could go."""
        gone = self._most(blockers, lambda dark: True)
        return gone if self._has_room(gone) else self._most(blockers, self._has_room)

    def _most(
        self, blockers: Iterable[frozenset[Circuit]], has_room: Callable[[Iterable[Circuit]], bool]
    ) -> frozenset[Circuit]:
        """As many circuits as can be dark together. Each next new circuit is the one that needs the fewest more."""
        gone, left = set[Circuit](), dict(enumerate(dict.fromkeys(blockers)))
        sharing = defaultdict(list)
        for number, old in left.items():
            for circuit in old:
                sharing[circuit].append(number)
        queue = sorted((len(old), number) for number, old in left.items())
        while queue:
            more = left.pop(heapq.heappop(queue)[1], frozenset()) - gone
            if 0 < len(more) <= self.most - len(gone) and self._survives(more) and has_room(chain(gone, more)):
                self._switch(more, -1)
                gone |= more
                for number in {number for circuit in more for number in sharing[circuit] if number in left}:
                    heapq.heappush(queue, (len(left[number] - gone), number))
        self._switch(gone, 1)
        return frozenset(gone)

    def _detoured(self, dark: Iterable[Circuit]) -> FixedLoad | None:
        load = self.loads[-1]
        return load and load.around(self.topology.rewired(self.circuits.difference(dark)))

    def _has_room(self, dark: Iterable[Circuit]) -> bool:
        return not self.loads[0] or self._detoured(dark) is not None

    def _harm(self, remove: tuple[Circuit, ...]) -> tuple[float, float, tuple[Circuit, ...]]:
        """The capacity that goes dark, and then how little the worst-hit switch is left with."""
        lost: dict[str, float] = defaultdict(float)
        for circuit in self._lit(remove):
            for end in circuit:
                lost[end.node] += self.topology.fabric.rate_mbps[end]
        least_left = min((self.capacity_mbps[node] - mbps for node, mbps in lost.items()), default=0.0)
        return sum(lost.values()), -least_left, remove

    def _survives(self, remove: Collection[Circuit]) -> bool:
        """Whether, without these circuits, all ToRs that could reach each other at the start still can."""
        self._switch(remove, -1)
        islands = self.topology.islands
        parts = [part for circuit in self._lit(remove) if (part := self._cut_off(*circuit.pair))]
        whole = not parts or (
            all(island.isdisjoint(part) or island <= part for part in parts for island in islands)
            and all(island <= self._reach(min(island)) for island in islands)
        )
        self._switch(remove, 1)
        return whole

    def _cut_off(self, a: str, b: str) -> set[str]:
        """All that one of the switches can reach, if that is without the other. It searches from both ends."""
        (near, frontier), (far, other) = ({a}, {a}), ({b}, {b})
        while frontier := {there for here in frontier for there in self.links[here]} - near:
            if not frontier.isdisjoint(far):
                return set()
            near |= frontier
            if len(near) > len(far):
                near, frontier, far, other = far, other, near, frontier
        return near

    def _reach(self, start: str) -> set[str]:
        seen, frontier = {start}, {start}
        while frontier := {there for here in frontier for there in self.links[here]} - seen:
            seen |= frontier
        return seen

    def _apply(self, step: Stage) -> None:
        self.loads.append(self._detoured(step.remove))
        self.circuits.symmetric_difference_update(step.remove + step.add)
        self.standing.difference_update(step.remove)
        self.waiting.difference_update(step.add)
        self._switch(step.remove, -1)
        self._switch(step.add, 1)

    def _undo(self, step: Stage) -> None:
        self.loads.pop()
        self.circuits.symmetric_difference_update(step.remove + step.add)
        self.standing.update(step.remove)
        self.waiting.update(step.add)
        self._switch(step.remove, 1)
        self._switch(step.add, -1)

    def _lit(self, circuits: Iterable[Circuit]) -> list[Circuit]:
        return [circuit for circuit in circuits if self.topology.down.isdisjoint(circuit)]

    def _switch(self, circuits: Iterable[Circuit], sign: int) -> None:
        for a, b in self._lit(circuits):
            self._count(a, b.node, sign)
            self._count(b, a.node, sign)

    def _count(self, port: Port, there: str, sign: int) -> None:
        self.links[port.node][there] += sign
        if not self.links[port.node][there]:
            del self.links[port.node][there]
        self.capacity_mbps[port.node] += sign * self.topology.fabric.rate_mbps[port]
