"""Sweeps: one scenario, run for every combination of some keys' values. Each combination is a point."""

import copy
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from pydantic import BaseModel, ValidationError

from mirrorplane.experiments.costs import load_prices
from mirrorplane.experiments.scenarios.scenario import (
    DECISIONS,
    SECTIONS,
    Arm,
    JobSpec,
    Scenario,
    named_values,
    names_in,
)
from mirrorplane.experiments.scenarios.scenario_file import vary
from netmodel.errors import InputError, explain, unknown
from topo.options import EquipmentOptions

MAX_POINTS = 256

_OWN = Scenario.model_fields.keys() - {"format", "name", "description", "sweep"}
_SHORT = (
    {key: f"jobs.{key}" for key in JobSpec.model_fields.keys() - {"name"}}
    | {key: f"equipment.{key}" for key in EquipmentOptions.model_fields}
    | {key: f"settings.{key}" for key in DECISIONS}
    | {key: key for key in _OWN}
)
"""What a key may begin with, and its place in the scenario."""


class SweepPoint(NamedTuple):
    values: dict[str, str]
    """The name of its value, for each key that has several."""
    scenario: Scenario


def parse_sweep(scenario: Scenario, sweeps: Sequence[str], sets: Sequence[str] = ()) -> dict[str, Any]:
    """The scenario's sweep with these added, each as `KEY=A,B` or, for `sets`, as `KEY=VALUE`."""
    own, typed = {_path(key): (key, values) for key, values in scenario.sweep.items()}, set()
    for text, several in [*((text, True) for text in sweeps), *((text, False) for text in sets)]:
        key, _, given = (part.strip() for part in text.partition("="))
        if not given.strip(", "):
            raise InputError(f"{text!r} gives no value; write it as {'KEY=A,B' if several else 'KEY=VALUE'}")
        if (path := _path(key)) in typed:
            raise InputError(f"{key} is given twice")
        typed.add(path)
        known = own.get(path, (key, ()))[1]
        named = known if isinstance(known, Mapping) else {}
        words = [word.strip() for word in given.split(",") if word.strip()] if several else [given]
        if path in [(section,) for section in SECTIONS] and (strange := set(names_in(given, named)) - set(named)):
            raise InputError(f"{unknown(f'set of {key}', min(strange), named)}, or sweep one field, as {key}.KEY")
        own[path] = key, {word: named.get(word, word) for word in words} if named else words
    return dict(own.values())


def sweep_points(scenario: Scenario) -> list[SweepPoint]:
    """The last key varies fastest. A scenario with no sweep is its own one point."""
    axes = {key: named_values(values) for key, values in scenario.sweep.items()}
    if (count := math.prod(map(len, axes.values()))) > MAX_POINTS:
        raise InputError(f"the sweep's {count:,} combinations are past the limit of {MAX_POINTS}")
    for key in axes:
        _check_effect(scenario, key)
    points = []
    for names in itertools.product(*axes.values()):
        chosen = dict(zip(axes, names, strict=True))
        try:
            own = _applied(scenario, {_path(key): axes[key][name] for key, name in chosen.items()})
        except InputError as error:
            raise InputError(f"with {label(chosen)}: {error}") from None
        points.append(SweepPoint({key: name for key, name in chosen.items() if len(axes[key]) > 1}, own))
    return points


def label(values: Mapping[str, str]) -> str:
    return ", ".join(f"{key}={name}" for key, name in values.items())


def _path(key: str) -> tuple[str, ...]:
    first, *rest = key.split(".")
    if (word := first.lower().replace("-", "_")) not in _SHORT:
        raise unknown("key", first, sorted(_SHORT))
    return (*_SHORT[word].split("."), *rest)


def _check_effect(scenario: Scenario, key: str) -> None:
    """What an arm sets for itself prevails, so a sweep of it may change nothing."""
    section, name = (*_path(key), "")[:2]

    def own_part(arm: Arm) -> BaseModel:
        return arm if section == "jobs" else getattr(arm, section)

    inherited = section in ("settings", "equipment") or (section == "jobs" and name in Arm.model_fields)
    if inherited and all(name in own_part(arm).model_fields_set for arm in scenario.arms.values()):
        raise InputError(f"every arm sets its own {name}, so yours would do nothing; give it as arms.ARM.{key}")


def _applied(scenario: Scenario, values: Mapping[tuple[str, ...], Any]) -> Scenario:
    if not values:
        return scenario
    document = scenario.model_dump(exclude_unset=True, exclude={"sweep"})
    document["arms"] = {name: arm.model_dump(exclude_unset=True) for name, arm in scenario.arms.items()}
    for path in sorted(values.keys() - {("steps",)}, key=len):  # A whole list comes before a field in it.
        if path[0] == "prices" and path[1:] and not isinstance(document.get("prices"), dict):
            document["prices"] = load_prices(document.get("prices", scenario.prices)).model_dump()
        for parent, key in _places(document, _in_arm(path, scenario) if path[0] == "arms" else path):
            parent[key] = copy.deepcopy(values[path])
    try:
        varied = Scenario.model_validate(document)
        if ("steps",) not in values:
            return varied
        return vary(varied, steps=Scenario.model_validate(document | {"steps": values["steps",]}).steps)
    except ValidationError as error:
        raise InputError(explain(error)) from None


def _in_arm(path: tuple[str, ...], scenario: Scenario) -> tuple[str, ...]:
    """An arm's key may be short too."""
    if len(path) < 3:
        raise InputError("name an arm and one of its keys, as arms.ARM.KEY")
    if path[1] not in scenario.arms:
        raise unknown("arm", path[1], scenario.arms)
    return path if path[2] in Arm.model_fields else (*path[:2], *_path(".".join(path[2:])))


def _places(node: Any, path: Sequence[str]) -> Iterator[tuple[dict[str, Any], str]]:
    """Where the path leads. In a list it leads to the entry that it names or numbers, from 1, or else to all."""
    if isinstance(node, list | tuple) and node:
        named = [
            entry
            for i, entry in enumerate(node, 1)
            if isinstance(entry, dict) and path[0] in (entry.get("name"), str(i))
        ]
        for entry in named if named and path[1:] else node:
            yield from _places(entry, path[1:] if named and path[1:] else path)
    elif not isinstance(node, dict):
        raise InputError(f"the scenario has nothing in which to set {'.'.join(path)}")
    elif path[1:]:
        yield from _places(node.setdefault(path[0], [] if path[0] in SECTIONS else {}), path[1:])
    else:
        yield node, path[0]
