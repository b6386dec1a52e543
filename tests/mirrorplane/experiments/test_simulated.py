import csv
import json
import subprocess
import sys

import pytest

from mirrorplane.experiments import runner
from mirrorplane.experiments.runner import run_experiment
from mirrorplane.experiments.running.simulated import run_simulated
from mirrorplane.experiments.scenarios.announcements import DML_BYTES
from mirrorplane.experiments.scenarios.scenario import Scenario
from mirrorplane.experiments.scenarios.trial import draw_trial
from mirrorplane.simulation.controller import SimulatedController
from netmodel.errors import InputError
from netmodel.formats.fabric_file import load_fabric

PAIR = {"kind": "ring", "hosts": ["h1", "h3"], "megabytes": 1}


def simulated(**fields):
    scenario = Scenario(**{"settings": {"planner": "search"}} | fields)
    return run_simulated(draw_trial(scenario, load_fabric(scenario.fabric), "default", 0))


def test_the_command_reproduces_the_paper_and_writes_what_it_promises(tmp_path):
    command = ["experiment", "paper", "--simulate", "--steps", "30", "--arms", "ideal,static,reroute,search"]
    done = subprocess.run(
        [sys.executable, "-m", "mirrorplane", *command, "--out", tmp_path, "--json"], capture_output=True, check=True
    )
    document = json.loads(done.stdout)
    assert document == json.loads((tmp_path / "results.json").read_text())
    assert (document["format"], document["experiment"], document["seed"]) == (1, "paper", 0)
    arms = document["arms"]
    assert [arm["rewires"] for arm in arms.values()] == [0, 0, 0, 1]
    assert [arm["onset_step"] for arm in arms.values()] == [None, 5, 5, 5]
    slowdowns = [arm["step_seconds"][-1] / arms["ideal"]["step_seconds"][-1] for arm in arms.values()]
    assert slowdowns == pytest.approx([1, 10, 2, 1], rel=0.05)
    assert arms["static"]["total_seconds"] == pytest.approx(sum(arms["static"]["step_seconds"]))
    bounds = {arm: own["metrics"]["recovery_s"]["bound"] for arm, own in arms.items() if "recovery_s" in own["metrics"]}
    assert bounds == {"static": "at least", "reroute": "at least", "search": None}
    assert len((tmp_path / "steps.csv").read_text().splitlines()) == 1 + 4 * 30
    page = (tmp_path / "report.html").read_text()
    assert "<svg" in page and "src=" not in page and "href=" not in page
    assert f"mirrorplane {' '.join(command)} --out" in page


def test_a_lone_job_runs_at_the_link_rate_and_is_never_rewired():
    record = simulated(jobs=[PAIR | {"compute_s": 0.1}], steps=10)
    on_the_wire_s = 8 * (1514 + 33) / 1448 / 20
    assert record.jobs["job"].step_seconds == pytest.approx([0.1 + on_the_wire_s] * 10)
    assert not record.events


def test_a_full_link_does_not_halve_the_flow_whose_acknowledgements_cross_it():
    traffic = {"kind": "tcp", "pairs": [["h1", "h3"], ["h5", "h3"], ["h3", "h1"]], "seconds": 2}
    record = simulated(traffic=[traffic], settings={"planner": "static", "reroute": False})
    assert sum(record.megabits["tcp"]) / 2 == pytest.approx(2 * 20, rel=0.08)


def test_the_simulator_knows_the_size_of_the_cnn():
    from topo.workloads.dml import network

    assert 4 * sum(weights.numel() for weights in network().parameters()) == DML_BYTES


def test_jobs_wait_for_the_jobs_and_steps_that_they_name():
    waiting = [PAIR | {"name": "next", "after": "job", "at_s": 1}, PAIR | {"name": "beside", "after_step": 2}]
    jobs = simulated(jobs=[PAIR, *waiting], steps=3).jobs
    assert jobs["next"].start_s == pytest.approx(jobs["job"].end_s + 1)
    assert jobs["beside"].start_s == pytest.approx(jobs["job"].step_ends_s[1])


@pytest.mark.parametrize(("others", "gap_s"), [([], 0.03), ([{"kind": "controller"}], 2)])
def test_a_failed_link_is_routed_round_unless_the_controller_is_down(others, gap_s):
    cut = {"kind": "link", "target": "s1 s3", "at_s": 1, "seconds": 2}
    record = simulated(traffic=[{"kind": "probes", "pairs": ["h1 h3"]}], faults=[*others, cut], steps=5)
    (gap,) = record.gaps
    assert gap.to_s - gap.from_s == pytest.approx(gap_s)
    assert (record.counts["packets_sent"], record.counts["packets_lost"]) == (1000, gap_s * 200)


def test_a_rewire_that_outlasts_the_run_is_counted():
    """With many racks, the stages of one rewire take longer than a short job."""
    job = {"kind": "pipeline", "hosts": [f"h{i}" for i in (1, 3, 5, 7, 2, 4, 6, 8)], "megabytes": 0.3}
    record = simulated(
        fabric="optical:8x3", jobs=[job], steps=8, equipment={"switching_s": 0.9}, settings={"light_s": 0.025}
    )
    [rewire] = [event for event in record.events if event.kind == "rewire"]
    assert rewire.time_s == record.seconds


def test_a_job_that_can_never_finish_ends_at_the_limit():
    with pytest.raises(InputError, match="limit_s of 30"):
        simulated(jobs=[PAIR], faults=[{"kind": "switch", "target": "s3"}], limit_s=30)


def test_names_stay_text_and_results_are_never_overwritten(tmp_path):
    name = r"=1+1 <script>$\x$"
    scenario = Scenario(name=name, jobs=[PAIR], arms={name: {"settings": {"planner": "static"}}})
    run_experiment(scenario, tmp_path, simulate=True)
    assert "<script>" not in (tmp_path / "report.html").read_text()
    assert {row["arm"] for row in csv.DictReader((tmp_path / "steps.csv").read_text().splitlines())} == {f"'{name}"}
    before = (tmp_path / "results.json").read_bytes()
    with pytest.raises(InputError, match="exists already"):
        run_experiment(scenario, tmp_path, simulate=True, steps=2)
    assert (tmp_path / "results.json").read_bytes() == before


def test_an_interrupted_experiment_keeps_its_finished_runs(tmp_path, monkeypatch):
    def interrupted(trial, progress):
        if trial.arm == "static":
            raise KeyboardInterrupt
        return run_simulated(trial)

    monkeypatch.setattr(runner, "run_simulated", interrupted)
    with pytest.raises(KeyboardInterrupt):
        run_experiment("paper", tmp_path, simulate=True, steps=10)
    document = json.loads((tmp_path / "results.json").read_text())
    assert (list(document["arms"]), document["complete"]) == (["ideal"], False)


@pytest.mark.parametrize(
    ("scenario", "options", "message"),
    [
        ("papre", {}, "unknown scenario 'papre'"),
        ("paper", {"steps": 0}, "steps"),
        ("paper", {"fabric": "fattree:4"}, "unknown switch 's1'"),
        ("paper", {"data": "nowhere"}, "binary version"),
        ("paper", {"ray": "127.0.0.1:1"}, "add --simulate"),
        ("routing", {"data": "."}, "no dml job"),
        ("routing", {"settings": {"router": "lcp"}}, "every arm sets its own router"),
        (Scenario(jobs=[{"command": "true", "hosts": 1}]), {"simulate": True}, "runs no command"),
        (Scenario(driver="no.such:driver"), {}, "driver no.such:driver"),
    ],
)
def test_bad_input_is_refused_before_anything_is_started_or_written(tmp_path, scenario, options, message):
    with pytest.raises(InputError, match=message):
        run_experiment(scenario, tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("announce", [False, True])
def test_a_controller_that_sleeps_through_steady_traffic_gives_the_same_steps(announce, monkeypatch):
    first = {"name": "a", "kind": "ring", "hosts": 6, "megabytes": 1, "compute_s": 0.3, "announce": announce}
    fields = {"fabric": "optical:8x3", "jobs": [first, first | {"name": "b", "after": "a"}], "steps": 40}
    turns, turn = [], SimulatedController.turn
    monkeypatch.setattr(SimulatedController, "turn", lambda *arguments: turns.append(turn(*arguments)))
    asleep, turns_asleep = simulated(**fields), len(turns)
    monkeypatch.setattr(SimulatedController, "at_rest", False)
    awake = simulated(**fields)
    assert turns_asleep < 0.8 * (len(turns) - turns_asleep)
    for name, job in awake.jobs.items():
        assert asleep.jobs[name].seconds == pytest.approx(job.seconds, rel=0.02)
