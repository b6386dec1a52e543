"""Results survive a full disk, a second experiment and a signal, and a long experiment shows that it is alive."""

import json
import os
import signal
import subprocess

import pytest
from typer.testing import CliRunner

from mirrorplane import InputError, Scenario, progress, read_results, run_experiment, run_sweep
from mirrorplane.cli import build
from mirrorplane.experiments import runner
from mirrorplane.experiments.folder import RESERVED_BYTES
from mirrorplane.experiments.running.simulated import run_simulated

TWO_ARMS = Scenario(
    settings={"planner": "static"}, steps=2, jobs=[{"kind": "ring", "hosts": 2}], arms={"first": {}, "second": {}}
)


@pytest.fixture
def before_second_run(monkeypatch):
    def arrange(action):
        def run(trial, report):
            if trial.arm == "second":
                action()
            return run_simulated(trial, report)

        monkeypatch.setattr(runner, "run_simulated", run)

    return arrange


@pytest.fixture
def small_disk(tmp_path):
    """A file system of its own, with just the room that an experiment asks for."""
    (folder := tmp_path / "disk").mkdir()
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", f"size={RESERVED_BYTES},nr_inodes=32", "tmpfs", folder]
    ).returncode:
        pytest.skip("needs the right to mount")
    yield folder
    subprocess.run(["umount", folder], check=True)


def test_a_full_disk_is_refused_before_the_first_run(small_disk, before_second_run):
    before_second_run(lambda: pytest.fail("it ran"))
    (small_disk / "other").write_bytes(bytes(RESERVED_BYTES - 4096))
    with pytest.raises(InputError, match="No space left on device; give another folder"):
        run_experiment(TWO_ARMS, small_disk / "out", simulate=True)
    assert not list((small_disk / "out").iterdir())


def test_results_are_printed_whole_if_the_disk_fills_later(small_disk, before_second_run, tmp_path):
    def use_up_the_files():
        for number in range(os.statvfs(small_disk).f_ffree):
            (small_disk / str(number)).touch()

    before_second_run(use_up_the_files)
    (tmp_path / "two.yaml").write_text(TWO_ARMS.model_dump_json(exclude_unset=True))
    done = CliRunner().invoke(build(), f"experiment {tmp_path}/two.yaml --simulate --out {small_disk}/out")
    assert done.exit_code == 1 and "could not be written (No space left on device)" in done.stderr
    (tmp_path / "results.json").write_text(done.stdout)
    assert read_results(tmp_path).complete


def test_a_second_experiment_in_the_same_folder_is_refused(tmp_path, before_second_run):
    def another():
        with pytest.raises(InputError, match="another experiment is writing to"):
            run_experiment(TWO_ARMS, tmp_path, simulate=True, arms=["first"])

    before_second_run(another)
    run_experiment(TWO_ARMS, tmp_path, simulate=True)
    assert list(read_results(tmp_path).arms) == ["first", "second"] and not list(tmp_path.glob(".*"))


def test_sigterm_leaves_all_files_for_the_runs_that_finished(tmp_path, before_second_run, capsys):
    def terminate():
        assert signal.getsignal(signal.SIGTERM) != signal.SIG_DFL
        signal.raise_signal(signal.SIGTERM)

    before_second_run(terminate)
    before = signal.signal(signal.SIGTERM, signal.SIG_DFL)
    with pytest.raises(SystemExit, match="143"):
        run_experiment(TWO_ARMS, tmp_path, simulate=True)
    assert signal.signal(signal.SIGTERM, before) == signal.SIG_DFL
    assert list(json.loads((tmp_path / "results.json").read_text())["arms"]) == ["first"]
    assert "first,step_s" in (tmp_path / "summary.csv").read_text()
    assert "incomplete: it was interrupted. It has 1 finished run." in (tmp_path / "report.html").read_text()
    assert f"1 of 2 runs were finished.\nTheir report: {tmp_path}" in capsys.readouterr().err


def test_a_sweep_that_fails_keeps_the_points_that_it_reached(tmp_path):
    with pytest.raises(InputError, match="limit_s"):
        run_sweep(TWO_ARMS, tmp_path, simulate=True, arms=["first"], sweep={"limit_s": [60, 0.01, 30]})
    assert [len(point.results.records) for point in read_results(tmp_path).points] == [1, 0, 0]
    page = (tmp_path / "report.html").read_text()
    assert "incomplete: the arm first is still running" in page and "Only 1 of 3 points were begun" in page


def test_a_simulation_shows_progress_where_there_is_no_terminal(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(progress, "QUIET_S", 0)
    run_experiment(TWO_ARMS, tmp_path, simulate=True)
    shown = capsys.readouterr()
    assert "[2/2] second, seed 0: 50% after" in shown.err and not shown.out
