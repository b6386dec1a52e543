"""The rates as the collector has them, or nothing at all when what it has cannot be trusted."""

import math

from controller.status import Status
from controller.telemetry.pace import STALE_S
from controller.telemetry.sflow_client import Reading, SflowClient, SflowError
from netmodel.control.health import STARTING
from netmodel.control.part import listed
from netmodel.fabric.model import Fabric, Port
from netmodel.traffic.tracker import Rates
from runtime.settings import Address, Settings
from runtime.tls import authority

_MOST_LOST = 0.9
_COUNTERS_S = 0.35  # Between readings of the ports' counters.


def sflow_client(fabric: Fabric, settings: Settings) -> SflowClient:
    switch = {switch.name: switch for switch in fabric.switches}
    interfaces = {
        (identity.agent, str(identity.ifindex(port.number))): (switch[port.node].dpid, port.number)
        for port in (*fabric.trunks, *(host.port for host in fabric.hosts if not host.learned))
        if (identity := switch[port.node].sflow)
    }
    address = Address.parse(settings.collector)
    return SflowClient(
        address.dialled,
        settings.token,
        host_ports={host.ip: (switch[host.switch].dpid, host.port.number) for host in fabric.hosts},
        interfaces=interfaces,
        link_mbps=min((fabric.rate_mbps[port] for port in fabric.trunks), default=math.inf),
        authority=settings.needs_tls("collector", address) and authority(settings),
    )


def _silence(reading: Reading) -> str:
    return f"no sFlow for over {reading.stale_s:.2g} s" if reading.age_s < math.inf else "no sFlow has come yet"


class Telemetry:
    def __init__(self, fabric: Fabric, settings: Settings, status: Status) -> None:
        self.client = sflow_client(fabric, settings)
        self._fabric = fabric
        self._counted: tuple[float, dict[Port, float]] = (-math.inf, {})
        self._status = status
        status.report("collector", STARTING)

    def measure(self, now_s: float) -> Rates | None:
        try:
            reading = self.client.read()
            counted_mbps = self._port_rates(now_s) if reading.flows else {}
        except SflowError as error:
            self._status.report("collector", str(error))
            return None
        if reading.age_s > reading.stale_s or not reading.warm:
            silent = reading.age_s > reading.stale_s
            self._status.report("collector", _silence(reading) if silent else STARTING)
            return None
        if reading.lost > _MOST_LOST:
            self._status.report("collector", "over nine tenths of sFlow is lost on its way, so no rate is trusted")
            return None
        heard = reading.reporting
        unheard = tuple(s.name for s in self._fabric.switches if heard is not None and s.dpid not in heard)
        faults = [f"no sFlow from {listed(unheard)}, whose traffic is not known"] * bool(unheard)
        faults += ["at its limit of flows, so small ones are missed"] * reading.truncated
        self._status.report("collector", "; ".join(faults) or None)
        return Rates(tuple(reading.flows), counted_mbps, unheard, reading.slowness)

    def _port_rates(self, now_s: float) -> dict[Port, float]:
        if now_s >= self._counted[0] + _COUNTERS_S:
            names = {switch.dpid: switch.name for switch in self._fabric.switches}
            rates = self.client.port_rates(STALE_S).items()
            self._counted = now_s, {Port(names[dpid], port): mbps for (dpid, port), mbps in rates if dpid in names}
        return self._counted[1]
