"""`bench ring`: how soon one greedy ring through all racks, in a random order, runs at the rate of its links."""

import random
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mirrorplane.experiments.record import BIN_S
from mirrorplane.experiments.running.live import check_live, run_live
from mirrorplane.experiments.running.simulated import run_simulated
from mirrorplane.experiments.scenarios.scenario import Scenario
from mirrorplane.experiments.scenarios.trial import draw_trial
from netmodel.errors import InputError
from netmodel.formats.fabric_file import load_fabric
from netmodel.jobs.job import PAYLOAD

FULL = 0.9

_WINDOW_S = 2.0  # Rates are means over this long, since receivers report in bursts.


@dataclass(frozen=True)
class RingRun:
    fabric: str
    links_mbps: float
    """One link's rate for each hop of the ring."""
    full_s: float | None
    """From the first byte to the start of the first window at `FULL` of that. None if there was none."""
    mbps: list[float]
    """What arrived in each second, headers included."""
    decisions: list[tuple[float, str]]
    cpu_limited: bool


def measure(name: str, planner: str, seconds: int, seed: int, simulate: bool, logs: Path | None) -> RingRun:
    fabric = load_fabric(name)
    hosts = list({host.switch: host.name for host in reversed(fabric.hosts)}.values())
    if len(hosts) < 3 or not fabric.trunks:
        raise InputError(f"{fabric.name}: a ring needs three racks or more")
    random.Random(seed).shuffle(hosts)
    traffic = {"kind": "tcp", "pairs": list(zip(hosts, [*hosts[1:], hosts[0]], strict=True))}
    given = {"fabric": name, "steps": seconds, "settings": {"planner": planner}, "traffic": [traffic]}
    trial = draw_trial(Scenario.model_validate(given), fabric, "default", seed)
    if simulate:
        record = run_simulated(trial)
    else:
        check_live(trial)
        with tempfile.TemporaryDirectory(prefix="mirrorplane-") as folder:
            record = run_live(trial, logs or Path(folder), lambda done, total: None)
    mbps, each_s = np.array(record.bins("tcp")) / BIN_S / PAYLOAD, round(1 / BIN_S)
    links_mbps, width = len(hosts) * min(fabric.rate_mbps[port] for port in fabric.trunks), round(_WINDOW_S / BIN_S)
    full = np.flatnonzero(np.convolve(mbps, np.ones(width) / width, "valid") >= FULL * links_mbps)
    return RingRun(
        fabric.name,
        links_mbps,
        float(full[0] * BIN_S) if len(full) else None,
        mbps[: len(mbps) // each_s * each_s].reshape(-1, each_s).mean(1).round(2).tolist(),
        [(round(event.time_s, 2), event.text) for event in record.events if event.kind not in ("onset", "reroute")],
        bool(record.conditions.get("cpu_limited")),
    )
