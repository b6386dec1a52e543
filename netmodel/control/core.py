"""The decision core: `step` takes a state, what has been observed and the time, and returns a new state and actions.

It reads no clock, opens no socket and waits for nothing. Whatever takes time, such as asking a switch or the agent,
is an action, and its answer is a later observation. So the live controller, simulated experiments, trace replay and
benchmarks all run these same decisions, and a recording of a run's observations gives that run's actions again.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

from netmodel.control import observations as seen
from netmodel.control.actions import Action, Intent, Respond
from netmodel.control.automation.announcing import Announcing
from netmodel.control.automation.rerouting import Rerouting
from netmodel.control.automation.rewiring import Network, Rewiring
from netmodel.control.forwarding.hosts import LearnedHosts
from netmodel.control.forwarding.reconciler import Forwarding
from netmodel.control.observations import Observation, Seniority
from netmodel.control.optics.reconciler import Optics
from netmodel.control.part import Part
from netmodel.control.settings import ControlSettings
from netmodel.control.standby import STANDING_BY, Standby
from netmodel.control.step import Step
from netmodel.control.symptoms import Symptoms
from netmodel.errors import unknown
from netmodel.fabric.model import Fabric
from netmodel.routing.deadlock import with_acknowledgements
from netmodel.traffic.tracker import Rates, Tracker

COUNTERS = {
    "rewires": "Changes of circuits made for speed or on request",
    "reroutes": "Turns in which heavy flows were moved",
    "repairs": "Changes of circuits made to restore the desired ones",
    "rollbacks": "Rewires undone because traffic got slower",
    "failed_rewires": "Changes of circuits that could not be completed",
    "refused_plans": "Plans that did not pass the controller's check",
    "halts": "RoCE routes that were stopped for a moment, since every order of their changes risked a deadlock",
    "fallbacks": "Routes that came from ksp because the router's own was invalid or missing",
}

NOT_STARTED = "the switches have not connected yet"

_LATE_S = 0.25  # A step that comes later than this after it was due shows that nobody was watching.
_RIVAL_ROUNDS = 4  # Another controller has gone once it has missed this many rounds of probes.
_RETURN_LIMIT_S = 5.0  # For the switches to come back, if all hang up in the middle of a rewire.
_PAUSE_LIMIT_S = 2.0  # For the switches to confirm the last move of a flow.


@dataclass(frozen=True)
class Setup:
    """All that a run starts from."""

    fabric: Fabric
    settings: ControlSettings
    intent: Intent = Intent()  # noqa: RUF009
    seniority: Seniority = Seniority(True, 0, 0)  # noqa: RUF009
    periodic_checks: bool = True
    """Whether to probe links and read tables again and again. A replay of days without faults does without."""


class State(Part):
    """Read it freely. Only `step` makes a new one."""

    def __init__(self, setup: Setup) -> None:
        settings = setup.settings
        self.setup = setup
        self.standby = Standby(setup.seniority)
        self.begin_from(setup.intent)
        fabric = self.hosts.fabric
        for name in sorted(set(settings.protect) - fabric.host.keys()):
            raise unknown("host to protect", name, fabric.host)
        self.forwarding = Forwarding(fabric, settings.drain_s, setup.periodic_checks)
        self.tracker = Tracker(fabric, settings.multipath)
        self.rewiring = Rewiring(settings)
        self.announcing = Announcing(settings)
        self.counters = dict.fromkeys(COUNTERS, 0)
        self.now_s = -math.inf
        self.wake_s = math.inf
        """When the next step is due, if nothing is observed before then."""
        self.started_s: float | None = None
        """When this controller took charge: the switches had been read, and no other controller was heard."""
        self.listening_s: float | None = None
        """Since when it has been able to hear another controller."""
        self.stored = setup.intent
        self.pauses: dict[int, float] = {}
        """Requests to pause that have no answer yet, and when each came."""
        self.last_id = 0

    def begin_from(self, intent: Intent) -> None:
        settings = self.setup.settings
        self.hosts = LearnedHosts(self.setup.fabric, settings.max_learned_hosts, intent.hosts)
        fabric = self.hosts.fabric
        self.optics = Optics(fabric, settings, intent)
        jobs = (job for job in intent.jobs if fabric.host.keys() >= set(job.nics))
        self.rerouting = Rerouting(fabric, settings, intent.paused, jobs)
        self.symptoms = Symptoms()

    @property
    def rival_s(self) -> float | None:
        return self.standby.rival_s

    @property
    def idle_because(self) -> str:
        """While it has not taken charge."""
        return NOT_STARTED if self.rival_s is None else self.standby.reason

    @property
    def network(self) -> Network:
        return Network(self.forwarding, self.optics, self.rerouting)

    @property
    def seniority(self) -> Seniority:
        return self.standby.seniority._replace(starting=self.started_s is None)

    @property
    def ready(self) -> bool:
        """Whether every switch is connected and holds its routes."""
        routed = self.started_s is not None and self.rerouting.routing is not None
        return routed and self.forwarding.in_sync and not self.forwarding.switches.absent()


def step(state: State, observations: Iterable[Observation], now_s: float) -> tuple[State, list[Action]]:
    """The state that was passed in is left as it was. Call again by the new state's `wake_s`."""
    state, this = state.copy(), Step(now_s, state.last_id)
    if (late_s := now_s - max(state.wake_s, state.now_s)) > _LATE_S:
        _look_again(state, this, late_s)
    for observation in observations:
        _observe(state, this, observation)
    if state.hosts.fabric is not state.forwarding.fabric:
        state.forwarding.refit(state.hosts.fabric)
        state.rerouting.jobs.fabric = state.hosts.fabric
    if not _stands_by(state, this):
        _decide(state, this)
    for counter, amount in this.counts:
        state.counters[counter] += amount
    state.now_s, state.wake_s, state.last_id = now_s, this.wake_s, this.last_id
    return state, this.actions


def _observe(state: State, this: Step, news: Observation) -> None:
    forwarding, rerouting = state.forwarding, state.rerouting
    match news:
        case seen.ProbeHeard():
            forwarding.discovery.heard(this, news)
        case seen.Confirmed() | seen.TablesRead() | seen.Refused() | seen.PacketsCounted():
            forwarding.answer(this, news)
            if state.optics.change and isinstance(news, seen.PacketsCounted | seen.Refused):
                state.optics.change.counted(news)
        case seen.TrafficMeasured():
            _measured(state, this, news)
        case seen.OcsRead():
            state.optics.read(news)
        case seen.PortChanged() if news.port.node in forwarding.switches.connected:
            forwarding.discovery.carrier(this, news.port, news.up)
        case seen.Connected():
            forwarding.connect(this, news)
        case seen.Disconnected():
            forwarding.disconnect(this, news.switch)
        case seen.RuleRemoved():
            forwarding.removed(news)
        case seen.HostHeard() if state.rival_s is None:
            state.hosts.heard(this, news)
        case seen.RivalHeard() if news.seniority < state.seniority:
            _yield_to_rival(state, this)
            state.standby.heard(this, news.seniority)
        case seen.IntentHeard() if state.standby.inherits(news.intent, state.setup.fabric):
            assert news.intent
            _stand_by_with(state, news.intent)
        case seen.RouterSeen():
            rerouting.router = news.availability
        case seen.RoutesFound():
            rerouting.found(news)
        case seen.ProposalMade():
            state.rewiring.proposed(news)
        case seen.AdmissionPlanned():
            state.announcing.planned(news)
        case seen.PauseRequested():
            _pause(state, this, news)
        case seen.RewireRequested() | seen.JobAnnounced() | seen.JobRenewed() | seen.JobWithdrawn() if (
            state.started_s is None
        ):
            this.do(Respond(news.ticket, error=state.idle_because))
        case seen.RewireRequested():
            state.rewiring.order(news)
        case seen.JobRenewed():
            state.announcing.renew(this, rerouting, news)
        case seen.JobAnnounced() | seen.JobWithdrawn():
            state.announcing.order(this, rerouting, news)


def _measured(state: State, this: Step, news: seen.TrafficMeasured) -> None:
    traffic, desired = news.traffic, state.forwarding.desired
    if isinstance(traffic, Rates):
        state.tracker = state.tracker.after(news.begun_s, traffic, desired.topology, desired.routes)
        traffic = state.tracker.traffic
    # One that was begun before start-up ended was laid on no routes, and would move flows for nothing.
    if state.started_s is not None and news.begun_s >= state.started_s:
        state.rerouting.measured(this, traffic)


def _decide(state: State, this: Step) -> None:
    forwarding, optics, rerouting = network = state.network
    claimed = optics.patch.peer if optics.patch else {}
    forwarding.watch(this, claimed, optics.change.quiet if optics.change else ())
    if state.started_s is None and _may_start(state, this):
        announced = (key for job in rerouting.jobs.announced if job.roce for key in job.megabits)
        state.started_s = this.now_s
        forwarding.requested = replace(forwarding.installed(), lossless=with_acknowledgements(announced))
    if state.started_s is not None and not forwarding.gathering:
        forwarding.follow(this)
        detouring = optics.change and optics.change.detouring
        turn_ended = not detouring and rerouting.advance(this, forwarding, rewiring=optics.change is not None)
        state.rewiring.advance(this, network, turn_ended, state.announcing.busy)
        forwarding.follow(this)
        forwarding.reconcile(this)
        state.announcing.advance(this, network, state.rewiring)
        forwarding.discovery.advance(this, forwarding.switches, claimed, optics.change.quiet if optics.change else ())
    elif not forwarding.switches.connected and this.reached(forwarding.left_s + _RETURN_LIMIT_S):
        _give_up(state, this, "no switch is connected")
    if state.started_s is not None:
        state.symptoms.look(this, network)
    learned = optics.light.measured_s, state.hosts.sightings
    intent = Intent(rerouting.paused, optics.desired, optics.unfinished, rerouting.jobs.announced, *learned)
    if intent != state.stored:
        state.stored = intent
        this.actions.insert(0, intent)
    _answer_pauses(state, this)


def _give_up(state: State, this: Step, why: str) -> None:
    state.rewiring.give_up(this, state.network, why)
    state.announcing.give_up(this, state.network, why)


def _look_again(state: State, this: Step, late_s: float) -> None:
    """The process was frozen, or its machine asleep. A deadline that passed meanwhile proves nothing."""
    state.forwarding.look_again(this, long_away=late_s > _rival_limit_s(state))
    state.optics.look_again(this)
    state.announcing.leases.restart()
    if state.rival_s is not None:
        state.standby.rival_s = this.now_s


def _may_start(state: State, this: Step) -> bool:
    """Switches that hold our rules may have a controller, so this one listens for its slowest round of probes first."""
    switches = state.forwarding.switches.connected.values()
    if state.listening_s is None and any(switch.confirmed is not None for switch in switches):
        state.listening_s = this.now_s
    if state.forwarding.gathering or state.listening_s is None:
        return False
    in_use = state.setup.periodic_checks and any(switch.confirmed for switch in switches)
    return not in_use or this.reached(state.listening_s + 1.2 * state.forwarding.discovery.busy_round_s)


def _yield_to_rival(state: State, this: Step) -> None:
    if state.rival_s is None:
        _give_up(state, this, STANDING_BY)
        state.started_s = None
        _stand_by_with(state, replace(state.stored, unfinished=False))
        state.forwarding.release()


def _stand_by_with(state: State, intent: Intent) -> None:
    router = state.rerouting.router
    state.begin_from(intent)
    state.rerouting.router = router


def _stands_by(state: State, this: Step) -> bool:
    if not state.forwarding.switches.connected:
        state.standby.deaf()
    if state.standby.takes_over(this, _rival_limit_s(state)):
        state.listening_s = None
        state.forwarding.take_over(this)
        state.announcing.leases.restart()
    if state.rival_s is not None:
        for ticket in state.pauses:
            this.do(Respond(ticket, error=state.standby.reason))
        state.pauses.clear()
    return state.rival_s is not None


def _rival_limit_s(state: State) -> float:
    return _RIVAL_ROUNDS * state.forwarding.discovery.busy_round_s


def _pause(state: State, this: Step, news: seen.PauseRequested) -> None:
    state.pauses[news.ticket] = this.now_s
    if state.rival_s is None:
        state.rerouting.pause(this, news.paused)


def _answer_pauses(state: State, this: Step) -> None:
    """A pause returns once no automatic change can follow. A rewire that has moved a mirror is finished first."""
    paused, forwarding = state.rerouting.paused, state.forwarding
    for ticket, asked_s in list(state.pauses.items()):
        quiet = forwarding.in_sync or forwarding.gathering or this.reached(asked_s + _PAUSE_LIMIT_S)
        if not paused or (quiet and not state.rewiring.automatic):
            this.do(Respond(ticket))
            del state.pauses[ticket]
