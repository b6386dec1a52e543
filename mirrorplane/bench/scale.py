"""`bench scale`: how soon a large fabric forwards once its switches connect, and in how much memory."""

import itertools
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from mirrorplane.lab import Lab
from runtime.settings import Settings

_PAIR_LIMIT_S = 20.0


@dataclass(frozen=True)
class Scale:
    fabric: str
    switches: int
    hosts: int
    datapath: str
    build_s: float
    routed_s: float
    """From the first switch's connecting until all had confirmed their rules."""
    flow_changes: int
    pairs: int
    silent_pairs: int
    sweep_s: float
    """How long the echoes took afterwards. That is the emulated switches' time, not the controller's."""
    late_changes: int
    """Flow changes during the echoes. With none, and no silent pair, all were reachable at `routed_s`."""
    controller_mb: float
    """Its peak resident memory."""
    cpu_limited: bool


def measure(settings: Settings, logs: Path | None, say: Callable[[str], object]) -> Scale:
    say(f"Building {settings.fabric}")
    began = time.monotonic()
    with Lab(settings, controller=None, folder=logs) as lab:
        build_s = time.monotonic() - began

        def flow_changes() -> int:
            return int(lab.api("GET", "/api/status")["counters"]["flow_changes"])

        say("Connecting the switches")
        connected, mark = lab.cold_start(), lab.cpu()
        lab.wait_ready(healthy=False)
        routed, use, changes = time.monotonic(), lab.cpu().since(mark), flow_changes()
        pairs = list(itertools.combinations(lab.fabric.host, 2))
        say(f"Sending echoes between {len(pairs):,} pairs of hosts")
        silent = lab.unreachable(pairs, _PAIR_LIMIT_S)
        peak_kb = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{lab.controller.pid}/status").read_text())[0]
        return Scale(
            fabric=lab.fabric.name,
            switches=len(lab.fabric.switches),
            hosts=len(lab.fabric.hosts),
            datapath=lab.datapath,
            build_s=build_s,
            routed_s=routed - connected,
            flow_changes=changes,
            pairs=len(pairs),
            silent_pairs=len(silent),
            sweep_s=time.monotonic() - routed,
            late_changes=flow_changes() - changes,
            controller_mb=int(peak_kb) * 1024e-6,
            cpu_limited=use.limited,
        )
