"""Cutting a change of circuits into stages.

A stage removes the one or two circuits that stand in the way of a new one, and makes every new circuit whose
ports are then free. Any connected staging can be cut this fine, so only the order is left to search for.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from netmodel.fabric.model import Circuit, Port
from netmodel.fabric.topology import Topology

MAX_DEAD_ENDS = 300
"""The search for a connected order gives up after this many. With three uplinks it rarely meets one."""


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


def stage(topology: Topology, target: frozenset[Circuit]) -> Staging:
    """The stages that lead from the topology's circuits to exactly the target's.

    Where no order keeps the fabric connected, everything moves at once: the gap is then one switching time.
    """
    remove, add = sorted(topology.circuits - target), sorted(target - topology.circuits)
    if not remove and not add:
        return Staging((), True)
    after = topology.rewired(target)
    stages = _Order(topology, remove, add).find() if keeps_together(topology, after) else None
    if stages is None:
        return Staging((Stage(tuple(remove), tuple(add)),), False)
    return Staging(stages, keeps_together(after, topology))


def keeps_together(before: Topology, after: Topology) -> bool:
    """Whether all ToRs that can reach each other before still can after."""
    return all(any(island <= other for other in after.islands) for island in before.islands)


class _Order:
    """A depth-first search over what has been removed so far, trying the gentlest next stage first."""

    def __init__(self, topology: Topology, remove: list[Circuit], add: list[Circuit]) -> None:
        self.topology = topology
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
                if not stages or len(dead_ends) > MAX_DEAD_ENDS:
                    return None
                self._undo(stages.pop())
            elif not dead_ends or frozenset(self.waiting).difference(step.add) not in dead_ends:
                self._apply(step)
                stages.append(step)
                options.append(self._next_stages())
        return (*stages, Stage(tuple(sorted(self.standing)), ())) if self.standing else tuple(stages)

    def _next_stages(self) -> Iterator[Stage]:
        blocked = {new: self.blockers[new] & self.standing for new in self.waiting}
        for remove in sorted({tuple(sorted(old)) for old in blocked.values()}, key=self._harm):
            if self._survives(remove):
                gone = frozenset(remove)
                yield Stage(remove, tuple(sorted(new for new, old in blocked.items() if old <= gone)))

    def _harm(self, remove: tuple[Circuit, ...]) -> tuple[float, float, tuple[Circuit, ...]]:
        """The capacity that goes dark, and then how little the worst-hit switch is left with."""
        lost: dict[str, float] = defaultdict(float)
        for circuit in self._lit(remove):
            for end in circuit:
                lost[end.node] += self.topology.fabric.rate_mbps[end]
        least_left = min((self.capacity_mbps[node] - mbps for node, mbps in lost.items()), default=0.0)
        return sum(lost.values()), -least_left, remove

    def _survives(self, remove: tuple[Circuit, ...]) -> bool:
        """Whether, without these circuits, all ToRs that could reach each other at the start still can."""
        self._switch(remove, -1)
        whole = all(island <= self._reach(min(island)) for island in self.topology.islands)
        self._switch(remove, 1)
        return whole

    def _reach(self, start: str) -> set[str]:
        seen, queue = {start}, [start]
        while queue:
            for there, count in self.links[queue.pop()].items():
                if count and there not in seen:
                    seen.add(there)
                    queue.append(there)
        return seen

    def _apply(self, step: Stage) -> None:
        self.standing.difference_update(step.remove)
        self.waiting.difference_update(step.add)
        self._switch(step.remove, -1)
        self._switch(step.add, 1)

    def _undo(self, step: Stage) -> None:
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
        self.capacity_mbps[port.node] += sign * self.topology.fabric.rate_mbps[port]
