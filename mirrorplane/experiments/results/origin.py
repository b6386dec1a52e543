"""How an experiment was run, so that someone who has only its report can run it again."""

import os
import platform
import shlex
import subprocess
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from mirrorplane.experiments.costs import PRICE_LISTS, Parts, Prices, load_prices
from mirrorplane.experiments.scenarios.arm_fabric import arm_fabric, link_mbps
from mirrorplane.experiments.scenarios.scenario import DECISIONS, Scenario
from mirrorplane.experiments.scenarios.trial import Trial
from netmodel.fabric.builtin import KINDS
from netmodel.formats.documents import read_text
from netmodel.formats.fabric_file import load_fabric
from netmodel.formats.names import names_fabric_file, names_file

_PACKAGES = ("mirrorplane", "torch", "mininet", "os-ken", "numpy", "scipy", "networkx")
_LARGEST_BYTES = 2**20
_CHECKOUT = Path(__file__).parents[3]


@dataclass(frozen=True)
class FabricSummary:
    name: str
    hosts: int
    racks: int
    switches: int
    link_mbps: float
    switch_ports: int
    ocs_ports: int
    file: str | None = None
    """The text of its file, in results that have no `files`."""

    @property
    def parts(self) -> Parts:
        return Parts(self.switch_ports, self.ocs_ports)


@cache
def _versions() -> dict[str, str]:
    found = {"python": platform.python_version(), "linux": platform.release()}
    found |= {package: version(package) for package in _PACKAGES}
    if (_CHECKOUT / ".git").exists():
        found["commit"] = subprocess.getoutput(f"git -C {shlex.quote(str(_CHECKOUT))} describe --always --dirty 2>&-")
    return found


@dataclass
class Origin:
    """Its fields are keys of `results.json`. A file from an earlier release lacks all but the first two."""

    versions: dict[str, str] = field(default_factory=lambda: dict(_versions()))
    cores: int | None = os.cpu_count()
    command: str | None = None
    started: str | None = None
    prices: Prices | None = None
    fabrics: dict[str, FabricSummary] = field(default_factory=dict)
    arm_settings: dict[str, dict[str, Any]] = field(default_factory=dict)
    """These two are by arm. The settings are all that were in force, the equipment's included."""
    files: dict[str, str | None] = field(default_factory=dict)
    """Those that the scenario names, by path, each with its text if a page can show that."""
    repriced: bool = False
    """Whether `prices` are others than those with which it was run."""

    def cost(self, arm: str) -> float | None:
        return self.prices.cost(self.fabrics[arm].parts) if self.prices and arm in self.fabrics else None


def origin_of(scenario: Scenario, trials: Iterable[Trial], command: str | None) -> Origin:
    origin = Origin(command=command, started=datetime.now(UTC).isoformat(timespec="seconds"))
    origin.prices, common = load_prices(scenario.prices), load_fabric(scenario.fabric)
    for arm, trial in {trial.arm: trial for trial in trials}.items():
        name, fabric = arm_fabric(scenario, common, arm)
        sizes = len(fabric.hosts), len(fabric.tors), len(fabric.switches)
        origin.fabrics[arm] = FabricSummary(name, *sizes, link_mbps(fabric), *Parts.of(fabric))
        equipment = scenario.equipment_of(arm).model_dump(mode="json")
        origin.arm_settings[arm] = trial.settings.model_dump(mode="json", include=set(DECISIONS)) | {
            f"equipment.{key}": value for key, value in equipment.items()
        }
    origin.files = {str(path): _text(path) for path in _named_files(scenario)}
    return origin


def _named_files(scenario: Scenario) -> Iterator[Path]:
    fabrics = [scenario.fabric, *(arm.fabric for arm in scenario.arms.values() if arm.fabric not in (None, *KINDS))]
    names = [name for name in fabrics if name and names_fabric_file(name)]
    names += [job.workload for job in scenario.jobs if job.workload]
    if isinstance(scenario.prices, str) and scenario.prices.lower() not in PRICE_LISTS:
        names.append(scenario.prices)
    for arm in scenario.arms:
        names += [value for value in map(str, scenario.settings_of(arm).values()) if names_file(value)]
    for name in map(str, names):
        # A rate may follow the path, or a name in the file.
        paths = [Path(text) for text in (name, name.rpartition("@")[0], name.rpartition(":")[0]) if text]
        yield from [path for path in paths if path.exists()][:1]


def _text(path: Path) -> str | None:
    if not path.is_file() or path.stat().st_size > _LARGEST_BYTES or path.suffix in (".gz", ".safetensors"):
        return None
    return read_text(path)
