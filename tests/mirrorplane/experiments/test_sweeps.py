import csv
import html

import pytest
from typer.testing import CliRunner

from mirrorplane import InputError, Scenario, load_scenario, read_results, run_experiment
from mirrorplane.cli import build
from mirrorplane.experiments.scenarios.scenario_file import vary
from mirrorplane.experiments.scenarios.sweep import parse_sweep, sweep_points


def points(name, *sweeps, sets=(), **changes):
    scenario = vary(load_scenario(name), **changes)
    return sweep_points(vary(scenario, sweep=parse_sweep(scenario, sweeps, sets)))


@pytest.mark.parametrize(
    ("sweep", "read", "values"),
    [
        ("min_gain=0, 0.5", lambda s: s.settings.min_gain, [0, 0.5]),
        ("settings.k=2,9", lambda s: s.settings.k, [2, 9]),
        ("Switching-S=1,3", lambda s: s.equipment.switching_s, [1, 3]),
        ("fabric=optical:8x2,leafspine:8x2", lambda s: s.fabric, ["optical:8x2", "leafspine:8x2"]),
        ("steps=2,4", lambda s: s.steps, [2, 4]),
        ("connections=1,3", lambda s: [job.connections for job in s.jobs], [[1, 1], [3, 3]]),
        ("jobs.dense.compute_s=1,2", lambda s: [job.compute_s for job in s.jobs], [[1, 0], [2, 0]]),
        ("jobs.2.model.hidden=8,16", lambda s: [job.model.hidden for job in s.jobs], [[64, 8], [64, 16]]),
        ("arms.all.planner=search,milp", lambda s: s.arms["all"].settings.planner, ["search", "milp"]),
        ("prices.ocs_port=1,2", lambda s: (s.prices.ocs_port, s.prices.transceiver), [(1, 659), (2, 659)]),
    ],
)
def test_any_key_can_be_swept(sweep, read, values):
    assert [read(point.scenario) for point in points("llm", sweep)] == values


def test_the_command_line_narrows_a_scenarios_own_sweep():
    found = points("fabrics", "jobs=packed rings,scattered rings", sets=["megabytes=9"], fabric="optical:4x3", steps=7)
    assert [point.values for point in found] == [{"jobs": "packed rings"}, {"jobs": "scattered rings"}]
    seen = [(s.fabric, s.steps, s.jobs[0].megabytes, s.jobs[0].packed) for _, s in found]
    assert seen == [("optical:4x3", 7, 9, True), ("optical:4x3", 7, 9, False)]


@pytest.mark.parametrize(
    ("name", "sweeps", "message"),
    [
        ("llm", ["min_gian=1,2"], "did you mean min_gain"),
        ("llm", ["k"], "write it as KEY=A,B"),
        ("llm", ["k=1,many"], "with k=many: settings.k"),
        ("llm", ["k=1,2", "settings.k=3"], "given twice"),
        ("llm", ["jobs.nobody.megabytes=1,2"], "unknown key"),
        ("llm", ["arms.nobody.k=1,2"], "unknown arm"),
        ("llm", ["faults.seconds=1,2"], "nothing in which to set"),
        ("paper", ["planner=search,milp"], "every arm sets its own planner"),
        ("fabrics", ["jobs=rings"], "unknown set of jobs 'rings'"),
        ("llm", [f"{key}=1,2,3,4,5,6,7" for key in ("k", "seed", "steps")], "343 combinations are past the limit"),
    ],
)
def test_a_wrong_sweep_is_refused(name, sweeps, message):
    with pytest.raises(InputError, match=message):
        points(name, *sweeps)


def test_one_experiment_is_not_a_sweep(tmp_path):
    with pytest.raises(InputError, match="run_sweep"):
        run_experiment(Scenario(traffic=[{"kind": "tcp"}], sweep={"k": "1 2"}), tmp_path, simulate=True)


def test_a_sweep_says_where_an_arm_wins_and_loses(tmp_path):
    (file := tmp_path / "own.yaml").write_text(
        "fabric: optical:2x2\nsteps: 3\nrepeats: 2\nsettings: {planner: static}\n"
        "jobs: [{kind: ring, hosts: h1 h2}]\n"
        "arms: {optical: , spines: {fabric: leafspine}}\n"
    )
    sweep = "arms.spines.fabric=leafspine:2x1@10,leafspine:2x4@40"
    words = ["experiment", str(file), "--simulate", "--sweep", sweep, "--out", str(out := tmp_path / "out")]
    done = CliRunner().invoke(build(), words, catch_exceptions=False)
    key = "arms.spines.fabric=leafspine"
    page = html.unescape((out / "report.html").read_text())
    for answer in (f"Beside optical, spines is better at {key}:2x4@40.", f"spines is worse at {key}:2x1@10."):
        assert answer in done.stdout and answer in page
    assert page.count('class="cost"') == 2
    rows = [row for row in csv.reader((out / "summary.csv").read_text().splitlines()) if row[2] == "step_s_ratio"]
    assert [float(row[3]) for row in rows] == pytest.approx([2, 0.5], rel=0.01)
    assert read_results(out).document() == read_results(out / "results.json").document()
    assert read_results(out / "points" / "2").origin.fabrics["spines"].switch_ports == 16
