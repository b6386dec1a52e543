"""The faults of a run: when each began and ended, and what it cost the jobs."""

import math
import statistics
from itertools import pairwise
from typing import NamedTuple

from mirrorplane.experiments.record import BACK, DOWN, JobRecord, Record


class FaultEffect(NamedTuple):
    what: str
    start_s: float
    end_s: float | None
    """None if it lasted to the end of the run."""
    cost_s: float | None
    """What steps took beyond their usual time, until the next fault, as the mean of the jobs that it met."""


def fault_effects(record: Record) -> list[FaultEffect]:
    faults = [event for event in record.events if event.kind == "fault"]
    mended = [event for event in record.events if event.kind == "mended"]
    starts_s = [fault.time_s for fault in faults]
    effects = []
    for fault, (from_s, to_s) in zip(faults, pairwise([*starts_s, math.inf]), strict=True):
        what = fault.text.removesuffix(DOWN)
        ends_s = (event.time_s for event in mended if event.text == what + BACK and event.time_s >= from_s)
        losses_s = [_lost_s(job, record, starts_s[0], from_s, to_s) for job in record.jobs.values()]
        met_s = [seconds for seconds in losses_s if seconds is not None]
        effects.append(FaultEffect(what, from_s, next(ends_s, None), statistics.mean(met_s) if met_s else None))
    return effects


def _lost_s(job: JobRecord, record: Record, first_fault_s: float, from_s: float, to_s: float) -> float | None:
    """The usual step is the median before any fault, or else the quickest."""
    steps = list(zip([*job.step_ends_s, record.seconds], job.begun_step_seconds(record.seconds), strict=False))
    met = [seconds for end_s, seconds in steps if from_s < end_s <= to_s]
    if not met or not job.step_ends_s:
        return sum(met) or None
    before = [seconds for end_s, seconds in steps if end_s <= first_fault_s]
    usual_s = statistics.median(before) if before else min(job.step_seconds)
    return max(0.0, sum(met) - usual_s * len(met))
