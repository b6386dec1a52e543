"""One trial in the flow-level simulator.

The controller is the real decision core, and is told a simulated collector's rates. Traffic follows the rules that it
has put on simulated switches. While nothing begins or ends for a long time, the controller would decide nothing new.
It then sleeps, and only the traffic is simulated.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

from mirrorplane.experiments.record import CHANGES, Event, Gap, JobRecord, Record
from mirrorplane.experiments.scenarios.announcements import announcement_of
from mirrorplane.experiments.scenarios.disruptions import Disruption
from mirrorplane.experiments.scenarios.schedule import SETTLE_S, Schedule, Start
from mirrorplane.experiments.scenarios.trial import PlacedJob, Stream, Trial
from mirrorplane.simulation.advisor import LocalAdvisor
from mirrorplane.simulation.controller import SimulatedController
from mirrorplane.simulation.traffic import Sender, SimulatedTraffic
from netmodel.control.actions import Respond
from netmodel.control.answers import answer
from netmodel.control.core import Setup
from netmodel.control.observations import JobAnnounced, JobWithdrawn, Observation, RewireRequested, RouterSeen
from netmodel.errors import InputError
from netmodel.fabric.model import Port
from netmodel.fabric.topology import Topology
from netmodel.jobs.connections import connections_of
from netmodel.jobs.job import PAYLOAD, job_on
from netmodel.planning.proposal import prepare
from netmodel.traffic.flows import ROCE_PORT, ConnectionKey, FlowKey, Protocol
from netmodel.traffic.heavy import WINDOW_S
from netmodel.traffic.tracker import Rates
from topo.workloads.iperf import DATAGRAM_BYTES, DATAGRAM_FRAME_BYTES

_START_UP_S = 1.0
_STEADY_S = WINDOW_S + 4  # After this long, the controller has seen all that there is to see.
_PAYLOAD = {"tcp": PAYLOAD, "udp": DATAGRAM_BYTES / DATAGRAM_FRAME_BYTES}


@dataclass
class _RunningJob:
    placed: PlacedJob
    """With the hosts and the rings that it runs on."""
    compute_s: float = 0.0
    overlap_s: float = 0.0
    phases: list[list[tuple[tuple[ConnectionKey, ...], float]]] = field(default_factory=list)
    """For each collective of each phase, its connections and the megabits of each."""
    sending: int = 0
    computed_s: float = 0.0
    """When the computing that overlaps this step's phases ends."""


def check_simulated(trial: Trial) -> None:
    if trial.scenario.driver:
        raise InputError(f"the scenario {trial.scenario.name} has a driver, which needs the live testbed")
    if trial.settings.deployment != "controller":
        raise InputError(f"the deployment {trial.settings.deployment} needs the live testbed")
    equipment = trial.scenario.equipment_of(trial.arm)
    if live_only := equipment.model_dump(exclude_defaults=True).keys() - {"switching_s"}:
        raise InputError(f"of the equipment, the simulator knows only switching_s, not {', '.join(sorted(live_only))}")
    for placed in trial.jobs:
        if not placed.job.described:
            raise InputError(f"the simulator runs no command; give the job {placed.job.name} a kind that is like it")


def run_simulated(trial: Trial, progress: Callable[[float, float], object] = lambda done, total: None) -> Record:
    return _Simulation(trial).carry_out(progress)


class _Simulation:
    def __init__(self, trial: Trial) -> None:
        self._trial, self._now_s = trial, 0.0
        self._record = Record(trial.arm, trial.seed)
        topology = Topology.initial(trial.fabric)
        if trial.circuits:
            topology = topology.rewired(prepare(topology, trial.circuits)[0])
        self._advisor = LocalAdvisor(trial.settings)
        if trial.fabric.uplinks:
            self._advisor.planner(trial.settings.planner)  # A wrong name stops the run before it starts.
        setup = Setup(trial.fabric, trial.settings, periodic_checks=bool(trial.disruptions))
        switching_s = trial.scenario.equipment_of(trial.arm).switching_s
        self._controller = SimulatedController(
            setup, topology, partial(answer, self._advisor), -_START_UP_S, switching_s
        )
        self._timeline, self._equipment = self._controller.timeline, self._controller.equipment
        self._traffic = SimulatedTraffic(self._equipment, self._timeline, trial.seed)
        self._tickets, self._ports = itertools.count(1), itertools.count(20000)
        self._waiting: dict[int, Callable[[Respond], object]] = {}
        self._schedule: Schedule[Callable[[], object]] = Schedule(self._record.jobs)
        self._probes: dict[Stream, float] = {}
        self._silent: dict[tuple[Stream, FlowKey], float] = {}
        self._faults: list[Disruption] = []
        self._disturbed_s = -SETTLE_S
        self._listened_to: tuple[object, ...] = ()
        self._stirred_s = 0.0

    def carry_out(self, progress: Callable[[float, float], object]) -> Record:
        trial, record = self._trial, self._record
        for placed in trial.jobs:
            self._schedule.add(
                placed.start, partial(self._announce if placed.job.announce else self._begin_job, placed)
            )
        for stream in trial.streams:
            self._schedule.add(stream.start, partial(self._begin_stream, stream))
        for disruption in trial.disruptions:
            self._schedule.add(disruption.start, partial(self._disrupt, disruption))
        self._controller.keep_turning(self._measure)
        while True:
            self._timeline.run_until(self._now_s)
            for action in self._schedule.take(self._now_s):
                self._stir()
                action()
            self._timeline.run_until(self._now_s)
            for ticket in sorted(self._waiting.keys() & self._controller.responses.keys()):
                self._waiting.pop(ticket)(self._controller.responses[ticket])
            self._traffic.share()
            self._listen()
            self._sleep_if_steady()
            end_s = max(trial.least_s, self._disturbed_s + SETTLE_S)
            working = any(job.end_s is None for job in record.jobs.values())
            if not (self._schedule or self._waiting or working) and self._now_s >= end_s:
                break
            progress(*trial.progress(record, self._now_s, len(self._schedule)))
            if self._now_s > trial.scenario.limit_s:
                raise InputError(
                    f"the arm {trial.arm} is still running after its limit_s of {trial.scenario.limit_s:g} s"
                )
            self._run_until(min(self._schedule.next_s(), self._timeline.next_s()))
        for stream in list(self._probes):
            self._end_stream(stream, [])
        record.seconds = self._now_s
        self._read_controller()
        return record

    def _read_controller(self) -> None:
        """A change that outlasts the run has changed its circuits all the same. It is finished, so that it counts."""
        record, controller = self._record, self._controller
        record.count("fallbacks", controller.state.counters["fallbacks"] * controller.running)
        noted = len(controller.notes)
        if controller.running and controller.state.optics.change:
            self._timeline.run_until(math.inf, lambda: not controller.state.optics.change)
        late = [(time_s, note) for time_s, note in controller.notes[noted:] if note.kind in CHANGES]
        for time_s, note in (*controller.notes[:noted], *late):
            record.events.append(Event(min(max(time_s, 0.0), record.seconds), note.kind, note.summary))
        record.events.sort(key=lambda event: event.time_s)

    def _stir(self) -> None:
        self._stirred_s, self._traffic.watched = self._now_s, True
        self._controller.wake()

    def _sleep_if_steady(self) -> None:
        if self._controller.state.optics.change:
            self._stir()
        elif self._now_s > self._stirred_s + _STEADY_S and self._controller.at_rest:
            self._traffic.watched = False
            self._controller.sleep()

    def _measure(self) -> Rates | None:
        measured = self._traffic.measure(self._controller.now_s)
        if any(fault.kind == "collector" for fault in self._faults):
            return None
        return Rates(tuple(measured), self._traffic.collector.counted_mbps)

    def _request(self, news: Callable[[int], Observation], then: Callable[[Respond], object]) -> None:
        ticket = next(self._tickets)
        if self._controller.running:
            self._waiting[ticket] = then
            self._controller.tell(news(ticket))
        else:
            then(Respond(ticket, error="the controller is down"))

    def _announce(self, placed: PlacedJob) -> None:
        job = job_on(self._trial.fabric, placed.announcement)
        self._request(partial(JobAnnounced, job=job), partial(self._begin_announced, placed, self._now_s))

    def _begin_announced(self, placed: PlacedJob, asked_s: float, response: Respond) -> None:
        ready = response.ready
        self._begin_job(replace(placed, hosts=ready.job.hosts, rings=ready.job.rings) if ready else placed)
        job = self._record.jobs[placed.job.name]
        job.waited_s, job.predicted_step_s = self._now_s - asked_s, ready.predicted_step_s if ready else None
        if response.error:
            self._record.failures.append(f"the job {placed.job.name} could not be announced: {response.error}")

    def _begin_job(self, placed: PlacedJob) -> None:
        self._record.jobs[placed.job.name] = JobRecord(placed.hosts, self._now_s)
        self._open_connections(job := _RunningJob(placed))
        self._begin_step(job)

    def _open_connections(self, job: _RunningJob) -> None:
        placed = job.placed
        step = connections_of(self._trial.fabric, announcement_of(placed.job, placed.hosts), placed.rings)
        job.compute_s, job.overlap_s, job.phases = step.compute_s, step.overlap_s, []
        for groups in step.phases:
            paced: dict[tuple[int, float], list[ConnectionKey]] = defaultdict(list)
            for number, group in enumerate(groups):
                for src, dst, megabytes in group.connections:
                    key = self._connect(src, dst, "udp", ROCE_PORT) if step.roce else self._connect(src, dst)
                    paced[number, 8 * megabytes / PAYLOAD].append(key)
            job.phases.append([(tuple(keys), megabits) for (_, megabits), keys in paced.items()])
        self._stir()

    def _connect(self, src: str, dst: str, protocol: Protocol = "tcp", port: int = 5001) -> ConnectionKey:
        return ConnectionKey(src, dst, protocol, next(self._ports), port)

    def _begin_step(self, job: _RunningJob) -> None:
        known = self._controller.state.rerouting.jobs.named(job.placed.job.name) if self._controller.running else None
        if known and known.rings != job.placed.rings:
            job.placed = replace(job.placed, rings=known.rings)
            self._open_connections(job)
        job.computed_s = self._now_s + job.compute_s + job.overlap_s
        self._timeline.at(self._now_s + job.compute_s, partial(self._begin_phase, job, 0))

    def _begin_phase(self, job: _RunningJob, phase: int) -> None:
        if phase == len(job.phases) and self._now_s < job.computed_s:
            self._timeline.at(job.computed_s, partial(self._end_step, job))
        elif phase == len(job.phases):
            self._end_step(job)
        else:
            job.sending = len(job.phases[phase])
            for keys, megabits in job.phases[phase]:
                rate_mbps = self._trial.fabric.host[keys[0].src].rate_mbps
                self._traffic.senders.append(Sender(keys, rate_mbps, megabits, partial(self._sent, job, phase)))

    def _sent(self, job: _RunningJob, phase: int) -> None:
        job.sending -= 1
        if not job.sending:
            self._begin_phase(job, phase + 1)

    def _end_step(self, job: _RunningJob) -> None:
        spec = job.placed.job
        record = self._record.jobs[spec.name]
        record.step_ends_s.append(self._now_s)
        if len(record.step_ends_s) < job.placed.steps:
            self._begin_step(job)
            return
        record.end_s = self._now_s
        self._stir()
        if spec.announce:
            self._request(partial(JobWithdrawn, name=spec.name), lambda response: None)

    def _begin_stream(self, stream: Stream) -> None:
        traffic, senders = stream.traffic, []
        self._record.began(self._now_s, traffic.kind, len(stream.pairs), traffic.seconds)
        if traffic.kind == "probes":
            self._probes[stream] = self._now_s
        else:
            for src, dst in (pair for pair in stream.pairs for _ in range(traffic.connections)):
                mbps = stream.mbps / traffic.connections if stream.mbps else self._trial.fabric.host[src].rate_mbps
                senders.append(Sender((self._connect(src, dst, traffic.kind),), mbps))
            self._traffic.senders += senders
        if traffic.seconds:
            self._schedule.add(Start(self._now_s + traffic.seconds), partial(self._end_stream, stream, senders))

    def _end_stream(self, stream: Stream, senders: list[Sender]) -> None:
        for sender in senders:
            self._traffic.remove(sender)
        if stream in self._probes:
            each = round((self._now_s - self._probes.pop(stream)) * 1000 / stream.traffic.interval_ms)
            self._record.count("packets_sent", each * len(stream.pairs))
            for pair in stream.pairs:
                self._heard(stream, FlowKey(*pair, "udp"))

    def _heard(self, stream: Stream, key: FlowKey) -> None:
        since_s = self._silent.pop((stream, key), self._now_s)
        lost = round((self._now_s - since_s) * 1000 / stream.traffic.interval_ms)
        self._record.count("packets_lost", lost)
        if lost:
            self._record.gaps.append(Gap(key.src, key.dst, lost, since_s, self._now_s))

    def _disrupt(self, disruption: Disruption, mend: bool = False) -> None:
        self._disturbed_s = self._now_s
        if disruption.kind == "rewire":
            self._request(partial(RewireRequested, pairs=disruption.circuits), self._rewired)
            return
        self._record.events.append(disruption.event(self._now_s, mend))
        (self._faults.remove if mend else self._faults.append)(disruption)
        if disruption.seconds and not mend:
            self._schedule.add(Start(self._now_s + disruption.seconds), partial(self._disrupt, disruption, True))
        failed = {fault.kind for fault in self._faults}
        self._equipment.set_down(self._down())
        self._equipment.ocs_up, self._advisor.agent_up = "ocs" not in failed, "agent" not in failed
        if "controller" in failed and self._controller.running:
            self._record.count("fallbacks", self._controller.state.counters["fallbacks"])
            self._controller.stop()
            for ticket in list(self._waiting):
                self._waiting.pop(ticket)(Respond(ticket, error="the controller is down"))
        elif "controller" not in failed and not self._controller.running:
            self._controller.start()
        self._controller.tell(RouterSeen("ready" if self._advisor.routing else "lost"))

    def _rewired(self, response: Respond) -> None:
        if response.error:
            self._record.failures.append(f"a rewire that the scenario ordered failed: {response.error}")

    def _down(self) -> frozenset[Port]:
        switches = {fault.switch for fault in self._faults if fault.switch}
        ports = {port for port in self._trial.fabric.rate_mbps if port.node in switches} if switches else set()
        return frozenset(ports.union(fault.port for fault in self._faults if fault.port))

    def _listen(self) -> None:
        """Note which pairs of probes are lost, and which get through again."""
        if (state := (self._equipment.changes, *self._probes)) != self._listened_to:
            self._listened_to = state
            for stream, key in ((one, FlowKey(*pair, "udp")) for one in self._probes for pair in one.pairs):
                if self._traffic.path(key):
                    self._heard(stream, key)
                else:
                    self._silent.setdefault((stream, key), self._now_s)

    def _run_until(self, next_s: float) -> None:
        before_s, seconds = self._now_s, min(max(next_s - self._now_s, 0.0), self._traffic.until_done_s())
        self._now_s = max(next_s, before_s) if seconds >= next_s - before_s else before_s + seconds
        arrived: dict[str, float] = defaultdict(float)
        for sender in (sender for sender in self._traffic.senders if sender.left_megabits == math.inf):
            arrived[sender.keys[0].protocol] += sender.rate_mbps * seconds
        for kind, megabits in arrived.items():
            self._record.received(kind, before_s, self._now_s, megabits * _PAYLOAD[kind])
        for sender in self._traffic.advance(seconds):
            self._timeline.at(self._now_s, sender.done)
