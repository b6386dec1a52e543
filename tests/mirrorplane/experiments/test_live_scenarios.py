import json
import statistics
import time

import pytest

from mirrorplane.experiments.results.faults import fault_effects
from mirrorplane.experiments.results.verdict import verdict
from mirrorplane.experiments.runner import run_experiment
from mirrorplane.experiments.scenarios.scenario import Scenario
from mirrorplane.experiments.scenarios.scenario_file import load_scenario
from mirrorplane.experiments.stored import redraw
from mirrorplane.lab import TestbedError

pytestmark = pytest.mark.mininet


def test_congestion_slows_real_training_and_a_rewire_cures_it(tmp_path):
    (record,) = run_experiment("paper", tmp_path, arms=["radrl"], steps=30).records
    arm = json.loads((tmp_path / "results.json").read_text())["arms"]["radrl"]
    assert (arm["rewires"], arm["onset_step"], len(arm["step_seconds"])) == (1, 5, 30)
    (rewire,) = (event for event in record.events if event.kind == "rewire")
    assert rewire.time_s > record.onset_s and "s1-s2 s3-s4" in rewire.text
    assert max(arm["step_seconds"][5:]) > 2 * statistics.median(arm["step_seconds"][-10:])
    assert record.conditions["congestion_control"] == "cubic"
    log = (tmp_path / "logs" / "1-radrl" / "jobs.log").read_text().splitlines()
    losses = [json.loads(line[4:])["loss"] for line in log if line.startswith("h1: {") and "loss" in line]
    assert losses[-1] < 0.75 * losses[0]


def test_staged_rewires_lose_nothing_where_abrupt_ones_do(tmp_path):
    # Sparser probes than the experiment's own, so that a busy machine still forwards them all.
    light = {"traffic": [{"kind": "probes", "interval_ms": 40}], "steps": 3}
    scenario = Scenario.model_validate(load_scenario("hitless").model_dump(exclude_unset=True) | light)
    staged, abrupt = run_experiment(scenario, tmp_path).document()["arms"].values()
    assert (staged["rewires"], staged["packets_lost"]) == (3, 0)
    assert staged["packets_sent"] > 56 * 25
    assert abrupt["rewires"] == 3 and abrupt["packets_lost"] > 0


def cut_off_a_host(run):
    started = time.time()
    while run.last_heard()["h1", "h2"] < started:
        run.sleep(0.05)
    run.lab.set_link(run.fabric.host["h2"].port, False)
    run.sleep(1)
    run.measure("silence_s", time.time() - run.last_heard()["h1", "h2"])
    run.check(False, "h2 is cut off")


def test_commands_collectives_faults_and_a_driver_run_together(tmp_path):
    scenario = Scenario(
        settings={"planner": "static"},
        steps=2,
        jobs=[
            {"name": "own", "hosts": ["h3"], "command": """echo '{"event": "step"}'; echo I am $RANK"""},
            {"name": "ring", "kind": "ring", "hosts": ["h3", "h4"], "megabytes": 0.2, "after": "own"},
        ],
        traffic=[{"kind": "probes", "pairs": ["h1 h2"]}, {"kind": "tcp", "pairs": ["h5 h6"], "seconds": 2}],
        faults=[{"kind": "controller", "at_s": 0.5, "seconds": 0.5}],
        driver=f"{__name__}:cut_off_a_host",
    )
    results = run_experiment(scenario, tmp_path)
    (record,) = results.records
    assert [len(job.step_ends_s) for job in record.jobs.values()] == [1, 2]
    assert "h3: I am 0" in (tmp_path / "logs" / "1-default" / "jobs.log").read_text()
    assert 0 < results.figures("default")["tcp_mbps"].value < 22
    assert results.figures("default")["silence_s"].value > 0.9
    assert record.gaps[-1].to_s == pytest.approx(record.seconds, abs=1) and record.counts["packets_lost"] > 20
    assert [event.kind for event in record.events if "controller" in event.text][:2] == ["fault", "mended"]
    assert results.failures == ["default, seed 0: h2 is cut off"]
    page = (tmp_path / "report.html").read_text()
    assert "Failed: default, seed 0: h2 is cut off" in page and "Live (" in page and "assume" not in page
    assert (redraw(tmp_path, tmp_path / "again").folder / "report.html").read_text() == page


def test_a_fault_that_stalls_one_arm_decides_the_verdict(tmp_path):
    scenario = Scenario(
        fabric="leafspine:2x1",
        steps=6,
        jobs=[{"kind": "ring", "hosts": ["h1", "h2"], "megabytes": 0.3}],
        faults=[{"kind": "link", "target": ["s1", "spine1"], "after_step": 2, "seconds": 1.2}],
        arms={"one spine": {}, "two spines": {"fabric": "leafspine:2x2"}},
    )
    results = run_experiment(scenario, tmp_path)
    ((stalled,), (spared,)) = (fault_effects(record) for record in results.records)
    assert stalled.cost_s > 1 > spared.cost_s and stalled.start_s < stalled.end_s
    assert verdict(results)[0].startswith("two spines leads, with a job time")


def test_a_failing_command_ends_the_run_with_its_last_words(tmp_path):
    jobs = [{"name": "broken", "hosts": ["h1"], "command": "echo no such model >&2; exit 3"}]
    with pytest.raises(TestbedError, match=r"(?s)broken ended with status 3 on h1.*no such model"):
        run_experiment(Scenario(settings={"planner": "static"}, jobs=jobs), tmp_path)
