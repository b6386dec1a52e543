"""Checking a rewire against what the traffic then does.

A job sends the same bytes in every step, so its mean rate over whole steps is the inverse of its step time.
"""

from collections.abc import Iterable, Mapping, Set
from statistics import fmean, geometric_mean
from typing import Any, NamedTuple

from netmodel.control.actions import Note
from netmodel.control.automation.policy import Verdict
from netmodel.control.automation.proposal import Proposal
from netmodel.control.automation.rerouting import Rerouting
from netmodel.control.automation.routing import RoutingState
from netmodel.control.part import Part
from netmodel.fabric.model import Port
from netmodel.fabric.topology import Topology
from netmodel.jobs.job import AnnouncedJob
from netmodel.routing.routes import spread
from netmodel.steps.demand import counted_flows
from netmodel.steps.goal import gain
from netmodel.traffic.flows import FlowKey
from netmodel.traffic.heavy import NOISE
from netmodel.traffic.tracker import Traffic

_FROM_S, _UNTIL_S = 1.5, 2.8  # Before that, TCP is recovering and the collector is catching up.
_PATIENCE_STEPS = 6
_WORSE, _BETTER = 0.25, 0.15  # Going back costs a second rewire, so it takes the clearer change.
_FADING = 0.7  # Rates that fall this far while they are watched belong to traffic that is ending.
_JOB_SENDING_S = 5.0  # A new job's step looks too long until the collector's slow start is a small part of it.

_ENDED, _LINKS_CHANGED = "the traffic ended", "a link failed or came back"


def _possible(rates_mbps: Mapping[FlowKey, float], routing: RoutingState) -> dict[FlowKey, float]:
    """Samples that come late and all at once can show flows carrying more than the link that they share."""
    carried = dict(rates_mbps)
    for port, parts in routing.contended.items():
        total_mbps = sum(part * carried.get(key, 0.0) for key, part in parts.items())
        if (excess := total_mbps / routing.topology.fabric.rate_mbps[port]) > 1:
            carried |= {key: carried[key] / excess for key in parts.keys() & carried.keys()}
    return carried


def _mean(amounts: Mapping[FlowKey, float], pairs: Iterable[FlowKey]) -> float:
    return geometric_mean(max(amounts[pair], 1e-3) for pair in pairs)


def _links(routing: RoutingState, pairs: Iterable[FlowKey]) -> set[Port]:
    return {port for pair in pairs for port in spread(routing.topology, routing.routes, pair)}


def _verdict(on_average: float, at_best: float) -> Verdict:
    return "worse" if at_best < 1 - _WORSE else "better" if on_average > 1 + _BETTER else "same"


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
    """Compares each job's rates after a rewire with those before it."""

    def __init__(self, started_s: float, proposal: Proposal, before: Traffic, protected: frozenset[str]) -> None:
        self.started_s, self.predicted_gain = started_s, proposal.gain
        self._before_mbps = _possible(before.recent_mbps or before.carried_mbps, proposal.before)
        self._proposal, self._slowness = proposal, before.slowness
        self._step_s = max(before.steps_s.values(), default=0.0) / before.slowness
        self._after_mbps: tuple[Mapping[FlowKey, float], ...] = ()
        flows = [flow for flow in before.flows if flow.pair in self._before_mbps]
        self._jobs: dict[str, frozenset[FlowKey]] = {}
        """Those that can still be judged."""
        self._step_megabits: dict[FlowKey, float] = {}
        for name, flow in counted_flows(flows, protected):
            if flow.sending and flow.pair in before.steps_s:
                self._step_megabits[flow.pair] = self._step_megabits.get(flow.pair, 0.0) + sum(flow.sending.megabits)
            self._jobs[name] = self._jobs.get(name, frozenset()) | {flow.pair}

    def settled(self, now_s: float) -> bool:
        """Whether the measured rates are those of the new circuits yet."""
        return (now_s - self.started_s) / self._slowness >= _FROM_S + self._step_s

    def observe(self, now_s: float, rerouting: Rerouting, topology: Topology) -> Judgement | None:
        """None until there is a verdict. A rewire is not blamed for flows that came or went, or links that failed."""
        traffic, elapsed_s = rerouting.traffic, (now_s - self.started_s) / self._slowness
        if not self.settled(now_s):
            return None
        if traffic is None or traffic.silent:
            return _unclear("the traffic was not measured", self.predicted_gain)
        if not traffic.flows or topology != self._proposal.after.topology:
            return _unclear(_LINKS_CHANGED if traffic.flows else _ENDED, self.predicted_gain)
        if self._step_s and not traffic.steps_s:  # A new pace takes some steps to be recognized.
            patient = elapsed_s < _UNTIL_S + _PATIENCE_STEPS * self._step_s
            return None if patient else _unclear("the job's steps could no longer be seen", self.predicted_gain)
        self._jobs = self._undisturbed(traffic.carried_mbps.keys(), rerouting.routing or self._proposal.after)
        if not self._jobs:
            return _unclear("flows came or went", self.predicted_gain)
        self._after_mbps += (traffic.carried_mbps,)
        return None if elapsed_s < _UNTIL_S + 2 * self._step_s else self._compare()

    def _undisturbed(self, present: Set[FlowKey], routing: RoutingState) -> dict[str, frozenset[FlowKey]]:
        """The jobs that go on, and share no link with a flow that has begun, or shared none with one that has ended."""
        before, known = self._proposal.before, self._before_mbps.keys()
        came, went = _links(routing, present - known), _links(before, known - present)
        return {
            name: pairs
            for name, pairs in self._jobs.items()
            if pairs <= present and came.isdisjoint(_links(routing, pairs)) and went.isdisjoint(_links(before, pairs))
        }

    def _compare(self) -> Judgement:
        """The time for a megabit stands for each job's step."""
        before = {name: 1 / _mean(self._before_mbps, pairs) for name, pairs in self._jobs.items()}
        paces = {name: [_mean(rates, pairs) for rates in self._after_mbps] for name, pairs in self._jobs.items()}
        lasting = {name: own for name, own in paces.items() if own[-1] >= _FADING * own[0]}
        if not lasting:
            return _unclear(_ENDED, self.predicted_gain)
        gains = (gain(before, {name: 1 / pick(own) for name, own in lasting.items()}, NOISE) for pick in (fmean, max))
        verdict, pairs = _verdict(*gains), frozenset[FlowKey]().union(*map(self._jobs.__getitem__, lasting))
        before_mbps, after_mbps = (
            _mean(self._before_mbps, pairs),
            fmean(_mean(r, pairs) for r in self._after_mbps),
        )
        measures = {"before_mbps": round(before_mbps, 2), "after_mbps": round(after_mbps, 2)}
        measured = f"{before_mbps:.1f} to {after_mbps:.1f} Mbit/s a flow"
        if stepping := pairs & self._step_megabits.keys():
            megabits = _mean(self._step_megabits, stepping) * self._slowness
            before_s = megabits / _mean(self._before_mbps, stepping)
            after_s = megabits / fmean(_mean(rates, stepping) for rates in self._after_mbps)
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
        known, unchanged_s = rerouting.jobs.known.get(self._name), self._unchanged_s
        predicted_gain = unchanged_s / self._predicted_s
        if not known:
            return _unclear("the job was withdrawn", predicted_gain)
        if known.state == "contradicted":
            return _unclear("the job does not send as it announced", predicted_gain)
        if topology != self._topology:
            return _unclear(_LINKS_CHANGED, predicted_gain)
        if not (step_s := known.measured_step_s) or known.sending_s < _JOB_SENDING_S + 2 * self._predicted_s:
            return None
        verdict = _verdict(unchanged_s / step_s, unchanged_s / step_s)
        summary = (
            f"job {self._name} is {verdict}: measured steps of {step_s:.2f} s, "
            f"predicted {self._predicted_s:.2f} s, and {unchanged_s:.2f} s on the old circuits"
        )
        measures = {"predicted_gain": predicted_gain, "unchanged_step_s": unchanged_s, "step_after_s": step_s}
        return Judgement(verdict, summary, {name: round(value, 3) for name, value in measures.items()})
