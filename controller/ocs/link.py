"""The core's actions on one OCS, and what it reports as observations."""

import threading
from collections.abc import Callable
from contextlib import suppress

from controller.ocs.driver import OcsDriver, OcsError
from netmodel.control.actions import MoveMirrors
from netmodel.control.observations import OcsRead
from netmodel.control.optics.patch import Patch
from netmodel.fabric.circuits import cross_connects
from netmodel.fabric.model import Fabric


def read_patch(driver: OcsDriver, fabric: Fabric, name: str, check_size: bool) -> Patch:
    """Egress numbers follow on from the ingress ones, so with another count of those they would mean other ports."""
    ocs, uplinks = fabric.ocs[name], fabric.uplinks_on(name)
    if check_size and (size := driver.size()):
        if size[0] != ocs.ingresses:
            raise OcsError(f"the OCS has {size[0]} ingress ports, and fabric {fabric.name} expects {ocs.ingresses}")
        if (last := max(uplink.egress for uplink in uplinks)) > sum(size):
            raise OcsError(f"the OCS has {size[1]} egress ports, and fabric {fabric.name} uses port {last}")
    return Patch.of(uplinks, driver.connections(), driver.unusable_ports())


class OcsLink:
    def __init__(self, fabric: Fabric, name: str, driver: OcsDriver, tell: Callable[[OcsRead], None]) -> None:
        self.driver = driver
        self._fabric, self._name, self._tell = fabric, name, tell
        self._known = False
        self._lock = threading.Lock()  # So that no reading reaches the core after a change that it came before.

    def poll(self) -> None:
        with self._lock:
            try:
                self._tell(OcsRead(self._name, self._read()))
            except Exception as error:  # A plug-in may raise anything.
                self._tell(OcsRead(self._name, None, _reason(error)))

    def move(self, move: MoveMirrors) -> None:
        uplink, uplinks = self._fabric.uplink, self._fabric.uplinks_on(self._name)
        wanted = cross_connects(self._fabric, move.circuits)
        with self._lock:
            patch, fault = None, None
            try:
                ours = Patch.of(uplinks, self.driver.connections(), ()).connections
                moving = {(uplink[a].ingress, uplink[b].egress) for a, b in ours.items() if {a, b} & move.ports}
                self.driver.change(dict(sorted(moving - wanted.items())), wanted)
                patch = self._read()
            except Exception as error:
                fault = _reason(error)
                with suppress(Exception):  # It may only have refused.
                    patch = self._read()
            self._tell(OcsRead(self._name, patch, fault, move.request))

    def _read(self) -> Patch:
        """Another switch may answer at the address after a break, so its size is checked again then."""
        known, self._known = self._known, False
        patch = read_patch(self.driver, self._fabric, self._name, check_size=not known)
        self._known = True
        return patch


def _reason(error: Exception) -> str:
    return str(error) if isinstance(error, OcsError) else f"the driver failed: {error!r:.200}"
