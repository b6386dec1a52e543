"""What went wrong in a run shows in every form of the results."""

import csv
import html
import json
from itertools import accumulate

import pytest

from mirrorplane.bench.peers import bench as peers
from mirrorplane.experiments import runner
from mirrorplane.experiments.record import Event, Gap, JobRecord, Record
from mirrorplane.experiments.report import write_report
from mirrorplane.experiments.results.experiment import Results
from mirrorplane.experiments.scenarios.scenario import Scenario
from netmodel.errors import InputError

JOB = {"kind": "ring", "hosts": ["h1", "h3"]}


def results_of(*records):
    arms = dict.fromkeys(record.arm for record in records)
    return Results(Scenario(jobs=[JOB], arms=arms, repeats=len(records) // len(arms)), True, list(records))


def row(results, arm):
    header, rows = results.table()
    return next(dict(zip(header, cells, strict=True)) for cells in rows if cells[0] == arm)


def flow(arm, arriving, planned=((0, None),), seed=0):
    """A run of 10 s, in which 8 Mbit/s arrive between the times of `arriving`."""
    record = Record(arm, seed, 10)
    for from_s, seconds in planned:
        record.began(from_s, "tcp", 1, seconds)
    for from_s, to_s in arriving:
        record.received("tcp", from_s, to_s, 8 * (to_s - from_s))
    return record


def job(arm, steps, seed=0, stuck_s=0, onset_s=None):
    ends_s = list(accumulate(steps, initial=0))
    jobs = {"job": JobRecord(("h1", "h3"), 0, ends_s[1:], None if stuck_s else ends_s[-1])}
    return Record(arm, seed, ends_s[-1] + stuck_s, jobs, onset_s)


@pytest.mark.parametrize(
    ("planned", "arriving", "mbps"),
    [
        ([(0, None)], [(0, 10)], 8),
        ([(0, None)], [(0, 5)], 4),
        ([(0, None)], [(5, 10)], 4),
        ([(0, None)], [], 0),
        ([(0, 5)], [(0, 5)], 8),
        ([(2.2, 30)], [(2.2, 10)], 8),
        ([(0, 2), (6, 2)], [(0, 2), (6, 8)], 8),
        ([(0, 8), (2, 2)], [(0, 4)], 4),
        ([], [(0, 5)], 4),
    ],
)
def test_throughput_is_over_the_time_that_traffic_was_meant_to_flow(planned, arriving, mbps):
    assert results_of(flow("a", arriving, planned)).figures("a")["tcp_mbps"].value == pytest.approx(mbps)


def test_a_seed_on_which_the_baseline_carried_nothing_stays_in_the_ratio():
    baseline = [flow("a", [(0, 10)]), flow("a", [], seed=1)]
    results = results_of(*baseline, *(flow("b", [(0, 10)], seed=seed) for seed in (0, 1)))
    assert results.figures("b")["tcp_mbps_ratio"].value == pytest.approx(2)


def test_the_steps_of_one_run_give_no_interval():
    results = results_of(job("a", [1 + step / 100 for step in range(101)]))
    assert results.figures("a")["step_s"] == (pytest.approx(1.5), None, None)
    assert "no interval" in results.notes()[0]


@pytest.mark.parametrize(
    ("after", "stuck_s", "seconds", "bound"),
    [
        ([3, 1, 1, 1], 0, 3, None),
        ([1, 1, 1], 0, 0, None),
        ([3, 1, 1, 3, 1, 1, 1], 0, 8, None),
        ([3, 3, 3], 0, 9, "at least"),
        ([3, 1, 1], 0, 3, None),
        ([3, 1, 1], 0.5, 3, "at least"),
        ([], 20, 20, "at least"),
    ],
)
def test_recovery_takes_three_quick_steps(after, stuck_s, seconds, bound):
    found = results_of(job("a", [1, 1, *after], stuck_s=stuck_s, onset_s=2)).estimates("a")["recovery_s"]
    assert (found.interval.value, found.bound) == (seconds, bound)


def test_one_lucky_step_before_the_onset_is_not_what_a_job_must_recover_to():
    found = results_of(job("a", [1, 0.7, 1, 3, 1, 1, 1, 1], onset_s=2.7)).estimates("a")["recovery_s"]
    assert (found.interval.value, found.bound) == (pytest.approx(3), None)


def test_each_job_is_compared_with_itself_even_if_it_ended_before_the_onset():
    def run(arm, short_s, long_s):
        record = job(arm, [long_s] * 8, onset_s=5)
        record.jobs["short"] = job(arm, [short_s] * 8).jobs["job"]
        return record

    results = results_of(run("a", 0.25, 10), run("b", 1, 10))
    assert results.figures("b")["step_s_ratio"].value == pytest.approx((4 * 1) ** 0.5)


def test_a_job_that_ended_before_the_onset_has_nothing_to_recover_from():
    results = results_of(job("a", [1, 1], onset_s=5))
    assert "recovery_s" not in results.figures("a") and results.counts("a")["unrecovered_runs"] == 0


def test_a_job_that_hangs_shows_as_unfinished_and_unrecovered_everywhere(tmp_path):
    good = [1, 1, 3, 1, 1, 1]
    results = results_of(
        *(job("a", good, seed, onset_s=2) for seed in (0, 1)),
        job("b", good, onset_s=2),
        job("b", [1, 1], seed=1, stuck_s=38, onset_s=2),
    )
    assert row(results, "a")["Job time (s)"] == "8.00 (runs agree)"
    shown = {"Job time (s)": ">24.0", "Recovery (s)": ">20.5", "Unfinished jobs": "1", "Unrecovered runs": "1"}
    assert shown.items() <= row(results, "b").items()

    results.write_json(tmp_path)
    arm = json.loads((tmp_path / "results.json").read_text())["arms"]["b"]
    assert arm["metrics"]["job_s_ratio"] == {"value": 3, "low": None, "high": None, "bound": "at least"}
    assert (arm["unfinished_jobs"], arm["unrecovered_runs"]) == (1, 1)
    jobs = [run["jobs"]["job"] for run in arm["runs"]]
    assert [(job["total_seconds"], job["finished"]) for job in jobs] == [(8, True), (40, False)]

    results.write_csv(tmp_path)
    assert ["b", "recovery_s", "20.5", "", "", "at least"] in csv.reader(
        (tmp_path / "summary.csv").read_text().split("\n")
    )
    assert (tmp_path / "steps.csv").read_text().splitlines()[-1] == "b,1,job,2,,38"

    results.records.reverse()  # The plots over time show the first run.
    write_report(results, tmp_path)
    page = html.unescape((tmp_path / "report.html").read_text())
    assert ">>24.0<" in page and "b: the job never recovered in 1 of 2 run(s)." in page


def test_a_ratio_to_an_unfinished_job_is_an_upper_bound_or_unknown():
    results = results_of(job("a", [1], stuck_s=9), job("b", [1, 1]), job("c", [], stuck_s=10))
    assert results.estimates("b")["job_s_ratio"] == ((0.2, None, None), "at most")
    assert "job_s_ratio" not in results.figures("c") and row(results, "c")["Median step (s)"] == ">10.0"


@pytest.mark.parametrize(("to_s", "shown"), [(5, "1,000 (assumed)"), (10, ">6,000 (assumed)")])
def test_an_outage_that_outlasts_the_run_is_a_lower_bound(to_s, shown):
    record = Record("a", 0, 10, events=[Event(4, "fault", "")], gaps=[Gap("h1", "h3", 200, 4, to_s)])
    assert row(results_of(record), "a")["Median gap (ms)"] == shown


@pytest.mark.parametrize(("gaps_s", "shown"), [([1, 2, None], "2"), ([2, None], "over 61"), ([None], "over 120")])
def test_a_peers_median_gap_is_a_lower_bound_if_it_rests_on_one_that_never_ended(gaps_s, shown):
    header, (cells,) = peers.table({"stp": peers.PeerResult("userspace", 1, gaps_s=gaps_s)})
    assert cells[header.index("gap (s)")] == shown


def test_every_change_of_circuits_is_counted():
    kinds = ["rewire", "repair", "repair", "failure", "hold"]
    results = results_of(Record("a", 0, 10, events=[Event(1, kind, "") for kind in kinds]))
    assert row(results, "a") == {"Arm": "a", "Rewires": "1", "Repairs": "2", "Failed changes": "1"}


def test_a_run_that_hits_the_limit_is_named_and_counted_as_missing(tmp_path, monkeypatch):
    def run(trial, progress):
        if trial.seed:
            raise InputError("still running after its limit_s")
        return job(trial.arm, [1, 1])

    monkeypatch.setattr(runner, "run_simulated", run)
    with pytest.raises(InputError):
        runner.run_experiment(Scenario(jobs=[JOB], repeats=2), tmp_path, simulate=True)
    document = json.loads((tmp_path / "results.json").read_text())
    assert (document["complete"], document["arms"]["default"]["missing_runs"]) == (False, 1)
    assert document["error"] == "still running after its limit_s" and document["error"] in document["notes"][-1]
    assert "This experiment is incomplete: still running after its limit_s" in (tmp_path / "report.html").read_text()
