"""What each link carries, from the port counters that the collector has. It is asked only while someone looks."""

import math
import threading
import time
from collections import defaultdict
from contextlib import suppress

from controller.driver import Controller
from controller.telemetry.monitor import sflow_client
from controller.telemetry.sflow_client import SflowClient, SflowError
from netmodel.fabric.model import Port

_FRESH_S = 0.9  # Switches report their counters once a second at best.


class Loads:
    def __init__(self) -> None:
        self._client: SflowClient | None = None  # Not the control loop's, which must never wait for us.
        self._rates_mbps: dict[tuple[int, int], float] = {}
        self._read_s = -math.inf
        self._lock = threading.Lock()

    def sent_mbps(self, controller: Controller) -> dict[Port, float]:
        """Hosts report no counters, so theirs is the sum of their heavy flows. A port left out is not measured."""
        traffic, fabric = controller.state.rerouting.traffic, controller.fabric
        if traffic is None:
            return {}
        with self._lock:
            if time.monotonic() > self._read_s + _FRESH_S:
                self._client, self._rates_mbps = self._client or sflow_client(fabric, controller.settings), {}
                with suppress(SflowError):  # The control loop meets the same fault, and reports it.
                    self._rates_mbps = self._client.port_rates()
                self._read_s = time.monotonic()
            rates_mbps = self._rates_mbps
        names = {switch.dpid: switch.name for switch in fabric.switches if switch.name not in traffic.silent}
        sent = defaultdict(float, {Port(names[d], port): mbps for (d, port), mbps in rates_mbps.items() if d in names})
        sent |= {host.nic: 0.0 for host in fabric.hosts if host.switch not in traffic.silent}
        for key, mbps in traffic.sent_mbps.items():
            sent[fabric.host[key.src].nic] += mbps
        for host in fabric.hosts:
            if sent.get(host.nic, 0.0) > host.rate_mbps:  # A sum of sampled rates can overshoot.
                sent[host.nic] = host.rate_mbps
        return dict(sent)
