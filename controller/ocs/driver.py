"""The core's actions on the OCS, and what the OCS reports as observations."""

import threading
from collections.abc import Callable
from contextlib import suppress

from controller.ocs.client import OcsClient, OcsError
from netmodel.control.actions import MoveMirrors
from netmodel.control.observations import OcsRead
from netmodel.control.optics.patch import Patch
from netmodel.fabric.circuits import cross_connects
from netmodel.fabric.model import Fabric
from runtime.settings import Address


def read_patch(ocs: OcsClient, fabric: Fabric, check_size: bool) -> Patch:
    if check_size and (size := ocs.size()[0]) != fabric.ocs_size:
        raise OcsError(f"the OCS has {size} ingress ports, and fabric {fabric.name} expects {fabric.ocs_size}")
    return Patch.of(fabric, ocs.connections(), ocs.unusable_ports())


class OcsDriver:
    def __init__(self, fabric: Fabric, address: Address, tell: Callable[[OcsRead], None]) -> None:
        self.client = OcsClient(address)
        self._fabric, self._tell = fabric, tell
        self._known = False
        self._lock = threading.Lock()  # So that no reading reaches the core after a change that it came before.

    def poll(self) -> None:
        with self._lock:
            try:
                self._tell(OcsRead(self._read()))
            except OcsError as error:
                self._tell(OcsRead(None, str(error)))

    def move(self, move: MoveMirrors) -> None:
        uplinks = [self._fabric.uplink[port] for port in move.ports]
        numbers = {number for uplink in uplinks for number in (uplink.ingress, uplink.egress)}
        wanted = cross_connects(self._fabric, move.circuits)
        with self._lock:
            patch, fault = None, None
            try:
                ours = Patch.of(self._fabric, self.client.connections(), ()).connections
                self.client.change({i: e for i, e in ours.items() if {i, e} & numbers and wanted.get(i) != e}, wanted)
                patch = self._read()
            except OcsError as error:
                fault = str(error)
                with suppress(OcsError):  # It may only have refused.
                    patch = self._read()
            self._tell(OcsRead(patch, fault, move.request))

    def _read(self) -> Patch:
        """Another switch may answer at the address after a break, so its size is checked again then."""
        known, self._known = self._known, False
        patch = read_patch(self.client, self._fabric, check_size=not known)
        self._known = True
        return patch
