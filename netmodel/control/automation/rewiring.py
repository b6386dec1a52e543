"""Rewires, automatic and on request: from the question, through the change, to the verdict on it."""

import math
import statistics
from dataclasses import replace
from typing import NamedTuple

from netmodel.control.actions import AskProposal, Note, Respond
from netmodel.control.automation.cause import REDO, SLOWDOWN, UNDO, Cause, announcement, contention, request
from netmodel.control.automation.policy import SHORTEST_S, RewirePolicy, cost_s
from netmodel.control.automation.proposal import Proposal, ProposalQuestion
from netmodel.control.automation.rerouting import Rerouting
from netmodel.control.automation.routing import RoutingState
from netmodel.control.automation.trial import JobTrial, RewireTrial
from netmodel.control.forwarding.reconciler import Forwarding
from netmodel.control.observations import ProposalMade, RewireRequested
from netmodel.control.optics.change import ChangeStopped
from netmodel.control.optics.reconciler import Optics
from netmodel.control.part import ANSWER_LIMIT_S, Part, listed
from netmodel.control.settings import ControlSettings
from netmodel.control.step import Step
from netmodel.fabric.model import Circuit, Pair
from netmodel.planning.detours import FixedLoad
from netmodel.traffic.tracker import Traffic

_ROUTES_LIMIT_S = 5.0  # For the switches to confirm the new routes, before the rewire is reported all the same.


class Network(NamedTuple):
    """The parts of the state that a rewire acts on."""

    forwarding: Forwarding
    optics: Optics
    rerouting: Rerouting

    def question(self, source: str | tuple[Pair, ...] | RoutingState) -> ProposalQuestion:
        return ProposalQuestion(self.rerouting.question(self.forwarding), self.optics.suspect, source, self.optics.away)

    @property
    def failed_links(self) -> tuple[str, ...]:
        """Each as its two ends, such as `s1-s3`."""
        topology = self.forwarding.discovery.topology
        if not topology.down and not self.optics.lost:
            return ()
        cables = {topology.fabric.link_name(port) for port in topology.down}
        return tuple(sorted(cables.union("-".join(circuit.pair) for circuit in self.optics.lost)))

    def obstacle(self, now_s: float) -> str | None:
        """Why no mirror may move for a rewire now."""
        switches, optics = self.forwarding.switches, self.optics
        if optics.patch is None:
            return "the OCS cannot be reached" if optics.fabric.uplinks else "the fabric has no OCS"
        if refusing := switches.refusing():
            return f"{refusing[0]} refused a rule: {switches.connected[refusing[0]].refusal}"
        if absent := switches.unread():
            return f"{min(absent)} is not connected"
        if silent := switches.silent(now_s):
            return f"{silent[0]} is not answering"
        if unverified := self.forwarding.discovery.unverified:
            return f"probes do not cross {listed(unverified)}"
        return None if optics.in_sync or optics.change else "the circuits are being repaired"


class Rewire(NamedTuple):
    """One rewire, from the moment that a proposal is asked for."""

    kind: str
    """Its entry in the journal: `rewire` or `rollback`."""
    cause: Cause
    asked_s: float
    ticket: int | None = None
    """The user's request. None if the rewire is automatic."""
    request: int = 0
    proposal: Proposal | None = None
    """Set once the change has begun."""
    desired_before: frozenset[Circuit] | None = None
    baseline: Traffic | str = ""
    """The traffic that its effect is measured against, or why there is none."""
    lit_s: float | None = None
    """Set once the last stage is lit."""

    @property
    def why(self) -> str:
        return self.cause.text


class Rewiring(Part):
    def __init__(self, settings: ControlSettings) -> None:
        self.rewire: Rewire | None = None
        self.previous: RoutingState | None = None
        """The circuits and routes before the last rewire."""
        self.last_cause: Cause | None = None
        self.trial: RewireTrial | JobTrial | None = None
        """Of the last rewire, until its verdict."""
        self.held_because = ""
        """Why the last look at the present contention led to no rewire."""
        self._settings = settings
        self._policy = RewirePolicy(settings)
        self._orders: tuple[RewireRequested, ...] = ()
        self._answer: ProposalMade | None = None
        self._going_back: Respond | None = None
        self._last_remark: object = None

    @property
    def automatic(self) -> bool:
        """Whether a rewire that no user asked for is being planned or made."""
        return self.rewire is not None and self.rewire.ticket is None

    @property
    def undone(self) -> bool:
        """Whether the last rewire took another back, so that going back to `previous` redoes that one."""
        return self.last_cause in (UNDO, SLOWDOWN)

    @property
    def busy(self) -> bool:
        """Whether a rewire is being planned, made or judged."""
        return bool(self.rewire or self._orders or isinstance(self.trial, RewireTrial))

    def order(self, order: RewireRequested) -> None:
        self._orders += (order,)

    def proposed(self, answer: ProposalMade) -> None:
        if self.rewire and answer.request == self.rewire.request:
            self._answer = answer

    def give_up(self, step: Step, network: Network, why: str) -> None:
        """The switches are not ours to change for now. End the rewire, and answer every user who is waiting."""
        if (rewire := self.rewire) and rewire.proposal:
            if rewire.lit_s is None:
                self._fail(step, network, rewire, rewire.proposal, ChangeStopped(why))
            else:
                self._finish(step, network, rewire, rewire.proposal)
        for waiting in (*self._orders, self._going_back, self.rewire):
            if waiting and waiting.ticket is not None:
                step.do(Respond(waiting.ticket, error=why))
        self._orders, self._going_back, self.rewire, self._answer, self.trial = (), None, None, None, None

    def advance(self, step: Step, network: Network, turn_ended: bool, admitting: bool) -> None:
        """While a job is being admitted, no other rewire is begun."""
        forwarding, optics, rerouting = network
        # A plan that is still being made gives way to a pause, and to a user's own.
        giving_way = rerouting.paused or self._orders or admitting
        if self.rewire and self.automatic and not self.rewire.proposal and giving_way:
            self.rewire = self._answer = None
        if self.rewire and not self.rewire.proposal and step.reached(self.rewire.asked_s + ANSWER_LIMIT_S):
            self._answer = self._answer or ProposalMade(self.rewire.request, None, "no plan came in time")
        if self.rewire and self._answer:
            answer, self._answer = self._answer, None
            self._decide(step, network, self.rewire, answer)
        if self.rewire and self.rewire.proposal:
            self._carry_on(step, network, self.rewire, self.rewire.proposal)
        optics.advance(step, forwarding, rerouting.demand)
        if self.rewire or optics.change:
            return
        if self._going_back:
            step.do(self._going_back)
            self._going_back = None
        if admitting:
            return
        if self._orders:
            order, self._orders = self._orders[0], self._orders[1:]
            self._take_order(step, network, order)
        elif turn_ended:
            measuring = isinstance(self.trial, RewireTrial)  # A job's trial holds nothing up: it may never start.
            self._judge(step, network)
            if not measuring and not rerouting.paused and optics.fabric.uplinks and self._settings.planner != "static":
                self._consider(step, network)

    def planned_ahead(self, step: Step, network: Network) -> None:
        self._policy.planned_ahead(step.now_s, _flows(network.rerouting))
        self.held_because = "the circuits were chosen with these jobs in mind, when they were announced"

    def prepare_for(self, step: Step, network: Network, job: str, proposal: Proposal, asked_s: float) -> None:
        """Make these circuits for a job that has not started."""
        self._begin(step, network, Rewire("rewire", announcement(job), asked_s), proposal)

    def _ask(self, step: Step, network: Network, rewire: Rewire, source: str | tuple[Pair, ...] | RoutingState) -> None:
        self.rewire = rewire._replace(request=step.new_id())
        step.do(AskProposal(self.rewire.request, network.question(source)))

    def _take_order(self, step: Step, network: Network, order: RewireRequested) -> None:
        if order.pairs is not None:
            self._ask(step, network, Rewire("rewire", request(order.reason), step.now_s, order.ticket), order.pairs)
        elif self.previous:
            rewire = Rewire("rewire", REDO if self.undone else UNDO, step.now_s, order.ticket)
            self._ask(step, network, rewire, self.previous)
        else:
            step.do(Respond(order.ticket, error="there is no rewire to undo"))

    def _consider(self, step: Step, network: Network) -> None:
        rerouting = network.rerouting
        assert rerouting.routing
        troubled = rerouting.contention and self._policy.could_gain(rerouting.routing.slowdowns.values())
        if not self._policy.due(step.now_s, _flows(rerouting) if troubled else None):
            slight = f"traffic gets {rerouting.routing.speed:.0%} of what it wants, so no change could bring min_gain"
            self.held_because = (self._policy.waits_for(step.now_s) or self.held_because) if troubled else slight
            return
        if not _proven(rerouting):
            self.held_because = "the flows are too new to tell what they want"
            return
        rewire = Rewire("rewire", contention(rerouting, network.failed_links), step.now_s)
        light_s = network.optics.light.usual_s
        if _lasting_s(rerouting.routing, rerouting.demand) < SHORTEST_S + light_s:
            self._remark(step, rewire, "hold", "brief", "such traffic has lately ended too soon")
            return
        if network.optics.light.slow and _age_s(step, rerouting) < light_s + SHORTEST_S:
            text = f"the traffic has not yet lasted the {light_s:.2g} s that circuits take to light"
            self._remark(step, rewire, "hold", "young", text)
            return
        silent = rerouting.traffic.silent if rerouting.traffic else ()
        if obstacle := network.obstacle(step.now_s) or (silent and f"{silent[0]} sends no sFlow"):
            self._remark(step, rewire, "hold", (_flows(rerouting), obstacle), obstacle)
        else:
            self._policy.declined(step.now_s)
            self._ask(step, network, rewire, self._settings.planner)

    def _decide(self, step: Step, network: Network, rewire: Rewire, answer: ProposalMade) -> None:
        """A proposal has come. The network may have changed since it was asked for."""
        self.rewire, proposal, flows = None, answer.proposal, _flows(network.rerouting)
        stale = proposal and proposal.before.topology != network.forwarding.discovery.topology
        obstacle = answer.error or network.obstacle(step.now_s)
        if not obstacle and (stale or network.optics.change):
            obstacle = "the links changed while the plan was being made"
        if rewire.ticket is not None:
            if self._settings.advise_only and not answer.unsafe:
                obstacle = "the controller is in advise-only mode"
            if obstacle or not proposal or not proposal.staging.stages:
                step.do(Respond(rewire.ticket, None if obstacle else proposal, obstacle or "", answer.unsafe))
                return
        elif answer.unsafe:
            step.count("refused_plans")
            self._remark(step, rewire, "refusal", (flows, obstacle), f"the plan is refused: {obstacle}")
            return
        elif obstacle or not proposal:
            self._remark(step, rewire, "hold", (flows, obstacle), obstacle or "there is no plan")
            return
        elif rewire.kind == "rewire" and not self._worthwhile(step, rewire, proposal, network):
            return
        self._begin(step, network, rewire, proposal)

    def _worthwhile(self, step: Step, rewire: Rewire, proposal: Proposal, network: Network) -> bool:
        rerouting = network.rerouting
        before, after, flows = proposal.before.speed, proposal.after.speed, _flows(rerouting)
        if flows.isdisjoint(flow.pair for flow in proposal.before.traffic.flows):
            self.held_because = "the traffic that the last plan was made for has ended"
            return False
        cost = cost_s(proposal.before.topology, proposal.staging, network.optics.light.usual_s, proposal.gain)
        lasting_s = _lasting_s(proposal.before, rerouting.demand)
        pays = self._policy.pays(proposal.gain, cost, lasting_s, _age_s(step, rerouting))
        if not pays or (_greedy(rerouting) and proposal.reshuffles):
            text = f"the best circuits found (speed {before:.0%} to {after:.0%}) do not pay"
            self._remark(step, rewire, "hold", flows, text)
            return False
        if self._settings.advise_only:
            self._remark(step, rewire, "advice", (flows, proposal.circuits), "advise_only is set", proposal)
        return not self._settings.advise_only

    def _remark(
        self, step: Step, rewire: Rewire, kind: str, about: object, reason: str, proposal: Proposal | None = None
    ) -> None:
        """Note a decision to change nothing, unless it only repeats the last one."""
        self.held_because = reason
        text = f"would replace {proposal}: {rewire.why}" if proposal else f"{rewire.why}, but {reason}"
        if (kind, about) != self._last_remark:
            self._last_remark, took_ms = (kind, about), step.ms_since(rewire.asked_s)
            details = {"took_ms": took_ms} | rewire.cause.details() | (proposal.details() if proposal else {})
            step.do(Note(kind, f"{text}; took {took_ms:.0f} ms", details))

    def _begin(self, step: Step, network: Network, rewire: Rewire, proposal: Proposal) -> None:
        optics, baseline = network.optics, self._baseline(step, network.rerouting.traffic)
        self.rewire = rewire._replace(proposal=proposal, desired_before=optics.desired, baseline=baseline)
        self.trial = self._last_remark = None
        optics.desired, optics.unfinished = proposal.circuits, True
        optics.begin(step, proposal.before.topology, proposal.staging)

    def _baseline(self, step: Step, traffic: Traffic | None) -> Traffic | str:
        if traffic is None or not traffic.flows:
            return "there was no traffic" if traffic else "the traffic was not measured"
        if isinstance(self.trial, RewireTrial) and not self.trial.settled(step.now_s):
            return "the rates had not settled after the rewire before it"
        return traffic

    def _carry_on(self, step: Step, network: Network, rewire: Rewire, proposal: Proposal) -> None:
        forwarding, optics, rerouting = network
        assert optics.change
        if rewire.lit_s is not None:
            if forwarding.in_sync or forwarding.switches.refusing() or step.reached(rewire.lit_s + _ROUTES_LIMIT_S):
                self._finish(step, network, rewire, proposal)
            return
        obstacle = network.obstacle(step.now_s)
        if self.automatic and rerouting.paused and not optics.change.moved:
            obstacle = "automation was paused"
        try:
            if optics.go_on(step, forwarding, rerouting.demand, obstacle):
                forwarding.avoided = frozenset()
                rerouting.adopt(forwarding, _without_collision(proposal.after, forwarding, rerouting.demand))
                step.count("fallbacks", proposal.after.fallbacks)
                self.rewire = rewire._replace(lit_s=step.now_s)
                step.wake_s = step.now_s  # The new routes may need no change, and then no switch will answer.
        except ChangeStopped as stopped:
            self._fail(step, network, rewire, proposal, stopped)

    def _fail(self, step: Step, network: Network, rewire: Rewire, proposal: Proposal, stopped: ChangeStopped) -> None:
        forwarding, optics, rerouting = network
        assert optics.change
        details = {"took_ms": step.ms_since(optics.change.started_s)} | rewire.cause.details() | proposal.details()
        optics.end(step, forwarding, stopped)
        # On slow optics, going back would darken circuits that work, and for long, because another is dark.
        held = optics.patch if stopped.unlit and optics.light.slow else None
        away = (circuit for circuit in rewire.desired_before or () if circuit.a in optics.away)
        self.rewire, optics.desired = None, held.circuits.union(away) if held else rewire.desired_before
        rerouting.adopt(forwarding, proposal.before)
        self._policy.judged(step.now_s, "worse")
        step.count("failed_rewires")
        then = "the circuits stay as they are now" if held else "going back"
        step.do(Note("failure", f"could not replace {proposal}: {stopped}; {then}", details))
        if rewire.ticket is not None:
            self._going_back = Respond(rewire.ticket, error=str(stopped))

    def _finish(self, step: Step, network: Network, rewire: Rewire, proposal: Proposal) -> None:
        assert network.optics.change
        begun_s = network.optics.change.started_s
        network.optics.end(step, network.forwarding, None)
        self.rewire, self.previous, self.last_cause = None, proposal.before, rewire.cause
        self._policy.rewired(step.now_s)
        step.count("rewires" if rewire.kind == "rewire" else "rollbacks")
        decision_ms, took_ms = round((begun_s - rewire.asked_s) * 1000, 1), step.ms_since(begun_s)
        summary = f"{rewire.why}: replaced {proposal}; decided in {decision_ms:.0f} ms, done in {took_ms:.0f} ms"
        details = {"decision_ms": decision_ms, "took_ms": took_ms} | rewire.cause.details() | proposal.details()
        if isinstance(trial := _trial_of(step, rewire, proposal, network.rerouting), str):
            summary, details = f"{summary}; not judged, since {trial}", details | {"unjudged": trial}
        else:
            self.trial = trial
        step.do(Note(rewire.kind, summary, details))
        if rewire.ticket is not None:
            step.do(Respond(rewire.ticket, proposal))

    def _judge(self, step: Step, network: Network) -> None:
        """Every rewire gets a verdict. Only one that was made for contention is taken back, or delays the next."""
        rerouting, topology = network.rerouting, network.forwarding.discovery.topology
        if not (judgement := self.trial and self.trial.observe(step.now_s, rerouting, topology)):
            return
        self.trial = None
        step.do(judgement.note())
        if self.last_cause and self.last_cause.trigger == "contention":
            self._policy.judged(step.now_s, judgement.verdict)
            if judgement.verdict == "worse" and self.previous and not rerouting.paused:
                self._ask(step, network, Rewire("rollback", SLOWDOWN, step.now_s), self.previous)


def _trial_of(step: Step, rewire: Rewire, proposal: Proposal, rerouting: Rerouting) -> RewireTrial | JobTrial | str:
    """What will judge a rewire that has just ended, or why nothing can."""
    if rewire.cause.trigger == "job":
        job = rerouting.jobs.known[rewire.cause.senders[0]].job
        predicted = job.label in proposal.before.steps_s.keys() & proposal.after.steps_s.keys()
        return JobTrial(job, proposal) if predicted else "no step was predicted for the job"
    if isinstance(rewire.baseline, str):
        return rewire.baseline
    return RewireTrial(step.now_s, proposal, rewire.baseline, rerouting.protected)


def _without_collision(after: RoutingState, forwarding: Forwarding, traffic: Traffic | None) -> RoutingState:
    """Where fixed flows would run into each other on the way to their new routes, rerouting moves them in turn."""
    topology, routes = forwarding.discovery.topology, forwarding.desired.routes
    load = FixedLoad.of(topology, routes, traffic)
    if not load or not load.collides(topology, after.routes):
        return after
    return replace(after, routes=replace(after.routes, pins={**after.routes.pins, **load.pins}), placed=False)


def _age_s(step: Step, rerouting: Rerouting) -> float:
    """How long half of the contending flows have gone on. Sparse samples make a flow that has ended linger."""
    assert rerouting.routing
    contending = {key for parts in rerouting.routing.contended.values() for key in parts}
    ages_s = [step.now_s - rerouting.since_s.get(key, step.now_s) for key in contending]
    lingering_s = SHORTEST_S * (rerouting.demand.slowness - 1) if rerouting.demand else 0.0
    return max(0.0, statistics.median_high(ages_s or [0.0]) - lingering_s)


def _flows(rerouting: Rerouting) -> frozenset[object]:
    """What names the present traffic: its pairs of hosts, and the jobs that do not count as announced."""
    pairs = (flow.pair for flow in (rerouting.routing.traffic.flows if rerouting.routing else ()))
    doubted = (name for name, job in rerouting.jobs.known.items() if job.state in ("idle", "contradicted"))
    return frozenset([*pairs, *doubted])


def _greedy(rerouting: Rerouting) -> bool:
    """Whether all demand is an estimate of what elastic flows would take."""
    return not rerouting.jobs.known and all(
        flow.elastic for flow in (rerouting.demand.flows if rerouting.demand else ())
    )


def _proven(rerouting: Rerouting) -> bool:
    """Whether some contention rests on more than a guess of what new flows want."""
    assert rerouting.routing and rerouting.demand
    return any(rerouting.demand.unproven.isdisjoint(rerouting.routing.contended[port]) for port in rerouting.contention)


def _lasting_s(routing: RoutingState, demand: Traffic | None) -> float:
    """How long three quarters of the contending flows can be expected to go on."""
    remaining_s = demand.remaining_s if demand else {}
    contending = {key for parts in routing.contended.values() for key in parts}
    times_s = sorted(remaining_s.get(key, math.inf) for key in contending)
    return times_s[len(times_s) // 4] if times_s else math.inf
