"""One trial in the flow-level simulator. Time jumps from event to event, and rates are steady in between.

The controller is the real decision core. Traffic follows the rules that it has put on simulated switches.
"""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from mirrorplane.experiments.disruptions import Disruption
from mirrorplane.experiments.record import CHANGES, Event, Gap, JobRecord, Record
from mirrorplane.experiments.schedule import SETTLE_S, Schedule, Start
from mirrorplane.experiments.trial import PlacedJob, Stream, Trial
from mirrorplane.simulation.advisor import LocalAdvisor
from mirrorplane.simulation.controller import SimulatedController
from netmodel.control.answers import answer
from netmodel.control.automation.policy import OUTAGE_S
from netmodel.control.core import Setup
from netmodel.control.observations import RewireRequested, RouterSeen
from netmodel.errors import InputError
from netmodel.fabric.model import Port
from netmodel.fabric.topology import Topology
from netmodel.planning.proposal import prepare
from netmodel.traffic.demand import estimate_demand
from netmodel.traffic.flows import Flow, FlowKey
from netmodel.traffic.simulator import share
from netmodel.traffic.tracker import Traffic
from topo.workloads.collective import receivers, rounds
from topo.workloads.iperf import DATAGRAM_BYTES, DATAGRAM_FRAME_BYTES

SEEN_AFTER_S = 0.6
FORGOTTEN_AFTER_S = 2.0
"""How long telemetry takes to show a new flow, and to let go of one that has ended."""

_START_UP_S = 1.0
DML_BYTES = 4 * 108_048  # The gradients of the CNN in `topo.workloads.dml`.
DML_COMPUTE_S = 0.015
_PAYLOAD = {"tcp": 1448 / 1514, "udp": DATAGRAM_BYTES / DATAGRAM_FRAME_BYTES}
_ACKS = 66 / (2 * 1514)  # What flows back for each byte of TCP, with every second segment acknowledged.


@dataclass(eq=False)
class _Sender:
    """Connections that keep one pace: a job's, whose steps wait for the slowest, or one stream's."""

    keys: list[FlowKey]
    wanted_mbps: float
    rate_mbps: float = 0.0
    """Of each connection, headers included."""
    timed_out: bool = False
    """Whether TCP has lost its path, and waits to retransmit."""
    placed: PlacedJob | None = None
    left_megabits: float = math.inf
    sending_from_s: float = 0.0


def check_simulated(trial: Trial) -> None:
    if trial.scenario.driver:
        raise InputError(f"the scenario {trial.scenario.name} has a driver, which needs the live testbed")
    for placed in trial.jobs:
        if not placed.job.kind:
            raise InputError(f"the simulator runs no command; give the job {placed.job.name} a kind that is like it")


def run_simulated(trial: Trial) -> Record:
    return _Simulation(trial).carry_out()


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
        setup = Setup(trial.fabric, trial.settings)
        self._controller = SimulatedController(setup, topology, partial(answer, self._advisor), -_START_UP_S)
        self._timeline, self._equipment = self._controller.timeline, self._controller.equipment
        self._orders = 0
        self._demand: tuple[list[Flow], tuple[Flow, ...]] = [], ()
        self._schedule: Schedule[Callable[[], object]] = Schedule(self._record.jobs)
        self._senders: list[_Sender] = []
        self._seen: list[_Sender] = []
        self._probes: dict[Stream, float] = {}
        self._silent: dict[tuple[Stream, FlowKey], float] = {}
        self._faults: list[Disruption] = []
        self._disturbed_s = -SETTLE_S
        self._shared_for: object = None

    def carry_out(self) -> Record:
        trial, record = self._trial, self._record
        for placed in trial.jobs:
            self._schedule.add(placed.start, partial(self._begin_job, placed))
        for stream in trial.streams:
            self._schedule.add(stream.start, partial(self._begin_stream, stream))
        for disruption in trial.disruptions:
            self._schedule.add(disruption.start, partial(self._disrupt, disruption))
        self._controller.keep_turning(self._measure)
        while True:
            self._timeline.run_until(self._now_s)
            for action in self._schedule.take(self._now_s):
                action()
            self._timeline.run_until(self._now_s)
            self._share()
            end_s = max(trial.least_s, self._disturbed_s + SETTLE_S)
            ordered = self._controller.running and len(self._controller.responses) < self._orders
            if not (self._schedule or ordered or any(s.placed for s in self._senders)) and self._now_s >= end_s:
                break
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
        refused = (response.error for response in controller.responses.values() if response.error)
        record.failures += [f"a rewire that the scenario ordered failed: {error}" for error in refused]

    def _measure(self) -> Traffic | None:
        if any(fault.kind == "collector" for fault in self._faults):
            return None
        wanted: dict[FlowKey, float] = defaultdict(float)
        carried: dict[FlowKey, float] = defaultdict(float)
        for sender in self._seen:
            for key in sender.keys:
                wanted[key] += sender.wanted_mbps
                carried[key] += sender.rate_mbps
        flows = [Flow(key.src, key.dst, mbps, key.protocol) for key, mbps in sorted(wanted.items())]
        if flows != self._demand[0]:
            self._demand = flows, tuple(estimate_demand(self._trial.fabric, flows))
        sent = {key: carried[key] if key.protocol == "tcp" else mbps for key, mbps in wanted.items()}
        # A job's rate is that of its slowest connection, which says too little of how busy the others' links get.
        return Traffic(self._demand[1], dict(carried), sent, dict(wanted))

    def _add(self, sender: _Sender) -> _Sender:
        self._senders.append(sender)
        self._timeline.after(SEEN_AFTER_S, partial(self._seen.append, sender))
        return sender

    def _remove(self, sender: _Sender) -> None:
        self._senders.remove(sender)
        self._timeline.after(FORGOTTEN_AFTER_S, partial(self._seen.remove, sender))

    def _begin_job(self, placed: PlacedJob) -> None:
        hosts, pattern = placed.hosts, _pattern(placed)
        keys = [
            FlowKey(host, hosts[i]) for rank, host in enumerate(hosts) for i in receivers(pattern, rank, len(hosts))
        ]
        self._record.jobs[placed.job.name] = JobRecord(hosts, self._now_s)
        self._begin_step(self._add(_Sender(keys, self._trial.fabric.host[hosts[0]].rate_mbps, placed=placed)), placed)

    def _begin_step(self, sender: _Sender, placed: PlacedJob) -> None:
        job = placed.job
        size, compute_s = (DML_BYTES, DML_COMPUTE_S) if job.kind == "dml" else (job.megabytes * 1e6, job.compute_s)
        sender.left_megabits = (
            math.prod(rounds(_pattern(placed), len(placed.hosts), round(size))) * 8e-6 / _PAYLOAD["tcp"]
        )
        sender.sending_from_s = self._now_s + compute_s

    def _begin_stream(self, stream: Stream) -> None:
        self._record.began(self._now_s, stream.traffic.kind, len(stream.pairs), stream.traffic.seconds)
        senders = []
        if stream.traffic.kind == "probes":
            self._probes[stream] = self._now_s
        else:
            for src, dst in stream.pairs:
                key = FlowKey(src, dst, "udp" if stream.mbps else "tcp")
                senders.append(self._add(_Sender([key], stream.mbps or self._trial.fabric.host[src].rate_mbps)))
        if stream.traffic.seconds:
            self._schedule.add(Start(self._now_s + stream.traffic.seconds), partial(self._end_stream, stream, senders))

    def _end_stream(self, stream: Stream, senders: list[_Sender]) -> None:
        for sender in senders:
            self._remove(sender)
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
            self._order(disruption)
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
            self._orders = len(self._controller.responses)
        elif "controller" not in failed and not self._controller.running:
            self._controller.start()
        self._controller.tell(RouterSeen("ready" if self._advisor.routing else "lost"))

    def _order(self, disruption: Disruption) -> None:
        if self._controller.running:
            self._orders += 1
            self._controller.tell(RewireRequested(self._orders, disruption.circuits))
        else:
            self._record.failures.append("a rewire that the scenario ordered failed: the controller is down")

    def _down(self) -> frozenset[Port]:
        switches = {fault.switch for fault in self._faults if fault.switch}
        ports = {port for port in self._trial.fabric.rate_mbps if port.node in switches} if switches else set()
        return frozenset(ports.union(fault.port for fault in self._faults if fault.port))

    def _share(self) -> None:
        """Work out every sender's rate, if anything that it depends on has changed."""
        state = (self._equipment.changes, *self._senders, *self._probes)
        if state == self._shared_for:
            return
        self._shared_for = state
        flows = [Flow(*sender.keys[0][:2], sender.wanted_mbps, sender.keys[0].protocol) for sender in self._senders]
        rates = share(flows, [self._way(sender) for sender in self._senders], self._trial.fabric.rate_mbps)
        for sender, rate_mbps in zip(self._senders, rates, strict=True):
            sender.rate_mbps = rate_mbps
        for stream in self._probes:
            for key in (FlowKey(*pair, "udp") for pair in stream.pairs):
                if self._path(key):
                    self._heard(stream, key)
                else:
                    self._silent.setdefault((stream, key), self._now_s)

    def _way(self, sender: _Sender) -> dict[Port, float]:
        """How often its connections cross each link. Empty if one is cut, or TCP is waiting to retransmit."""
        way: dict[Port, float] = defaultdict(float)
        for key in sender.keys:
            back = [(FlowKey(key.dst, key.src), _ACKS)] if key.protocol == "tcp" else []
            for direction, part in [(key, 1.0), *back]:
                if not (path := self._path(direction)):
                    if not sender.timed_out and key.protocol == "tcp":
                        sender.timed_out = True
                        self._timeline.after(OUTAGE_S, partial(self._retransmit, sender))
                    return {}
                for port in path:
                    way[port] += part
        return {} if sender.timed_out else way

    def _retransmit(self, sender: _Sender) -> None:
        sender.timed_out, self._shared_for = False, None

    def _path(self, key: FlowKey) -> tuple[Port, ...]:
        return self._equipment.path(key, f"{self._trial.seed} {key}")

    def _run_until(self, next_s: float) -> None:
        def sent_s(sender: _Sender) -> float:
            sending_s = sender.left_megabits / sender.rate_mbps if sender.rate_mbps else math.inf
            return max(self._now_s, sender.sending_from_s) + sending_s

        ends_s = {sender: sent_s(sender) for sender in self._senders}
        before_s, self._now_s = self._now_s, min([next_s, *ends_s.values()])
        arrived: dict[str, float] = defaultdict(float)
        for sender, end_s in ends_s.items():
            megabits = sender.rate_mbps * max(0.0, self._now_s - max(before_s, sender.sending_from_s))
            sender.left_megabits = max(0.0, sender.left_megabits - megabits)
            if not sender.placed:
                arrived[sender.keys[0].protocol] += megabits * _PAYLOAD[sender.keys[0].protocol]
            elif end_s <= self._now_s:
                self._end_step(sender, sender.placed)
        for kind, megabits in arrived.items():
            self._record.received(kind, before_s, self._now_s, megabits)

    def _end_step(self, sender: _Sender, placed: PlacedJob) -> None:
        job = self._record.jobs[placed.job.name]
        job.step_ends_s.append(self._now_s)
        if len(job.step_ends_s) < placed.steps:
            self._begin_step(sender, placed)
        else:
            job.end_s = self._now_s
            self._remove(sender)


def _pattern(placed: PlacedJob) -> str:
    return "ring" if placed.job.kind == "dml" else str(placed.job.kind)
