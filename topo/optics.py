"""The OCS emulator, connected to the testbed's fibres, with its SCPI socket on the machine's network."""

from collections.abc import Iterable, Mapping

from netmodel.fabric.circuits import cross_connects
from netmodel.fabric.model import Circuit, Fabric
from ocs_emulator.server import Server
from ocs_emulator.switch import OpticalSwitch
from runtime.settings import Address
from topo.devices import Devices
from topo.fibres import VethFibres
from topo.isolation import NetworkNamespace


def circuits_in(fabric: Fabric, connections: Mapping[int, int]) -> frozenset[Circuit]:
    """The pairs of uplinks that are joined both ways."""
    receiver = {uplink.egress: uplink for uplink in fabric.uplinks}
    return frozenset(
        Circuit.between(near.port, far.port)
        for near in fabric.uplinks
        if (far := receiver.get(connections.get(near.ingress, 0)))
        and far != near
        and connections.get(far.ingress) == near.egress
    )


class TestbedOptics:
    def __init__(
        self,
        fabric: Fabric,
        devices: Devices,
        switching_s: float,
        address: Address,
        machine: NetworkNamespace,
    ) -> None:
        self._fabric, self._machine = fabric, machine
        self.fibres = VethFibres(fabric, devices)
        self.switch = OpticalSwitch(fabric.ocs_size, self.fibres, switching_s)
        self.server = Server(self.switch, address)
        self.switch.switching_s = 0
        self.set_circuits(fabric.circuits)
        self.switch.switching_s = switching_s
        self.serve()

    def serve(self) -> None:
        with self._machine.entered():
            self.server.start()

    def circuits(self) -> frozenset[Circuit]:
        """Those through which light really passes."""
        return circuits_in(self._fabric, self.switch.lit())

    def set_circuits(self, circuits: Iterable[Circuit]) -> None:
        """Replace the fabric's circuits, as someone at the switch's front panel would."""
        ours = [uplink.ingress for uplink in self._fabric.uplinks]
        self.switch.change(remove=ours, add=cross_connects(self._fabric, circuits))
