"""Checking a rewire against what the traffic then does.

A job sends the same bytes in every step, so its mean rate over whole steps is the inverse of its step time.
"""

from collections.abc import Mapping
from dataclasses import replace
from statistics import fmean, geometric_mean
from typing import Any, NamedTuple

from netmodel.control.actions import Note
from netmodel.control.automation.policy import Verdict
from netmodel.control.automation.proposal import Proposal
from netmodel.control.automation.rerouting import Rerouting
from netmodel.control.automation.routing import RoutingState
from netmodel.control.part import Part
from netmodel.fabric.topology import Topology
from netmodel.jobs.job import AnnouncedJob
from netmodel.traffic.flows import FlowKey
from netmodel.traffic.tracker import Traffic

_FROM_S, _UNTIL_S = 1.5, 2.8  # Before that, TCP is recovering and the collector is catching up.
_PATIENCE_STEPS = 6
_WORSE, _BETTER = 0.25, 0.15  # Going back costs a second rewire, so it takes the clearer change.
_FADING = 0.7  # Rates that fall this far while they are watched belong to traffic that is ending.
_JOB_SENDING_S = 5.0  # A new job's step looks too long until the collector's slow start is a small part of it.

_ENDED, _LINKS_CHANGED = "the traffic ended", "a link failed or came back"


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


class Judgement(NamedTuple):
    verdict: Verdict
    summary: str
    measures: Mapping[str, Any]

    def note(self) -> Note:
        return Note("outcome", self.summary, {"verdict": self.verdict, **self.measures})


def _unclear(reason: str, predicted_gain: float) -> Judgement:
    measures = {"predicted_gain": round(predicted_gain, 3), "reason": reason}
    return Judgement("unclear", f"the rewire could not be judged: {reason}", measures)


class RewireTrial(Part):
    """Compares the rates after a rewire with those before it."""

    def __init__(self, started_s: float, proposal: Proposal, before: Traffic, protected: frozenset[str]) -> None:
        self.started_s, self.protected = started_s, protected
        self.before = before = _possible(before, proposal.before)
        self.predicted_gain = proposal.after.speed / proposal.before.speed
        self._topology = proposal.after.topology
        self._paces_mbps: tuple[float, ...] = ()
        self._step_s = max(before.steps_s.values(), default=0.0) / before.slowness

    def settled(self, now_s: float) -> bool:
        """Whether the measured rates are those of the new circuits yet."""
        return (now_s - self.started_s) / self.before.slowness >= _FROM_S + self._step_s

    def observe(self, now_s: float, rerouting: Rerouting, topology: Topology) -> Judgement | None:
        """None until there is a verdict. A rewire is not blamed for flows that came or went, or links that failed."""
        traffic, elapsed_s = rerouting.traffic, (now_s - self.started_s) / self.before.slowness
        if not self.settled(now_s):
            return None
        if traffic is None or traffic.silent:
            return _unclear("the traffic was not measured", self.predicted_gain)
        if not traffic.flows or topology != self._topology:
            return _unclear(_LINKS_CHANGED if traffic.flows else _ENDED, self.predicted_gain)
        if self._step_s and not traffic.steps_s:  # A new pace takes some steps to be recognized.
            patient = elapsed_s < _UNTIL_S + _PATIENCE_STEPS * self._step_s
            return None if patient else _unclear("the job's steps could no longer be seen", self.predicted_gain)
        if traffic.carried_mbps.keys() != self.before.carried_mbps.keys():
            return _unclear("flows came or went", self.predicted_gain)
        self._paces_mbps += (pace_mbps(traffic.carried_mbps, self.protected),)
        return None if elapsed_s < _UNTIL_S + 2 * self._step_s else self._compare()

    def _compare(self) -> Judgement:
        paces_mbps = self._paces_mbps
        before_mbps, after_mbps = pace_mbps(self.before.carried_mbps, self.protected), fmean(paces_mbps)
        slower = max(paces_mbps) < before_mbps * (1 - _WORSE)
        if slower and paces_mbps[-1] < _FADING * paces_mbps[0]:
            return _unclear(_ENDED, self.predicted_gain)
        verdict: Verdict = "worse" if slower else "better" if after_mbps > before_mbps * (1 + _BETTER) else "same"
        measures = {"before_mbps": round(before_mbps, 2), "after_mbps": round(after_mbps, 2)}
        measured = f"{before_mbps:.1f} to {after_mbps:.1f} Mbit/s a flow"
        if before_s := self._step_s * self.before.slowness:
            after_s = before_s * before_mbps / after_mbps
            measures |= {"step_before_s": round(before_s, 3), "step_after_s": round(after_s, 3)}
            measured = f"steps of {before_s:.2f} s, then {after_s:.2f} s"
        summary = f"traffic is {verdict}: measured {measured}, predicted {self.predicted_gain:.2f} times"
        return Judgement(verdict, summary, {"predicted_gain": round(self.predicted_gain, 3)} | measures)


class JobTrial(Part):
    """For circuits made before their job began: compares its step with the one predicted for the old circuits."""

    def __init__(self, job: AnnouncedJob, proposal: Proposal) -> None:
        self._name, self._topology = job.name, proposal.after.topology
        self._unchanged_s, self._predicted_s = proposal.before.steps_s[job.label], proposal.after.steps_s[job.label]

    def observe(self, now_s: float, rerouting: Rerouting, topology: Topology) -> Judgement | None:
        """None until there is a verdict, however long the job takes to start."""
        known, unchanged_s, gain = rerouting.jobs.known.get(self._name), self._unchanged_s, self._predicted_gain
        if not known:
            return _unclear("the job was withdrawn", gain)
        if known.state == "contradicted":
            return _unclear("the job does not send as it announced", gain)
        if topology != self._topology:
            return _unclear(_LINKS_CHANGED, gain)
        if not (step_s := known.measured_step_s) or known.sending_s < _JOB_SENDING_S + 2 * self._predicted_s:
            return None
        ratio = unchanged_s / step_s
        verdict: Verdict = "worse" if ratio < 1 - _WORSE else "better" if ratio > 1 + _BETTER else "same"
        summary = (
            f"job {self._name} is {verdict}: measured steps of {step_s:.2f} s, "
            f"predicted {self._predicted_s:.2f} s, and {unchanged_s:.2f} s on the old circuits"
        )
        measures = {"predicted_gain": gain, "unchanged_step_s": unchanged_s, "step_after_s": step_s}
        return Judgement(verdict, summary, {name: round(value, 3) for name, value in measures.items()})

    @property
    def _predicted_gain(self) -> float:
        return self._unchanged_s / self._predicted_s
