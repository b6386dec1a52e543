"""One trial on the live testbed."""

import contextlib
import pkgutil
import random
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path

import requests

from mirrorplane.experiments.record import CHANGES, Event, Record
from mirrorplane.experiments.running.announcer import Announcer, launched_late
from mirrorplane.experiments.running.workload_runners import (
    API_SOCKET,
    JobRunner,
    ProbeRunner,
    TrafficRunner,
    WorkloadRunner,
    preload_torch,
)
from mirrorplane.experiments.scenarios.disruptions import Disruption
from mirrorplane.experiments.scenarios.schedule import SETTLE_S, Schedule, Start
from mirrorplane.experiments.scenarios.trial import PlacedJob, Stream, Trial
from mirrorplane.lab import Lab, TestbedError
from mirrorplane.lab.api_socket import api_socket
from netmodel.errors import InputError
from netmodel.routing.deployment import Deployment
from topo.workloads.parallel_sizes import rank_sizes

MAX_PROGRAMS = 1024

_CHANGE_LIMIT_S = 60.0
_POLL_S = 0.02
_PREPARE_S = 300.0
_PORTS = range(20000, 32000, 2)  # Below those that the kernel hands out.

Progress = Callable[[float, float], object]


def check_live(trial: Trial) -> None:
    """Refuse at once what would fail only after the testbed is up."""
    programs = sum(len(job.hosts) for job in trial.jobs)
    for stream in trial.streams:
        hosts = {host for pair in stream.pairs for host in pair}
        programs += len(hosts) if stream.traffic.kind == "probes" else 2 * len(stream.pairs)
    if programs > MAX_PROGRAMS:
        raise InputError(f"a live run starts at most {MAX_PROGRAMS} programs, not {programs}; try --simulate")
    for job in (placed.job for placed in trial.jobs if placed.job.trains):
        if job.parallel and job.model:
            try:
                rank_sizes(job.parallel, job.model)
            except InputError as error:
                raise InputError(
                    f"{job.name} cannot be trained: {error}. With no kind, it only sends its bytes"
                ) from None
    _driver(trial)
    if Deployment.of(trial.fabric, trial.settings):
        kinds = {disruption.kind for disruption in trial.disruptions} - {"link", "switch"}
        if kinds or trial.circuits or any(placed.job.announce for placed in trial.jobs):
            raise InputError(
                f"the arm {trial.arm} has no controller, so it takes no announcements, and only links and switches fail"
            )


def _driver(trial: Trial) -> Callable[["LiveRun"], object] | None:
    try:
        return pkgutil.resolve_name(trial.scenario.driver) if trial.scenario.driver else None
    except (ImportError, AttributeError) as error:
        raise InputError(f"driver {trial.scenario.driver}: {error}") from None


def run_live(trial: Trial, logs: Path, progress: Progress) -> Record:
    control, equipment = trial.scenario.congestion_control, trial.scenario.equipment_of(trial.arm)
    with Lab(trial.settings, folder=logs, congestion_control=control, **dict(equipment)) as lab:
        return LiveRun(trial, lab, progress).carry_out()


class LiveRun:
    """A trial under way. A scenario's `driver` is given one, and steers it through the public names."""

    def __init__(self, trial: Trial, lab: Lab, progress: Progress) -> None:
        self.lab, self.fabric, self.steps, self.progress = lab, trial.fabric, trial.steps, progress
        self.scenario = trial.scenario
        self.rng = random.Random(f"{trial.seed} driver")
        self.record = Record(trial.arm, trial.seed)
        self._trial = trial
        self._origin = time.time()
        self._runners: list[WorkloadRunner] = []
        self._schedule: Schedule[Callable[[], object]] = Schedule(self.record.jobs)
        self._orders: list[Future[None]] = []
        self._orderer = ThreadPoolExecutor(1)  # Rewires and announcements take their time, one after another.
        self._disturbed_s = -SETTLE_S
        self._ports = iter(_PORTS)
        self._announcer = Announcer(lab, self.record, self._orderer, self._ports)

    @property
    def now_s(self) -> float:
        return time.time() - self._origin

    def sleep(self, seconds: float) -> None:
        """Wait, while the scenario goes on."""
        until = time.monotonic() + seconds
        self._turn()
        while (left := until - time.monotonic()) > 0:
            time.sleep(max(0.0, min(left, _POLL_S, self._schedule.next_s() - self.now_s)))
            self._turn()

    def last_heard(self) -> dict[tuple[str, str], float]:
        """For each pair of probes, the wall-clock time at which the newest that has arrived was sent."""
        self._turn()
        return {
            pair: at for runner in self._runners if isinstance(runner, ProbeRunner) for pair, at in runner.heard.items()
        }

    def lost(self, since: float, until: float) -> int:
        """The probes lost in gaps that touch these wall-clock times. A gap is known 0.6 s after it closes."""
        self._turn()
        from_s, to_s = since - self._origin, until - self._origin
        return sum(gap.lost for gap in self.record.gaps if gap.to_s > from_s and gap.from_s < to_s)

    def note(self, kind: str, text: str) -> None:
        self.record.events.append(Event(self.now_s, kind, text))

    def measure(self, name: str, value: float) -> None:
        self.record.series.setdefault(name, []).append((self.now_s, float(value)))

    def count(self, name: str, more: int = 1) -> None:
        self.record.count(name, more)

    def check(self, ok: bool, text: str) -> None:
        self.count("checks")
        if not ok:
            self.record.failures.append(text)

    def carry_out(self) -> Record:
        with (
            tempfile.TemporaryDirectory(prefix="mirrorplane-") as gates,
            api_socket(Path(gates, API_SOCKET), self.lab.settings),
        ):
            try:
                self._prepare(Path(gates))
                before, mark = self._counters(), self.lab.cpu()
                self._origin = time.time()
                self._run()
                self.record.seconds, use = self.now_s, self.lab.cpu().since(mark)
                self._wind_down()
            finally:
                self._orderer.shutdown(wait=False, cancel_futures=True)
                for runner in self._runners:
                    runner.stop()
                jobs = (runner for runner in self._runners if isinstance(runner, JobRunner))
                with contextlib.suppress(OSError):  # A full disk may cost the log, but not the run.
                    (self.lab.folder / "jobs.log").write_text("".join(f"# {c.name}\n{c.output()}" for c in jobs))
        self._read_controller(before)
        self.record.conditions = {
            "congestion_control": self.lab.congestion_control,
            "datapath": self.lab.datapath,
            "cpu_busy": use.machine,
            "cpu_limited": use.limited,
        }
        return self.record

    def _prepare(self, gates: Path) -> None:
        trial, lab = self._trial, self.lab
        preload_torch(lab, trial.jobs)
        lab.wait_ready(healthy=bool(trial.circuits))  # Workers need only routes to find each other.
        if trial.circuits:
            self._rewire(trial.circuits)
        ports = self._ports

        def post(name: str) -> tuple[Lab, Record, str, Path, float]:
            return lab, self.record, name, gates / str(len(self._runners)), trial.scenario.limit_s + _PREPARE_S

        for placed in trial.jobs:
            self._runners.append(workers := JobRunner(*post(placed.job.name)))
            if not launched_late(placed):
                workers.launch(placed, ports)
            self._schedule.add(
                placed.start, partial(self._announcer.announce if placed.job.announce else self._begin, workers, placed)
            )
        for stream in trial.streams:
            kind = stream.traffic.kind
            runner = ProbeRunner(*post(kind)) if kind == "probes" else TrafficRunner(*post(f"{kind} traffic"))
            self._runners.append(runner)
            runner.launch(stream, ports)
            self._schedule.add(stream.start, partial(self._begin, runner, stream))
        for disruption in trial.disruptions:
            self._schedule.add(disruption.start, partial(self._disrupt, disruption))
        self._wait(lambda runner: runner.ready, _PREPARE_S, "get ready")
        lab.wait_ready()

    def _run(self) -> None:
        trial = self._trial
        if drive := _driver(trial):
            self._turn()
            drive(self)
        while not self._finished():
            self.sleep(_POLL_S)
            self.progress(*trial.progress(self.record, self.now_s, len(self._schedule)))

    def _finished(self) -> bool:
        working = any(job.end_s is None for job in self.record.jobs.values())
        rested = self.now_s >= max(self._trial.least_s, self._disturbed_s + SETTLE_S)
        return rested and not (working or self._schedule or self._orders or self._announcer.waiting)

    def _turn(self) -> None:
        for runner in self._runners:
            runner.poll()
        self._announcer.poll(self._origin)
        for action in self._schedule.take(self.now_s):
            action()
        while self._orders and self._orders[0].done():
            self._orders.pop(0).result()
            self._disturbed_s = self.now_s
        if self.now_s > (limit_s := self._trial.scenario.limit_s):
            raise TestbedError(f"the arm {self._trial.arm} is still running after its limit_s of {limit_s:g} s")

    def _begin(self, runner: WorkloadRunner, activity: PlacedJob | Stream) -> None:
        runner.start(self._origin)
        if isinstance(activity, Stream):
            self.record.began(self.now_s, activity.traffic.kind, len(activity.pairs), activity.traffic.seconds)
            if activity.traffic.seconds:
                self._schedule.add(Start(self.now_s + activity.traffic.seconds), runner.stop)

    def _disrupt(self, disruption: Disruption, mend: bool = False) -> None:
        if disruption.kind == "rewire":
            self._orders.append(self._orderer.submit(self._rewire, disruption.circuits))
            return
        self.record.events.append(disruption.event(self.now_s, mend))
        if disruption.port:
            self.lab.set_link(disruption.port, mend)
        elif disruption.switch:
            self.lab.set_switch(disruption.switch, mend)
        elif disruption.kind == "ocs":
            (self.lab.ocs.start if mend else self.lab.ocs.stop)()
        else:
            service = getattr(self.lab, disruption.kind)
            (service.start if mend else service.kill)()
        self._disturbed_s = self.now_s
        if disruption.seconds and not mend:
            self._schedule.add(Start(self.now_s + disruption.seconds), partial(self._disrupt, disruption, True))

    def _rewire(self, circuits: object) -> None:
        try:
            self.lab.api("POST", "/api/rewire", {"circuits": circuits})
        except requests.RequestException as error:
            self.record.failures.append(f"a rewire that the scenario ordered failed: {error}")

    def _wind_down(self) -> None:
        for runner in self._runners:
            runner.stop()
        self._wait(lambda runner: runner.ended, 30, "stop")

    def _wait(self, done: Callable[[WorkloadRunner], bool], timeout_s: float, what: str) -> None:
        deadline = time.monotonic() + timeout_s
        while waiting := [runner.name for runner in self._runners if not done(runner)]:
            if time.monotonic() > deadline:
                raise TestbedError(f"{', '.join(waiting)} did not {what} in {timeout_s:g} s")
            time.sleep(_POLL_S)
            for runner in self._runners:
                runner.poll()

    def _counters(self) -> dict[str, int]:
        return dict(self.lab.api("GET", "/api/status")["counters"])

    def _read_controller(self, before: dict[str, int]) -> None:
        """Counters start again with the controller, so rewires are counted in the journal, which does not."""
        if not self.lab.controller.running and self.lab.settings.deployment == "controller":
            self.lab.controller.start()
        with contextlib.suppress(TestbedError):  # With a switch still down it never is ready, but it answers.
            self.lab.wait_ready(10, healthy=False)
        deadline = time.monotonic() + _CHANGE_LIMIT_S
        while self.lab.api("GET", "/api/status")["rewiring"] and time.monotonic() < deadline:
            time.sleep(_POLL_S)
        for entry in self.lab.journal():
            # A change is entered when it ends. One that began during the run counts, even if it outlasted the run.
            time_s = entry["time"] - self._origin
            lasted_s = entry["details"].get("took_ms", 0) / 1000 if entry["kind"] in CHANGES else 0
            if time_s >= 0 and time_s - lasted_s <= self.record.seconds:
                self.record.events.append(Event(min(time_s, self.record.seconds), entry["kind"], entry["summary"]))
        self.record.events.sort()
        self.count("fallbacks", max(0, self._counters().get("fallbacks", 0) - before.get("fallbacks", 0)))
