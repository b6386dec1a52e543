"""Finding a scenario by name or path, and varying it as a command line does."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from pydantic import ValidationError, model_validator

from agents.catalogue import setting_for
from mirrorplane.experiments.costs import PRICE_LISTS, load_prices
from mirrorplane.experiments.scenarios.scenario import Arm, Scenario, named_values, names_in
from mirrorplane.experiments.scenarios.trial import draw_trial
from netmodel.errors import InputError, explain, unknown
from netmodel.fabric.builtin import KINDS, builtin
from netmodel.formats.documents import DocumentError, read_document
from netmodel.formats.fabric_file import load_fabric
from netmodel.formats.names import names_fabric_file, names_file

BUILT_IN = {path.stem: path for path in sorted(Path(__file__).with_name("built_in").glob("*.yaml"))}


def load_scenario(name: str | Path) -> Scenario:
    """A built-in scenario, or the one in a file. Paths in a file are relative to its folder."""
    path = BUILT_IN.get(str(name).lower(), Path(name))
    if not path.suffix and not path.is_file():
        raise InputError(f"{unknown('scenario', str(name), BUILT_IN)}, or give a YAML file")

    class InFile(Scenario):
        @model_validator(mode="after")
        def _fits_its_fabric(self) -> Self:  # Checked here, a wrong name is reported with its line.
            _check(_anchored(self, path))
            return self

    return _anchored(read_document(path, InFile), path)


def _anchored(scenario: Scenario, path: Path) -> Scenario:
    document = scenario.model_dump(exclude_unset=True)
    document["name"] = scenario.name or path.stem
    for part in (document, *document.get("arms", {}).values()):
        part |= {key: _located(key, part[key], path.parent) for key in ("fabric", "prices") if key in part}
    for key, values in scenario.sweep.items():
        located = {name: _located(key, value, path.parent) for name, value in named_values(values).items()}
        if located != named_values(values):
            document["sweep"][key] = located
    for job in document.get("jobs", ()):
        job |= {key: str(path.parent / job[key]) for key in ("data", "workload") if job.get(key)}
    for part in (document, *document.get("arms", {}).values()):
        for key, value in part.get("settings", {}).items():
            if names_file(str(value)):
                part["settings"][key] = str(path.parent / value)
    return Scenario.model_validate(document)


def _located(key: str, value: Any, folder: Path) -> Any:
    """The value or, where it names a file of a fabric, of prices or of a model, that file's path."""
    if not isinstance(value, str):
        return value
    key, name = key.rpartition(".")[2], value.strip().lower()
    if key == "fabric":
        in_file = name not in KINDS and names_fabric_file(value)
    else:
        in_file = name not in PRICE_LISTS if key == "prices" else key in ("router", "planner") and names_file(value)
    return str(folder / value) if in_file else value


def _check(scenario: Scenario) -> None:
    try:
        fabric = load_fabric(scenario.fabric)
    except InputError as error:
        raise DocumentError(("fabric",), str(error)) from None
    try:
        load_prices(scenario.prices)
    except InputError as error:
        raise DocumentError(("prices",), str(error)) from None
    for arm in scenario.arms:
        draw_trial(scenario, fabric, arm, scenario.seed, rehearsal=True)


def vary(
    scenario: Scenario,
    arms: str | Sequence[str] | None = None,
    steps: int | None = None,
    data: Path | None = None,
    settings: Mapping[str, Any] | None = None,
    **fields: Any,
) -> Scenario:
    """The scenario with these changes. None leaves a thing as it is, and an arm's own settings prevail."""
    document = scenario.model_dump(exclude_unset=True) | {k: v for k, v in fields.items() if v is not None}
    if "sweep" in document and fields.get("sweep") is None:
        fixed = {key: [value] for key, value in (fields | {"steps": steps}).items() if value is not None}
        document["sweep"] |= {key: fixed[key] for key in fixed if key in document["sweep"] or key == "steps"}
    if str(document.get("prices", scenario.prices)).lower() not in PRICE_LISTS and not isinstance(
        document["prices"], dict
    ):
        document["prices"] = load_prices(document["prices"])  # They then travel with the scenario, as in its report.
    arms = names_in(arms, scenario.arms) if isinstance(arms, str) else arms
    chosen = scenario.arms if arms is None else dict(_arm(scenario, name) for name in arms)
    if not chosen:
        raise InputError(f"no arm is given; choose from {', '.join(scenario.arms)}")
    document["arms"] = {name: arm.model_dump(exclude_unset=True) for name, arm in chosen.items()}
    for key in settings or ():
        if all(key in arm.settings.model_fields_set for arm in chosen.values()):
            raise InputError(f"every arm sets its own {key}, so yours would do nothing; choose among them with --arms")
    document["settings"] = document.get("settings", {}) | dict(settings or {})
    if scenario.baseline not in chosen:
        document.pop("baseline", None)
    if data is not None:
        training = [job for job in document.get("jobs", ()) if job.get("kind") == "dml"]
        if not training:
            raise InputError(f"the scenario {scenario.name} has no dml job to read {data}")
        for job in training:
            job["data"] = str(data)
    if steps is not None:
        _set_steps(document, steps, shorter=steps < scenario.steps)
    try:
        return Scenario.model_validate(document)
    except ValidationError as error:
        raise InputError(explain(error)) from None


def _arm(scenario: Scenario, name: str) -> tuple[str, Arm]:
    """The scenario's arm of that name, or else one for the planner, router or fabric of that name."""
    for known in (name, *(own for own in scenario.arms if own.lower() == name.lower())):
        if known in scenario.arms:
            return known, scenario.arms[known]
    if key := setting_for(name):
        return name, Arm.model_validate({"settings": {key: name}})
    if name.lower() in KINDS or builtin(name):
        return name, Arm(fabric=name)
    raise InputError(f"{unknown('arm', name, scenario.arms)}, or name any planner, router or built-in fabric")


def _set_steps(document: dict[str, Any], steps: int, shorter: bool) -> None:
    document["steps"] = steps
    for part in (*document.get("jobs", ()), *document["arms"].values()):
        part.pop("steps", None)
    # In a shorter run, what waits for a step must still begin early enough to be measured.
    latest = max(1, min(max(5, steps // 6), steps // 2))
    for section in ("jobs", "traffic", "faults"):
        for entry in document.get(section, ()):
            if shorter and entry.get("after_step"):
                entry["after_step"] = min(entry["after_step"], latest)
