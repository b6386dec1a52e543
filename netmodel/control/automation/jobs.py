"""The announced jobs, each checked against what its hosts are measured to send, and the demand that results."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Literal, NamedTuple

from netmodel.control.actions import Note
from netmodel.control.part import Part
from netmodel.control.step import Step
from netmodel.fabric.model import Fabric
from netmodel.jobs.job import AnnouncedJob
from netmodel.traffic.flows import Flow, FlowKey
from netmodel.traffic.tracker import Traffic

JobState = Literal["waiting", "running", "idle", "contradicted"]

IDLE_S = 15.0
"""A job that is silent for this long, and for three of its steps, gives way to traffic that is really there."""

IDLE_COMPUTE_S = 1e6
"""An idle job counts as computing for this long."""

_MEMORY_S = 10.0  # Of what a job has sent, or four of its steps if those are longer.
_JUDGED_AFTER_S = 2.0
_AGREEMENT = 0.6  # The part of a job's bytes that must be where it announced them.
_CORRECTED_AFTER_S = 0.5
_CLEARLY_BETTER = 0.1  # In agreement, for another library or transport to be taken for the job's.
_FADING_S = 10.0  # Until the tracker has forgotten the flows and connections of a job that has ended.


class KnownJob(NamedTuple):
    job: AnnouncedJob
    best_step_s: float
    state: JobState = "waiting"
    heard_s: float | None = None
    """When it last sent, or else was first waited for."""
    megabits: Mapping[FlowKey, float] = {}
    """What its hosts have lately sent to each other."""
    watched_s: float = 0.0
    """The time that those stand for."""
    sending_s: float = 0.0
    has_sent: bool = False

    @property
    def shown_state(self) -> JobState:
        """One that has never sent is still waiting, though it gives way as an idle one does."""
        return "waiting" if self.state == "idle" and not self.has_sent else self.state

    @property
    def measured_step_s(self) -> float | None:
        """How long it has lately taken to send what it announced for one step."""
        announced = self.job.megabits
        sent = sum(self.megabits.get(key, 0.0) for key in announced)
        known = self.state == "running" and sent and self.watched_s >= max(_JUDGED_AFTER_S, self.best_step_s)
        return self.watched_s * sum(announced.values()) / sent if known else None


class _Flows(NamedTuple):
    """A job's flows, and what they were made from."""

    idle: bool
    connections: Mapping[FlowKey, list[Flow]]
    flows: list[Flow]


class Jobs(Part):
    def __init__(self, fabric: Fabric, multipath: bool, stored: Iterable[AnnouncedJob]) -> None:
        self.known: dict[str, KnownJob] = {}
        self.fabric, self._multipath = fabric, multipath
        self._ended_s: dict[FlowKey, float] = {}
        self._measured_s = math.inf
        self._flows: dict[str, _Flows] = {}
        for job in stored:
            self.add(job)

    @property
    def announced(self) -> tuple[AnnouncedJob, ...]:
        return tuple(known.job for known in self.known.values())

    def named(self, name: str) -> AnnouncedJob | None:
        return self.known[name].job if name in self.known else None

    def add(self, job: AnnouncedJob) -> None:
        self.known[job.name] = KnownJob(job, job.best_step_s(self.fabric, self._multipath))

    def remove(self, step: Step, name: str) -> None:
        known = self.known.pop(name)
        last_steps_s = 3 * known.best_step_s if known.job.flexible else 0.0  # It takes new rings only between steps.
        self._ended_s |= dict.fromkeys(known.job.megabits, step.now_s + last_steps_s)
        self._flows.pop(name, None)

    def measured(self, step: Step, traffic: Traffic | None) -> None:
        elapsed_s, self._measured_s = max(0.0, step.now_s - self._measured_s), step.now_s
        self._ended_s = {key: at_s for key, at_s in self._ended_s.items() if step.now_s < at_s + _FADING_S}
        senders = Counter(key for known in self.known.values() for key in known.job.megabits)
        for name, known in list(self.known.items()):
            if traffic is None or known.heard_s is None or not known.job.transfers:
                self.known[name] = known._replace(heard_s=step.now_s)
                continue
            hosts, announced = set(known.job.nics), known.job.megabits
            among = {flow.pair for flow in traffic.flows if flow.elastic and {flow.src, flow.dst} <= hosts}
            own = (key for key in sorted(among) if key in announced or not (senders[key] or key in self._ended_s))
            # No measurement tells apart jobs that send between the same hosts, so each is credited an equal part.
            sent_mbps = {key: traffic.sent_mbps[key] / max(senders[key], 1) for key in own}
            now = _heard(known, step.now_s, elapsed_s, sent_mbps)
            if now.megabits:
                now = _judged(self._corrected(step, now))
            self.known[name] = now
            if now.state != known.state and {now.state, known.state} != {"waiting", "running"}:
                step.do(Note("job", f"job {name} {_CHANGES[now.state]}", {"job": name, "state": now.shown_state}))

    def _corrected(self, step: Step, known: KnownJob) -> KnownJob:
        """With the library and the transport that its traffic shows."""
        needed = max(_AGREEMENT, _agreement(known, known.job) + _CLEARLY_BETTER)
        if known.sending_s < _CORRECTED_AFTER_S or needed > 1:
            return known
        job = max(known.job.variants, key=partial(_agreement, known))
        if _agreement(known, job) < needed:
            return known
        self._flows.pop(job.name, None)
        details = {"job": job.name, "library": job.library, "transport": "roce" if job.roce else "tcp"}
        step.do(Note("job", f"job {job.name} sends as {job.library} does, over {details['transport']}", details))
        return known._replace(job=job, best_step_s=job.best_step_s(self.fabric, self._multipath))

    def demand(self, traffic: Traffic) -> Traffic:
        """The measured traffic, with each job that is not contradicted as it was announced."""
        if not self.known and not self._ended_s:
            return traffic
        seen: dict[FlowKey, list[Flow]] = defaultdict(list)
        for flow in traffic.flows:
            seen[flow.pair].append(flow)
        flows = {key: parts for key, parts in seen.items() if key not in self._ended_s}
        announced: dict[FlowKey, list[Flow]] = {}
        trusted_mbps: dict[FlowKey, float] = defaultdict(float)
        for known in (known for known in self.known.values() if known.state != "contradicted"):
            for key in known.job.replaces(traffic.flows):
                flows.pop(key, None)
            for flow in self._flows_of(known, seen):
                announced.setdefault(flow.pair, []).append(flow)
                trusted_mbps[flow.pair] += flow.mbps * (known.state != "idle")
        return replace(
            traffic,
            flows=tuple(
                f for parts in (*(flows[k] for k in flows if k not in announced), *announced.values()) for f in parts
            ),
            peak_mbps={**traffic.peak_mbps, **trusted_mbps},
            unproven=traffic.unproven - announced.keys(),
            remaining_s={key: left_s for key, left_s in traffic.remaining_s.items() if key not in announced},
        )

    def _flows_of(self, known: KnownJob, seen: Mapping[FlowKey, list[Flow]]) -> list[Flow]:
        """An idle job keeps its routes. It counts as computing for ever, so it weighs nothing against others.

        A pair's connections are remembered while it is silent, since its phase will come again.
        """
        job, idle = known.job, known.state == "idle"
        made = self._flows.get(job.name)
        remembered = made.connections if made else {}
        shown = {key: seen[key] for key in (job.megabits.keys() & seen.keys()) - self._ended_s.keys()}
        new = {key: parts for key, parts in shown.items() if _identities(parts) != _identities(remembered.get(key, ()))}
        if not made or new or made.idle != idle:
            job, connections = replace(job, compute_s=IDLE_COMPUTE_S) if idle else job, {**remembered, **new}
            made = self._flows[job.name] = _Flows(
                idle, connections, job.flows(self.fabric, self._multipath, connections)
            )
        return made.flows


def _identities(flows: Iterable[Flow]) -> set[object]:
    return {(flow.ports, flow.connections) for flow in flows if flow.ports or flow.connections > 1}


_CHANGES = {
    "running": "sends as it announced",
    "idle": "sends nothing, so its circuits may go to other traffic",
    "contradicted": "does not send as it announced, so its measured traffic counts instead",
}


def _heard(known: KnownJob, now_s: float, elapsed_s: float, sent_mbps: Mapping[FlowKey, float]) -> KnownJob:
    assert known.heard_s is not None
    if not sent_mbps and now_s - known.heard_s > max(IDLE_S, 3 * known.best_step_s):
        return KnownJob(known.job, known.best_step_s, "idle", known.heard_s, has_sent=known.has_sent)
    if not sent_mbps and not known.megabits:
        return known
    kept = math.exp(-elapsed_s / max(_MEMORY_S, 4 * known.best_step_s))
    keys = sorted({*known.megabits, *sent_mbps})
    return known._replace(
        heard_s=now_s if sent_mbps else known.heard_s,
        megabits={key: kept * known.megabits.get(key, 0.0) + elapsed_s * sent_mbps.get(key, 0.0) for key in keys},
        watched_s=kept * known.watched_s + elapsed_s,
        sending_s=known.sending_s + elapsed_s * bool(sent_mbps),
        has_sent=True,
    )


def _judged(known: KnownJob) -> KnownJob:
    return known._replace(state="contradicted" if _contradicts(known) else "running")


def _contradicts(known: KnownJob) -> bool:
    """Whether its bytes go between other hosts, in other proportions, or much faster than its steps would allow."""
    per_step, sent = sum(known.job.megabits.values()), sum(known.megabits.values())
    if known.sending_s < _JUDGED_AFTER_S or not sent:
        return False
    if sent > 2 * per_step * (1 + known.watched_s / known.best_step_s):
        return True
    return _agreement(known, known.job) < _AGREEMENT + 0.1 * (known.state == "contradicted")


def _agreement(known: KnownJob, job: AnnouncedJob) -> float:
    """The part of the measured bytes that is where `job` has them. Proportions count once whole steps are seen."""
    per_step, sent = sum(job.megabits.values()), sum(known.megabits.values())
    if not sent:
        return 1.0
    whole_steps = known.sending_s >= 3 * (known.best_step_s - job.compute_s) and sent >= per_step
    agreement = 0.0
    for key in known.megabits.keys() & job.megabits.keys():
        got, said = known.megabits[key] / sent, job.megabits[key] / per_step
        agreement += min(got, said) if whole_steps else got
    return round(agreement, 9)
