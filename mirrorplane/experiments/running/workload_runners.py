"""The programs that carry out a job or a stream of traffic on a lab's hosts, and what they report."""

import json
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from mirrorplane.experiments.record import Gap, JobRecord, Record
from mirrorplane.experiments.scenarios.announcements import announcement_of
from mirrorplane.experiments.scenarios.trial import PlacedJob, Stream
from mirrorplane.lab import Job, Lab, TestbedError
from mirrorplane.lab.api_socket import VARIABLE
from topo.workloads.iperf import REPORT_S
from topo.workloads.lifecycle import Gate
from topo.workloads.plan import write_plan

Report = dict[str, Any]

API_SOCKET = "api"
"""Beside the gates' folders."""

_TORCH_WORKLOADS: dict[str | None, str] = {"dml": "dml", "llm": "parallel"}


def preload_torch(lab: Lab, jobs: Iterable[PlacedJob]) -> None:
    """Import the workloads that take seconds to, while the controller is still starting."""
    for kind in {placed.job.kind for placed in jobs if placed.job.trains}:
        lab.preload(f"topo.workloads.{_TORCH_WORKLOADS[kind]}")


class WorkloadRunner:
    """Programs that start and stop together."""

    def __init__(self, lab: Lab, record: Record, name: str, folder: Path, limit_s: float) -> None:
        self.name = name
        self._lab, self._record, self._limit_s = lab, record, limit_s
        self._gate = Gate(folder)
        self._programs: list[tuple[str, Job]] = []
        self._read: dict[Job, int] = {}
        self._ready = 0
        self._stopped = False
        self._origin = 0.0

    @property
    def ready(self) -> bool:
        return self._ready >= len(self._programs)

    @property
    def ended(self) -> bool:
        return not self._read

    def start(self, origin: float) -> None:
        """`origin` is the wall-clock time at which the run began."""
        self._origin = origin
        self._gate.open()

    def stop(self) -> None:
        self._stopped = True
        self._gate.close()

    def poll(self) -> None:
        """Take in what the programs have printed. One that has failed raises TestbedError."""
        for host, program in self._programs:
            if program not in self._read:
                continue
            status, fresh = program.returncode, program.lines[self._read[program] :]
            self._read[program] += len(fresh)
            for report in _reports(fresh):
                self._ready += report["event"] == "ready"
                self._take(host, report)
            if status is not None:
                del self._read[program]
            if status and not self._stopped:
                last = "\n".join(program.lines[-12:])
                raise TestbedError(f"{self.name} ended with status {status} on {host}:\n{last}")

    def output(self) -> str:
        return "".join(f"{host}: {line}\n" for host, program in self._programs for line in program.lines if line)

    def _take(self, host: str, report: Report) -> None:
        raise NotImplementedError

    def _launch(self, host: str, workload: str, port: int, *arguments: object) -> None:
        common = ["--port", port, "--gate", self._gate.folder, "--limit-s", self._limit_s]
        variables = {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "eth0"}
        variables[VARIABLE] = str(self._gate.folder.with_name(API_SOCKET))
        program = self._lab.fork(host, f"topo.workloads.{workload}", [*common, *arguments], variables)
        self._programs.append((host, program))
        self._read[program] = 0

    def _ip(self, host: str) -> str:
        return self._lab.fabric.host[host].ip


def _reports(lines: list[str]) -> Iterator[Report]:
    """The lines that are events. A user's command may print anything else between them."""
    for line in lines:
        try:
            report = json.loads(line)
        except ValueError:
            continue
        if isinstance(report, dict) and "event" in report:
            yield report if isinstance(report.get("time"), float) else report | {"time": time.time()}


class JobRunner(WorkloadRunner):
    def launch(self, placed: PlacedJob, ports: Iterator[int]) -> None:
        job, port = placed.job, next(ports)
        self._hosts, self._connecting = placed.hosts, job.trains and job.kind == "llm"
        # A step has ended when the last worker has done it. Of a user's command, the first worker speaks.
        self._ends: dict[str, list[float]] = {host: [] for host in placed.hosts[: 1 if job.command else None]}
        self._last_s = 0.0
        if not job.command and not job.trains:
            self._launch_senders(placed, port)
            return
        own: list[object]
        if job.command:
            workload, own = "command", ["--", *job.command]
        elif job.kind == "dml":
            workload, own = "dml", ["--seed", self._record.seed, *(["--data", job.data] if job.data else [])]
        else:
            assert job.parallel and job.model
            workload = "parallel"
            own = ["--seed", self._record.seed, "--compute-s", job.compute_s, "--interface", "eth0"]
            own += ["--parallel", job.parallel.model_dump_json(), "--model", job.model.model_dump_json()]
            own += ["--connections", job.connections]
        for rank, host in enumerate(placed.hosts):
            place = ["--peers", *map(self._ip, placed.hosts), "--rank", rank, "--steps", placed.steps]
            self._launch(host, workload, port, *place, *own)

    def _launch_senders(self, placed: PlacedJob, port: int) -> None:
        fabric, plan = self._lab.fabric, self._gate.folder / "plan.json"
        write_plan(plan, fabric, announcement_of(placed.job, placed.hosts), placed.rings)
        whole_servers = all(host in fabric.servers for host in placed.hosts)
        for host in placed.hosts:
            ips = [nic.ip for nic in fabric.servers[host]] if whole_servers else [self._ip(host)]
            self._launch(host, "collective", port, "--plan", plan, "--nics", *ips, "--steps", placed.steps)

    def reorder(self, hosts: tuple[str, ...]) -> None:
        """Give an llm job's waiting workers other ranks. Starting them anew would take many seconds."""
        self._hosts = hosts
        (self._gate.folder / "peers").write_text(" ".join(map(self._ip, hosts)))

    def start(self, origin: float) -> None:
        self._record.jobs[self.name] = JobRecord(self._hosts, time.time() - origin)
        super().start(origin)

    def poll(self) -> None:
        super().poll()
        if (job := self._record.jobs.get(self.name)) and job.end_s is None:
            done = zip(*(ends[len(job.step_ends_s) :] for ends in self._ends.values()), strict=False)
            job.step_ends_s += map(max, done)
            if self.ended and not self._stopped:
                job.step_ends_s = job.step_ends_s or [self._last_s]
                job.end_s = self._last_s

    def _take(self, host: str, report: Report) -> None:
        if report["event"] == "start" and self._connecting:  # Its workers find each other only once ranks are final.
            job = self._record.jobs[self.name]
            job.start_s = max(job.start_s, report["time"] - self._origin)
        if report["event"] in ("step", "exit"):
            self._last_s = max(self._last_s, report["time"] - self._origin)
        if report["event"] == "step" and host in self._ends:
            self._ends[host].append(report["time"] - self._origin)


class TrafficRunner(WorkloadRunner):
    def launch(self, stream: Stream, ports: Iterator[int]) -> None:
        self._kind = stream.traffic.kind
        rate: list[object] = ["--connections", stream.traffic.connections]
        rate += [f"--{self._kind}-mbps", stream.mbps] if stream.mbps else []
        for (src, dst), port in zip(stream.pairs, ports, strict=False):
            self._launch(dst, "iperf", port, "--ip", self._ip(dst), *rate)
            self._launch(src, "iperf", port, "--ip", self._ip(src), "--to", self._ip(dst), *rate)

    def _take(self, host: str, report: Report) -> None:
        if report["event"] == "received":
            now_s = report["time"] - self._origin
            self._record.received(self._kind, max(0.0, now_s - REPORT_S), now_s, report["bytes"] * 8e-6)


class ProbeRunner(WorkloadRunner):
    def launch(self, stream: Stream, ports: Iterator[int]) -> None:
        self.heard = dict.fromkeys(stream.pairs, 0.0)
        """For each pair, the wall-clock time at which the newest probe that has arrived was sent."""
        self._host = {host.ip: host.name for host in self._lab.fabric.hosts}
        self._accounts: dict[str, Report] = {}
        self._record.count("packets_sent", 0)
        targets, sources, port = defaultdict(list), defaultdict(list), next(ports)
        for src, dst in stream.pairs:
            targets[src].append(self._ip(dst))
            sources[dst].append(self._ip(src))
        for host in targets | sources:
            peers = ["--ip", self._ip(host), "--to", *targets[host], "--sources", *sources[host]]
            self._launch(host, "probes", port, *peers, "--interval-ms", stream.traffic.interval_ms)

    def _take(self, host: str, report: Report) -> None:
        if report["event"] == "heard":
            self.heard |= {(self._host[ip], host): sent for ip, sent in report["peers"].items()}
        elif report["event"] == "gap":
            self._gap(self._host[report["peer"]], host, report["lost"], report["since"], report["until"])
        elif report["event"] == "done":
            self._accounts[host] = report
            if len(self._accounts) == len(self._programs):
                self._settle()

    def _settle(self) -> None:
        """A receiver cannot know of probes that were lost after the last that it got. Their sender does."""
        for src, dst in self.heard:
            sender, last = self._accounts[src], self._accounts[dst]["peers"][self._ip(src)]
            self._record.count("packets_sent", sender["sent"])
            self._gap(src, dst, sender["sent"] - last["expected"], last["heard"], sender["stopped"])
        if late := sum(account["late"] for account in self._accounts.values()):
            self._record.count("packets_reordered", late)

    def _gap(self, src: str, dst: str, lost: int, since: float, until: float) -> None:
        self._record.count("packets_lost", lost)
        if lost:
            self._record.gaps.append(Gap(src, dst, lost, since - self._origin, until - self._origin))
