import runpy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from agents.routers.exact import Wcmp
from agents.routers.exact.layout import layout_of
from agents.routers.mistill import runs
from agents.routers.mistill.distil import distil
from agents.routers.mistill.recipe import recipe_from
from agents.routers.mistill.router import from_file
from agents.routers.mistill.runs import MistillRun, train
from agents.routers.mistill.sampling import Sampler, mixed
from agents.routers.mistill.teaching import EXACT, FunctionPolicy, load_policy
from agents.routers.mistill.training import Trainer
from netmodel.errors import InputError
from netmodel.fabric.builtin import builtin
from netmodel.fabric.topology import Topology
from netmodel.routing.routes import delivers

EXAMPLE = Path(__file__).parents[3] / "examples" / "distil_policy.py"


def run_of(fabric="fattree:4", policy="lcp", **settings):
    return MistillRun(recipe_from(fabric=fabric, policy=policy, **settings), builtin(fabric), EXACT[policy], "cpu")


@pytest.mark.parametrize(("fabric", "policy", "steps"), [("fattree:4", "minmax", 120), ("paper", "lcp", 400)])
def test_a_short_run_beats_ecmp(fabric, policy, steps):
    found = train(run_of(fabric, policy, steps=steps, batch=8)).record.results["loads"]["uniform"]
    assert found["stretch"] < found["ecmp_stretch"] / 2 and found["delivered"] > 0.97


def test_attention_finds_the_destination_with_no_hint():
    run = run_of(attention="learned", steps=200, batch=8)
    trainer = Trainer(run.recipe, run.fabric, run.policy)
    for _ in range(120):
        trainer.step()
    picked = set(trainer.model.picks(np.array([15]), np.array([[0]])).ravel())
    assert {run.fabric.index[name] for name in ("e8", "a7", "a8")} <= picked


class Interrupted(Exception):
    pass


def interrupt(step):
    if step == 6:
        raise Interrupted


@pytest.mark.parametrize("attention", ["cover", "learned"])
def test_a_resumed_run_ends_with_the_weights_of_an_unbroken_one(tmp_path, monkeypatch, attention):
    monkeypatch.setattr(runs, "CHECKPOINT_STEPS", 4)
    run = replace(run_of(steps=10, batch=2, attention=attention), checkpoint=tmp_path / "run.checkpoint")
    with pytest.raises(Interrupted):
        train(run, interrupt)
    with pytest.raises(InputError, match="belongs to another run"):
        train(replace(run_of(steps=11), checkpoint=run.checkpoint))
    steps = []
    resumed, unbroken = train(run, steps.append), train(replace(run, checkpoint=None))
    assert steps == [5, 6, 7, 8, 9, 10]
    assert all(torch.equal(tensor, unbroken.tensors[name]) for name, tensor in resumed.tensors.items())


def test_a_function_teaches_what_the_same_exact_policy_does():
    layout, router = layout_of(builtin("optical:6x3")), Wcmp()
    states, hosts = Sampler(layout, np.random.default_rng(0), True).draw(6, mixed), np.arange(6)
    policy = FunctionPolicy(lambda topology, loads, at, host: router.tables(topology, loads, [host])[host].get(at, {}))
    assert policy(layout, states, hosts).shares == pytest.approx(EXACT["wcmp"](layout, states, hosts).shares, abs=1e-5)


def test_the_example_policy_is_distilled_into_a_file_that_routes(tmp_path):
    distil(runpy.run_path(EXAMPLE)["least_delay"], "fattree:4", tmp_path / "own.safetensors", steps=100, batch=8)
    router, topology = from_file(tmp_path / "own.safetensors"), Topology.initial(builtin("fattree:4"))
    idle = router.path(topology, {}, "e1", "h16")
    loaded = router.path(topology, {idle[0]: 0.9}, "e1", "h16")
    assert loaded[0] != idle[0] and delivers(topology, loaded, "e1", "h16")
    assert "--policy distil_policy.py:least_delay" in router.choices[0].record.command


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (lambda *_: 3, "returned 3, not a dict"),
        (lambda *_: {9: 1}, "chose 9, which is not the number of a port"),
        (lambda *_: {1: float("nan")}, "the weight nan"),
        (lambda *_: min([]), "raised ValueError"),
    ],
)
def test_a_faulty_policy_is_told_what_it_did(answer, message):
    with pytest.raises(InputError, match=message):
        distil(answer, "paper", steps=1)


@pytest.mark.parametrize(
    ("name", "message"),
    [("lpc", "unknown policy"), ("none.py:f", "no such file"), (f"{EXAMPLE}:least", "unknown function")],
)
def test_a_policy_that_does_not_exist_is_refused(name, message):
    with pytest.raises(InputError, match=message):
        load_policy(name)
