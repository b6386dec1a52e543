"""How an experiment was run, so that someone who has only its report can run it again."""

import os
import platform
import shlex
import subprocess
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from mirrorplane.experiments.arm_fabric import arm_fabric, link_mbps
from mirrorplane.experiments.costs import Parts, Prices, load_prices
from mirrorplane.experiments.scenario import DECISIONS, Scenario
from mirrorplane.experiments.trial import Trial
from netmodel.fabric.builtin import builtin
from netmodel.formats.fabric_file import load_fabric

_PACKAGES = ("mirrorplane", "torch", "mininet", "os-ken", "numpy", "scipy", "networkx")
_CHECKOUT = Path(__file__).parents[2]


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
    """The text of the file that describes it, unless it is built in."""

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

    def cost(self, arm: str) -> float | None:
        return self.prices.cost(self.fabrics[arm].parts) if self.prices and arm in self.fabrics else None


def origin_of(scenario: Scenario, trials: Iterable[Trial], command: str | None) -> Origin:
    origin = Origin(command=command, started=datetime.now(UTC).isoformat(timespec="seconds"))
    origin.prices, common = load_prices(scenario.prices), load_fabric(scenario.fabric)
    for arm, trial in {trial.arm: trial for trial in trials}.items():
        name, fabric = arm_fabric(scenario, common, arm)
        text = Path(name).read_text("utf-8-sig", "replace") if not builtin(name) and Path(name).is_file() else None
        sizes = len(fabric.hosts), len(fabric.tors), len(fabric.switches)
        origin.fabrics[arm] = FabricSummary(name, *sizes, link_mbps(fabric), *Parts.of(fabric), text)
        equipment = scenario.equipment_of(arm).model_dump(mode="json")
        origin.arm_settings[arm] = trial.settings.model_dump(mode="json", include=set(DECISIONS)) | {
            f"equipment.{key}": value for key, value in equipment.items()
        }
    return origin
