import json
import shlex
import sys

import pytest
import torch
from typer.testing import CliRunner

from agents.catalogue import load_router
from agents.routers.mistill.runs import Distilled
from mirrorplane.cli import build
from netmodel.errors import InputError
from netmodel.fabric.builtin import builtin
from netmodel.fabric.topology import Topology

TINY = "train mistill --fabric paper --steps 3 --batch 2"


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(command):
    result = CliRunner().invoke(build(), shlex.split(command), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout) if "--json" in command else result.stdout


def same_weights(one, other):
    first, second = Distilled.load(one).tensors, Distilled.load(other).tensors
    return all(torch.equal(tensor, second[name]) for name, tensor in first.items())


def test_a_models_own_command_makes_it_again():
    (model,) = run(f"{TINY} --policy wcmp --width 8 --seed 4 --json")["models"]
    assert model["path"] == "runs/mistill-wcmp-paper.safetensors"
    assert "--router again.safetensors" in run(
        model["command"].removeprefix("mirrorplane") + " --out again.safetensors"
    )
    assert same_weights(model["path"], "again.safetensors")
    router = load_router(model["path"])
    assert router.splits and list(router.tables(Topology.initial(builtin("paper@5")), {}, ["h1"])) == ["h1"]


def test_finished_and_unfinished_runs_are_not_overwritten(tmp_path):
    run(f"{TINY} --out a.safetensors")
    before = (tmp_path / "a.safetensors").read_bytes()
    for flags in ("", "--seed 1 --resume"):
        with pytest.raises(InputError, match=r"a\.safetensors exists"):
            run(f"{TINY} --out a.safetensors {flags}")
    assert (tmp_path / "a.safetensors").read_bytes() == before
    (tmp_path / "b.checkpoint").write_bytes(before)
    with pytest.raises(InputError, match="--resume"):
        run(f"{TINY} --out b.safetensors")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--resume", "nothing to resume"),
        ("--out model.pt", "must end in .safetensors"),
        ("--bits 65", "bits"),
        ("--bits 8 --fabric optical:8x3", "8 bits cannot describe"),
        ("--attention learned", "only on a fat tree"),
        ("--fabric fattree:18", "up to fattree:16"),
        ("--splits", "choose one port"),
        ("--learning-rate nan", "learning_rate"),
    ],
)
def test_bad_options_are_refused_before_anything_is_written(tmp_path, flags, message):
    with pytest.raises(InputError, match=message):
        run(f"{TINY} {flags}")
    assert not list(tmp_path.iterdir())


def test_tuning_without_ray_stops_weak_trials_and_names_the_best(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    found = run("tune mistill --fabric paper --trials 5 --steps 9 --json")
    best, *_, worst = found["trials"]
    assert best["steps"] == 9 > worst["steps"] and found["best"].startswith("mirrorplane train mistill --fabric paper")
