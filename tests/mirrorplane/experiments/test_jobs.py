"""Multipath, announced jobs and doing no harm, from a scenario to its steps."""

import itertools
import re
import statistics
import sys

import pytest

from mirrorplane import Scenario, load_fabric, load_scenario, run_experiment
from mirrorplane.experiments.running.simulated import run_simulated
from mirrorplane.experiments.scenarios.scenario_file import vary
from mirrorplane.experiments.scenarios.trial import draw_trial
from netmodel.jobs.job import PAYLOAD
from tests.topo.live import CHECKOUT

SEARCH = {"planner": "search"}


def simulated(scenario, arm="default", seed=0):
    return run_simulated(draw_trial(scenario, load_fabric(scenario.fabric), arm, seed))


def rewires(record):
    return sum(event.kind == "rewire" for event in record.events)


@pytest.mark.parametrize("kind", ["ring", "pipeline", "all-to-all"])
def test_an_announced_jobs_first_step_is_like_the_rest_and_as_predicted(kind):
    job = {"kind": kind, "hosts": 8, "compute_s": 0.1, "announce": True}
    done = simulated(Scenario(fabric="optical:8x3@10", steps=4, settings=SEARCH, jobs=[job]), seed=5).jobs["job"]
    assert done.step_seconds == pytest.approx([done.predicted_step_s] * 4, rel=0.05)


def test_a_flexible_job_runs_on_the_rings_that_were_chosen_for_it():
    job = {"kind": "ring", "hosts": "h[1-6]", "announce": True}
    arms = {"plain": {}, "flexible": {"flexible": True}}
    scenario = Scenario(fabric="optical:6x4", steps=2, settings=SEARCH, jobs=[job], arms=arms)
    plain, flexible = (simulated(scenario, arm).jobs["job"] for arm in arms)
    assert flexible.step_seconds == pytest.approx([flexible.predicted_step_s] * 2, rel=0.05)
    assert flexible.step_seconds[0] < 0.3 * plain.step_seconds[0]


def test_paced_flows_that_are_served_cause_no_rewire():
    paced = {"kind": "tcp", "mbps": 5.5, "pairs": ["h1 h4", "h4 h3", "h3 h2", "h2 h1"]}
    udp = {"kind": "udp", "mbps": 7, "pairs": ["h5 h6"]}
    record = simulated(Scenario(steps=15, settings=SEARCH, traffic=[paced, udp]))
    assert not rewires(record) and record.bins("tcp")[-1] == pytest.approx(4 * 5.5 * 1448 / 1514 / 2)


def test_rings_that_alternate_do_not_make_it_flap():
    scenario = load_scenario(CHECKOUT / "examples" / "harm" / "alternating.yaml")
    scenario = vary(scenario, arms=["static", "search"])
    static, default = (simulated(scenario, arm) for arm in scenario.arms)
    assert rewires(default) <= 1 and sum(default.megabits["tcp"]) > 0.97 * sum(static.megabits["tcp"])


def test_a_watched_job_in_phases_is_judged_by_its_steps():
    model = {"gradient_bytes": 2, "parameters": 400_000, "hidden": 64, "layers": 4, "sequence": 512, "microbatches": 8}
    job = {"kind": "llm", "hosts": "h1 h4 h7 h2 h5 h8 h3 h6", "parallel": {"dp": 2, "pp": 4}, "model": model}
    record = simulated(Scenario(fabric="optical:8x3@5", steps=14, settings=SEARCH, jobs=[job]))
    steps = record.jobs["job"].step_seconds
    verdicts = [
        (event.time_s, found)
        for event in record.events
        if (found := re.match(r"traffic is (\w+): measured steps of ([\d.]+) s, then ([\d.]+) s", event.text))
    ]
    assert verdicts and steps[-1] < 0.8 * steps[0]
    for time_s, found in verdicts:
        verdict, before, after = found[1], float(found[2]), float(found[3])
        ended = [step for step, end in zip(steps, itertools.accumulate(steps), strict=True) if end <= time_s]
        assert after == pytest.approx(statistics.mean(ended[-3:]), rel=0.15)
        assert verdict != "better" or after < before


def few_and_then_many_connections():
    """A few get a path each, and then many are split by weights. One uplink would give 1.9 Mbit/s."""
    streams = [{"kind": "tcp", "pairs": ["h1 h2"], "connections": 3, "seconds": 6}]
    streams.append({"kind": "tcp", "pairs": ["h6 h5"], "connections": 16, "at_s": 6, "seconds": 8})
    return Scenario(fabric="optical:4x3@2", congestion_control="cubic", settings={"planner": "static"}, traffic=streams)


def test_connections_take_every_uplink():
    bins = simulated(few_and_then_many_connections()).bins("tcp")
    assert min(2 * statistics.mean(bins[7:12]), 2 * statistics.mean(bins[22:27])) > 5


@pytest.mark.mininet
def test_connections_take_more_than_one_uplink_on_real_switches(tmp_path):
    bins = run_experiment(few_and_then_many_connections(), tmp_path).records[0].bins("tcp")
    assert min(2 * statistics.mean(bins[7:12]), 2 * statistics.mean(bins[22:27])) > 3


@pytest.mark.mininet
def test_announced_jobs_start_on_their_circuits_and_chosen_hosts(tmp_path):
    listing = f"""{sys.executable} -c "import os, socket
s = socket.socket(socket.AF_UNIX); s.connect(os.environ['JOBS_API_SOCKET'])
s.sendall(b'GET /api/jobs HTTP/1.0\\r\\nHost: localhost\\r\\n\\r\\n')
print(s.makefile().read())" """
    jobs = [
        {"name": "given", "kind": "pipeline", "hosts": "h1 h2 h3 h4", "megabytes": 0.2, "announce": True},
        {"name": "asks", "hosts": "h5", "command": listing, "after": "given", "after_step": 1},
        {"name": "chosen", "kind": "ring", "hosts": 2, "after": "given", "announce": True, "choose_hosts": True},
    ]
    scenario = Scenario(fabric="paper@2", steps=3, congestion_control="cubic", settings=SEARCH, jobs=jobs)
    results = run_experiment(scenario, tmp_path)
    [record] = results.records
    [rewire] = [event for event in record.events if event.kind == "rewire"]
    assert not results.failures and rewire.time_s <= record.jobs["given"].start_s
    assert set(record.jobs["chosen"].hosts) in ({"h1", "h5"}, {"h2", "h6"})
    assert '"name":"given"' in next(tmp_path.glob("logs/*/jobs.log")).read_text()


def test_a_scenarios_job_may_be_a_workload_file_beside_it(tmp_path):
    (tmp_path / "micro.txt").write_text("MICRO\n1\nlayer -1 0 NONE 0 0 NONE 0 0 ALLREDUCE 3000000 100\n")
    job = "{hosts: [h1, h3], workload: micro.txt, ranks_per_host: 2, scale: 0.5, transport: roce, lease_s: 1}"
    (tmp_path / "scenario.yaml").write_text(f"steps: 5\njobs: [{job}]\narms: {{said: {{announce: true}}}}")
    scenario = load_scenario(tmp_path / "scenario.yaml")
    record = run_simulated(draw_trial(scenario, load_fabric("paper"), "said", 0))
    assert record.jobs["job"].step_seconds == pytest.approx([2 * 1.5 * 3 / 4 * 8 / 20 / PAYLOAD] * 5)
    assert record.failures == []


@pytest.mark.mininet
def test_live_the_stand_in_for_nccl_uses_four_nics_and_takes_the_predicted_step(tmp_path):
    [record] = run_experiment("nccl", tmp_path, arms=["announced"], repeats=1, steps=3).records
    job = record.jobs["experts"]
    assert min(job.step_seconds) == pytest.approx(job.predicted_step_s, rel=0.15)
    assert [event.kind for event in record.events].count("job") == 1  # It was neither corrected nor contradicted.
