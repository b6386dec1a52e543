"""The incremental evaluator: what each phase puts on each link, and what that costs the jobs.

A link's stretch for a phase is the phase's own load and the other jobs' mean load, over the link's room. A phase lasts
as long as its largest stretch. Searches take a norm in place of that maximum, since a norm falls when one of several
equal bottlenecks is eased. The cost is the sum of the logarithms of the jobs' slowdowns.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence, Set

from netmodel.steps.demand import DemandJob, Phase, Rates
from netmodel.traffic.sharing import STARVED

_FULL = 1 + 1e-6
_STEADY_POWER = 3.0  # Low, since the demand of steady flows is an estimate.


class LinkLoads:
    def __init__(self, jobs: Sequence[DemandJob], phases: Sequence[Phase], capacity_mbps: Sequence[float]) -> None:
        self.jobs, self.phases, self.capacity_mbps = jobs, phases, capacity_mbps
        self.total_mbps = [0.0] * len(capacity_mbps)
        """On each link, as if all phases were at once."""
        self.hot: list[dict[int, float]] = [{} for _ in phases]
        """For each phase, the links that stretch it. Up to date after `cost`, as are `slowdowns`."""
        self.slowdowns = [1.0] * len(jobs)
        self.work = 0
        """A count of steps, by which searches are bounded in the same way on every machine."""
        self._mbps: list[dict[int, float]] = [{} for _ in capacity_mbps]
        self._stretches: list[dict[int, float]] = [{} for _ in capacity_mbps]
        self._jobs_on: list[set[int]] = [set() for _ in capacity_mbps]
        self._stale_links: set[int] = set()
        self._stale_jobs = set(range(len(jobs)))
        self._fixed = {number for number, phase in enumerate(phases) if jobs[phase.job].kind == "fixed"}
        self._phases_of: list[list[int]] = [[] for _ in jobs]
        for number, phase in enumerate(phases):
            self._phases_of[phase.job].append(number)
        self._power, self._costs = [_STEADY_POWER] * len(jobs), [0.0] * len(jobs)
        self._scales = [(1.0, 1.0, 1.0)] * len(phases)

    def sharpen(self, jobs: Iterable[int], power: float) -> None:
        """Under a low power of the norm, short paths win. A high one sees little but the bottleneck."""
        for job in jobs:
            self._power[job] = power
            self._stale_jobs.add(job)

    def add(self, links: Iterable[int], rates: Rates, times: float = 1.0) -> None:
        for link in links:
            load = self._mbps[link]
            before = len(load)
            for phase, mbps in rates:
                load[phase] = after = load.get(phase, 0.0) + times * mbps
                if after < 1e-9 * mbps:
                    del load[phase]
            if len(load) != before:
                self._jobs_on[link] = {self.phases[phase].job for phase in load}
            self.total_mbps[link] = sum(load.values())
            self._stale_links.add(link)
            self.work += 1 + len(rates) // 2

    def price(self, link: int, rates: Rates, jobs: Set[int]) -> float:
        """What these rates of these jobs would add to the cost there, on the scales of the last `cost`."""
        load, capacity, price = self._mbps[link], self.capacity_mbps[link], 0.0
        if len(jobs) == 1 and self._jobs_on[link] <= jobs:  # The usual case, in which only their own phases change.
            self.work += len(rates)
            for phase, mbps in rates:
                if (after := ((held := load.get(phase, 0.0)) + mbps) / capacity) > _FULL:
                    worth, power, norm = self._scales[phase]
                    price += worth * math.log1p((after**power - max(held / capacity, 1.0) ** power) / norm)
            return price
        before, load = self.stretches(link), load.copy()
        for phase, mbps in rates:
            load[phase] = load.get(phase, 0.0) + mbps
        for phase, stretch in self._stretches_under(link, load).items():
            worth, power, norm = self._scales[phase]
            price += worth * math.log1p(max(stretch**power - before.get(phase, 1.0) ** power, 0.0) / norm)
        return price

    def overfull(self, link: int) -> bool:
        """Whether the link may slow any phase. It is quicker than `stretches`."""
        return self.total_mbps[link] > _FULL * self.capacity_mbps[link]

    def stretches(self, link: int) -> dict[int, float]:
        """Of the phases that the link slows."""
        if link in self._stale_links:
            self._stale_links.remove(link)
            old, new = self._stretches[link], self._stretches_under(link, self._mbps[link])
            self._stretches[link] = new
            for phase in old:
                del self.hot[phase][link]
                self._stale_jobs.add(self.phases[phase].job)
            for phase, stretch in new.items():
                self.hot[phase][link] = stretch
                self._stale_jobs.add(self.phases[phase].job)
        return self._stretches[link]

    def means_mbps(self, link: int) -> tuple[float, float]:
        """Of the link's fixed-rate traffic, and of its elastic traffic."""
        means = [0.0, 0.0]
        for phase, mbps in self._mbps[link].items():
            means[phase not in self._fixed] += mbps * self.phases[phase].share
        return means[0], means[1]

    def cost(self) -> float:
        """It looks only at the links and jobs that have changed."""
        for link in list(self._stale_links):
            self.stretches(link)
        while self._stale_jobs:
            self._rescale(self._stale_jobs.pop())
        return math.fsum(self._costs)

    def _rescale(self, job: int) -> None:
        power, weight, phases = self._power[job], self.jobs[job].weight, self._phases_of[job]
        norms = [1 + sum([stretch**power - 1 for stretch in self.hot[phase].values()]) for phase in phases]
        shares = [self.phases[phase].share for phase in phases]
        times = [share * norm ** (1 / power) for share, norm in zip(shares, norms, strict=True)]
        slack = self.jobs[job].slack
        step = 1 + max(sum(times) - sum(shares) - slack, 0.0)
        for phase, time, norm in zip(phases, times, norms, strict=True):
            self._scales[phase] = weight * time / step / power, power, norm
            self.work += 1 + len(self.hot[phase]) // 16
        self._costs[job] = weight * math.log(step)
        delay = sum(self.phases[phase].share * (max(self.hot[phase].values(), default=1) - 1) for phase in phases)
        self.slowdowns[job] = 1 + max(delay - slack, 0.0)

    def _stretches_under(self, link: int, load: dict[int, float]) -> dict[int, float]:
        """Fixed-rate traffic takes its room first, and is slowed only by its like."""
        capacity = self.capacity_mbps[link]
        self.work += 2 + len(load)
        if sum(load.values()) <= capacity * _FULL:
            return {}
        means: dict[int, float] = defaultdict(float)
        fixed = 0.0
        for phase, mbps in load.items():
            if phase in self._fixed:
                fixed += mbps
            else:
                job, share = self.phases[phase]
                means[job] += mbps * share
        mean, room = sum(means.values()), max(capacity - fixed, STARVED * capacity)
        found = {}
        for phase, mbps in load.items():
            stretch = fixed / capacity if phase in self._fixed else (mbps + mean - means[self.phases[phase].job]) / room
            if stretch > _FULL:
                found[phase] = stretch
        return found
