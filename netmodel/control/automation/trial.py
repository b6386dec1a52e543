"""Checking a rewire against what the traffic then does."""

from collections.abc import Mapping
from statistics import fmean, geometric_mean
from typing import Any, Literal

from netmodel.control.automation.proposal import Proposal
from netmodel.control.part import Part
from netmodel.fabric.topology import Topology
from netmodel.traffic.flows import FlowKey
from netmodel.traffic.tracker import Traffic

Verdict = Literal["better", "same", "worse", "unclear"]

_FROM_S, _UNTIL_S = 1.5, 2.8  # Before that, TCP is recovering and the collector is catching up.
_NOISE = 0.25


def pace_mbps(carried_mbps: Mapping[FlowKey, float], protected: frozenset[str]) -> float:
    """The geometric mean of the rates that matter."""
    rates = [mbps for key, mbps in carried_mbps.items() if {key.src, key.dst} <= protected] or carried_mbps.values()
    return geometric_mean(max(mbps, 1e-3) for mbps in rates) if rates else 0.0


class RewireTrial(Part):
    def __init__(self, started_s: float, proposal: Proposal, before: Traffic, protected: frozenset[str]) -> None:
        self.started_s, self.before, self.protected = started_s, before, protected
        self.predicted_gain = proposal.after.speed / proposal.before.speed
        self._topology = proposal.after.topology
        self._paces_mbps: tuple[float, ...] = ()

    @property
    def before_mbps(self) -> float:
        return pace_mbps(self.before.carried_mbps, self.protected)

    @property
    def after_mbps(self) -> float:
        return fmean(self._paces_mbps) if self._paces_mbps else 0.0

    def observe(self, now_s: float, traffic: Traffic | None, topology: Topology) -> Verdict | None:
        """The verdict, once there is one. A rewire is not blamed for flows that came or went, or links that failed."""
        if now_s - self.started_s < _FROM_S:
            return None
        if traffic is None or traffic.silent or not traffic.flows or topology != self._topology:
            return "unclear"
        if traffic.carried_mbps.keys() != self.before.carried_mbps.keys():
            return "unclear"
        self._paces_mbps += (pace_mbps(traffic.carried_mbps, self.protected),)
        if now_s - self.started_s < _UNTIL_S:
            return None
        if max(self._paces_mbps) < self.before_mbps * (1 - _NOISE):
            fading = self._paces_mbps[-1] < 0.7 * self._paces_mbps[0]
            return "unclear" if fading else "worse"
        return "better" if self.after_mbps > self.before_mbps * (1 + _NOISE) else "same"

    def summary(self, verdict: Verdict) -> str:
        if verdict == "unclear":
            return "the traffic or the network changed before the rewire could be judged"
        rates = f"{self.before_mbps:.1f} to {self.after_mbps:.1f} Mbit/s a flow"
        return f"traffic is {verdict}: measured {rates}, predicted {self.predicted_gain:.2f} times"

    def details(self, verdict: Verdict) -> dict[str, Any]:
        measured = {"before_mbps": round(self.before_mbps, 2), "after_mbps": round(self.after_mbps, 2)}
        predicted = {"verdict": verdict, "predicted_gain": round(self.predicted_gain, 3)}
        return predicted if verdict == "unclear" else predicted | measured
