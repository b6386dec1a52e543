"""`experiment soak`: rewire without pause, and see that nothing grows."""

import re
from contextlib import suppress
from pathlib import Path
from statistics import median

import requests

from mirrorplane.experiments.chaos.injection import other_circuits
from mirrorplane.experiments.running.live import LiveRun
from mirrorplane.lab import Lab
from netmodel.fabric.topology import Topology

_REST_S = 1.0
_GROWTH = 1.05
_SLACK = 3  # A thread or a connection may be caught on its way out, and a pinned flow's path varies.


def drive(run: LiveRun) -> None:
    """For `steps` seconds, and a reading in each quarter. The last is compared with the second: caches fill first."""
    while run.now_s < run.steps or len(run.record.series.get("rules", ())) < 4:
        circuits = other_circuits(_settled(run), run.rng)
        with suppress(requests.HTTPError):  # The planner may be in a rewire of its own.
            run.lab.api("POST", "/api/rewire", {"circuits": circuits})
        for name, value in _readings(run.lab).items():
            run.measure(name, value)
        run.sleep(_REST_S)
        run.progress(run.now_s, run.steps)
    for name, points in run.record.series.items():
        values = [value for _, value in points]
        quarter = max(len(values) // 4, 1)
        early, late = median(values[quarter : 2 * quarter] or values), median(values[-quarter:])
        run.note("soak", text := f"{name} went from {early:g} to {late:g}")
        run.check(late <= early * _GROWTH + _SLACK, text)


def _settled(run: LiveRun) -> Topology:
    while run.lab.api("GET", "/api/status")["rewiring"]:
        run.sleep(0.05)
    return Topology(run.fabric, run.lab.ocs.circuits())


def _readings(lab: Lab) -> dict[str, float]:
    readings: dict[str, float] = {"rules": sum(len(lab.flows(s)) + len(lab.groups(s)) for s in lab.fabric.index)}
    for service in (lab.controller, lab.agent, lab.collector):
        readings |= {f"{service.name} {name}": value for name, value in footprint(service.pid).items()}
    return readings


def footprint(pid: int) -> dict[str, float]:
    process = Path("/proc", str(pid))
    status = dict(re.findall(r"^(\w+):\s+(\d+)", (process / "status").read_text(), re.MULTILINE))
    descriptors = len(list((process / "fd").iterdir()))
    return {"MB": round(int(status["VmRSS"]) / 1024, 1), "threads": int(status["Threads"]), "descriptors": descriptors}
