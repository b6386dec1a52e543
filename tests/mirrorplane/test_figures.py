import os
import re
import shutil
import subprocess
import sys

import pytest
import typer

from mirrorplane import load_scenario
from mirrorplane.bench import figures
from mirrorplane.bench.figures import CHECKOUT, COFLOWS, FIGURES, Measurement, arguments, find_traces, main
from mirrorplane.cli import build
from mirrorplane.experiments.scenarios.scenario_file import vary

COMMANDS = [command for one in FIGURES.values() for command in one.commands]


def test_every_command_parses(tmp_path):
    root = typer.main.get_command(build())
    for line in COMMANDS:
        program, *words = arguments(line, tmp_path, {})
        assert os.access(program, os.X_OK), line
        if not line.startswith("mirrorplane ") or words[2:] == ["--help"]:
            continue
        command, words = root, words[2:]
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        given = command.make_context(line, words).params
        if "scenario" in given:
            assert vary(load_scenario(given["scenario"]), given["arms"] and given["arms"].split(",")).arms


def test_every_benchmark_and_built_in_scenario_is_measured():
    benchmarks = typer.main.get_command(build()).commands["bench"].commands
    scenarios = CHECKOUT.glob("mirrorplane/experiments/scenarios/built_in/*.yaml")
    wanted = {("bench", name) for name in benchmarks} | {("experiment", path.stem) for path in scenarios}
    assert wanted - {tuple(command.split()[1:3]) for command in COMMANDS} == set()


def test_the_names_in_the_manual_exist():
    text = "".join(page.read_text() for page in [CHECKOUT / "README.md", *CHECKOUT.glob("docs/*.md")])
    named = {name for names in re.findall(r"\./run figures((?: [a-z][\w-]*)+)", text) for name in names.split()}
    assert named and named - FIGURES.keys() == set()
    assert [one.page for one in FIGURES.values() if not (CHECKOUT / "docs" / one.page).exists()] == []


def test_the_list_has_every_name(capsys):
    assert main(["--list"]) == 0
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()[1:]] == list(FIGURES)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("startup failovr", "unknown figure 'failovr'"),
        ("traces", f"needs {COFLOWS}"),
        ("traces --data nowhere", "no such folder"),
    ],
)
def test_bad_input_is_refused_before_anything_is_measured(words, message, tmp_path, capsys):
    assert main([*words.split(), "--out", str(tmp_path / "out")]) == 2
    assert message in capsys.readouterr().err and not (tmp_path / "out").exists()


def test_a_trace_is_found_below_the_data_folder(tmp_path):
    (trace := tmp_path / "my traces" / COFLOWS).parent.mkdir()
    trace.touch()
    assert arguments(f"mirrorplane bench traces {COFLOWS}", tmp_path, find_traces(tmp_path))[-1] == str(trace)


def test_all_are_measured_past_a_failure_and_earlier_output_stays(tmp_path, monkeypatch, capsys):
    table = {
        "broken": Measurement("", "", 1, ("mirrorplane nonsense", "mirrorplane --help")),
        "traces": FIGURES["traces"],
        "startup": FIGURES["startup"],
    }
    monkeypatch.setattr(figures, "FIGURES", table)
    (tmp_path / "startup-1").mkdir()
    assert main(["--out", str(tmp_path)]) == 1
    outcomes = [line.split()[:2] for line in capsys.readouterr().out.splitlines()[-3:]]
    assert outcomes == [["broken:", "failed"], ["traces:", "skipped:"], ["startup:", "measured"]]
    broken, startup = ((tmp_path / name / "output.txt").read_text() for name in ("broken-1", "startup-2"))
    assert "No such command" in broken and "$ mirrorplane --help" not in broken
    assert " cores of " in startup and "Usage:" in startup and "# Status 0 after" in startup


def test_run_passes_its_arguments_on(tmp_path):
    (tmp_path / "deploy").mkdir()
    (tmp_path / "deploy" / "setup.sh").symlink_to("/bin/true")
    (tmp_path / ".venv").symlink_to(sys.prefix)
    done = subprocess.run(
        [shutil.copy(CHECKOUT / "run", tmp_path), "figures", "--list"], capture_output=True, text=True
    )
    assert done.stdout == figures.listing() + "\n"
