"""From the records of an arm's runs to figures with confidence intervals.

A run may end before the thing that is being timed does. Such a sample is censored: it counts with the time that had
passed, and every figure that it enters is marked as a bound.
"""

import bisect
import math
from collections.abc import Callable, Sequence
from functools import partial
from statistics import geometric_mean
from typing import Literal, NamedTuple

import numpy as np

from mirrorplane.experiments.record import BIN_S, Gap, JobRecord, Record
from mirrorplane.experiments.results.statistics import Interval, mean_interval, ratio_interval

RECOVERED = 1.15
RECOVERED_STEPS = 3
"""A job has recovered once this many steps in a row take at most `RECOVERED` times its median before the onset."""

Bound = Literal["at least", "at most"]


class Metric(NamedTuple):
    noun: str
    unit: str
    about: str
    """What it is in one run, for a reader of the report."""
    samples: Callable[[Record], Sequence[float]]
    median: bool = False
    """Whether a run's samples are many of one thing, summed up by their median. Otherwise, by their mean."""
    compared: bool = False
    """Whether it is also given as a ratio to the baseline arm's."""
    censored: Callable[[Record], bool] = lambda record: False
    """Whether the run ended too soon to show the whole of it."""
    least: float = 0.0
    most: float = math.inf
    """The lowest and highest values that it can take."""
    more_is_better: bool = False
    beats: str = "is {} as good as"
    """How one arm is said to beat another."""
    by_length: bool = False
    """Whether it depends on how many steps were run, so that arms of other lengths cannot be compared."""

    @property
    def title(self) -> str:
        return f"{self.noun[0].upper()}{self.noun[1:]} ({self.unit})" if self.unit else self.noun


class Estimate(NamedTuple):
    interval: Interval
    bound: Bound | None = None
    """Set if the value is only a bound on the truth. It then has no interval."""


def first_job(record: Record) -> JobRecord | None:
    return next(iter(record.jobs.values()), None)


def onset_step(record: Record) -> int | None:
    """The first job's step in which background traffic began, counted from 0."""
    job = first_job(record)
    return None if job is None or record.onset_s is None else bisect.bisect(job.step_ends_s, record.onset_s)


def unfinished_jobs(record: Record) -> int:
    return sum(not job.finished for job in record.jobs.values())


def _has_unfinished_job(record: Record) -> bool:
    return unfinished_jobs(record) > 0


def _job_times(record: Record) -> list[float]:
    return [job.elapsed_s(record.seconds) for job in record.jobs.values()]


def _loss_pct(record: Record) -> list[float]:
    sent = record.counts.get("packets_sent")
    return [100 * record.counts.get("packets_lost", 0) / sent] if sent else []


def measured_steps_s(job: JobRecord, record: Record) -> list[float]:
    """Those from the onset, or all if there is none or the job had ended by then."""
    steps = job.begun_step_seconds(record.seconds)
    first = 0 if record.onset_s is None else bisect.bisect(job.step_ends_s, record.onset_s)
    return steps[first:] or steps


def median_step_s(job: JobRecord, record: Record) -> list[float]:
    steps = measured_steps_s(job, record)
    return [float(np.median(steps))] if steps else []


def _steps(record: Record) -> list[float]:
    """The geometric mean, so that a ratio of two arms compares each job with itself, and long steps weigh no more."""
    medians_s = [seconds for job in record.jobs.values() for seconds in median_step_s(job, record) if seconds > 0]
    return [geometric_mean(medians_s)] if medians_s[1:] else medians_s


class _Recovery(NamedTuple):
    seconds: float
    """From the onset to the end of the last slow step."""
    recovered: bool


def _recovery(record: Record) -> _Recovery | None:
    """None unless the first job has steps from before the onset to compare with, and steps after it."""
    job, onset = first_job(record), onset_step(record)
    if job is None or not onset or record.onset_s is None:
        return None
    seconds = job.begun_step_seconds(record.seconds)
    if onset == len(seconds):
        return None
    ends_s, slow_s = [*job.step_ends_s, record.seconds], RECOVERED * float(np.median(seconds[:onset]))
    slow_until_s, quick = record.onset_s, 0
    for step in range(onset, len(seconds)):
        if seconds[step] > slow_s:
            slow_until_s, quick = ends_s[step], 0
        elif step < len(job.step_ends_s) and (quick := quick + 1) == RECOVERED_STEPS:
            break
    return _Recovery(slow_until_s - record.onset_s, quick == RECOVERED_STEPS or (quick > 0 and job.finished))


def _recovery_s(record: Record) -> list[float]:
    return [found.seconds] if (found := _recovery(record)) else []


def never_recovered(record: Record) -> bool:
    return (found := _recovery(record)) is not None and not found.recovered


def _throughput(kind: str, record: Record) -> list[float]:
    """What arrived, over the time in which any stream of that kind was meant to be sending."""
    bins = record.bins(kind)
    end_s = len(bins) * BIN_S
    planned = record.sending.get(kind) or ([(record.onset_s or 0.0, None)] if kind in record.megabits else [])
    seconds = counted_to_s = 0.0
    for from_s, to_s in sorted((from_s, end_s if to_s is None else min(to_s, end_s)) for from_s, to_s in planned):
        seconds += max(0.0, to_s - max(from_s, counted_to_s))
        counted_to_s = max(counted_to_s, to_s)
    return [sum(bins) / seconds] if seconds else []


def _failure_gaps(record: Record) -> list[list[Gap]]:
    """The gaps of each failure that cost any probe."""
    faults = [event for event in record.events if event.kind in ("fault", "mended")]
    times_s = [event.time_s for event in faults]
    caused: dict[int, list[Gap]] = {}
    for gap in record.gaps:
        # A gap is timed from the last probe that got through, which is a little before its cause.
        cause = bisect.bisect(times_s, min(gap.from_s + 0.05, gap.to_s)) - 1
        if cause >= 0 and faults[cause].kind == "fault":
            caused.setdefault(cause, []).append(gap)
    return [caused[cause] for cause in sorted(caused)]


def failure_gaps_ms(record: Record) -> list[float]:
    """For each failure of a link or switch that cost any probe, the longest silence of any pair."""
    return [1000 * max(gap.to_s - gap.from_s for gap in gaps) for gaps in _failure_gaps(record)]


def ended_in_outage(record: Record) -> bool:
    """Whether probes were still being lost to a failure when the run ended."""
    return any(gap.to_s >= record.seconds for gaps in _failure_gaps(record) for gap in gaps)


def _simulator_error(record: Record) -> list[float]:
    """Of the jobs that finished both live and in the simulator."""
    pairs = ((job, record.predicted[name]) for name, job in record.jobs.items() if name in record.predicted)
    return [100 * abs(ours.seconds / live.seconds - 1) for live, ours in pairs if live.finished and ours.finished]


_job_time = partial(Metric, compared=True, censored=_has_unfinished_job, beats="is {} as fast as")
_rate = partial(Metric, more_is_better=True, beats="carries {} as much as")

METRICS = {
    "step_s": _job_time(
        "median step",
        "s",
        "The median of a job's steps from when any background traffic begins. Of several jobs it is the geometric "
        "mean, so that a ratio compares each job with itself.",
        _steps,
    ),
    "job_s": _job_time(
        "job time",
        "s",
        "From a job's announcement or start to its last step, as the mean of all jobs.",
        _job_times,
        by_length=True,
    ),
    "recovery_s": Metric(
        "recovery",
        "s",
        f"From the start of background traffic to the end of the last slow step. After that, {RECOVERED_STEPS} steps "
        f"in a row, or all that are left, take at most {RECOVERED} times the median step before the traffic.",
        _recovery_s,
        censored=never_recovered,
    ),
    "tcp_mbps": _rate(
        "TCP throughput",
        "Mbit/s",
        "The payload of all bulk TCP that arrived, over the time for which it was meant to run.",
        partial(_throughput, "tcp"),
        compared=True,
    ),
    "udp_mbps": _rate(
        "UDP throughput",
        "Mbit/s",
        "The payload of all background UDP that arrived, over the time for which it was meant to run.",
        partial(_throughput, "udp"),
    ),
    "gap_ms": Metric(
        "median gap",
        "ms",
        "The longest silence between any two hosts after a failure, as the median of the failures that cost a probe.",
        failure_gaps_ms,
        median=True,
        censored=ended_in_outage,
        beats="recovers {} as fast as",
    ),
    "loss_pct": Metric(
        "probe loss",
        "%",
        "The part of all probes, which are small numbered packets, that never arrived.",
        _loss_pct,
        most=100,
    ),
    "simulator_error_pct": Metric(
        "simulator's error",
        "%",
        "How far the simulator's time for a job is from the live one, as the mean of all jobs.",
        _simulator_error,
    ),
}


def _series(name: str) -> Metric:
    return Metric(
        name,
        "",
        "The median of what the scenario's driver measured.",
        lambda record: [value for _, value in record.series.get(name, ())],
        True,
        least=-math.inf,
    )


def metrics_of(records: Sequence[Record]) -> dict[str, Metric]:
    """The metrics that these runs have samples of, with any that a driver measured."""
    known = METRICS | {name: _series(name) for record in records for name in record.series}
    return {name: metric for name, metric in known.items() if any(metric.samples(record) for record in records)}


def per_run(metric: Metric, records: Sequence[Record]) -> dict[int, float]:
    centre = np.median if metric.median else np.mean
    return {record.seed: float(centre(samples)) for record in records if (samples := metric.samples(record))}


def _censored(metric: Metric, records: Sequence[Record], seeds: Sequence[int]) -> bool:
    return any(metric.censored(record) for record in records if record.seed in seeds)


def estimate(metric: Metric, records: Sequence[Record]) -> Estimate | None:
    """The mean over runs. A run is one sample, since its steps are not independent, so one run gives no interval."""
    if not (values := per_run(metric, records)):
        return None
    interval = mean_interval(list(values.values())).within(metric.least, metric.most)
    if _censored(metric, records, list(values)):
        return Estimate(Interval(interval.value, None, None), "at least")
    return Estimate(interval)


def ratio(metric: Metric, records: Sequence[Record], baseline: Sequence[Record]) -> Estimate | None:
    """The arm's mean over the baseline's, with runs of one seed paired. None if both are only bounds."""
    above, below = per_run(metric, records), per_run(metric, baseline)
    seeds = [seed for seed in above if seed in below]
    own_censored, baseline_censored = _censored(metric, records, seeds), _censored(metric, baseline, seeds)
    if not any(below[seed] for seed in seeds) or (own_censored and baseline_censored):
        return None
    interval = ratio_interval([above[seed] for seed in seeds], [below[seed] for seed in seeds], paired=True)
    if own_censored or baseline_censored:
        return Estimate(Interval(interval.value, None, None), "at least" if own_censored else "at most")
    return Estimate(interval)
