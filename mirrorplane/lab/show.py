"""What `mirrorplane up` does beside the prompt: it prints the journal, and runs the paper's experiment in brief."""

import json
import statistics
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from itertools import pairwise
from textwrap import shorten

import requests

from mirrorplane.lab.driver import Job
from mirrorplane.lab.lab import Lab
from mirrorplane.lab.scratch import scratch_folder
from netmodel.fabric.builtin import builtin
from netmodel.jobs.announcement import Announcement, Group
from runtime.settings import Settings
from topo.errors import TestbedError
from topo.workloads.lifecycle import Gate
from topo.workloads.plan import write_plan

ROUNDS = 20
WORKERS = ("h1", "h2", "h3", "h4")
_ALONE_S, _CONGESTED_S, _REST_S = 6.0, 16.0, 15.0
_PATIENCE_S = 4.0
_PROGRESS_S = 2.0
_STEP_S = 0.3
_PORT = 19000


def fits(settings: Settings) -> bool:
    fabric = builtin(settings.fabric or "paper")
    return fabric is not None and fabric.name.startswith("paper")


def paced(settings: Settings) -> Settings:
    """At its usual pace, the controller cures the congestion before a person has seen it."""
    chosen = settings.model_dump(exclude_unset=True)
    return Settings.model_validate({"patience_s": _PATIENCE_S, "protect": WORKERS} | chosen)


@contextmanager
def running_beside(*tasks: Callable[[threading.Event], None]) -> Iterator[None]:
    """Each task on a thread, with an event that tells it to stop."""

    def run(task: Callable[[threading.Event], None]) -> None:
        with suppress(TestbedError):  # The testbed has gone, which the prompt's caller reports.
            task(stop)

    stop = threading.Event()
    threads = [threading.Thread(target=run, args=(task,), daemon=True) for task in tasks]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stop.set()
        for thread in threads:
            thread.join(0.3)


def read_out_start(lab: Lab, stop: threading.Event) -> None:
    """Say what is still awaited, every few seconds."""
    began = time.monotonic()
    while not stop.wait(_PROGRESS_S):
        awaited = ["it is still loading"]
        with suppress(requests.RequestException):
            degraded = lab.api("GET", "/api/status", timeout_s=1)["degraded"]
            awaited = [f"{part}: {shorten(reason, 60)}" for part, reason in degraded.items()]
        if not stop.is_set():
            lab.say(f"    {time.monotonic() - began:.0f} s: {'; '.join(awaited) or 'installing routes'}")


def read_out_journal(lab: Lab, stop: threading.Event) -> None:
    began, last = time.time(), 0
    while not stop.wait(0.3):
        with suppress(requests.RequestException):
            for entry in lab.api("GET", f"/api/journal?after={last}", timeout_s=1):
                last = max(last, entry["id"])
                if entry["time"] > began:
                    lab.say(f"controller: {entry['kind']}: {entry['summary']}")


def read_out_agents(lab: Lab, stop: threading.Event) -> None:
    last: dict[str, str] = {}
    while not stop.wait(1.0):
        with suppress(requests.RequestException):
            if (degraded := lab.api("GET", "/api/status", timeout_s=1)["degraded"]) != last:
                lab.say(f"agents: {'; '.join((last := degraded).values()) or 'all well again'}")


def play(lab: Lab, stop: threading.Event) -> None:
    """A ring all-reduce, then a flow that starves it. Every round starts from the fabric's first circuits."""
    lab.say(
        f"*** A show runs {ROUNDS} times (--no-show turns it off). "
        f"So that you can follow, the controller waits {lab.settings.patience_s:g} s before it rewires."
    )
    for number in range(ROUNDS):
        with suppress(requests.RequestException):  # If it is busy or degraded, the round runs as things are.
            prepare_round(lab, first=number == 0)
        _round(lab, stop, _PORT + 4 * number)
        if stop.wait(_REST_S):
            return


def prepare_round(lab: Lab, first: bool) -> None:
    status = lab.api("GET", "/api/status")
    if status["paused"] and not first:
        lab.say("show: automation is paused, so nothing will cure this round's congestion")
        return
    if status["paused"]:
        lab.say("show: automation was still paused from an earlier run, and the show resumes it")
        lab.api("POST", "/api/pause", {"paused": False})
    circuits = sorted(list(circuit.pair) for circuit in lab.fabric.circuits)
    if sorted(status["circuits"]) != circuits:
        lab.say("show: going back to the first circuits, for a new round")
        lab.api("POST", "/api/rewire", {"circuits": circuits, "reason": "the show begins a new round"})


def _round(lab: Lab, stop: threading.Event, port: int) -> None:
    ip = {host.name: host.ip for host in lab.fabric.hosts}
    link_mbps = lab.fabric.uplinks[0].rate_mbps
    with scratch_folder() as folder, closing(Gate(folder / "gate")) as gate:

        def start(host: str, workload: str, *arguments: object) -> Job:
            common = ["--gate", gate.folder, "--limit-s", _ALONE_S + _CONGESTED_S + 5]
            return lab.start(host, [sys.executable, "-P", "-m", f"topo.workloads.{workload}", *common, *arguments])

        gate.open()
        lab.say(f"show: {', '.join(WORKERS)} start a ring all-reduce")
        megabytes = link_mbps / 8 * _STEP_S / 1.5  # A step sends 1.5 times the tensor.
        ring = Group(kind="ring", ranks=tuple(range(len(WORKERS))), megabytes=megabytes)
        write_plan(folder / "plan.json", lab.fabric, Announcement(name="show", hosts=WORKERS, groups=(ring,)))
        job = ["--port", port, "--plan", folder / "plan.json", "--steps", 10**6]
        worker, *_ = [start(host, "collective", *job, "--nics", ip[host]) for host in WORKERS]
        if stop.wait(_ALONE_S):
            return
        alone = _steps_s(worker)
        lab.say("show: h5 sends UDP to h6 at 90% of a link")
        udp = ["--port", port + 2, "--udp-mbps", 0.9 * link_mbps]
        start("h6", "iperf", *udp, "--ip", ip["h6"])
        start("h5", "iperf", *udp, "--ip", ip["h5"], "--to", ip["h6"])
        if not stop.wait(_CONGESTED_S) and alone and (loaded := _steps_s(worker)[len(alone) :]):
            lab.say(
                f"show: a step took {statistics.median(alone):.2f} s alone, up to {max(loaded):.2f} s beside the "
                f"UDP, and {statistics.median(loaded[-5:]):.2f} s in the end"
            )


def _steps_s(worker: Job) -> list[float]:
    reports = [json.loads(line) for line in worker.lines if line.startswith("{")]
    return [end - start for start, end in pairwise(r["time"] for r in reports if r["event"] == "step")]
