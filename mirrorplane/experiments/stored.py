"""Reading a `results.json` of this or an earlier release. Figures are worked out again from its runs."""

import json
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from mirrorplane.experiments.costs import load_prices
from mirrorplane.experiments.folder import check_unused, write_files
from mirrorplane.experiments.record import Record
from mirrorplane.experiments.results.experiment import FORMAT, Results
from mirrorplane.experiments.results.origin import Origin
from mirrorplane.experiments.results.sweep import PointResults, SweepResults
from mirrorplane.experiments.scenarios.scenario import DECISIONS, Arm, Scenario
from netmodel.errors import InputError, explain


def redraw(path: Path, out: Path | None = None, prices: str | None = None) -> Results | SweepResults:
    """Write the report and the tables again, beside `results.json` or into `out`. That file itself never changes."""
    results = read_results(path)
    assert results.folder
    if prices:
        _reprice(results, prices)
    if elsewhere := bool(out and out.resolve() != results.folder.resolve()):
        results.folder = out or results.folder
        check_unused(results.folder)
    try:
        write_files(results, results.folder, with_json=elsewhere)
    except OSError as error:
        raise InputError(f"{results.folder}: {error.strerror}; give another folder with --out") from None
    return results


def _reprice(results: Results | SweepResults, name: str) -> None:
    experiments = [point.results for point in results.points] if isinstance(results, SweepResults) else [results]
    if not experiments[0].compares_fabrics or any(key.startswith("prices") for key in results.scenario.sweep):
        raise InputError(
            "other prices need an experiment whose arms have fabrics of their own, with no sweep of prices"
        )
    prices = load_prices(name)
    for one in experiments:
        one.origin.prices, one.origin.repriced = prices, True
    results.warnings.append(f"Costs are by the price list {name}. The fabrics keep the sizes at which they were run.")


def read_results(path: str | Path) -> Results | SweepResults:
    """From the file, or the folder that holds it. Nothing else that the experiment used need be there."""
    path = Path(path, "results.json") if Path(path).is_dir() else Path(path)
    try:
        document = json.loads(path.read_bytes())
        if document["format"] > FORMAT:
            raise InputError(
                f"this release reads formats up to {FORMAT}, not {document['format']}; upgrade Mirrorplane"
            )
        results = _sweep(document) if "points" in document else _experiment(document)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except ValidationError as error:
        raise InputError(f"{path}: {explain(error)}") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not valid JSON: {error}") from None
    except (KeyError, TypeError, AttributeError):
        raise InputError(f"{path}: not the results of `mirrorplane experiment`") from None
    if not results.records:
        raise InputError(f"{path}: it holds no finished run")
    results.folder, results.error = path.parent, document.get("error")
    return results


def _sweep(document: dict[str, Any]) -> SweepResults:
    points = [PointResults(dict(point["values"]), _experiment(point)) for point in document["points"]]
    return SweepResults(Scenario.model_validate(document["scenario"]), points)


def _experiment(document: dict[str, Any]) -> Results:
    scenario = Scenario.model_validate(document.get("scenario") or _scenario(document))
    origin = TypeAdapter(Origin).validate_python({"versions": {}, "cores": None} | document)
    if not origin.arm_settings:
        origin.arm_settings = {arm: scenario.settings_of(arm) for arm in scenario.arms}
    runs = [run for arm in document["arms"].values() for run in arm["runs"]]
    results = Results(scenario, document["simulated"], TypeAdapter(list[Record]).validate_python(runs), origin=origin)
    results.stopped_short = not document.get("complete", True)
    return results


def _scenario(document: dict[str, Any]) -> dict[str, Any]:
    """Earlier files keep the scenario in pieces, and only its arms that ran."""
    stored = document["settings"]
    arms = {name: {k: v for k, v in arm.items() if k in Arm.model_fields} for name, arm in document["arms"].items()}
    scenario = {key: value for key, value in stored.items() if key in Scenario.model_fields and value is not None}
    scenario["settings"] = {key: value for key, value in stored.items() if key in DECISIONS}
    return scenario | {"arms": arms | {document["baseline"]: arms.get(document["baseline"], {})}}
