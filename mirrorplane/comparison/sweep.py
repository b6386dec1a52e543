"""Each job on each design, and the cheapest design of each kind on which all jobs run at nearly full speed."""

import itertools
import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from mirrorplane.comparison.cluster import GpuCluster
from mirrorplane.comparison.designs import FabricDesign, OwnDesign, series
from mirrorplane.comparison.traffic import JobTraffic, TorPhase
from mirrorplane.experiments.costs import Prices
from netmodel.errors import InputError
from netmodel.fabric.model import Fabric
from netmodel.formats.job_file import SourcedJob

FORMAT = 1
MAX_JOBS = 32

NEARLY_FULL_SPEED = 1.05
"""A step over its step on a perfect network."""

_AT_THE_BOUND = 1.002  # Of a step. No other wiring is tried for less.
_MANY_TORS, _FAR_OFF = 64, 1.15  # Nor is one on a large fabric that cannot come nearer to a perfect network than this.


class Conditions(NamedTuple):
    whole_racks: bool = True
    flexible: bool = True


@dataclass(frozen=True)
class PricedDesign:
    """A design with its price, and what the jobs get on it."""

    design: FabricDesign
    cost: float
    watts: float | None
    phases_s: dict[str, list[float]]
    steps_s: dict[str, float]
    slowdown: float
    """Of the job that loses most."""

    @property
    def suffices(self) -> bool:
        return self.slowdown <= NEARLY_FULL_SPEED


class WhatIf(NamedTuple):
    conditions: Conditions
    chosen: PricedDesign
    """The main answer's design, under these conditions."""
    cheapest: PricedDesign
    optical: PricedDesign | None


@dataclass(frozen=True)
class Comparison:
    cluster: GpuCluster
    prices: Prices
    sources: dict[str, SourcedJob]
    jobs: dict[str, JobTraffic]
    offers: list[PricedDesign]
    what_ifs: list[WhatIf]

    @property
    def perfect_steps_s(self) -> dict[str, float]:
        return {name: job.step_s(job.nics_s) for name, job in self.jobs.items()}

    def to_json(self) -> dict[str, Any]:
        fabrics = [
            {
                "name": offer.design.name,
                "kind": offer.design.kind,
                "uplinks": offer.design.uplinks,
                "cost": offer.cost,
                "watts": offer.watts,
                **offer.design.parts._asdict(),
                "jobs": offer.steps_s,
            }
            for offer in self.offers
        ]
        return {
            "format": FORMAT,
            "cluster": self.cluster.model_dump(),
            "prices": self.prices.model_dump(),
            "perfect_steps_s": self.perfect_steps_s,
            "cheapest": choice(self.offers).design.name,
            "fabrics": fabrics,
        }


def cheapest(offers: Sequence[PricedDesign]) -> PricedDesign | None:
    """Of those that suffice."""
    return min((each for each in offers if each.suffices), key=lambda each: (each.cost, each.slowdown), default=None)


def choice(offers: Sequence[PricedDesign]) -> PricedDesign:
    """A leaf-spine with as many uplinks as NICs is a perfect network, so there always is one."""
    found = cheapest(offers)
    assert found
    return found


def compare(
    sources: Sequence[SourcedJob],
    cluster: GpuCluster,
    prices: Prices,
    own_fabrics: Sequence[Fabric] = (),
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> Comparison:
    named = _named(sources)
    all_series = list(series(cluster))
    for fabric in own_fabrics:
        all_series.append([OwnDesign.of(fabric, cluster)])
    jobs = {}
    for name, source in named.items():
        try:
            jobs[name] = JobTraffic(source.announcement, cluster)
        except InputError as error:
            raise InputError(f"job {name}: {error}") from None
    others = [Conditions(flexible=False)] * any(job.flexible for job in jobs.values()) + [Conditions(whole_racks=False)]
    swept = [design for designs in all_series for design in designs if _is_swept(design, designs)]
    total, turns = len(swept) + len(all_series) * (1 + len(others)), itertools.count(1)

    def advance() -> None:
        progress(next(turns), total)

    main = _Sweep(jobs, prices, Conditions())
    for design in swept:
        main.offer(design)
        advance()
    found = []
    for designs in all_series:
        found.append(main.fewest_uplinks(designs))
        advance()
    offers = _worth_listing([main.offer(design) for design in dict.fromkeys([*swept, *filter(None, found)])])
    chosen = choice(offers).design
    what_ifs = [_Sweep(jobs, prices, conditions).what_if(all_series, chosen, advance) for conditions in others]
    return Comparison(cluster, prices, named, jobs, offers, what_ifs)


def _named(sources: Sequence[SourcedJob]) -> dict[str, SourcedJob]:
    if not 1 <= len(sources) <= MAX_JOBS:
        raise InputError(f"give 1 to {MAX_JOBS} jobs, not {len(sources)}")
    named: dict[str, SourcedJob] = {}
    for source in sources:
        name = source.announcement.name
        numbered = (f"{name} ({number})" for number in range(2, MAX_JOBS + 2))
        named[next(each for each in (name, *numbered) if each not in named)] = source
    return named


def _is_swept(design: FabricDesign, designs: Sequence[FabricDesign]) -> bool:
    """The powers of two, half as many again, and the ends."""
    odd_part = design.uplinks // (design.uplinks & -design.uplinks)
    return odd_part <= 3 or design in (designs[0], designs[-1])


def _worth_listing(offers: Sequence[PricedDesign]) -> list[PricedDesign]:
    """An oversubscribed core is listed only where no other design of its kind is as cheap and as fast."""

    def is_beaten(offer: PricedDesign) -> bool:
        rivals = (other for other in offers if other.design.kind == offer.design.kind and other.cost < offer.cost)
        return any(other.slowdown <= offer.slowdown for other in rivals)

    kinds = list(dict.fromkeys(offer.design.kind for offer in offers))
    kept = [offer for offer in offers if getattr(offer.design, "taper", 1) == 1 or not is_beaten(offer)]
    return sorted(kept, key=lambda offer: (kinds.index(offer.design.kind), offer.cost))


class _Sweep:
    def __init__(self, jobs: dict[str, JobTraffic], prices: Prices, conditions: Conditions) -> None:
        self._jobs, self._prices, self._conditions = jobs, prices, conditions
        self._traffic: dict[tuple[str, object], list[TorPhase]] = {}
        self._phases_s: dict[tuple[str, FabricDesign], list[float]] = {}

    def offer(self, design: FabricDesign) -> PricedDesign:
        phases_s = {name: self._job_phases_s(name, design) for name in self._jobs}
        steps_s = {name: self._jobs[name].step_s(own) for name, own in phases_s.items()}
        slowdown = max(self._slowdown(name, own) for name, own in phases_s.items())
        parts = design.parts
        return PricedDesign(design, self._prices.cost(parts), self._prices.watts(parts), phases_s, steps_s, slowdown)

    def fewest_uplinks(self, designs: Sequence[FabricDesign]) -> FabricDesign | None:
        """With which all jobs run at nearly full speed."""
        first = bisect_left(designs, True, key=self._might_suffice)
        if not designs[first:] or not self._suffices(designs[-1]):
            return None
        return designs[bisect_left(designs, True, first, len(designs) - 1, key=self._suffices)]

    def what_if(
        self, all_series: Sequence[list[FabricDesign]], chosen: FabricDesign, advance: Callable[[], None]
    ) -> WhatIf:
        """It looks only at designs that could be the cheapest of all, or the cheapest optical one."""
        offers: list[PricedDesign] = []
        for designs in all_series:
            optical = bool(designs[0].parts.ocs_ports) if designs else False
            rivals = [offer.cost for offer in offers if offer.design.parts.ocs_ports or not optical]
            cheaper = [each for each in designs if self._prices.cost(each.parts) < min(rivals, default=math.inf)]
            design = self.fewest_uplinks(cheaper)
            offers += [self.offer(design)] if design else []
            advance()
        optical_offers = [offer for offer in offers if offer.design.parts.ocs_ports]
        return WhatIf(self._conditions, self.offer(chosen), choice(offers), cheapest(optical_offers))

    def _might_suffice(self, design: FabricDesign) -> bool:
        least_s = ((name, design.least_phases_s(self._between_tors(name, design))) for name in self._jobs)
        return all(self._slowdown(name, own) <= NEARLY_FULL_SPEED for name, own in least_s)

    def _suffices(self, design: FabricDesign) -> bool:
        return all(self._slowdown(name, self._job_phases_s(name, design)) <= NEARLY_FULL_SPEED for name in self._jobs)

    def _slowdown(self, name: str, phases_s: Sequence[float]) -> float:
        job = self._jobs[name]
        perfect_s = job.step_s(job.nics_s)
        return job.step_s(phases_s) / perfect_s if perfect_s else 1.0

    def _between_tors(self, name: str, design: FabricDesign) -> list[TorPhase]:
        if (name, design.cabling) not in self._traffic:
            traffic = self._jobs[name].between_tors(design.tor_of, design.nodes, *self._conditions)
            self._traffic[name, design.cabling] = traffic
        return self._traffic[name, design.cabling]

    def _job_phases_s(self, name: str, design: FabricDesign) -> list[float]:
        if (name, design) not in self._phases_s:
            job, phases = self._jobs[name], self._between_tors(name, design)
            least_s, tried = job.step_s(design.least_phases_s(phases)), []
            far_off = design.nodes > _MANY_TORS and least_s > _FAR_OFF * job.step_s(job.nics_s)
            for phases_s in design.phases_s(phases):
                tried.append(phases_s)
                if job.step_s(phases_s) <= _AT_THE_BOUND * least_s or far_off:
                    break
            if math.isinf(sum(best := min(tried, key=sum))):
                raise InputError(f"on {design.name}, job {name} has traffic with no path")
            self._phases_s[name, design] = best
        return self._phases_s[name, design]
