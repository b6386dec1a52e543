"""The simulated driver of the decision core. It decides nothing: it passes on observations, and carries out actions."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from mirrorplane.simulation.equipment import SWITCHING_S, Equipment
from mirrorplane.simulation.timeline import Timeline
from netmodel.control import actions, observations
from netmodel.control.core import Setup, State, step
from netmodel.control.observations import Observation
from netmodel.fabric.topology import Topology
from netmodel.traffic.tracker import Rates, Traffic

Answerer = Callable[[actions.Ask], Observation]


class SimulatedController:
    def __init__(
        self, setup: Setup, topology: Topology, answer: Answerer, now_s: float = 0.0, switching_s: float = SWITCHING_S
    ) -> None:
        """Starts on switches with empty tables, and an OCS that holds the topology's circuits.

        As in a `Lab`, the controller is told how quick the usual optics are. Any others it must find out about.
        """
        if switching_s == SWITCHING_S and setup.settings.light_s is None:
            setup = replace(setup, settings=setup.settings.model_copy(update={"light_s": SWITCHING_S}))
        self.timeline = Timeline(now_s)
        self.equipment = Equipment(topology, self.timeline, switching_s)
        self.equipment.tell = self.tell
        self.answer = answer
        self.thinking_s: dict[type, float] = {}
        """How long each kind of `Ask` takes to answer, if any time."""
        self.notes: list[tuple[float, actions.Note]] = []
        self.responses: dict[int, actions.Respond] = {}
        self.before_action: Callable[[actions.Action], object] = lambda action: None
        self.state = State(setup)
        self.running = False
        self._stored = setup.intent
        self._frozen = False
        self._news: list[Observation] = []
        self._step_s = math.inf
        self._asleep_s: float | None = None
        self._slept_s = 0.0
        self._missed_turn: Callable[[], None] | None = None
        self.start()

    @property
    def now_s(self) -> float:
        """By the controller's own clock, which stands still while it sleeps."""
        return (self.timeline.now_s if self._asleep_s is None else self._asleep_s) - self._slept_s

    @property
    def at_rest(self) -> bool:
        """Whether it waits for nothing but the next measurement."""
        state = self.state
        return self.running and state.ready and state.wake_s == math.inf and not (self._news or state.rewiring.busy)

    def sleep(self) -> None:
        """Take no turns until `wake`, to save the time that they take to simulate. Call it only `at_rest`."""
        self._asleep_s = self.timeline.now_s if self._asleep_s is None else self._asleep_s

    def wake(self) -> None:
        if self._asleep_s is not None:
            self._slept_s += self.timeline.now_s - self._asleep_s
            self._asleep_s = None
            if self._missed_turn:
                turn, self._missed_turn = self._missed_turn, None
                self.timeline.after(self.state.setup.settings.interval_s, turn)

    def start(self) -> None:
        """From nothing but the stored intent, as after a crash."""
        self.stop()
        self.state, self.running = State(replace(self.state.setup, intent=self._stored)), True
        self.tell(observations.RouterSeen("ready"))
        self._read_optics()
        for name in self.equipment.switch:
            self.equipment.connect(name)

    def hand_over(self) -> None:
        """To a standby with an empty journal, which has heard the last beat of this one."""
        intent, self._stored = self._stored, actions.Intent()
        self.start()
        self._stored = intent
        self.timeline.after(0.1, partial(self._hear_last_beat, intent, self._run))

    def _hear_last_beat(self, intent: actions.Intent, run: object) -> None:
        if run is self._run:
            self.tell(observations.RivalHeard(observations.Seniority(False, 0, 0)))
            self.tell(observations.IntentHeard(intent))

    def stop(self) -> None:
        for name in self.equipment.switch:
            self.equipment.disconnect(name)
        self.running, self._frozen, self._news, self._run = False, False, [], object()

    def freeze(self, frozen: bool) -> None:
        """Observations queue up meanwhile."""
        self._frozen = frozen
        self._step_at(self.timeline.now_s)

    def tell(self, news: Observation) -> None:
        if self.running:
            self._news.append(news)
            self._step_at(self.timeline.now_s)

    def turn(self, traffic: Rates | Traffic | None) -> None:
        """One turn of the loop, with this measurement."""
        if not self._frozen:
            self._read_optics()
            self.tell(observations.TrafficMeasured(traffic, self.now_s))

    def keep_turning(self, measure: Callable[[], Rates | Traffic | None]) -> None:
        if self._asleep_s is not None:
            self._missed_turn = partial(self.keep_turning, measure)
            return
        self.turn(measure())
        self.timeline.after(self.state.setup.settings.interval_s, partial(self.keep_turning, measure))

    def _read_optics(self) -> None:
        for ocs in self.equipment.fabric.ocs:
            self.tell(self.equipment.read_ocs(ocs))

    def _step_at(self, time_s: float) -> None:
        if time_s < self._step_s:
            self._step_s = time_s
            self.timeline.at(time_s, partial(self._step, time_s))

    def _step(self, due_s: float) -> None:
        if due_s != self._step_s:
            return
        self._step_s = math.inf
        if self.running and not self._frozen:
            news, self._news = self._news, []
            self.state, decided = step(self.state, news, self.now_s)
            for action in decided:
                self.before_action(action)
                self._carry_out(action)
            self._step_at(self._in_true_time(self.state.wake_s))

    def _in_true_time(self, own_s: float) -> float:
        """Rounded up, or the core might be woken a moment too soon for ever."""
        return math.nextafter(own_s + self._slept_s, math.inf) if self._slept_s else own_s

    def _carry_out(self, action: actions.Action) -> None:
        match action:
            case actions.AskRoutes() | actions.AskProposal() | actions.AskAdmission():
                reply = partial(self._reply, self.answer(action), self._run)
                self.timeline.after(self.thinking_s.get(type(action), 0.0), reply)
            case actions.Intent():
                self._stored = action
            case actions.Note():
                self.notes.append((self.timeline.now_s, action))
            case actions.Respond():
                self.responses[action.ticket] = action
            case _:
                self.equipment.carry_out(action)

    def _reply(self, answer: Observation, run: object) -> None:
        if run is self._run:
            self.tell(answer)
