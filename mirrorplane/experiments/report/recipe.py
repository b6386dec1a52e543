"""The files from which a reader of the page can run the experiment again."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from mirrorplane.experiments.results.experiment import Results
from mirrorplane.experiments.scenarios.scenario import Scenario

SCENARIO, NEW_PRICES = "scenario.yaml", "new-prices.yaml"


class NeededFiles(NamedTuple):
    files: dict[str, str]
    """The text of each, by the name to save it under. The scenario is the first."""
    missing: list[str]
    """Files that are needed too, but are too large for a page, or are not text."""


def recipe(scenario: Scenario, experiments: Iterable[Results]) -> NeededFiles:
    texts: dict[str, str | None] = {}
    new_prices = None
    for results in experiments:
        origin = results.origin
        texts |= {fabric.name: fabric.file for fabric in origin.fabrics.values() if fabric.file and not origin.files}
        texts |= origin.files
        new_prices = origin.prices if origin.repriced else None
    names: dict[str, str] = {}
    for path in texts:
        name = Path(path).name
        names[path] = f"{len(names)}-{name}" if name in (SCENARIO, NEW_PRICES, *names.values()) else name
    files = {SCENARIO: _as_yaml(_renamed(scenario.model_dump(mode="json", exclude_unset=True), names))}
    files |= {names[path]: text for path, text in texts.items() if text is not None}
    if new_prices:
        files[NEW_PRICES] = _as_yaml(new_prices.model_dump(mode="json", exclude_none=True))
    return NeededFiles(files, [names[path] for path, text in texts.items() if text is None])


def _renamed(value: Any, names: Mapping[str, str]) -> Any:
    """With each file's name in place of its path, which may be followed by a rate or by a name in the file."""
    if isinstance(value, dict):
        return {key: _renamed(part, names) for key, part in value.items()}
    if isinstance(value, list):
        return [_renamed(part, names) for part in value]
    for path, name in names.items() if isinstance(value, str) else ():
        if value == path or value.startswith((f"{path}@", f"{path}:")):
            return name + value.removeprefix(path)
    return value


def _as_yaml(document: dict[str, Any]) -> str:
    return yaml.safe_dump(document, sort_keys=False, default_flow_style=None, allow_unicode=True)
