"""The emulated optical switches, connected to the testbed's fibres, with their sockets on the machine's network."""

from collections.abc import Iterable, Mapping

from netmodel.control.optics.patch import Patch
from netmodel.errors import InputError, unknown
from netmodel.fabric.circuits import cross_connects
from netmodel.fabric.model import Circuit, Fabric, Port
from ocs_emulator.restconf import RestconfServer
from ocs_emulator.server import Server
from ocs_emulator.switch import OpticalSwitch
from runtime.settings import OcsAddress, Settings
from topo.optics.fibres import VethFibres
from topo.options import Options
from topo.system.devices import Devices
from topo.system.isolation import NetworkNamespace


def circuits_in(fabric: Fabric, connections: Mapping[str, Mapping[int, int]]) -> frozenset[Circuit]:
    """The pairs of uplinks that are joined both ways, given each OCS's connections."""
    return Patch.joined([Patch.of(fabric.uplinks_on(ocs), own, ()) for ocs, own in connections.items()]).circuits


def served_at(fabric: Fabric, settings: Settings, options: Options) -> dict[str, OcsAddress]:
    addresses = settings.ocs_addresses(fabric.ocs)
    for where in addresses.values():
        if where.driver not in ("scpi", "restconf"):
            raise InputError(f"the testbed's optical switches speak scpi or restconf, not {where.driver}")
    return {name: where._replace(driver="restconf") if options.restconf else where for name, where in addresses.items()}


class TestbedOptics:
    def __init__(
        self, fabric: Fabric, devices: Devices, settings: Settings, options: Options, machine: NetworkNamespace
    ) -> None:
        self._fabric, self._machine = fabric, machine
        self._fibres = {name: VethFibres(fabric.uplinks_on(name), devices) for name in fabric.ocs}
        self._switches = {
            name: OpticalSwitch(ocs.ingresses, self._fibres[name], 0, ocs.egresses) for name, ocs in fabric.ocs.items()
        }
        self._servers = {
            name: RestconfServer(self._switches[name], address, settings.ocs_login)
            if driver == "restconf"
            else Server(self._switches[name], address)
            for name, (driver, address, _) in served_at(fabric, settings, options).items()
        }
        self.set_circuits(fabric.circuits)
        for switch in self._switches.values():
            switch.switching_s = options.switching_s
        self.serve(True)

    def switches(self, name: str | None = None) -> list[OpticalSwitch]:
        return [server.switch for server in self.servers(name)]

    def servers(self, name: str | None = None) -> list[Server]:
        """That of one OCS, or all."""
        if name is not None and name not in self._servers:
            raise unknown("optical switch", name, self._servers)
        return [server for own, server in self._servers.items() if name in (None, own)]

    def serve(self, up: bool, name: str | None = None) -> None:
        with self._machine.entered():
            for server in self.servers(name):
                (server.start if up else server.stop)()

    def lit(self) -> dict[str, dict[int, int]]:
        return {name: switch.lit() for name, switch in self._switches.items()}

    def circuits(self) -> frozenset[Circuit]:
        """Those through which light really passes."""
        return circuits_in(self._fabric, self.lit())

    def ordered(self) -> frozenset[Circuit]:
        """Those that the switches have been told to make."""
        return circuits_in(self._fabric, {name: switch.connections() for name, switch in self._switches.items()})

    def set_circuits(self, circuits: Iterable[Circuit]) -> None:
        """Replace the fabric's circuits, as someone at the switches' front panels would."""
        circuits = list(circuits)
        for name, switch in self._switches.items():
            ours = [uplink.ingress for uplink in self._fabric.uplinks_on(name)]
            switch.change(remove=ours, add=cross_connects(self._fabric, circuits, name), wait=False)
        for switch in self._switches.values():
            switch.settle()

    def set_unplugged(self, uplinks: frozenset[Port]) -> None:
        for fibres in self._fibres.values():
            fibres.set_unplugged(uplinks)
