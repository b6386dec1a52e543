"""Room for an announced job: its hosts, the order of its ranks, its rings, its routes and, if they pay, other circuits.

`plan_admission` may take long or wait for the agent, so the core only asks for it, and a driver calls it.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain
from typing import NamedTuple

from netmodel.control.automation.advisor import Advisor, NotNow
from netmodel.control.automation.policy import RewirePolicy, cost_s, duration_s
from netmodel.control.automation.proposal import Proposal, ProposalQuestion, rewired
from netmodel.control.automation.routing import RoutesQuestion, RoutingState, update_routes
from netmodel.control.settings import ControlSettings
from netmodel.errors import InputError
from netmodel.jobs.job import LABEL, AnnouncedJob
from netmodel.jobs.ranks import RankSearch
from netmodel.jobs.rings import RingChoices
from netmodel.planning.staging import Staging
from netmodel.steps.goal import gain
from netmodel.traffic.flows import Flow, route_keys
from netmodel.traffic.tracker import Traffic

KEPT_PACE = 0.8
"""New circuits must leave all running traffic this part of the pace that it would have on the present ones."""

NOTICEABLE = 1.03
"""Other rings must make a step this many times shorter."""

_ASSUMED_AGE = 2  # An announced job is trusted to last like traffic that has outlived the change this many times.
_GAIN_NEEDED = 1 / 3  # Of `min_gain`, most of which allows for errors in estimated demand.


@dataclass(frozen=True)
class AdmissionQuestion:
    network: ProposalQuestion
    """Its source is the planner's name."""
    job: AnnouncedJob
    pool: tuple[str, ...]
    """The hosts to choose among."""
    settings: ControlSettings
    may_rewire: bool
    light_s: float = 0.0
    running: bool = False
    """Whether the job has started, so that only its rings may change."""
    neighbours: tuple[AnnouncedJob, ...] = ()
    """The other announced jobs."""


@dataclass(frozen=True)
class Admission:
    job: AnnouncedJob
    """With its hosts by rank."""
    proposal: Proposal
    """It has no stages if the circuits stay. Its routes, before and after, are for all traffic and the job's."""
    remark: str = ""
    """Why there is no plan for other circuits, if one was wanted."""
    unchanged_step_s: float | None = None
    """With the ranks as given, or on the first free hosts, and the circuits as they were."""
    refitted: tuple[AnnouncedJob, ...] = ()
    """Other jobs that take new rings with the new circuits."""


class _Option(NamedTuple):
    job: AnnouncedJob
    routing: RoutingState

    @property
    def step_s(self) -> float:
        return self.routing.steps_s.get(self.job.label, self.job.silent_step_s)

    @property
    def others(self) -> dict[str, float]:
        """The slowdowns of the other traffic."""
        return {name: slowdown for name, slowdown in self.routing.every_slowdown.items() if name != self.job.label}

    def gain_over(self, other: "_Option") -> float:
        """The job counts by its step, since its best step depends on its hosts."""
        before, after = (option.others | {self.job.label: option.step_s or 1.0} for option in (other, self))
        return gain(before, after, noise=0.001)


def plan_admission(advisor: Advisor, question: AdmissionQuestion) -> Admission:
    planning = _Planning(advisor, question)
    given, staying, for_new_circuits = planning.on_these_circuits()
    unchanged = Proposal(staying.routing, Staging((), hitless=True), staying.routing)
    stay = Admission(staying.job, unchanged, "", given.step_s)
    if not question.may_rewire or not question.job.transfers:
        return stay
    try:
        rewiring = planning.best_rewiring(for_new_circuits, staying)
    except (NotNow, InputError) as error:
        return replace(stay, remark=str(error))
    if not rewiring:
        return stay
    before, staging, after, refitted = rewiring
    for_all, for_job = after.gain_over(staying), staying.step_s / after.step_s
    cost = cost_s(planning.present.topology, staging, question.light_s, for_all) if staying.others else 0.0
    age_s = _ASSUMED_AGE * duration_s(staging, question.light_s)
    if for_all < 1 or not planning.policy.pays(max(for_all, for_job), cost, age_s=age_s):
        return stay
    if any(KEPT_PACE * after.others.get(name, 0.0) > slowdown for name, slowdown in staying.others.items()):
        return replace(stay, remark="the circuits that suit it would slow running traffic")
    return Admission(after.job, Proposal(before.routing, staging, after.routing), "", given.step_s, refitted)


class _NewCircuits(NamedTuple):
    before: _Option
    staging: Staging
    after: _Option
    refitted: tuple[AnnouncedJob, ...]


class _Planning:
    def __init__(self, advisor: Advisor, question: AdmissionQuestion) -> None:
        self._advisor, self._question, self._settings = advisor, question, question.settings
        self.present = _without(question.network.present, question.job)
        self.policy = RewirePolicy(
            self._settings.model_copy(update={"min_gain": _GAIN_NEEDED * self._settings.min_gain})
        )
        self._fabric = self.present.topology.fabric
        self._others = self.present.traffic.flows if self.present.traffic else ()

    def on_these_circuits(self) -> tuple[_Option, _Option, _Option]:
        """The job as it was given, at its best, and in the order of ranks that would suit new circuits."""
        job, pool, running = self._question.job, self._question.pool, self._question.running
        orders = [job.hosts or pool[: job.size]]
        if job.transfers and (job.reorder or not job.hosts) and not running:
            search = RankSearch(self.present.topology, job, pool, self._others)
            orders += [search.for_these_circuits(), search.for_new_circuits()]
        by_order = {order: self._option(replace(job, hosts=order)) for order in dict.fromkeys(orders)}
        given, options = by_order[orders[0]], list(by_order.values())
        start = by_order[orders[-1]]
        if job.flexible:  # Its rings can visit the racks in any order. What counts is how much leaves each rack.
            start = min(reversed(options), key=lambda option: round(self._least_step_s(option.job), 6))
            options += self._on_other_rings(start.job)
        best = max(options, key=lambda option: option.gain_over(given))
        return given, given if running and best.gain_over(given) < NOTICEABLE else best, start

    def _on_other_rings(self, job: AnnouncedJob) -> Iterator[_Option]:
        """Until one is as fast as its racks allow. The circuits may have been made for regular rings."""
        choices = RingChoices(self._fabric, job)
        regular = [choices.for_new_circuits(links) for links in (choices.links, choices.links - 1)]
        least_s, tried = self._least_step_s(job), {job.rings}
        candidates = chain(choices.for_these_circuits(self.present.topology, self._others), regular)
        # Rings that can never change must not count on relays in racks that another job may get.
        frugal = self._question.may_rewire and not job.follows_fabric and not choices.everywhere
        for other in regular[1:] if frugal else candidates:
            if other.rings not in tried:
                tried.add(other.rings)
                yield (option := self._option(other, afresh=True))
                if option.step_s < NOTICEABLE * least_s:
                    return

    def best_rewiring(self, start: _Option, staying: _Option) -> _NewCircuits | None:
        if not start.job.flexible:
            if not self.policy.could_gain(_felt(start, self.present.last)):
                return None
            return self._rewiring(start, self._making_room(start.job, None))
        choices, found = RingChoices(self._fabric, start.job), list[_NewCircuits]()
        sending_s = self._least_step_s(start.job) - start.job.compute_s
        for links in choices.likely_links(self._others):
            hoped_s = start.job.compute_s + sending_s * choices.links / links
            step_s = min(option.step_s for option in (staying, *(each.after for each in found)))
            if step_s > NOTICEABLE * hoped_s:
                rewiring = self._rewiring(
                    self._option(choices.for_new_circuits(links)), self._making_room(start.job, links)
                )
                found += [rewiring] if rewiring else []
        return max(found, key=lambda each: each.after.gain_over(staying), default=None)

    def _making_room(self, job: AnnouncedJob, links: int | None) -> tuple[AnnouncedJob, ...]:
        """The flexible neighbours whose rings should change, since they have used links that this job will need."""
        racks, changed = {self._fabric.index[self._fabric.host[nic].switch] for nic in job.nics}, []
        for other in (other for other in self._question.neighbours if other.follows_fabric and other.name != job.name):
            choices = RingChoices(self._fabric, other)
            if racks.isdisjoint(choices.racks):
                fitting = [choices.for_new_circuits(count) for count in choices.likely_links(self._others)]
            else:
                fitting = [choices.for_new_circuits(links or choices.links // 2)]
            if all(other.rings != each.rings for each in fitting):
                changed.append(fitting[0])
        return tuple(changed)

    def _rewiring(self, before: _Option, refitted: tuple[AnnouncedJob, ...]) -> _NewCircuits | None:
        network = self._question.network
        if not network.plannable.fabric.uplinks:
            raise NotNow("the OCS cannot be reached")
        labels, traffic = {job.label for job in refitted}, before.routing.traffic
        flows = [flow for flow in traffic.flows if not flow.sending or flow.sending.job not in labels]
        flows += [flow for job in refitted for flow in job.flows(self._fabric, self._settings.multipath)]
        circuits, staging = network.planned(self._advisor, flows, self._settings.planner)
        if not staging.stages:
            return None
        slowdowns = {job: slowdown for job, slowdown in before.routing.slowdowns.items() if job not in labels}
        start = replace(before.routing, traffic=replace(traffic, flows=tuple(flows)), slowdowns=slowdowns)
        routing = update_routes(self._advisor, rewired(self.present, start, circuits))
        return _NewCircuits(before, staging, _Option(before.job, routing), refitted)

    def _least_step_s(self, job: AnnouncedJob) -> float:
        """Of a flexible job whose rings have all the links of its racks."""
        choices = RingChoices(self._fabric, job)
        return choices.for_new_circuits(choices.links).best_step_s(self._fabric, self._settings.multipath)

    def _option(self, job: AnnouncedJob, afresh: bool = False) -> _Option:
        """On the present circuits. Other traffic that has its routes keeps them."""
        present = self.present
        traffic, own = present.traffic or Traffic(), job.flows(self._fabric, self._settings.multipath)
        pairs = frozenset(flow.pair for flow in own)
        # What is measured between the job's hosts is taken for the job itself.
        others = [flow for flow in traffic.flows if flow.pair not in pairs or _announced(flow)]
        current = present.current.without(route_keys(own) - route_keys(others)) if afresh else present.current
        traffic, only = replace(traffic, flows=(*others, *own)), pairs if present.last else None
        return _Option(job, update_routes(self._advisor, replace(present, traffic=traffic, current=current, only=only)))


def _announced(flow: Flow) -> bool:
    return flow.sending is not None and flow.sending.job.startswith(LABEL)


def _without(present: RoutesQuestion, job: AnnouncedJob) -> RoutesQuestion:
    """Without an earlier job of the same name, and the measured traffic, that this one replaces."""
    if not present.traffic:
        return present
    replaced = job.replaces(present.traffic.flows)
    others = [flow for flow in present.traffic.flows if not flow.sending or flow.sending.job != job.label]
    others = [flow for flow in others if flow.pair not in replaced or _announced(flow)]
    return replace(present, traffic=replace(present.traffic, flows=tuple(others)))


def _felt(option: _Option, last: RoutingState | None) -> list[float]:
    """The slowdown of the job, and what it adds to those of the others."""
    old, new = last.every_slowdown if last else {}, option.routing.every_slowdown
    return [slowdown / (1.0 if name == option.job.label else old.get(name, 1.0)) for name, slowdown in new.items()]
