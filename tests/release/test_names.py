"""The Python names: their parameters, and the members of classes and of the objects that are handed out."""

import dataclasses
import inspect
import pkgutil
import re
import sys
import typing
from inspect import Parameter

import numpy as np
import pytest

import mirrorplane
import mirrorplane.lab
import ocs_emulator.faults
from mirrorplane import Flow, Lab, RewiringEnv, Routes, Topology, load_fabric, load_planner, load_router, load_scenario
from tests.release.record import FILES, released

pytestmark = pytest.mark.xdist_group("release")

OURS = ("agents", "collector", "controller", "mirrorplane", "netmodel", "ocs_emulator", "runtime", "topo")
WITH = ("__enter__", "__exit__")
POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def exported():
    found = {name: getattr(mirrorplane, name) for name in mirrorplane.__all__}
    found |= {f"lab.{name}": getattr(mirrorplane.lab, name) for name in mirrorplane.lab.__all__}
    faults = ("StuckMirror", "FailedPort", "SlowSettling", "WrongCrossConnect")
    return found | {f"faults.{name}": getattr(ocs_emulator.faults, name) for name in faults}


def handed_out(results):
    """Classes that have no public name, by how a program comes to hold one."""
    fabric = load_fabric(FILES / "fabric.yaml")
    paper = Topology.initial(load_fabric("paper"))
    plan = mirrorplane.plan(paper, load_planner("search"), 20 * np.roll(np.eye(4), 1, axis=1))
    scenario, record = load_scenario(FILES / "scenario.yaml"), results.records[0]
    env = RewiringEnv("paper")
    env.reset(seed=0)
    objects = {
        **{f"Fabric.{part}[]": getattr(fabric, part)[0] for part in ("switches", "hosts", "links", "uplinks")},
        **{f"Scenario.{part}[]": getattr(scenario, part)[0] for part in ("jobs", "traffic", "faults")},
        "Scenario.arms[]": scenario.arms["fixed"],
        "simulate()": mirrorplane.simulate(paper, Routes(), [Flow("h1", "h2", 1)]),
        "route()[]": mirrorplane.route(paper, load_router("ksp"), [("h1", "h2")])[0],
        "plan()": plan,
        "plan().staging": plan.staging,
        "plan().staging.stages[]": plan.staging.stages[0],
        "RewiringEnv.preview()": env.preview(np.array([1])),
        "Results.figures()[]": results.figures("search")["job_s"],
        "Results.records[]": record,
        "Results.records[].jobs[]": record.jobs["training"],
        "Results.records[].events[]": record.events[0],
    }
    # Only a live run makes these three.
    return {name: type(value) for name, value in objects.items()} | {
        "Results.records[].gaps[]": typing.get_args(typing.get_type_hints(type(record))["gaps"])[0],
        "Lab.ocs": next(c for c in vars(sys.modules[Lab.__module__]).values() if "inject" in dir(c)),
        "the argument of a scenario's driver": argument_type(pkgutil.resolve_name(scenario.driver)),
    }


def argument_type(function):
    return next(iter(typing.get_type_hints(function).values()))


def members(cls):
    """Public methods with their signatures; and with None, fields, properties and what is assigned to `self`."""
    names = set(getattr(cls, "model_fields", ()))
    for base in cls.__mro__:
        if base.__module__.partition(".")[0] in OURS:
            names |= {*vars(base), *inspect.get_annotations(base)}
            if not (dataclasses.is_dataclass(base) or issubclass(base, tuple) or hasattr(base, "model_fields")):
                targets = re.findall(r"(?m)^\s*(self\..*?) = ", inspect.getsource(base))
                names.update(re.findall(r"self\.(\w+)", " ".join(targets)))
    public = {name: getattr(cls, name, None) for name in names if name[0] != "_" or name in WITH}
    return {name: signature(value) if callable(value) else None for name, value in public.items()}


def signature(function):
    """Without types or `self`. A default that is no plain value shows as `...`."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # An exception with no constructor of its own.
        return inspect.Signature()
    return inspect.Signature(
        [Parameter(p.name, p.kind, default=plain(p.default)) for p in parameters if p.name != "self"]
    )


def plain(default):
    simple = default is None or type(default) in (bool, int, float, str) or default in ((), frozenset())
    return default if simple or default is Parameter.empty else ...


def accepts(now, text):
    """Whether every call that fitted the released parameters, such as `(a, b=1)`, still means the same."""
    old, new = inspect.signature(eval(f"lambda {text[1:-1]}: None")).parameters, now.parameters
    old_order, new_order = ([p.name for p in side.values() if p.kind in POSITIONAL] for side in (old, new))
    return (
        new_order[: len(old_order)] == old_order
        and all(name in new and new[name].kind == p.kind for name, p in old.items())
        and all(keeps_default(p, new[name]) for name, p in old.items())
        and all(name in old or p.default is not p.empty or p.kind in VARIADIC for name, p in new.items())
    )


def keeps_default(old, new):
    """A released `...` stands for any default."""
    return new.default is not new.empty if old.default is ... else old.default in (old.empty, new.default)


def offers(thing, fact):
    """A fact is `(parameters)` of the thing itself, `method(parameters)`, or `attribute, attribute`."""
    name, bracket, rest = fact.partition("(")
    if not bracket:
        return set(fact.split(", ")) <= members(thing).keys()
    now = members(thing).get(name) if name else signature(thing)
    return now is not None and accepts(now, bracket + rest)


def test_every_released_name_takes_the_same_calls_and_has_its_members(experiment):
    present, names = exported() | handed_out(experiment), released("python")
    assert names.keys() - present.keys() == set()
    assert [
        f"{name}: {fact}" for name, facts in names.items() for fact in facts if not offers(present[name], fact)
    ] == []


def test_errors_keep_their_bases_and_the_lab_has_one_class_for_each_name():
    assert issubclass(mirrorplane.InputError, ValueError)
    assert issubclass(mirrorplane.TestbedError, RuntimeError)
    assert (mirrorplane.lab.Lab, mirrorplane.lab.TestbedError) == (Lab, mirrorplane.TestbedError)


@pytest.mark.parametrize(
    ("function", "compatible"),
    [
        (lambda a, b=1, c=2, *, d=3: None, True),
        (lambda a=0, b=1: None, True),
        (lambda a, c=2, b=1: None, False),
        (lambda a, b=2: None, False),
        (lambda a, b: None, False),
        (lambda a, *, b=1: None, False),
        (lambda a, b=1, *, c: None, False),
    ],
)
def test_a_signature_may_grow_but_not_change(function, compatible):
    assert offers(function, "(a, b=1)") is compatible
