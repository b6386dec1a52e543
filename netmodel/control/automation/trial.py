"""Checking a rewire against what the traffic then does.

A job sends the same bytes in every step, so its mean rate over whole steps is the inverse of its step time.
"""

from collections.abc import Mapping
from dataclasses import replace
from statistics import fmean, geometric_mean
from typing import Any

from netmodel.control.automation.policy import Verdict
from netmodel.control.automation.proposal import Proposal
from netmodel.control.automation.routing import RoutingState
from netmodel.control.part import Part
from netmodel.fabric.topology import Topology
from netmodel.traffic.flows import FlowKey
from netmodel.traffic.tracker import Traffic

_FROM_S, _UNTIL_S = 1.5, 2.8  # Before that, TCP is recovering and the collector is catching up.
_PATIENCE_STEPS = 6
_WORSE, _BETTER = 0.25, 0.15  # Going back costs a second rewire, so it takes the clearer change.


def pace_mbps(carried_mbps: Mapping[FlowKey, float], protected: frozenset[str]) -> float:
    """The geometric mean of the rates that matter."""
    rates = [mbps for key, mbps in carried_mbps.items() if {key.src, key.dst} <= protected] or carried_mbps.values()
    return geometric_mean(max(mbps, 1e-3) for mbps in rates) if rates else 0.0


def _possible(traffic: Traffic, routing: RoutingState) -> Traffic:
    """Samples that come late and all at once can show flows carrying more than the link that they share."""
    carried = dict(traffic.carried_mbps)
    for port, parts in routing.contended.items():
        total_mbps = sum(part * carried.get(key, 0.0) for key, part in parts.items())
        if (excess := total_mbps / routing.topology.fabric.rate_mbps[port]) > 1:
            carried |= {key: carried[key] / excess for key in parts.keys() & carried.keys()}
    return replace(traffic, carried_mbps=carried)


class RewireTrial(Part):
    def __init__(self, started_s: float, proposal: Proposal, before: Traffic, protected: frozenset[str]) -> None:
        self.started_s, self.protected = started_s, protected
        self.before = before = _possible(before, proposal.before)
        self.predicted_gain = proposal.after.speed / proposal.before.speed
        self._topology = proposal.after.topology
        self._paces_mbps: tuple[float, ...] = ()
        self._step_s = max(before.steps_s.values(), default=0.0) / before.slowness

    @property
    def before_mbps(self) -> float:
        return pace_mbps(self.before.carried_mbps, self.protected)

    @property
    def after_mbps(self) -> float:
        return fmean(self._paces_mbps) if self._paces_mbps else 0.0

    def observe(self, now_s: float, traffic: Traffic | None, topology: Topology) -> Verdict | None:
        """The verdict, once there is one. A rewire is not blamed for flows that came or went, or links that failed."""
        elapsed_s = (now_s - self.started_s) / self.before.slowness
        if elapsed_s < _FROM_S + self._step_s:
            return None
        if traffic is None or traffic.silent or not traffic.flows or topology != self._topology:
            return "unclear"
        if self._step_s and not traffic.steps_s:  # A new pace takes some steps to be recognized.
            return None if elapsed_s < _UNTIL_S + _PATIENCE_STEPS * self._step_s else "unclear"
        if traffic.carried_mbps.keys() != self.before.carried_mbps.keys():
            return "unclear"
        self._paces_mbps += (pace_mbps(traffic.carried_mbps, self.protected),)
        if elapsed_s < _UNTIL_S + 2 * self._step_s:
            return None
        if max(self._paces_mbps) < self.before_mbps * (1 - _WORSE):
            fading = self._paces_mbps[-1] < 0.7 * self._paces_mbps[0]
            return "unclear" if fading else "worse"
        return "better" if self.after_mbps > self.before_mbps * (1 + _BETTER) else "same"

    def summary(self, verdict: Verdict) -> str:
        if verdict == "unclear":
            return "the traffic or the network changed before the rewire could be judged"
        rates = f"{self.before_mbps:.1f} to {self.after_mbps:.1f} Mbit/s a flow"
        if steps := self._steps():
            rates = "steps of {step_before_s:.2f} s, then {step_after_s:.2f} s".format_map(steps)
        return f"traffic is {verdict}: measured {rates}, predicted {self.predicted_gain:.2f} times"

    def details(self, verdict: Verdict) -> dict[str, Any]:
        measured = {"before_mbps": round(self.before_mbps, 2), "after_mbps": round(self.after_mbps, 2)}
        predicted = {"verdict": verdict, "predicted_gain": round(self.predicted_gain, 3)}
        return predicted if verdict == "unclear" else predicted | measured | self._steps()

    def _steps(self) -> dict[str, float]:
        if not self._step_s or not self.after_mbps:
            return {}
        before_s = self._step_s * self.before.slowness
        after_s = before_s * self.before_mbps / self.after_mbps
        return {"step_before_s": round(before_s, 3), "step_after_s": round(after_s, 3)}
