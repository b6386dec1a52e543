import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from typer.testing import CliRunner

from mirrorplane.cli import build
from netmodel.errors import InputError


def run(*words):
    result = CliRunner().invoke(build(), list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout) if "--json" in words else result.stdout


def test_bench_planners_measures_everyone_against_the_proven_optimum():
    results = run("bench", "planners", "--fabric", "optical:6x3", "--demands", 2, "--kinds", "pipelines", "--json")
    rows = results["planners"]
    assert {"static", "matching", "search", "milp", "drl", "radrl", "random-proposals"} <= rows.keys()
    assert results["proven"] == 2 and rows["radrl"]["worst_ratio"] == pytest.approx(1, abs=1e-3)
    assert rows["static"]["changed"] == 0 and rows["static"]["mlu"] > rows["radrl"]["mlu"]
    assert all(case["routed_mlu"] >= case["mlu"] - 1e-9 for row in rows.values() for case in row["cases"])


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("bench planners --planners radrll", "unknown planner 'radrll'"),
        ("bench planners --kinds stars", "unknown kind of demand 'stars'"),
        ("bench planners --fabric optical:200x4", "at most 128 ToRs"),
        ("bench budgets --families stars", "unknown family 'stars'"),
        ("bench budgets --budgets-s 0,nan", "above 0 seconds"),
        ("bench budgets --fabric paper", "too few hosts"),
        ("bench rings --racks 60", "whole rings of 8"),
        ("plan --fabric optical:1025x2 --demand nowhere.csv", "at most 1,024"),
        ("plan --demand examples/demand.csv --time-s 0", "above 0 seconds"),
        ("bench traces nowhere.hist", "No such file"),
        ("bench traces nowhere.hist --load nan", "--load"),
        ("train radrl --fabric fattree:4", "needs 2 to 256 circuits"),
        ("train radrl --fabric optical:3x2", "only one way"),
    ],
)
def test_bad_input_names_its_cause(words, cause):
    with pytest.raises(InputError, match=cause):
        run(*words.split())


def test_bench_budgets_sets_the_first_planner_against_the_best_other(tmp_path):
    words = ("--fabric", "optical:8x4", "--families", "rings,come-and-go", "--seeds", 2, "--budgets-s", 60)
    rings, coming = run("bench", "budgets", *words, "--planners", "search,static", "--out", tmp_path, "--json")[
        "points"
    ]
    assert rings["best_other"] == "static" and rings["ratio"]["value"] < 1 <= rings["planners"]["search"]["step"]
    assert coming["family"] == "come-and-go" and (tmp_path / "budgets.png").stat().st_size


def test_plan_gives_rings_on_a_large_fabric_their_circuits():
    (row,) = run("bench", "rings", "--racks", 64, "--planners", "radrl", "--json")["plans"]
    assert row["direct"] >= 0.95 and row["stages"] <= 8 and row["hitless"]


def test_the_mlus_of_a_plan_for_a_large_fabric_are_bounds(tmp_path):
    (demand := tmp_path / "demand.csv").write_text(
        "src,dst,mbps\n" + "".join(f"s{i},s{i + 20},9\n" for i in range(1, 45))
    )
    plan = run("plan", "--fabric", "optical:64x4", "--demand", demand, "--json")
    assert plan["mlu_after"] < plan["mlu_before"] and plan["mlu_exact"] is False


def test_training_writes_weights_that_plan_and_never_overwrites_them(tmp_path):
    words = ("train", "radrl", "--fabric", "paper", "--steps", 12, "--out", tmp_path / "x.safetensors")
    (model,) = run(*words, "--json")["models"]
    assert sorted(path.suffix for path in tmp_path.iterdir()) == [".csv", ".png", ".safetensors"]
    assert model["path"] == str(tmp_path / "x.safetensors")
    assert "order_loss" in (tmp_path / "x.csv").read_text()
    assert model["path"] in run("bench", "planners", "--demands", 1, "--planners", model["path"])
    with pytest.raises(InputError, match="exists already"):
        run(*words)


def test_bench_convergence_reports_every_agent_on_each_setting(tmp_path):
    results = run("bench", "convergence", "--seeds", 1, "--episodes", 130, "--out", tmp_path, "--json")
    assert len(results["settings"]) == 4 and (tmp_path / "convergence.png").exists()
    for setting in results["settings"]:
        for found in (setting["drl"], setting["radrl"], setting["constant"]):
            assert found["converged"]["value"] == (found["converged_at"] != [None])


def test_a_replay_rewires_once_for_a_lasting_shift_and_not_for_a_blip(tmp_path):
    def replayed(*phases):
        np.savetxt(tmp_path / "t.hist", [matrix.ravel() for matrix, count in phases for _ in range(count)])
        return run("bench", "traces", tmp_path / "t.hist", "--planners", "search", "--json")["planners"]["search"]

    even, pairs = 1 - np.eye(8), 12 * np.roll(np.eye(8), 2, 1)
    assert replayed((even, 15), (pairs, 1), (even, 15))["rewires"] == 0
    shifted = replayed((even, 30), (pairs, 30))
    assert shifted["rewires"] == 1 and shifted["gain"] > 1.03


def test_a_coflows_gain_is_net_of_the_rewire(tmp_path):
    (tmp_path / "t.txt").write_text("4 2\n1 0 1 0 1 1:500\n2 100000 1 0 1 1:500\n")
    words = ("bench", "traces", tmp_path / "t.txt", "--fabric", "optical:4x3", "--planners", "search", "--json")
    assert run(*words)["planners"]["static"]["completion_s"] == pytest.approx(40)
    (tmp_path / "t.txt").write_text("4 2\n1 0 2 0 2 2 1:500 3:500\n2 100000 2 0 2 2 1:500 3:500\n")
    found = run(*words)["planners"]["search"]
    assert found["rewires"] == 1 and found["rewiring_s"] > 0 and 1.1 < found["gain"] < 1.5


def test_the_example_plugin_is_found_by_its_entry_points(tmp_path, monkeypatch):
    source = shutil.copytree("examples/plugin", tmp_path / "source")
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-index", "--no-deps", "--no-build-isolation"]
    subprocess.run([*pip, "--target", tmp_path / "site", source], check=True)
    monkeypatch.syspath_prepend(tmp_path / "site")

    rows = run("bench", "planners", "--demands", 2, "--kinds", "rings", "--planners", "static,tour", "--json")[
        "planners"
    ]
    assert rows["tour"]["refused"] == 0 and rows["tour"]["changed"] > 0

    (tmp_path / "pairs.csv").write_text("src,dst\ns1,h2\n")
    for busy, idle in (("s3", "s4"), ("s4", "s3")):
        (tmp_path / "links.csv").write_text(f"src,dst,utilization,up\ns1,{busy},0.9,1\n")
        files = ("--pairs", tmp_path / "pairs.csv", "--links", tmp_path / "links.csv")
        assert run("route", "--router", "idlest", *files, "--raw", "--json")["paths"] == [["s1", idle, "s2", "h2"]]
