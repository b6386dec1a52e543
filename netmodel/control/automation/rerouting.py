"""Keeps the requested routes up with the topology and the heavy flows, one question at a time."""

import math
from collections.abc import Iterable

from netmodel.control.actions import AskRoutes, Note
from netmodel.control.automation.jobs import IDLE_COMPUTE_S, Jobs
from netmodel.control.automation.routing import MANY_FLOWS, RoutesQuestion, RoutingState
from netmodel.control.forwarding.reconciler import Forwarding
from netmodel.control.observations import Availability, RoutesFound
from netmodel.control.part import ANSWER_LIMIT_S, Part, listed
from netmodel.control.settings import ControlSettings
from netmodel.control.step import Step
from netmodel.fabric.model import Fabric, Port
from netmodel.fabric.topology import Topology
from netmodel.jobs.job import AnnouncedJob
from netmodel.routing.weights import HISTORY, RackDemand, rack_demand
from netmodel.traffic.flows import FlowKey
from netmodel.traffic.tracker import Traffic

_SAMPLE_S = 0.5  # Between the matrices of the history.
_REST, _LONGEST_REST_S = 3, 1.0  # After each answer, for the time that it took. It leaves most of a processor free.
RECENT_S = 5.0  # A new flow's demand is known after this long.
_WORSE, _UPSETS = 0.95, 8
_REWEIGH_S = 5.0  # How often weights catch up with the history, while the flows stay the same.


class Rerouting(Part):
    def __init__(self, fabric: Fabric, settings: ControlSettings, paused: bool, jobs: Iterable[AnnouncedJob]) -> None:
        self.protected = frozenset(settings.protect)
        self.paused = paused
        """No automatic reroutes or rewires. Failures are still routed round, and circuits repaired."""
        self.router: Availability = "starting"
        self.traffic: Traffic | None = None
        """None while there is no measurement that can be trusted."""
        self.jobs = Jobs(fabric, settings.multipath, jobs)
        self.demand: Traffic | None = None
        """The measured traffic together with the announced jobs."""
        self.routing: RoutingState | None = None
        self.contention: tuple[Port, ...] = ()
        self.upsets_s: tuple[float, ...] = ()
        """The latest times at which traffic got slower just after a flow began, on the present links."""
        self._last_turn: RoutingState | None = None
        self.since_s: dict[FlowKey, float] = {}
        """Since when each pair has been in the demand."""
        self._reroute = settings.reroute
        self._history: tuple[RackDemand, ...] = ()
        self._weighed: tuple[RackDemand, ...] = ()
        self._sampled_s = -math.inf
        self._turn_due = False
        self._skipped_for: Topology | None = None
        self._request: int | None = None
        self._asked_s = self._rested_s = -math.inf
        self._answer: RoutesFound | None = None

    @property
    def may_move(self) -> bool:
        # While the router's first answer may yet come, `ksp` would only move flows for it to move them back.
        return self._reroute and not self.paused and self.router != "starting"

    def measured(self, step: Step, traffic: Traffic | None) -> None:
        self.traffic = traffic
        self.jobs.measured(step, traffic)
        self._demand_changed()
        if self.demand:
            self.since_s = {flow.pair: self.since_s.get(flow.pair, step.now_s) for flow in self.demand.flows}
        if self.routing and self.demand and step.now_s >= self._sampled_s + _SAMPLE_S:
            hosts = self.routing.topology.fabric.host
            known = [flow for flow in self.demand.flows if flow.src in hosts and flow.dst in hosts]
            if (matrix := rack_demand(self.routing.topology, known)) or any(self._history):
                self._history, self._sampled_s = (*self._history, matrix)[-HISTORY:], step.now_s

    def announce(self, step: Step, job: AnnouncedJob) -> None:
        """It takes the place of any job of its name."""
        if job.name in self.jobs.known:
            self.withdraw(step, job.name)
        self.jobs.add(job)
        self._demand_changed()

    def withdraw(self, step: Step, name: str) -> None:
        self.jobs.remove(step, name)
        self._demand_changed()

    def predicted_step_s(self, job: AnnouncedJob) -> float | None:
        """On the present routes. None if they were not made for the job."""
        if not job.transfers:
            return job.silent_step_s
        if not self.routing or job.label not in self.routing.steps_s:
            return None
        step_s = self.routing.steps_s[job.label]
        was_idle = step_s >= IDLE_COMPUTE_S > job.compute_s
        return step_s - IDLE_COMPUTE_S + job.compute_s if was_idle else step_s

    def _demand_changed(self) -> None:
        self.demand, self._turn_due = self.traffic and self.jobs.demand(self.traffic), True

    def found(self, answer: RoutesFound) -> None:
        if answer.request == self._request:
            self._request, self._answer = None, answer

    def pause(self, step: Step, paused: bool) -> None:
        if paused != self.paused:
            self.paused = paused
            self._request = self._answer = None  # The answer that is on its way may move flows.
            step.do(Note("pause" if paused else "resume", f"automation is {'paused' if paused else 'on again'}"))

    def adopt(self, forwarding: Forwarding, routing: RoutingState) -> None:
        self._request = self._answer = None
        self.routing, forwarding.requested = routing, routing.routes

    def question(self, forwarding: Forwarding, keep_tables: bool = False) -> RoutesQuestion:
        desired, move = forwarding.desired, self.may_move and self.demand is not None
        return RoutesQuestion(
            desired.topology,
            self.demand,
            desired.unlimited,
            move,
            self.protected,
            self.routing,
            keep_tables,
            self._history,
        )

    def advance(self, step: Step, forwarding: Forwarding, rewiring: bool) -> bool:
        """Returns whether a turn has ended: whether rerouting has done what it can for the latest measurement."""
        if self._request and step.reached(self._asked_s + ANSWER_LIMIT_S):
            self._request = None
        answer, self._answer = self._answer, None
        due = not self._request and (self._turn_due or (self.routing is None and not answer))
        if answer and answer.routing and answer.routing.topology == forwarding.desired.topology:
            self._accept(step, forwarding, answer.routing)
        elif not due or self._ask_if_outdated(step, forwarding, rewiring):
            return False
        assert self.routing
        self.contention = self.routing.contention(self.demand, self.protected) if self.demand else ()
        self._note_upset(step, self.routing)
        return True

    def _note_upset(self, step: Step, routing: RoutingState) -> None:
        before, self._last_turn = self._last_turn, routing
        if before and before.topology != routing.topology:
            self.upsets_s = ()
        elif before and routing.speed < _WORSE * before.speed:
            newest_s = max(self.since_s.values(), default=-math.inf)
            if step.now_s < newest_s + RECENT_S:
                self.upsets_s = (*self.upsets_s, step.now_s)[-_UPSETS:]

    def _ask_if_outdated(self, step: Step, forwarding: Forwarding, rewiring: bool) -> bool:
        self._turn_due, last = False, self.routing
        # Keep the installed tables until the router answers, and between the stages of a rewire.
        installed = last is None and self.router != "ready" and any(forwarding.desired.routes.tables.values())
        question = self.question(forwarding, keep_tables=installed or rewiring)
        many = last and len(last.traffic.flows) > MANY_FLOWS
        if last and many and question.topology not in (last.topology, self._skipped_for):
            self._skipped_for = question.topology  # Forwarding is routing round the change, and that comes first.
            return True
        if last and last.topology == question.topology and step.now_s < self._rested_s:
            return False
        if last and last.topology == question.topology and last.fits(self.demand):
            better_tables = not last.by_router and self.router == "ready" and not rewiring
            reweigh = last.routes.splits and step.now_s >= self._asked_s + _REWEIGH_S and self._weighed != self._history
            if not better_tables and not (question.move and (last.rounds_left or not last.placed or reweigh)):
                return False
        self._request, self._asked_s, self._weighed = step.new_id(), step.now_s, self._history
        step.do(AskRoutes(self._request, question))
        return True

    def _accept(self, step: Step, forwarding: Forwarding, routing: RoutingState) -> None:
        self.adopt(forwarding, routing)
        self._rested_s = step.now_s + min(_REST * (step.now_s - self._asked_s), _LONGEST_REST_S)
        step.count("fallbacks", routing.fallbacks)
        if routing.moved:
            step.count("reroutes")
            took_ms = step.ms_since(self._asked_s)
            summary = (
                f"moved {listed(routing.moved)} to routes with more bandwidth left or fewer hops; "
                f"predicted speed {routing.speed:.0%}; took {took_ms:.0f} ms"
            )
            details = {"speed_after": round(routing.speed, 3), "fallbacks": routing.fallbacks, "took_ms": took_ms}
            step.do(Note("reroute", summary, {"flows": [str(key) for key in routing.moved]} | details))
