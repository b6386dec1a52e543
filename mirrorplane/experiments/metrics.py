"""From the records of an arm's runs to figures with confidence intervals."""

import bisect
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

from mirrorplane.experiments.record import BIN_S, JobRecord, Record
from mirrorplane.experiments.statistics import Interval, mean_interval, ratio_interval

RECOVERED = 1.15
"""A job has recovered once three steps in a row take at most this many times its best before the onset."""


class Metric(NamedTuple):
    title: str
    samples: Callable[[Record], Sequence[float]]
    median: bool = False
    """Whether a run's samples are many of one thing, summed up by their median. Otherwise, by their mean."""
    compared: bool = False
    """Whether it is also given as a ratio to the baseline arm's."""


def first_job(record: Record) -> JobRecord | None:
    return next(iter(record.jobs.values()), None)


def onset_step(record: Record) -> int | None:
    """The first job's step in which background traffic began, counted from 0."""
    job = first_job(record)
    return None if job is None or record.onset_s is None else bisect.bisect(job.step_ends_s, record.onset_s)


def _steps(record: Record) -> list[float]:
    if len(record.jobs) != 1:
        return []
    (job,) = record.jobs.values()
    return job.step_seconds[onset_step(record) :]


def _recovery(record: Record) -> list[float]:
    """From the onset to the end of the last slow step."""
    job, onset = first_job(record), onset_step(record)
    if job is None or not onset or record.onset_s is None:
        return []
    seconds = job.step_seconds
    for step in range(onset, len(seconds) - 2):
        if max(seconds[step : step + 3]) <= RECOVERED * min(seconds[:onset]):
            return [max(0.0, job.step_ends_s[step - 1] - record.onset_s)]
    return []


def _throughput(kind: str, record: Record) -> list[float]:
    """Over the whole bins of time from the first traffic to the last."""
    bins = np.trim_zeros(record.megabits.get(kind, [])[: int(record.seconds / BIN_S)])
    return [float(np.mean(bins)) / BIN_S] if bins else []


def failure_gaps_ms(record: Record) -> list[float]:
    """For each failure of a link or switch that cost any probe, the longest silence of any pair."""
    faults = [event for event in record.events if event.kind in ("fault", "mended")]
    times_s = [event.time_s for event in faults]
    longest: dict[int, float] = {}
    for gap in record.gaps:
        # A gap is timed from the last probe that got through, which is a little before its cause.
        cause = bisect.bisect(times_s, min(gap.from_s + 0.05, gap.to_s)) - 1
        if cause >= 0 and faults[cause].kind == "fault":
            longest[cause] = max(longest.get(cause, 0.0), 1000 * (gap.to_s - gap.from_s))
    return [longest[cause] for cause in sorted(longest)]


def _simulator_error(record: Record) -> list[float]:
    return [100 * abs(job.seconds / record.jobs[name].seconds - 1) for name, job in record.predicted.items()]


METRICS = {
    "step_s": Metric("Median step (s)", _steps, median=True, compared=True),
    "job_s": Metric("Job time (s)", lambda record: [job.seconds for job in record.jobs.values()], compared=True),
    "recovery_s": Metric("Recovery (s)", _recovery),
    "tcp_mbps": Metric("TCP (Mbit/s)", lambda record: _throughput("tcp", record), compared=True),
    "udp_mbps": Metric("UDP (Mbit/s)", lambda record: _throughput("udp", record)),
    "gap_ms": Metric("Median gap (ms)", failure_gaps_ms, median=True),
    "simulator_error_pct": Metric("Simulator's error (%)", _simulator_error),
}


def _series(name: str) -> Metric:
    return Metric(name, lambda record: [value for _, value in record.series.get(name, ())], median=True)


def metrics_of(records: Sequence[Record]) -> dict[str, Metric]:
    """The metrics that these runs have samples of, with any that a driver measured."""
    known = METRICS | {name: _series(name) for record in records for name in record.series}
    return {name: metric for name, metric in known.items() if any(metric.samples(record) for record in records)}


def _per_run(metric: Metric, records: Sequence[Record]) -> dict[int, float]:
    centre = np.median if metric.median else np.mean
    return {record.seed: float(centre(samples)) for record in records if (samples := metric.samples(record))}


def estimate(metric: Metric, records: Sequence[Record]) -> Interval | None:
    """The mean over runs. For a single run, a median's interval comes from the order of its own samples."""
    values = list(_per_run(metric, records).values())
    if len(values) != 1 or not metric.median:
        return mean_interval(values) if values else None
    samples = [sample for record in records for sample in metric.samples(record)]
    low, high = map(float, stats.quantile_test(samples).confidence_interval())
    return Interval(values[0], None, None) if math.isnan(low + high) else Interval(values[0], low, high)


def ratio(metric: Metric, records: Sequence[Record], baseline: Sequence[Record]) -> Interval | None:
    """The arm's value over the baseline's, with runs of one seed paired."""
    above, below = _per_run(metric, records), _per_run(metric, baseline)
    seeds = [seed for seed in above if below.get(seed)]
    return ratio_interval([above[s] for s in seeds], [below[s] for s in seeds], paired=True) if seeds else None
