"""Room for an announced job: its hosts, the order of its ranks, its routes and, if they pay, other circuits.

`plan_admission` may take long or wait for the agent, so the core only asks for it, and a driver calls it.
"""

import math
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean
from typing import NamedTuple

from netmodel.control.automation.advisor import Advisor, NotNow
from netmodel.control.automation.policy import RewirePolicy, cost_s, duration_s
from netmodel.control.automation.proposal import Proposal, ProposalQuestion, checked_circuits
from netmodel.control.automation.routing import RoutingState, update_routes
from netmodel.control.settings import ControlSettings
from netmodel.errors import InputError
from netmodel.fabric.topology import Topology
from netmodel.jobs.job import AnnouncedJob
from netmodel.jobs.ranks import RankSearch
from netmodel.planning.staging import Staging
from netmodel.routing.routes import Routes
from netmodel.traffic.flows import FlowKey
from netmodel.traffic.simulator import simulate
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


class _Option(NamedTuple):
    job: AnnouncedJob
    routing: RoutingState
    step_s: float
    paces: dict[FlowKey, float]
    """Of the other traffic."""

    @property
    def merit(self) -> float:
        """Like the simulator's speed, but the job counts by its step, since its best step depends on its hosts."""
        logs = [*map(math.log, self.paces.values()), *[-math.log(self.step_s)] * len(self.job.transfers)]
        return math.exp(fmean(logs))


def plan_admission(advisor: Advisor, question: AdmissionQuestion) -> Admission:
    job, present, settings = question.job, question.network.present, question.settings
    policy = RewirePolicy(settings.model_copy(update={"min_gain": _GAIN_NEEDED * settings.min_gain}))
    orders = [job.hosts or question.pool[: job.size]]
    rewiring = question.may_rewire and bool(job.transfers)
    if job.transfers and (job.reorder or not job.hosts):
        search = RankSearch(present.topology, job, question.pool, present.traffic.flows if present.traffic else ())
        orders = list(dict.fromkeys([*orders, search.for_these_circuits(), search.for_new_circuits()]))
    options = [_option(advisor, question, replace(job, hosts=order), present.topology) for order in orders]
    staying = max(options, key=lambda option: round(math.log(option.merit), 3)) if options[1:] else options[0]
    stay = Admission(staying.job, Proposal(staying.routing, Staging((), hitless=True), staying.routing))
    before = options[-1]
    if not rewiring or not any(map(policy.could_gain, _paces(before.routing).values())):
        return stay
    if not question.network.plannable.fabric.uplinks:
        return replace(stay, remark="the OCS cannot be reached")
    try:
        pairs = question.network.planned(advisor, before.routing.traffic.flows, settings.planner)
        circuits, staging = checked_circuits(question.network, pairs)
    except (NotNow, InputError) as error:
        return replace(stay, remark=str(error))
    rewired = present.topology.rewired(circuits)
    after = _option(advisor, question, before.job, rewired)
    proposal = Proposal(before.routing, staging, after.routing)
    cost = cost_s(present.topology, staging, question.light_s, after.merit / staying.merit) if staying.paces else 0.0
    pays = partial(policy.pays, cost_s=cost, age_s=_AS_OLD_AS * duration_s(staging, question.light_s))
    for_all = pays(staying.merit, after.merit)
    for_job = after.merit >= staying.merit and pays(1 / staying.step_s, 1 / after.step_s)
    if not staging.stages or not (for_all or for_job):
        return stay
    if any(after.paces.get(pair, pace) < KEPT_PACE * pace for pair, pace in staying.paces.items()):
        return replace(stay, remark="the circuits that suit it would slow running traffic")
    return Admission(after.job, proposal)


def _option(advisor: Advisor, question: AdmissionQuestion, job: AnnouncedJob, topology: Topology) -> _Option:
    present, own = question.network.present, job.megabits()
    traffic = present.traffic or Traffic()
    flows = (*(f for f in traffic.flows if f.pair not in own), *job.flows(topology.fabric, question.settings.multipath))
    asked = replace(present, traffic=replace(traffic, flows=flows))
    if topology != present.topology:
        asked = replace(asked, topology=topology, current=Routes(), last=None, keep_tables=False)
    routing = update_routes(advisor, asked)
    paces = {pair: pace for pair, pace in _paces(routing).items() if pair not in own}
    return _Option(job, routing, routing.steps_s.get(job.label, job.compute_s), paces)


def _paces(routing: RoutingState) -> dict[FlowKey, float]:
    return simulate(routing.topology, routing.routes, routing.traffic.flows).paces()
