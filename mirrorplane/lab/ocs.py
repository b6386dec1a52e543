"""The lab's optical switches from the outside: their true state, and their faults. `name` chooses one."""

from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

from mirrorplane.lab.driver import Driver
from netmodel.errors import unknown
from netmodel.fabric.model import Circuit, Fabric
from ocs_emulator.faults import Fault
from topo.optics.emulated import circuits_in


class Ocs:
    def __init__(self, driver: Driver, fabric: Fabric) -> None:
        self._driver, self._fabric = driver, fabric

    def cross_connects(self, name: str | None = None) -> dict[int, int]:
        """Where light really passes, from ingress to egress, whatever the switch reports. Unset: the first one's."""
        if name is not None and name not in self._fabric.ocs:
            raise unknown("optical switch", name, self._fabric.ocs)
        return next((paths for own, paths in self._lit().items() if name in (None, own)), {})

    def circuits(self) -> frozenset[Circuit]:
        return circuits_in(self._fabric, self._lit())

    def set_circuits(self, circuits: Iterable[Circuit]) -> None:
        """Replace the circuits without telling the controller. Returns when they are lit."""
        self._driver.call("ocs_set_circuits", circuits=list(circuits))

    def inject(self, fault: Fault, name: str | None = None) -> None:
        """Unset: into the first."""
        self._driver.call("ocs_inject", fault=_plain(fault), name=name)

    def heal(self, fault: Fault | None = None, name: str | None = None) -> None:
        """End one fault, or all."""
        self._driver.call("ocs_heal", fault=fault and _plain(fault), name=name)

    def stop(self, name: str | None = None) -> None:
        """Close its socket, or all. The mirrors stay as they are."""
        self._driver.call("ocs_serve", up=False, name=name)

    def start(self, name: str | None = None) -> None:
        self._driver.call("ocs_serve", up=True, name=name)

    def drop_clients(self) -> None:
        self._driver.call("ocs_drop_clients")

    def _lit(self) -> dict[str, dict[int, int]]:
        lit = self._driver.call("ocs_lit") if self._fabric.uplinks else {}
        return {name: dict(paths) for name, paths in lit.items()}


def _plain(fault: Fault) -> dict[str, Any]:
    return {"kind": type(fault).__name__, **asdict(fault)}
