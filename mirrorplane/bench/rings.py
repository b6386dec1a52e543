"""`bench rings`: the command `plan` on ever larger fabrics, for rings of eight racks that are scattered at random."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from netmodel.errors import InputError

RING, UPLINKS = 8, 4


def plan_rings(racks: int, planner: str, seed: int) -> dict[str, Any]:
    """It runs in a process of its own, so that its time and memory are all that a user would see."""
    if racks < RING or racks % RING:
        raise InputError(f"{racks} racks do not make whole rings of {RING}")
    rings = np.random.default_rng([2, seed]).permutation(racks).reshape(-1, RING) + 1
    hops = [(f"s{ring[i - 1]}", f"s{ring[i]}") for ring in rings for i in range(RING)]
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as errors:
        (demand := Path(folder, "demand.csv")).write_text("src,dst,mbps\n" + "".join(f"{a},{b},10\n" for a, b in hops))
        words = ["--fabric", f"optical:{racks}x{UPLINKS}", "--planner", planner, "--demand", str(demand), "--json"]
        argv = [sys.executable, "-m", "mirrorplane", "plan", *words]
        with subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=errors) as child:
            output = child.stdout.read() if child.stdout else b""
            _, status, usage = os.wait4(child.pid, 0)
        if status:
            errors.seek(0)
            raise InputError(errors.read().strip().removeprefix("mirrorplane: "))
    plan = json.loads(output)
    circuits = set(map(frozenset, plan["circuits"]))
    return {
        "racks": racks,
        "planner": planner,
        "direct": sum(frozenset(hop) in circuits for hop in hops) / len(hops),
        "stages": len(plan["stages"]),
        "hitless": plan["hitless"],
        "decision_s": plan["decision_ms"] / 1000,
        "command_cpu_s": usage.ru_utime + usage.ru_stime,
        "peak_mb": usage.ru_maxrss / 1024,
    }
