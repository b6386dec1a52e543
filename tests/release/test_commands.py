"""The command lines, and the modules that units, scenario files and the manual name."""

import pkgutil
import re
import subprocess
import sys
from typing import get_args

import pytest
import typer

from mirrorplane import load_scenario
from mirrorplane.cli import build
from tests.release.record import BIN, CHECKOUT, FILES, assert_kept, shape

pytestmark = pytest.mark.xdist_group("release")

PROGRAMS = {
    "ryu-manager": [BIN / "ryu-manager"],
    "python topo/testbed.py": [sys.executable, CHECKOUT / "topo/testbed.py"],
}


def commands(command, name="mirrorplane"):
    if not hasattr(command, "commands"):
        return {name: list(parameters(command))}
    return {k: v for word, sub in command.commands.items() for k, v in commands(sub, f"{name} {word}").items()}


def parameters(command):
    arguments = [p for p in command.params if p.param_type_name == "argument"]
    for p in command.params:
        names = [f"argument {arguments.index(p) + 1}"] if p in arguments else [*p.opts, *p.secondary_opts]
        takes = "" if getattr(p, "is_flag", False) else " VALUE..." if p.multiple or p.nargs < 0 else " VALUE"
        yield from (name + takes for name in names)
        yield from (f"{names[0]} may be {choice}" for choice in choices(p.type_descriptor.annotation))
        if p.required:
            yield f"requires {names[0]}"
        elif p.default not in (None, "") and p.default is not False:
            yield f"{names[0]} defaults to {p.default}"


def choices(annotation):
    """The words of a `Literal`, which may be optional."""
    return [annotation] if isinstance(annotation, str) else [c for part in get_args(annotation) for c in choices(part)]


def flags(argv):
    usage = subprocess.run([*argv, "--help"], capture_output=True, text=True, check=True).stdout
    return re.findall(r"(?m)^  (--[\w-]+)", usage)


def test_every_command_keeps_its_flags_and_arguments():
    programs = {name: flags(argv) for name, argv in PROGRAMS.items()}
    assert_kept("commands", commands(typer.main.get_command(build())) | programs)


def test_json_output_keeps_its_keys(cli_json, running, tmp_path):
    (pairs := tmp_path / "pairs.csv").write_text("src,dst\nh1,h2\n")
    (demand := tmp_path / "demand.csv").write_text("src,dst,mbps\ns1,s2,30\ns3,s4,30\n")
    documents = {
        "fabric show": cli_json("fabric", "show", FILES / "fabric.yaml"),
        "route": cli_json("route", "--router", "ecmp", "--pairs", pairs),
        "plan": cli_json("plan", "--planner", "search", "--demand", demand),
        "status": cli_json("status", status=1, env=running.variables),
        "doctor": cli_json("doctor", "--equipment", status=1, env=running.variables),
    }
    assert_kept("json", {name: shape(document) for name, document in documents.items()})
    assert documents["route"]["outcomes"] == ["delivered"]
    assert documents["plan"]["mlu_before"] == pytest.approx(1.5)


@pytest.mark.parametrize("program", [[BIN / "mirrorplane"], [sys.executable, "-m", "mirrorplane"]])
def test_bad_input_is_explained_with_status_2(program):
    done = subprocess.run([*program, "fabric", "show", "optical:0x0"], capture_output=True, text=True)
    assert done.returncode == 2
    assert done.stderr.startswith("mirrorplane: ")


@pytest.mark.parametrize("driver", ["mirrorplane.experiments.chaos.drive:drive", "mirrorplane.experiments.soak:drive"])
def test_a_copy_of_a_built_in_scenario_still_finds_its_driver(driver, tmp_path):
    (file := tmp_path / "copy.yaml").write_text(f"format: 1\ndriver: {driver}\n")
    assert callable(pkgutil.resolve_name(load_scenario(file).driver))
