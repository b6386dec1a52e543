"""`bench traces`: a trace replayed through the controller's decision core.

Traffic is fluid and split optimally. A rewire stops all of it for as long as the core reckons that the change costs.
"""

import math
import statistics
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mirrorplane.simulation.fluid import FluidNetwork, Speeds
from netmodel.errors import InputError
from netmodel.fabric.model import Fabric
from netmodel.fabric.topology import Topology
from netmodel.formats.traces import CoflowTrace, fold
from netmodel.planning.mlu import mlu
from netmodel.planning.planner import Planner
from netmodel.traffic.workloads import on_switches
from runtime.settings import Settings

FORMAT = 1

Progress = Callable[[int, int], object]


def _checked(total: float, fabric: Fabric) -> float:
    if total == 0:
        raise InputError(f"the trace has no traffic between the ToRs of {fabric.name}")
    if total == math.inf:
        raise InputError(f"{fabric.name} starts with circuits that do not connect its ToRs")
    return total


class MatrixReplay:
    """A matrix an interval, scaled so that its mean gives the initial circuits an MLU of `load`."""

    measure = "speed"

    def __init__(self, matrices: np.ndarray, fabric: Fabric, load: float, interval_s: float) -> None:
        if matrices.shape[1] < len(fabric.tors):
            raise InputError(f"the trace has {matrices.shape[1]} racks, fewer than the ToRs of {fabric.name}")
        demands = np.array([on_switches(fabric, matrix) for matrix in fold(matrices, len(fabric.tors))])
        self.demands = demands * load / _checked(mlu(Topology.initial(fabric), demands.mean(0)), fabric)
        self.fabric, self.interval_s = fabric, interval_s
        self._speeds: Speeds = {}

    def run(self, planner: Planner, settings: Settings, progress: Progress) -> dict[str, Any]:
        """Each turn sees only the past: trouble in the last interval, and the mean demand of the last horizon."""
        fluid = FluidNetwork(self.fabric, planner, settings, self._speeds)
        window = max(1, round(settings.horizon_s / self.interval_s))
        speeds, stalled_s = [], 0.0
        for k, demand in enumerate(self.demands):
            speeds.append(fluid.speed(demand) * max(0.0, 1 - stalled_s / self.interval_s))
            recent = self.demands[max(0, k + 1 - window) : k + 1].mean(0)
            stalled_s = max(0.0, stalled_s - self.interval_s) + fluid.turn(k * self.interval_s, demand, recent)
            progress(k + 1, len(self.demands))
        return fluid.tally() | {"intervals": len(speeds), "speed": statistics.fmean(speeds)}

    @staticmethod
    def gain(result: dict[str, Any], static: dict[str, Any]) -> float:
        return result["speed"] / static["speed"]


@dataclass(eq=False)
class _Transfer:
    arrival_s: float
    demand: np.ndarray
    """Rates at which the busiest ToR's links are just full, which no wiring can better."""
    left_s: float
    """The time that it still needs at those rates."""


class CoflowReplay:
    """Coflows served one at a time, the shortest first, and sized to keep the initial circuits `load` busy."""

    measure = "completion_s"

    def __init__(self, trace: CoflowTrace, fabric: Fabric, load: float, interval_s: float) -> None:
        self.fabric, self.interval_s = fabric, interval_s
        rates_mbps = np.zeros(len(fabric.switches))
        for port in sorted(fabric.trunks):
            rates_mbps[fabric.index[port.node]] += fabric.rate_mbps[port]
        self._transfers = []
        for coflow in trace.coflows:
            megabits = on_switches(fabric, trace.megabits(coflow, len(fabric.tors)))
            if least_s := float((np.maximum(megabits.sum(0), megabits.sum(1)) / rates_mbps.clip(1e-9)).max()):
                self._transfers.append(_Transfer(coflow.arrival_s, megabits / least_s, least_s))
        self._speeds: Speeds = {}
        start = Topology.initial(fabric)
        busy_s = _checked(sum(t.left_s * max(mlu(start, t.demand), 1) for t in self._transfers), fabric)
        span_s = self._transfers[-1].arrival_s - self._transfers[0].arrival_s
        if span_s / interval_s > 10**7:
            raise InputError(f"the trace lasts {span_s:.0f} s, past the limit of ten million intervals")
        self._scale = load * max(span_s, interval_s) / busy_s

    def run(self, planner: Planner, settings: Settings, progress: Progress) -> dict[str, Any]:
        """The planner is shown the coflow that is being served, but not how long it will last."""
        fluid = FluidNetwork(self.fabric, planner, settings, self._speeds)
        coming = [replace(t, left_s=t.left_s * self._scale) for t in reversed(self._transfers)]
        active: list[_Transfer] = []
        times_s: list[float] = []
        now_s = turn_s = coming[-1].arrival_s
        turns, idle = 0, np.zeros_like(coming[0].demand)
        while coming or active:
            while coming and coming[-1].arrival_s <= now_s:
                active.append(coming.pop())
            served = min(active, key=lambda transfer: transfer.left_s, default=None)
            speed = fluid.speed(served.demand) if served else 1.0
            if now_s >= turn_s:
                demand = served.demand if served else idle
                now_s += fluid.turn(now_s, demand, demand)
                turn_s, turns = now_s + self.interval_s, turns + 1
                continue
            until_s = min(turn_s, coming[-1].arrival_s if coming else math.inf)
            if served and served.left_s <= (until_s - now_s) * speed:
                until_s = now_s + served.left_s / speed
                active.remove(served)
                times_s.append(until_s - served.arrival_s)
                progress(len(times_s), len(self._transfers))
            elif served:
                served.left_s -= (until_s - now_s) * speed
            now_s = until_s
        return fluid.tally() | {"intervals": turns, "completion_s": statistics.fmean(times_s)}

    @staticmethod
    def gain(result: dict[str, Any], static: dict[str, Any]) -> float:
        return static["completion_s"] / result["completion_s"]
