"""The control loop. Each turn: reconcile the optics, measure, reroute, and rewire if rerouting is not enough."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress

from controller.agent.advisor import Advisor
from controller.agent.client import AgentClient, AgentError
from controller.forwarding import Forwarding
from controller.journal import Journal
from controller.optics import Optics
from controller.proposal import Proposal, plannable, weigh
from controller.rewiring import RewireError
from controller.status import Status
from controller.steering import Course, steer
from controller.telemetry.monitor import Telemetry
from controller.traffic import Traffic
from controller.trial import Trial
from controller.worker import Worker
from netmodel.errors import InputError, unknown
from netmodel.fabric.model import Circuit, Fabric, Pair, Port
from netmodel.planning.policy import RewirePolicy
from runtime.settings import Settings


class NotNow(Exception):
    """The request makes sense, but the state of the network or of the controller does not allow it."""


class Controller:
    """Runs one fabric. Its public attributes are replaced whole, so other threads may read them at any time."""

    def __init__(
        self,
        fabric: Fabric,
        settings: Settings,
        journal: Journal,
        status: Status,
        agent: AgentClient,
        refused: Callable[[str], None],
    ) -> None:
        for name in set(settings.protect) - fabric.host.keys():
            raise unknown("host to protect", name, fabric.host)
        self.fabric, self.settings, self.journal, self.status = fabric, settings, journal, status
        journal.fabric_name = fabric.name
        self.forwarding = Forwarding(fabric, status, settings.drain_s)
        self.switches = self.forwarding.switches
        self.optics = Optics(settings, self.forwarding, journal, status)
        self.telemetry = Telemetry(fabric, settings, status)
        self.advisor = Advisor(fabric, settings, agent, status, refused)
        self.paused = False
        """No automatic reroutes or rewires. Failures are still routed round, and circuits repaired."""
        self.traffic: Traffic | None = None
        """None while there is no measurement that can be trusted."""
        self.course: Course | None = None
        self.contention: list[Port] = []
        self.previous: frozenset[Circuit] | None = None
        """The circuits before the last rewire."""
        self.turn_s = 0.0
        self._protected = frozenset(settings.protect)
        self._policy = RewirePolicy(settings)
        self._trial: Trial | None = None
        self._last_remark: object = None
        self._acting = threading.Lock()
        self._workers = [self.forwarding.worker, self.switches.prober, self.advisor.worker, Worker("loop", self._turn)]

    def start(self) -> None:
        for worker in self._workers:
            worker.start()

    def stop(self) -> None:
        for worker in self._workers:
            worker.stop()

    @property
    def ready(self) -> bool:
        """Whether every switch is connected and holds its routes."""
        return self.course is not None and self.forwarding.in_step and not self.switches.absent()

    def degraded(self) -> dict[str, str]:
        """Each part that is not well, with the reason."""
        faults = self.status.health | {worker.name: worker.fault for worker in self._workers}
        return {part: fault for part, fault in faults.items() if fault}

    def pause(self, paused: bool) -> None:
        if paused != self.paused:
            self.paused = paused
            self.journal.record("pause" if paused else "resume", f"automation is {'paused' if paused else 'on again'}")

    def preview(self, planner: str | None = None, pairs: Iterable[Pair] | None = None) -> Proposal:
        """What these circuits, or else a planner's for the present traffic, would do. Nothing changes."""
        with self._between_turns() as course:
            if pairs is None:
                if self.traffic is None:
                    raise NotNow(f"the traffic is not known: {self.status.health['collector']}")
                pairs = self._plan(course, planner or self.settings.planner)
            return self._weigh(course, pairs)

    def apply(self, pairs: Iterable[Pair], reason: str = "on request") -> Proposal:
        """Change to these circuits, and return when that is done."""
        with self._between_turns() as course:
            started_s, proposal = time.monotonic(), self._weigh(course, pairs)
            if self.settings.advise_only:
                raise NotNow("the controller is in advise-only mode")
            self._require_clear_way()
            if proposal.staging.stages and (failure := self._rewire(proposal, "rewire", reason, started_s)):
                raise NotNow(failure)
            return proposal

    def undo(self) -> Proposal:
        if self.previous is None:
            raise NotNow("there is no rewire to undo")
        return self.apply([circuit.pair for circuit in self.previous], "undoing the last rewire on request")

    @contextmanager
    def _between_turns(self) -> Iterator[Course]:
        with self._acting:
            if not self.forwarding.settled:
                raise NotNow("the switches have not connected yet")
            yield self._steer()

    def _turn(self) -> float:
        started_s = time.monotonic()
        self._report_network()
        with self._acting:
            # Asked first, since a measurement that was laid on the routes of before start-up must steer nothing.
            settled, desired = self.forwarding.settled, self.forwarding.desired
            self.traffic = self.telemetry.measure(started_s, desired.topology, desired.routes)
            if not settled:
                return min(self.settings.interval_s, 0.2)
            self.optics.reconcile(time.monotonic())
            course = self._steer()
            self.contention = course.contention(self.traffic, self._protected) if self.traffic else []
            self.turn_s = time.monotonic() - started_s
            if self._trial:
                self._judge(self._trial, course)
            elif not self.paused and self.fabric.uplinks and self.settings.planner != "static":
                self._consider(course)
        return max(0.01, started_s + self.settings.interval_s - time.monotonic())

    def _report_network(self) -> None:
        absent, topology = self.switches.absent(), self.switches.topology()
        faults = [
            f"{port} is cabled to {far}, not as the fabric says" for port, far in self.switches.miscabled().items()
        ]
        faults += [f"{port} is down" for port in sorted(topology.down)]
        if self.forwarding.settled and not topology.connected:
            faults.insert(0, f"the fabric is in {len(topology.islands)} pieces")
        missing = f"not connected: {' '.join(absent[:20])}" if self.forwarding.settled else "waiting for them"
        self.status.report("switches", missing if absent else None)
        self.status.report("links", "; ".join(faults[:8]) or None)

    def _steer(self) -> Course:
        started_s, last, desired = time.monotonic(), self.course, self.forwarding.desired
        move = self.settings.reroute and not self.paused
        current = desired.routes
        course = steer(self.advisor, desired.topology, self.traffic, last, current, move)
        if course is last:
            return course
        self.status.count("fallbacks", course.fallbacks)
        self.forwarding.request(course.routes)
        self.course = course
        if moved := course.moved(current):
            self.status.count("reroutes")
            speed, took_ms = course.outcome.speed(self._protected), (time.monotonic() - started_s) * 1000
            self.journal.record(
                "reroute",
                f"moved {' '.join(map(str, moved[:8]))}{' and more' if moved[8:] else ''} to routes with more "
                f"bandwidth left or fewer hops; predicted speed {speed:.0%}; took {took_ms:.0f} ms",
                flows=[str(key) for key in moved],
                speed_after=round(speed, 3),
                fallbacks=course.fallbacks,
                took_ms=round(took_ms, 1),
            )
        return course

    def _consider(self, course: Course) -> None:
        started_s = time.monotonic()
        troubled = self.contention and self._policy.could_gain(course.outcome.speed(self._protected))
        flows = frozenset(flow.key for flow in course.traffic.flows)
        if not self._policy.due(started_s, flows if troubled else None):
            return
        self._policy.declined(started_s)
        why = f"contention on {' '.join(map(str, self.contention[:8]))} outlasts rerouting"
        try:
            self._require_clear_way()
            proposal = self._weigh(course, self._plan(course, self.settings.planner))
        except NotNow as obstacle:
            self._remark("hold", (flows, str(obstacle)), f"{why}, but {obstacle}", started_s)
            return
        except InputError as error:
            self.status.count("refused_plans")
            self._remark("refusal", (flows, str(error)), f"{why}, but the plan is refused: {error}", started_s)
            return
        if not self._policy.pays(proposal.speed_before, proposal.speed_after, proposal.cost_s):
            gain = f"{proposal.speed_before:.0%} to {proposal.speed_after:.0%}"
            self._remark("hold", flows, f"{why}, but the best circuits found (speed {gain}) do not pay", started_s)
        elif self.settings.advise_only:
            self._remark("advice", (flows, proposal.circuits), f"would rewire {proposal}: {why}", started_s, proposal)
        elif not self._rewire(proposal, "rewire", why, started_s) and self.traffic:
            gain_factor = proposal.speed_after / proposal.speed_before
            self._trial = Trial(time.monotonic(), proposal.start.circuits, self.traffic, self._protected, gain_factor)

    def _remark(self, kind: str, about: object, text: str, started_s: float, proposal: Proposal | None = None) -> None:
        """Record a decision to change nothing, unless it only repeats the last one."""
        if (kind, about) != self._last_remark:
            self._last_remark, took_ms = (kind, about), (time.monotonic() - started_s) * 1000
            details = proposal.details() if proposal else {}
            self.journal.record(kind, f"{text}; took {took_ms:.0f} ms", took_ms=round(took_ms, 1), **details)

    def _require_clear_way(self) -> None:
        if self.optics.patch is None:
            raise NotNow("the OCS cannot be reached" if self.fabric.uplinks else "the fabric has no OCS")
        if absent := self.switches.absent():
            raise NotNow(f"{absent[0]} is not connected")
        if not self.optics.in_step:
            raise NotNow("the circuits are being repaired")

    def _plan(self, course: Course, planner: str) -> list[Pair]:
        try:
            return self.advisor.plan(plannable(course.topology, self.optics.suspect), course.traffic.flows, planner)
        except AgentError as error:
            raise NotNow(f"there is no plan: {error}") from None

    def _weigh(self, course: Course, pairs: Iterable[Pair]) -> Proposal:
        return weigh(self.advisor, course, pairs, self.optics.suspect, self._protected)

    def _rewire(self, proposal: Proposal, kind: str, why: str, started_s: float) -> str | None:
        """Carry out the proposal. Returns what went wrong, if anything did."""
        decided_s, self._trial, self._last_remark = time.monotonic(), None, None
        try:
            self.optics.rewire(proposal.circuits, proposal.staging, proposal.course.routes)
        except RewireError as error:
            self._policy.judged(time.monotonic(), good=False)
            self.journal.record("failure", f"could not rewire {proposal}: {error}; going back", **proposal.details())
            self.optics.reconcile(time.monotonic())
            return str(error)
        self.course, self.previous = proposal.course, proposal.start.circuits
        self._policy.rewired(time.monotonic())
        self.status.count("rewires" if kind == "rewire" else "rollbacks")
        self.status.count("fallbacks", proposal.course.fallbacks)
        decision_ms, took_ms = (decided_s - started_s) * 1000, (time.monotonic() - decided_s) * 1000
        self.journal.record(
            kind,
            f"{proposal}: {why}; decided in {decision_ms:.0f} ms, done in {took_ms:.0f} ms",
            decision_ms=round(decision_ms, 1),
            took_ms=round(took_ms, 1),
            **proposal.details(),
        )
        return None

    def _judge(self, trial: Trial, course: Course) -> None:
        now_s = time.monotonic()
        if not (verdict := trial.observe(now_s, self.traffic)):
            return
        self._trial = None
        self.journal.record("outcome", trial.summary(verdict), **trial.details(verdict))
        if verdict == "worse" and not self.paused:
            with suppress(InputError, NotNow):  # The old circuits may need a port that has failed since.
                self._require_clear_way()
                back = self._weigh(course, [circuit.pair for circuit in trial.previous])
                self._rewire(back, "rollback", "the last rewire slowed the traffic", now_s)
        self._policy.judged(time.monotonic(), good=verdict != "worse")
