"""The live driver of the decision core. It decides nothing: it passes on observations, and carries out actions.

One thread runs the core, and never waits. The collector, each OCS, the router, the planner and the journal each have
a thread of their own, so none of them can hold up another, or the switches.
"""

import itertools
import logging
import math
import secrets
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from typing import TypeVar

from controller.agent.advisor import AgentAdvisor
from controller.agent.client import AgentClient
from controller.charge import BEAT_S, Charge
from controller.journal import Journal
from controller.ocs.driver import load_driver
from controller.ocs.link import OcsLink
from controller.openflow.beats import Beats
from controller.openflow.connections import Connections, News
from controller.recorder import Recorder
from controller.status import Status
from controller.telemetry.monitor import Telemetry
from controller.worker import JobQueue, Worker
from netmodel.control import actions, observations
from netmodel.control.answers import answer, without
from netmodel.control.automation.advisor import NotNow
from netmodel.control.automation.proposal import Proposal, make_proposal, while_paused
from netmodel.control.core import Setup, State, step
from netmodel.control.health import health
from netmodel.control.observations import Observation, Seniority
from netmodel.errors import InputError
from netmodel.fabric.model import Fabric, Pair
from netmodel.jobs.announcement import Announcement
from netmodel.jobs.job import job_on
from runtime.settings import Settings

log = logging.getLogger(__name__)

Result = TypeVar("Result")

MAX_JOB_PAIRS, MAX_ALL_PAIRS = 8192, 16_384
"""Of NICs, in one announced job and in all. With more, a step of the core would hold up a failover for a second."""

_REST, _LONGEST_REST_S = 2, 0.6  # After a measurement, for the time that it took.
_IDLE_S = 1.0
_WAIT_S = 10.0
_REQUEST_LIMIT_S = 280.0
_ERROR_SHOWN_S = 60.0
_STUCK_S = 60.0  # A core that has taken no step for this long leaves the switches to a standby.


def clock() -> float:
    """Unlike `time.monotonic`, it runs on while the machine sleeps, so the core can tell that it was away."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)


class Denied(InputError):
    """A request may not touch the job that it names."""

    def __init__(self, message: str, why: actions.Denial) -> None:
        super().__init__(message)
        self.why = why


class Controller:
    """Runs one fabric. Any thread may call its methods, and read `state`."""

    def __init__(
        self, fabric: Fabric, settings: Settings, journal: Journal, agent: AgentClient, refused: Callable[[str], None]
    ) -> None:
        self.settings, self.journal, self.status = settings, journal, Status()
        journal.fabric_name = fabric.name
        seniority = Seniority(True, int(time.time() * 1000), secrets.randbits(64))
        self.state = State(Setup(fabric, settings, journal.intent(fabric), seniority))
        """The core's latest state, which is replaced and never changed."""
        self._news: deque[News] = deque()
        self._core = Worker("decisions", self._step)
        self.charge = Charge(clock, lambda: self.state.now_s)
        self._beats = Beats(lambda: self.state, lambda frames: self.connections.broadcast(frames), self.tell)
        learning = settings.max_learned_hosts > 0
        self.connections = Connections(
            self.fabric, self.status, self.tell, lambda: self.state.seniority, learning, self._beats.heard
        )
        self._epoch_s = time.time() - clock()
        self._stepping_s = math.inf
        """When the step that is under way began."""
        self._error: tuple[float, str] = -math.inf, ""
        addresses = settings.ocs_addresses(fabric.ocs)
        self.ocs = {name: OcsLink(fabric, name, load_driver(at, settings), self.tell) for name, at in addresses.items()}
        self.telemetry = Telemetry(fabric, settings, self.status)
        self.advisor = AgentAdvisor(fabric, settings, agent, self.status, refused, self.tell)
        self.turns = 0
        self.turn_s = 0.0
        """What the last turn took to measure and reroute."""
        self.status.report("journal", journal.notice)
        self._recorder = Recorder(settings.record, self.state.setup) if settings.record else None
        self._tickets = itertools.count(1)
        self._waiting: dict[int, Future[actions.Respond]] = {}
        self._stepped = threading.Condition()
        self._routing, self._planning = JobQueue("routing"), JobQueue("planning")
        self._switching, self._storing = {name: JobQueue(f"switching {name}") for name in self.ocs}, JobQueue("storing")
        self._workers = [self._core, self._routing, self._planning, *self._switching.values(), self._storing]
        self._workers += [Worker("measuring", self._measure), Worker("beating", self._beat), self.advisor.worker]
        self._workers += [Worker(f"polling {name}", partial(self._poll_ocs, link)) for name, link in self.ocs.items()]

    def start(self) -> None:
        for worker in self._workers:
            worker.start()

    def stop(self) -> None:
        for worker in self._workers:
            worker.stop()
        for ticket in list(self._waiting):
            self._respond(actions.Respond(ticket, error="the controller has stopped"))

    def tell(self, news: News) -> None:
        self._news.append(news)
        self._core.wake()

    @property
    def fabric(self) -> Fabric:
        """With the hosts that have been learned."""
        return self.state.forwarding.fabric

    @property
    def ready(self) -> bool:
        return self.state.ready

    def health(self) -> dict[str, str | None]:
        """Every part, with what is wrong with it or None."""
        crashed = {worker.name: worker.fault for worker in self._workers if worker.fault}
        if clock() < self._error[0] + _ERROR_SHOWN_S:
            crashed[self._core.name] = self._error[1]
        return self.status.health | health(self.state, clock(), self._time_of_day) | crashed

    def _time_of_day(self, time_s: float) -> str:
        return time.strftime("%H:%M:%S", time.localtime(self._epoch_s + time_s))

    def degraded(self) -> dict[str, str]:
        return {part: fault for part, fault in self.health().items() if fault}

    def counters(self) -> dict[str, int]:
        return self.state.counters | {"flow_changes": self.status.flow_changes}

    def pause(self, paused: bool) -> None:
        """Returns once it is stored, and no automatic change can follow."""
        self._request(partial(observations.PauseRequested, paused=paused))

    def preview(self, planner: str | None = None, pairs: Iterable[Pair] | None = None) -> Proposal:
        """What these circuits, or else a planner's for the present traffic, would do. The core is not even told."""
        self._wait_for(lambda: not self.state.optics.change)
        state = self.state
        if state.started_s is None:
            raise NotNow(state.idle_because)
        if pairs is None and state.rerouting.traffic is None:
            raise NotNow(f"the traffic is not known: {self.status.health['collector'] or 'starting'}")
        source = (planner or self.settings.planner) if pairs is None else tuple(pairs)
        proposal = make_proposal(self.advisor, question := state.network.question(source))
        held = state.rerouting.paused and self.settings.reroute
        return while_paused(self.advisor, question, proposal) if held else proposal

    def apply(self, pairs: Iterable[Pair] | None, reason: str = "") -> Proposal:
        """Change to these circuits, and return when that is done."""
        wanted = None if pairs is None else tuple(pairs)
        response = self._request(partial(observations.RewireRequested, pairs=wanted, reason=reason))
        assert response.proposal
        return response.proposal

    def announce(self, announcement: Announcement, owner: str = "", replacing: bool = False) -> actions.JobReady:
        """Returns once the job is stored, and its circuits and routes are ready."""
        job = job_on(self.fabric, announcement, owner, MAX_JOB_PAIRS)
        others = [other for other in self.state.rerouting.jobs.announced if other.name != job.name]
        if sum(len(each.transfers) for each in (job, *others)) > MAX_ALL_PAIRS:
            raise NotNow(f"with this job, more than {MAX_ALL_PAIRS:,} pairs of NICs would send; withdraw another first")
        ready = self._request(partial(observations.JobAnnounced, job=job, replacing=replacing)).ready
        assert ready
        return ready

    def renew(self, name: str, owner: str = "", digest: str = "") -> actions.JobReady:
        ready = self._request(partial(observations.JobRenewed, name=name, owner=owner, digest=digest)).ready
        assert ready
        return ready

    def withdraw(self, name: str, owner: str = "", digest: str = "") -> None:
        self._request(partial(observations.JobWithdrawn, name=name, owner=owner, digest=digest))

    def undo(self) -> Proposal:
        return self.apply(None)

    def resynchronize(self, switch: str) -> None:
        """Someone has changed the switch's tables. Returns once our own rules are back, or cannot be put back."""
        self.tell(observations.RuleRemoved(switch))
        self.catch_up()
        self._wait_for(lambda: self.state.forwarding.in_sync or self.state.started_s is None)

    def catch_up(self) -> None:
        """Wait until `state` shows all that has been observed so far."""
        taken: list[State] = []
        self.tell(lambda: taken.append(self.state))
        self._wait_for(lambda: taken and self.state is not taken[0])

    def _wait_for(self, condition: Callable[[], object]) -> None:
        with self._stepped:
            self._stepped.wait_for(condition, _WAIT_S)

    def _request(self, observation: Callable[[int], Observation]) -> actions.Respond:
        ticket = next(self._tickets)
        waiting = self._waiting[ticket] = Future()
        self.tell(observation(ticket))
        try:
            response = waiting.result(_REQUEST_LIMIT_S)
        except TimeoutError:
            self._waiting.pop(ticket, None)
            raise NotNow(f"no answer within {_REQUEST_LIMIT_S:g} s; the request may still take effect") from None
        if response.denied:
            raise Denied(response.error, response.denied)
        if response.error:
            raise (InputError if response.bad_input else NotNow)(response.error)
        return response

    def _respond(self, response: actions.Respond) -> None:
        if waiting := self._waiting.pop(response.ticket, None):
            waiting.set_result(response)

    def _step(self) -> float:
        """If a step raises, its observations are taken one at a time, and only those that raise are lost."""
        taken = [self._news.popleft() for _ in range(len(self._news))]
        news = [found for item in taken if (found := self._attempt(item) if callable(item) else item)]
        if not self._stepped_with(news):
            if self._stepped_with([]):
                self._step_singly(news)
            else:
                self._begin_again()
        with self._stepped:
            self._stepped.notify_all()
        return min(max(self.state.wake_s - clock(), 0.0), _IDLE_S)

    def _step_singly(self, news: list[Observation]) -> None:
        for observation in news:
            if self._stepped_with([observation]):
                continue
            if failure := without(observation):
                self._stepped_with([failure])
            if ticket := getattr(observation, "ticket", None):
                self._respond(actions.Respond(ticket, error=f"the controller failed: {self._error[1]}"))

    def _begin_again(self) -> None:
        """The state itself makes every step raise, so start from the intent and the switches, as after a crash."""
        old, self.state = self.state, State(replace(self.state.setup, intent=self.state.stored))
        self.state.last_id, self.state.now_s = old.last_id, old.now_s
        self._drop_orders()
        for ticket in list(self._waiting):
            self._respond(actions.Respond(ticket, error=f"the controller failed: {self._error[1]}"))

    def _drop_orders(self) -> None:
        """What still waits to be sent to the switches goes with their connections."""
        for channel in self.connections.channels.values():
            channel.hang_up()
        self.charge.losses += 1

    def _stepped_with(self, news: list[Observation]) -> bool:
        now_s = self._stepping_s = clock()
        result = self._attempt(partial(step, self.state, news, now_s))
        self._stepping_s = math.inf
        if result is None:
            return False
        state, decided = result
        if self.state.started_s is not None and state.started_s is None:
            self._drop_orders()
        self.state = state
        self.status.follow(state)
        if self.fabric is not self.connections.fabric:
            self.connections.refit(self.fabric)
        for action in decided:
            self._attempt(partial(self._carry_out, action))
        if self._recorder:
            self._storing.put(partial(self._recorder.write, now_s, news, decided))
        return True

    def _attempt(self, work: Callable[[], Result]) -> Result | None:
        try:
            return work()
        except Exception as error:
            text = f"an error in the controller lost an observation or an action: {error!r:.200}"
            if text != self._error[1] or clock() > self._error[0] + _ERROR_SHOWN_S:
                log.exception("a step failed")
            self._error = clock(), text
            return None

    def _carry_out(self, action: actions.Action) -> None:
        match action:
            case actions.AskRoutes():
                self._routing.put(partial(self._answer, action, observations.RoutesFound(action.request, None)))
            case actions.AskProposal():
                failed = observations.ProposalMade(action.request, None, "the controller could not check the plan")
                self._planning.put(partial(self._answer, action, failed))
            case actions.AskAdmission():
                self._planning.put(partial(self._answer, action, observations.AdmissionPlanned(action.request, None)))
            case actions.Intent():
                self._storing.put(partial(self.journal.store, self.fabric, action))
                self._storing.put(partial(self._beats.publish, action))
            case actions.Note():
                details = {"run": self.status.run, **action.details}
                self._storing.put(partial(self.journal.record, action.kind, action.summary, **details))
            # These two queue behind the journal and the standby, so that what they follow from is stored first.
            case actions.Respond():
                self._storing.put(partial(self._respond, action))
            case actions.MoveMirrors():
                self._storing.put(
                    partial(self._switching[action.ocs].put, partial(self._move, action, self.charge.losses))
                )
            case _:
                self.connections.carry_out(action)

    def _answer(self, ask: actions.Ask, result: Observation) -> None:
        """The core gets an answer even if the work fails."""
        started_s = clock()
        try:
            result = answer(self.advisor, ask)
        finally:
            self.tell(result)
        if isinstance(ask, actions.AskRoutes):
            self.turn_s += clock() - started_s

    def _move(self, move: actions.MoveMirrors, losses: int) -> None:
        if self.charge.kept_since(losses):
            self.ocs[move.ocs].move(move)

    def _beat(self) -> float:
        if clock() < self._stepping_s + _STUCK_S:
            self.charge.beat()
            self._beats.send()
        if not self.charge.certain:
            self._core.wake()
        return BEAT_S

    def _measure(self) -> float:
        begun_s = clock()
        rates = self.telemetry.measure(begun_s)
        read_s = clock()
        self.turn_s = read_s - begun_s
        self.tell(observations.TrafficMeasured(rates, begun_s))
        self._wait_for(lambda: self.state.now_s >= read_s)  # Or readings would pile up before a busy core.
        self.turns, self.turn_s = self.turns + 1, self.turn_s + clock() - read_s
        self.status.log_changes(self.health())
        interval_s = self.settings.interval_s if self.state.started_s else min(self.settings.interval_s, 0.2)
        # Where a reading takes long, as on a busy machine, changes of rules still get most of the time.
        return max(0.01, begun_s + interval_s - clock(), min(_REST * (read_s - begun_s), _LONGEST_REST_S))

    def _poll_ocs(self, link: OcsLink) -> float:
        link.poll()
        return min(self.settings.interval_s, _IDLE_S)


Current = Callable[[], Controller]
"""Gives the controller of the moment, which is replaced if a testbed with another fabric connects."""
