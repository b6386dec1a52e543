"""`bench traces`: a trace replayed under the controller's own rule for when to rewire.

Traffic is fluid and split optimally. A rewire stops all of it for as long as the rule says that the change costs.
"""

import math
import statistics
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from netmodel.errors import InputError
from netmodel.fabric.model import Circuit, Fabric
from netmodel.fabric.topology import Topology
from netmodel.formats.traces import CoflowTrace, fold
from netmodel.planning.mlu import mlu
from netmodel.planning.planner import Planner, Problem
from netmodel.planning.policy import RewirePolicy, cost_s
from netmodel.planning.proposal import propose
from netmodel.planning.staging import Staging
from netmodel.traffic.workloads import on_switches
from runtime.settings import Settings

FORMAT = 1
CIRCUIT_COST = 0.005
"""So that planners do not change circuits for gains too small to measure."""

Progress = Callable[[int, int], object]


class _Rewirer:
    """A fabric under a planner and the policy."""

    def __init__(self, fabric: Fabric, planner: Planner, settings: Settings) -> None:
        self.topology = Topology.initial(fabric)
        self.policy, self._planner = RewirePolicy(settings), planner
        self.rewires, self.rewiring_s, self.refused = 0, 0.0, 0
        self._last: tuple[bytes, frozenset[Circuit], Staging] | None = None

    def turn(self, now_s: float, trouble: Hashable | None, demand: np.ndarray) -> float:
        """One turn of the loop, for a demand that is met in full at an MLU of 1. Returns the time it costs."""
        if not self.policy.due(now_s, trouble):
            return 0.0
        circuits, staging = self._plan(demand)
        after, lost_s = self.topology.rewired(circuits), cost_s(self.topology, staging)
        if not staging.stages or not self.policy.pays(_speed(self.topology, demand), _speed(after, demand), lost_s):
            self.policy.declined(now_s)
            return 0.0
        self.policy.rewired(now_s + lost_s)
        self.topology, self._last = after, None
        self.rewires, self.rewiring_s = self.rewires + 1, self.rewiring_s + lost_s
        return lost_s

    def _plan(self, demand: np.ndarray) -> tuple[frozenset[Circuit], Staging]:
        """A long coflow asks the same question again and again."""
        if not self._last or self._last[0] != demand.tobytes():
            try:
                answer = propose(self._planner, Problem(self.topology, demand, circuit_cost=CIRCUIT_COST))
            except InputError:
                answer, self.refused = (self.topology.circuits, Staging((), True)), self.refused + 1
            self._last = (demand.tobytes(), *answer)
        return self._last[1:]

    def tally(self) -> dict[str, Any]:
        return {"rewires": self.rewires, "rewiring_s": self.rewiring_s, "refused": self.refused}


def _speed(topology: Topology, demand: np.ndarray) -> float:
    return 1 / max(mlu(topology, demand), 1.0)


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
        self._speeds: dict[tuple[frozenset[Circuit], int], float] = {}

    def run(self, planner: Planner, settings: Settings, progress: Progress) -> dict[str, Any]:
        """Each turn sees only the past: trouble in the last interval, and the mean demand of the last horizon."""
        rewirer = _Rewirer(self.fabric, planner, settings)
        window = max(1, round(settings.horizon_s / self.interval_s))
        speeds, troubled, stalled_s = [], 0, 0.0
        for k, demand in enumerate(self.demands):
            if (key := (rewirer.topology.circuits, k)) not in self._speeds:
                self._speeds[key] = _speed(rewirer.topology, demand)
            speeds.append(self._speeds[key] * max(0.0, 1 - stalled_s / self.interval_s))
            trouble = (demand > 0).tobytes() if rewirer.policy.could_gain(self._speeds[key]) else None
            troubled += trouble is not None
            recent = self.demands[max(0, k + 1 - window) : k + 1].mean(0)
            stalled_s = max(0.0, stalled_s - self.interval_s) + rewirer.turn(k * self.interval_s, trouble, recent)
            progress(k + 1, len(self.demands))
        return rewirer.tally() | {"intervals": len(speeds), "troubled": troubled, "speed": statistics.fmean(speeds)}

    @staticmethod
    def gain(result: dict[str, Any], static: dict[str, Any]) -> float:
        return result["speed"] / static["speed"]


@dataclass(eq=False)
class _Transfer:
    number: int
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
        for number, coflow in enumerate(trace.coflows):
            megabits = on_switches(fabric, trace.megabits(coflow, len(fabric.tors)))
            if least_s := float((np.maximum(megabits.sum(0), megabits.sum(1)) / rates_mbps.clip(1e-9)).max()):
                self._transfers.append(_Transfer(number, coflow.arrival_s, megabits / least_s, least_s))
        self._speeds: dict[tuple[frozenset[Circuit], int], float] = {}
        start = Topology.initial(fabric)
        busy_s = _checked(sum(t.left_s * max(mlu(start, t.demand), 1) for t in self._transfers), fabric)
        span_s = self._transfers[-1].arrival_s - self._transfers[0].arrival_s
        if span_s / interval_s > 10**7:
            raise InputError(f"the trace lasts {span_s:.0f} s, past the limit of ten million intervals")
        self._scale = load * max(span_s, interval_s) / busy_s

    def run(self, planner: Planner, settings: Settings, progress: Progress) -> dict[str, Any]:
        """The planner is shown the coflow that is being served, but not how long it will last."""
        rewirer = _Rewirer(self.fabric, planner, settings)
        coming = [replace(t, left_s=t.left_s * self._scale) for t in reversed(self._transfers)]
        active: list[_Transfer] = []
        times_s: list[float] = []
        now_s = turn_s = coming[-1].arrival_s
        turns = troubled = 0
        while coming or active:
            while coming and coming[-1].arrival_s <= now_s:
                active.append(coming.pop())
            served = min(active, key=lambda transfer: transfer.left_s, default=None)
            speed = self._speed(rewirer.topology, served) if served else 1.0
            if now_s >= turn_s:
                trouble = served.number if served and rewirer.policy.could_gain(speed) else None
                now_s += rewirer.turn(now_s, trouble, (served or self._transfers[0]).demand)
                turn_s, turns, troubled = now_s + self.interval_s, turns + 1, troubled + (trouble is not None)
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
        return rewirer.tally() | {"intervals": turns, "troubled": troubled, "completion_s": statistics.fmean(times_s)}

    def _speed(self, topology: Topology, transfer: _Transfer) -> float:
        if (key := (topology.circuits, transfer.number)) not in self._speeds:
            self._speeds[key] = _speed(topology, transfer.demand)
        return self._speeds[key]

    @staticmethod
    def gain(result: dict[str, Any], static: dict[str, Any]) -> float:
        return static["completion_s"] / result["completion_s"]
