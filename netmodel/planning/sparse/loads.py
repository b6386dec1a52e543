"""Streams on paths over a wiring, and how much they slow their jobs. A change costs only the links that it touches.

It follows `traffic.steps`: a phase lasts as long as its busiest link needs, and meets other jobs' mean load there.
"""

import math
from collections import defaultdict
from collections.abc import Iterable

from netmodel.planning.sparse.needs import Needs, RackStream
from netmodel.planning.sparse.ports import FREE, PortWiring

_POWER = 4
"""Of a norm of a phase's links. Unlike their maximum, it falls when one of several equal bottlenecks is eased."""
_CHOICES = 5  # Paths that a stream chooses among, as with `ksp`.
_DETOUR = 4  # Hops that a path may have more than the shortest.
_HOP = 0.1
_FULL = 1.001
_TOLERATED, _HARM = 0.1, 3.0
"""A job that becomes slower than it was by more than this counts so many times more. The controller would refuse."""

_Ports = tuple[int, ...]


class LinkLoads:
    def __init__(self, wiring: PortWiring, needs: Needs) -> None:
        self.wiring, self.needs = wiring, needs
        self.paths: list[_Ports] = [() for _ in needs.streams]
        self.users: list[set[int]] = [set() for _ in wiring.peer]
        """The streams that leave by each port."""
        self.mean = [0.0] * len(wiring.peer)
        """The utilization of each port over time, if all jobs ran at their best."""
        self.hot: list[dict[int, float]] = [{} for _ in needs.phases]
        """For each phase, the ports that slow it, and by what factor."""
        self.slowdowns = [0.0] * len(needs.weights)
        """The logarithm of each job's step over its best, smoothed."""
        self.work = 0
        """Ports looked at so far: a measure of time that does not depend on the machine."""
        self.phases_of: list[list[int]] = [[] for _ in needs.weights]
        for number, phase in enumerate(needs.phases):
            self.phases_of[phase.job].append(number)
        self._by_phase: list[dict[int, float]] = [defaultdict(float) for _ in wiring.peer]
        self._by_job: list[dict[int, float]] = [defaultdict(float) for _ in wiring.peer]
        self._excess = [0.0] * len(needs.phases)
        self._limits = [math.inf] * len(needs.weights)
        self._cost = 0.0
        self._touched: set[int] = set()
        self._before: dict[int, _Ports] = {}

    def reroute(self, streams: Iterable[int]) -> bool:
        """Take the streams off their paths and give each, the largest first, its best. False if one has none."""
        found = True
        for number in (numbers := sorted(streams)):
            self._before.setdefault(number, self.paths[number])
            self.move(number, ())
        for number in numbers:
            self.move(number, self._best_path(self.needs.streams[number]))
            found &= bool(self.paths[number]) or not self._before[number]
        return found

    def displaced(self) -> set[int]:
        """The streams on circuits that the wiring has lost."""
        return {number for p, q, _ in self.wiring.log for port in (p, q) for number in self.users[port]}

    def keep(self) -> None:
        self.wiring.keep()
        self._before.clear()

    def undo(self) -> None:
        """Go back to the circuits and paths of the last `keep`."""
        self.wiring.undo()
        for number, path in self._before.items():
            self.move(number, path)
        self._before.clear()

    def promise(self) -> None:
        """From now on, count it as harm if a job becomes clearly slower than it is."""
        self.cost()
        self._limits = [slowdown + _TOLERATED for slowdown in self.slowdowns]

    def cost(self) -> float:
        """The jobs' slowdowns, summed by their weights."""
        phases, jobs = self.needs.phases, set()
        for port in self._touched:
            by_phase, by_job = self._by_phase[port], self._by_job[port]
            for phase, own in list(by_phase.items()):
                job, hot = phases[phase].job, self.hot[phase]
                used = own + self.mean[port] - by_job[job] if own > 1e-9 else 0.0
                if used > _FULL or port in hot:
                    jobs.add(job)
                    self._excess[phase] += (used**_POWER if used > _FULL else 1.0) - hot.pop(port, 1.0) ** _POWER
                    if used > _FULL:
                        hot[port] = used
                if not used:
                    del by_phase[phase]
        self.work += 2 * len(self._touched)
        self._touched.clear()
        for job in jobs:
            self._cost -= self._charge(job)
            self.slowdowns[job] = math.log1p(sum(phases[p].share * (self.stretch(p) - 1) for p in self.phases_of[job]))
            self._cost += self._charge(job)
        return self._cost

    def stretch(self, phase: int) -> float:
        """By what factor the phase is slowed: between that of its busiest link and the norm of all."""
        if not (hot := self.hot[phase]):
            return 1.0
        self.work += len(hot) // 16
        return math.sqrt(max(hot.values()) * (1 + max(self._excess[phase], 0.0)) ** (1 / _POWER))

    def _charge(self, job: int) -> float:
        slowdown = self.slowdowns[job]
        return self.needs.weights[job] * (slowdown + _HARM * max(slowdown - self._limits[job], 0.0))

    def move(self, number: int, path: _Ports) -> None:
        _, _, mbps, phase, _ = self.needs.streams[number]
        (job, share), rate_mbps = self.needs.phases[phase], self.wiring.rate_mbps
        for ports, amount, note in ((self.paths[number], -mbps, set.remove), (path, mbps, set.add)):
            for port in ports:
                used = amount / rate_mbps[port]
                self._by_phase[port][phase] += used
                self._by_job[port][job] += share * used
                self.mean[port] += share * used
                note(self.users[port], number)
            self._touched.update(ports)
            self.work += 2 + len(ports)
        self.paths[number] = path

    def _best_path(self, stream: RackStream) -> _Ports:
        """The least crowded of a few short paths, by a breadth-first search from both ends. Empty if there is none."""
        src, dst, mbps, phase, hashed = stream
        job, wiring = self.needs.phases[phase].job, self.wiring
        owner, peer, ports, rate_mbps = wiring.owner, wiring.peer, wiring.ports, wiring.rate_mbps
        mean, by_phase, by_job = self.mean, self._by_phase, self._by_job
        frontiers: list[dict[int, tuple[float, _Ports]]] = [{src: (0.0, ())}, {dst: (0.0, ())}]
        best: _Ports = ()
        seen, least = {src, dst}, math.inf
        choices, length, longest = 0, 0, len(ports)
        idle = _HOP + (mbps / wiring.link_mbps) ** _POWER
        while length < longest and choices < _CHOICES and least > (length + 1) * idle and all(frontiers):
            backward = len(frontiers[1]) < len(frontiers[0])
            opposite, reached = frontiers[not backward], dict[int, tuple[float, _Ports]]()
            for here, (cost, path) in frontiers[backward].items():
                for port in ports[here]:
                    if (far := peer[port]) == FREE or ((there := owner[far]) in seen and there not in opposite):
                        continue
                    link = far if backward else port
                    used = mbps / rate_mbps[link]
                    if mean[link] > 1e-9:
                        used += by_phase[link].get(phase, 0.0) + mean[link] - by_job[link].get(job, 0.0)
                    total = cost + _HOP + used**_POWER
                    if there in opposite:
                        choices += 1
                        if total + opposite[there][0] < least:
                            least, best = total + opposite[there][0], (*path, link, *opposite[there][1])
                    elif there not in reached or total < reached[there][0]:
                        reached[there] = total, (*path, link)
                self.work += len(ports[here])
            seen.update(reached)
            frontiers[backward], length = reached, length + 1
            if best:
                longest = min(longest, max(length, 2) if hashed else length + _DETOUR)
        return best
