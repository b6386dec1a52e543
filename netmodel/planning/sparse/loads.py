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
_HOP = 0.5
_IDLE, _FULL = 1e-9, 1.001
_TOLERATED, _HARM = 0.1, 3.0
"""A job that becomes slower than it was by more than this counts so many times more. The controller would refuse."""

_Ports = tuple[int, ...]
_Label = tuple[float, _Ports, int]  # Of a switch: the cost of the best way to it, that way, and how many are as short.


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
        self.prices = [needs.weights[job] * share for job, share in needs.phases]
        """How much the cost rises with each phase's excess."""
        self._changed: set[int] = set()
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
        for phase in (phase for job in self._changed for phase in self.phases_of[job]):
            job, share = self.needs.phases[phase]
            part = share * self.stretch(phase) / math.exp(self.slowdowns[job])
            self.prices[phase] = self.needs.weights[job] * part / (1 + self._excess[phase])
        self._changed.clear()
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
                used = own + self.mean[port] - by_job[job] if own > _IDLE else 0.0
                if used > _FULL or port in hot:
                    jobs.add(job)
                    self._excess[phase] += (used**_POWER if used > _FULL else 1.0) - hot.pop(port, 1.0) ** _POWER
                    if used > _FULL:
                        hot[port] = used
                if not used:
                    del by_phase[phase]
        self.work += 2 * len(self._touched)
        self._touched.clear()
        self._changed |= jobs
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
        """The cheapest of the paths that the router would offer, by a breadth-first search from both ends."""
        owner, peer, ports, added = self.wiring.owner, self.wiring.peer, self.wiring.ports, self._added
        frontiers: list[dict[int, _Label]] = [{end: (0.0, (), 1)} for end in (stream.src, stream.dst)]
        best: _Ports = ()
        seen, least, choices, length, longest = {stream.src, stream.dst}, math.inf, 0, 0, len(ports)
        idle = _HOP + (stream.mbps / self.wiring.link_mbps) ** _POWER
        while length < longest and choices < _CHOICES and least > (length + 1) * idle and all(frontiers):
            backward = len(frontiers[1]) < len(frontiers[0])
            opposite, reached, shorter = frontiers[not backward], dict[int, _Label](), best
            for here, (cost, path, count) in frontiers[backward].items():
                for port in ports[here]:
                    if (far := peer[port]) == FREE or ((there := owner[far]) in seen and there not in opposite):
                        continue
                    total = cost + added(stream, link := far if backward else port)
                    if there in opposite:
                        rest_cost, rest, rest_count = opposite[there]
                        choices += count * rest_count
                        least, best = min((least, best), (total + rest_cost, (*path, link, *rest)))
                    elif known := reached.get(there):
                        reached[there] = *min(known[:2], (total, (*path, link))), known[2] + count
                    else:
                        reached[there] = total, (*path, link), count
                self.work += 2 * len(ports[here])
            if shorter and choices > _CHOICES and not self.needs.any_path:
                return shorter  # `ksp` would offer only some of the paths of this length.
            seen.update(reached)
            frontiers[backward], length = reached, length + 1
            if best:
                longest = min(longest, max(length, 2) if stream.hashed else length + _DETOUR)
        return best

    def _added(self, stream: RackStream, port: int) -> float:
        """What the stream would add to the cost by taking this link, for its own phase and for other jobs'."""
        used, mean = stream.mbps / self.wiring.rate_mbps[port], self.mean[port]
        if mean < _IDLE:
            return _HOP + used**_POWER
        by_phase, by_job, (job, share) = self._by_phase[port], self._by_job[port], self.needs.phases[stream.phase]
        own, met = by_phase.get(stream.phase, 0.0), mean - by_job.get(job, 0.0)
        added = _HOP + (own + met + used) ** _POWER - ((own + met) ** _POWER if own > _IDLE else 0.0)
        for phase, theirs in by_phase.items() if met > _IDLE else ():
            if theirs > _IDLE and (rival := self.needs.phases[phase].job) != job:
                theirs += mean - by_job[rival]
                worth = self.prices[phase] / self.prices[stream.phase]
                added += worth * ((theirs + share * used) ** _POWER - theirs**_POWER)
        return added
