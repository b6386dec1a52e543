"""A testbed with no controller: its static routes, the process of its agents, and their status over HTTP."""

import json
import socket
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from netmodel.errors import InputError, unknown
from netmodel.fabric.model import Fabric
from netmodel.formats.hnsa import ETHERNET_MINIMUM, ETHERTYPE
from netmodel.routing.deployment import FABRIC_PORT, Deployment
from runtime.http_access import refusal
from runtime.settings import Address, Settings
from runtime.tls import server_context
from topo.errors import TestbedError
from topo.no_controller.static_routes import HOST_RULES, StaticRoutes
from topo.switches.openvswitch import FOLDER, OpenVSwitch
from topo.system.devices import Devices
from topo.system.isolation import NetworkNamespace
from topo.system.priority import raise_priority

_ALL_TYPES = 3
_SO_RCVBUFFORCE = 33


class SwitchAgents:
    def __init__(
        self,
        fabric: Fabric,
        settings: Settings,
        deployment: Deployment,
        devices: Devices,
        openvswitch: OpenVSwitch,
        machine: NetworkNamespace,
    ) -> None:
        self._fabric, self._deployment, self._devices, self._openvswitch = fabric, deployment, devices, openvswitch
        self._home, self._lock = NetworkNamespace(), threading.RLock()
        self._process: subprocess.Popen[str] | None = None
        interfaces: dict[str, dict[int, str]] = {
            s.name: {} for s in fabric.switches if deployment.runs_on(str(s.address))
        }
        for port, device in devices.port.items():
            interfaces.get(port.node, {})[port.number] = device
        interfaces |= {host: {FABRIC_PORT: outer} for host, (_, outer) in devices.beside.items()}
        self._bridges = {name: (str(FOLDER / f"{devices.bridge[name]}.mgmt"), own) for name, own in interfaces.items()}
        self._settings = settings
        openvswitch.cache_exact_flows()  # Or a flow could stay cached as going to an agent that has died.
        for switch in fabric.switches:
            self.configure(switch.name)
        for host in devices.beside:
            openvswitch.configure(host, (), HOST_RULES)
        self.set_running(None, True)
        address, tls = Address.parse(settings.http), server_context(settings, "http")
        with machine.entered():
            try:
                server = _StatusServer(address, self, settings.token)
            except OSError as error:
                raise InputError(f"the agents' status cannot be served at {address}: {error.strerror}") from None
        if tls:
            server.socket = tls.wrap_socket(server.socket, True, do_handshake_on_connect=False)
        threading.Thread(target=server.serve_forever, daemon=True).start()

    def configure(self, switch: str) -> None:
        routes = StaticRoutes(self._fabric.switches[self._fabric.index[switch]], self._deployment)
        self._openvswitch.configure(switch, routes.groups(), routes.rules())

    def has_agent(self, name: str) -> bool:
        return name in self._bridges

    def set_running(self, name: str | None, running: bool) -> None:
        """Stop or start the agent of one switch or host, or with None kill or start the process of them all."""
        with self._lock:
            if name is not None and name not in self._bridges:
                raise unknown("switch or host with an agent", name, self._bridges)
            if name is not None:
                self._ask(f"{'start' if running else 'stop'} {name}")
            elif not running and self._process:
                self._process.kill()
                self._process.wait()
            elif running and (not self._process or self._process.poll() is not None):
                self._start()

    def status(self) -> dict[str, Any]:
        return self._ask("status") or {
            "ready": False,
            "healthy": False,
            "degraded": {"agents": "their process is not running, so all switches are on their static routes"},
            "fabric": self._fabric.name,
            "router": self._deployment.router,
            "deployment": self._settings.deployment,
            "period_s": self._deployment.period_s,
            "rewiring": False,
            "counters": {},
            "agents": {name: {"state": "stopped"} for name in self._bridges},
        }

    def capture(self, seconds: float) -> dict[str, float]:
        """The Mbit/s of HNSAs that arrive at each port between switches, counted at Ethernet's least size."""
        ports, octets = {self._devices.port[port]: str(port) for port in self._fabric.trunks}, Counter[str]()
        with self._home.entered(), socket.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(_ALL_TYPES)) as tap:
            tap.setsockopt(socket.SOL_SOCKET, _SO_RCVBUFFORCE, 64 << 20)
            tap.settimeout(0.05)
            until_s = time.monotonic() + seconds
            while time.monotonic() < until_s:
                with suppress(TimeoutError):
                    frame, (device, ethertype, kind, *_) = tap.recvfrom(2048)
                    if ethertype == ETHERTYPE and kind != socket.PACKET_OUTGOING:
                        octets[device] += max(len(frame), ETHERNET_MINIMUM)
        return {port: octets[device] * 8e-6 / seconds for device, port in ports.items()}

    def _start(self) -> None:
        command = [sys.executable, "-B", "-P", "-m", "agents.protocol.process"]
        with self._home.entered():
            self._process = subprocess.Popen(
                ["env", "OMP_NUM_THREADS=1", *command],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
                start_new_session=True,
            )
        raise_priority(self._process.pid)  # It stands for the switches' own processors.
        settings = self._settings.model_dump(mode="json") | {"fabric": self._fabric.name}
        if (answer := self._ask(json.dumps({"settings": settings, "bridges": self._bridges}))) is None:
            raise TestbedError("the switches' agents did not start")
        if "error" in answer:
            raise InputError(answer["error"])

    def _ask(self, line: str) -> Any:
        """None if the process has ended."""
        with self._lock, suppress(OSError, ValueError):
            assert self._process and self._process.stdout
            print(line, file=self._process.stdin, flush=True)
            return json.loads(self._process.stdout.readline())
        return None


class _StatusServer(ThreadingHTTPServer):
    def __init__(self, address: Address, agents: SwitchAgents, token: str | None) -> None:
        self.address_family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
        self.agents, self.token = agents, token
        super().__init__(address, _StatusRequests)


class _StatusRequests(BaseHTTPRequestHandler):
    server: _StatusServer
    timeout = 30

    def do_GET(self) -> None:
        path = self.path.partition("?")[0]
        body: object
        if refused := refusal(self.command, self.client_address[0], dict(self.headers), self.server.token):
            status, body = refused.status, {"error": refused.reason}
        elif self.command == "GET" and path in ("/", "/api/status", "/api/journal"):
            status, body = 200, [] if path == "/api/journal" else self.server.agents.status()
        else:
            status, body = 404, {"error": "this testbed has no controller, and serves only /api/status"}
        text = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text)

    do_POST = do_DELETE = do_GET

    def log_message(self, *_: Any) -> None:
        """Quiet."""
