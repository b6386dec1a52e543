"""Room for an announced job: its hosts, the order of its ranks, its routes and, if they pay, other circuits.

`plan_admission` may take long or wait for the agent, so the core only asks for it, and a driver calls it.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

from netmodel.control.automation.advisor import Advisor, NotNow
from netmodel.control.automation.policy import RewirePolicy, cost_s, duration_s
from netmodel.control.automation.proposal import Proposal, ProposalQuestion, rewired
from netmodel.control.automation.routing import RoutesQuestion, RoutingState, update_routes
from netmodel.control.settings import ControlSettings
from netmodel.errors import InputError
from netmodel.jobs.job import LABEL, AnnouncedJob
from netmodel.jobs.ranks import RankSearch
from netmodel.planning.staging import Staging
from netmodel.steps.goal import gain
from netmodel.traffic.flows import Flow
from netmodel.traffic.tracker import Traffic

KEPT_PACE = 0.8
"""New circuits must leave all running traffic this part of the pace that it would have on the present ones."""

_AS_OLD_AS = 2  # An announced job is trusted to last like traffic that has outlived the change this many times.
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
    job, settings = question.job, question.settings
    present = _without(question.network.present, job)
    policy = RewirePolicy(settings.model_copy(update={"min_gain": _GAIN_NEEDED * settings.min_gain}))
    orders = [job.hosts or question.pool[: job.size]]
    if job.transfers and (job.reorder or not job.hosts):
        search = RankSearch(present.topology, job, question.pool, present.traffic.flows if present.traffic else ())
        orders += [search.for_these_circuits(), search.for_new_circuits()]
    options = {order: _option(advisor, present, replace(job, hosts=order), settings) for order in dict.fromkeys(orders)}
    given, before = options[orders[0]], options[orders[-1]]
    staying = max(options.values(), key=lambda option: option.gain_over(given))
    unchanged = Proposal(staying.routing, Staging((), hitless=True), staying.routing)
    stay = Admission(staying.job, unchanged, "", given.step_s)
    if not question.may_rewire or not job.transfers or not policy.could_gain(_felt(before, present.last)):
        return stay
    if not question.network.plannable.fabric.uplinks:
        return replace(stay, remark="the OCS cannot be reached")
    try:
        circuits, staging = question.network.planned(advisor, before.routing.traffic.flows, settings.planner)
    except (NotNow, InputError) as error:
        return replace(stay, remark=str(error))
    if not staging.stages:
        return stay
    after = _Option(before.job, update_routes(advisor, rewired(present, before.routing, circuits)))
    for_all, for_job = after.gain_over(staying), staying.step_s / after.step_s
    cost = cost_s(present.topology, staging, question.light_s, for_all) if staying.others else 0.0
    age_s = _AS_OLD_AS * duration_s(staging, question.light_s)
    if for_all < 1 or not policy.pays(max(for_all, for_job), cost, age_s=age_s):
        return stay
    if any(KEPT_PACE * after.others.get(name, 0.0) > slowdown for name, slowdown in staying.others.items()):
        return replace(stay, remark="the circuits that suit it would slow running traffic")
    return Admission(after.job, Proposal(before.routing, staging, after.routing), "", given.step_s)


def _option(advisor: Advisor, present: RoutesQuestion, job: AnnouncedJob, settings: ControlSettings) -> _Option:
    """On the present circuits. Traffic that has its routes keeps them."""
    traffic, own = present.traffic or Traffic(), job.flows(present.topology.fabric, settings.multipath)
    pairs = frozenset(flow.pair for flow in own)
    # What is measured between the job's hosts is taken for the job itself.
    others = (flow for flow in traffic.flows if flow.pair not in pairs or _announced(flow))
    asked = replace(present, traffic=replace(traffic, flows=(*others, *own)), only=pairs if present.last else None)
    return _Option(job, update_routes(advisor, asked))


def _announced(flow: Flow) -> bool:
    return flow.sending is not None and flow.sending.job.startswith(LABEL)


def _without(present: RoutesQuestion, job: AnnouncedJob) -> RoutesQuestion:
    """Without an earlier job of the same name, which this one replaces."""
    if not present.traffic:
        return present
    others = tuple(flow for flow in present.traffic.flows if not flow.sending or flow.sending.job != job.label)
    return replace(present, traffic=replace(present.traffic, flows=others))


def _felt(option: _Option, last: RoutingState | None) -> list[float]:
    """The slowdown of the job, and what it adds to those of the others."""
    old, new = last.every_slowdown if last else {}, option.routing.every_slowdown
    return [slowdown / (1.0 if name == option.job.label else old.get(name, 1.0)) for name, slowdown in new.items()]
