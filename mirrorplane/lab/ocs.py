"""The lab's OCS from the outside: its true state, and its faults."""

from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

from mirrorplane.lab.driver import Driver
from netmodel.fabric.model import Circuit, Fabric
from ocs_emulator.faults import Fault
from topo.optics import circuits_in


class Ocs:
    def __init__(self, driver: Driver, fabric: Fabric) -> None:
        self._driver, self._fabric = driver, fabric

    def cross_connects(self) -> dict[int, int]:
        """Where light really passes, from ingress to egress, whatever the switch reports."""
        return dict(self._driver.call("ocs_lit")) if self._fabric.uplinks else {}

    def circuits(self) -> frozenset[Circuit]:
        return circuits_in(self._fabric, self.cross_connects())

    def set_circuits(self, circuits: Iterable[Circuit]) -> None:
        """Replace the circuits without telling the controller. Returns when they are lit."""
        self._driver.call("ocs_set_circuits", circuits=list(circuits))

    def inject(self, fault: Fault) -> None:
        self._driver.call("ocs_inject", fault=_plain(fault))

    def heal(self, fault: Fault | None = None) -> None:
        """End one fault, or all."""
        self._driver.call("ocs_heal", fault=fault and _plain(fault))

    def stop(self) -> None:
        """Close the SCPI socket. The mirrors stay as they are."""
        self._driver.call("ocs_serve", up=False)

    def start(self) -> None:
        self._driver.call("ocs_serve", up=True)

    def drop_clients(self) -> None:
        self._driver.call("ocs_drop_clients")


def _plain(fault: Fault) -> dict[str, Any]:
    return {"kind": type(fault).__name__, **asdict(fault)}
