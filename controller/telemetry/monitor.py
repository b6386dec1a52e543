"""The traffic as the collector has it, or nothing at all when what it has cannot be trusted."""

from controller.status import Status
from controller.telemetry.sflow_client import STALE_S, SflowClient, SflowError
from netmodel.control.health import STARTING
from netmodel.control.part import listed
from netmodel.fabric.model import Fabric
from netmodel.fabric.topology import Topology
from netmodel.routing.routes import Routes
from netmodel.traffic.tracker import Tracker, Traffic
from runtime.settings import Address, Settings


def sflow_client(fabric: Fabric, settings: Settings) -> SflowClient:
    ports = {h.ip: (fabric.switches[fabric.index[h.switch]].dpid, h.port.number) for h in fabric.hosts}
    return SflowClient(Address.parse(settings.collector), settings.token, host_ports=ports)


class Telemetry:
    def __init__(self, fabric: Fabric, settings: Settings, status: Status) -> None:
        self.client = sflow_client(fabric, settings)
        self._fabric = fabric
        self._tracker = Tracker(fabric)
        self._status = status
        status.report("collector", STARTING)

    def measure(self, now_s: float, topology: Topology, routes: Routes) -> Traffic | None:
        try:
            reading = self.client.read()
        except SflowError as error:
            self._status.report("collector", str(error))
            return None
        if reading.age_s > STALE_S or not reading.warm:
            silent = reading.age_s > STALE_S
            self._status.report("collector", f"no sFlow for over {STALE_S:g} s" if silent else STARTING)
            return None
        heard = reading.reporting
        unheard = tuple(s.name for s in self._fabric.switches if heard is not None and s.dpid not in heard)
        faults = [f"no sFlow from {listed(unheard)}, whose traffic is not known"] * bool(unheard)
        faults += ["at its limit of flows, so small ones are missed"] * reading.truncated
        self._status.report("collector", "; ".join(faults) or None)
        return self._tracker.update(now_s, reading.flows, topology, routes, unheard)
