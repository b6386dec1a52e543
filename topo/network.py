"""A running fabric, as a Mininet network, and the faults that can be given to it."""

import resource
import shlex
import subprocess
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from itertools import permutations
from typing import Any

from netmodel.errors import InputError, unknown
from netmodel.fabric.builtin import builtin
from netmodel.fabric.model import Circuit, Fabric, Port
from netmodel.routing.deployment import Deployment
from runtime.settings import Address, Settings
from topo.habits.mininet_objects import TestbedNet
from topo.no_controller.agents import SwitchAgents
from topo.optics.emulated import TestbedOptics
from topo.options import Options
from topo.switches.hardware_sflow import HardwareSflow
from topo.switches.openvswitch import OpenVSwitch, use_private_daemons
from topo.switches.relay import Relay
from topo.system import cabling, echo
from topo.system.devices import Devices
from topo.system.isolation import NetworkNamespace
from topo.system.programs import batch
from topo.system.route_keeper import RouteKeeper

_TAG_BYTES = 12  # Two MPLS labels and a VLAN tag.


class Testbed:
    """Make one inside `isolation.run_isolated` only, which is also what ends it."""

    def __init__(self, fabric: Fabric, settings: Settings, options: Options, machine: NetworkNamespace) -> None:
        self.fabric = fabric = replace(fabric, mtu=options.mtu or fabric.mtu)
        self.devices, deployment = Devices.of(fabric), Deployment.of(fabric, settings)
        if deployment and deployment.at_edge:
            self.devices = self.devices.with_bridges_beside(h.name for h in fabric.hosts if deployment.runs_on(h.ip))
        named = f" --fabric {shlex.quote(settings.fabric)}" if settings.fabric and not builtin(settings.fabric) else ""
        self.controller_command = f"ryu-manager controller/app.py{named}"
        """A controller finds a built-in fabric by itself, and must be given any other."""
        self._down_ports: set[Port] = set()
        self._down_switches: set[str] = set()
        self._cut_switches: set[str] = set()
        self._extra_controllers: dict[Address, dict[str, str]] = {}
        self._cable: dict[Port, tuple[Port, ...]] = {}
        self._cable |= {end: (link.a, link.b) for link in fabric.links for end in (link.a, link.b)}
        self._cable |= {end: (host.port,) for host in fabric.hosts for end in (host.port, host.nic)}
        self._cable |= {port: (port,) for port in fabric.uplink}

        _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 16384), most_files))
        use_private_daemons()  # Before Mininet starts its shells, which inherit it.
        cabling.silence_ipv6()
        batch("ip", ["link set dev lo up"])
        self.mininet = TestbedNet(self)
        servers = {host.name: self.mininet.addHost(host.name).pid for host in fabric.hosts if not host.server}
        self._pids = pids = {host.name: servers[host.server or host.name] for host in fabric.hosts}
        self._namespaces = {name: NetworkNamespace(pid) for name, pid in pids.items()}
        cabling.lay_cables(fabric, self.devices, pids, _TAG_BYTES if deployment else 0)
        self.route_keeper = RouteKeeper()
        for host in fabric.hosts:
            add_routes = partial(cabling.add_routes, host, fabric, options.congestion_control)
            with self._namespaces[host.name].entered():
                cabling.configure_host(host, fabric.mtu)
                add_routes()
            self.route_keeper.keep(self._namespaces[host.name], add_routes)
        self.congestion_control = options.congestion_control or cabling.default_congestion_control()
        self._optics = TestbedOptics(fabric, self.devices, settings, options, machine) if fabric.uplinks else None

        rewrite = HardwareSflow(fabric, self.devices) if options.hardware_sflow else bytes
        self.relay = Relay(fabric.index, settings, machine, options, rewrite)
        self.openvswitch = OpenVSwitch(fabric, self.devices, options, None if deployment else self.relay.collector)
        self.mininet.describe()
        self._agents = (
            SwitchAgents(fabric, settings, deployment, self.devices, self.openvswitch, machine) if deployment else None
        )
        if not deployment:
            self.openvswitch.connect(self.relay, settings.tls_ca)

    @property
    def agents(self) -> SwitchAgents:
        if self._agents is None:
            raise InputError("the switches have no agents, since the deployment is controller")
        return self._agents

    @property
    def optics(self) -> TestbedOptics:
        if self._optics is None:
            raise InputError(f"{self.fabric.name} has no OCS")
        return self._optics

    def circuits(self) -> frozenset[Circuit]:
        """Those that the OCS has been told to make."""
        return self._optics.ordered() if self._optics else frozenset()

    def set_link(self, port: Port, up: bool) -> None:
        """Pull or replace the cable in a port. For an uplink, that is its pair of fibres."""
        if port not in self._cable:
            raise unknown("port", str(port), map(str, self._cable))
        (self._down_ports.difference_update if up else self._down_ports.update)(self._cable[port])
        self._apply(self._cable[port])

    def set_switch(self, name: str, up: bool) -> None:
        """Cut or restore a switch's power: its links, its control channel, and with them its tables."""
        (self._down_switches.discard if up else self._down_switches.add)(self.switch(name))
        ends = {end for port, ends in self._cable.items() if port.node == name for end in ends}
        if up:
            self._apply(ends)
        self.relay.set_control(name, up and name not in self._cut_switches)
        if not up:
            self._apply(ends)
            self.openvswitch.empty_tables(name)
        if self._agents and up:
            self.openvswitch.empty_tables(name)
            self._agents.configure(name)
        if self._agents and self._agents.has_agent(name):
            self._agents.set_running(name, up)

    def set_control(self, name: str, up: bool) -> None:
        (self._cut_switches.discard if up else self._cut_switches.add)(self.switch(name))
        self.relay.set_control(name, up and name not in self._down_switches)

    def set_dropping(self, port: Port, dropping: bool) -> None:
        """Make the link in a port drop every frame in both directions, while it keeps carrier."""
        if port not in self.fabric.trunks:
            raise unknown("port between switches", str(port), map(str, self.fabric.trunks))
        cabling.set_dropping(self.fabric, self.devices, self._cable[port], dropping)

    def add_controller(self, address: Address) -> None:
        """Connect every switch to this controller too."""
        self._extra_controllers[address] = self.openvswitch.add_controller(self.relay.listen_for(address))

    def remove_controller(self, address: Address) -> None:
        self.openvswitch.remove_controller(self._extra_controllers.pop(address))
        self.relay.stop_listening_for(address)

    def unreachable(self, pairs: Iterable[echo.HostPair] | None, timeout_s: float) -> list[echo.HostPair]:
        """Of these pairs of hosts, or of all, those whose echoes go unanswered."""
        pairs = permutations(self.fabric.host, 2) if pairs is None else pairs
        return echo.unreachable(
            self.fabric, self._namespaces, [(self.host(a), self.host(b)) for a, b in pairs], timeout_s
        )

    def popen(self, host: str, argv: list[str], **options: Any) -> subprocess.Popen:
        """Start a command on a host, in a session of its own."""
        with self._namespaces[self.host(host)].entered():
            return subprocess.Popen(["mnexec", "-a", str(self.pid(host)), *argv], start_new_session=True, **options)

    def pid(self, host: str) -> int:
        """That of a process in the host's namespaces."""
        return int(self._pids[self.host(host)])

    def host(self, name: str) -> str:
        if name not in self.fabric.host:
            raise unknown("host", name, self.fabric.host)
        return name

    def switch(self, name: str) -> str:
        if name not in self.fabric.index:
            raise unknown("switch", name, self.fabric.index)
        return name

    def _works(self, port: Port) -> bool:
        return not any(end in self._down_ports or end.node in self._down_switches for end in self._cable[port])

    def _apply(self, ports: Iterable[Port]) -> None:
        fixed = [port for port in ports if port not in self.fabric.uplink]
        batch("ip", (f"link set dev {self.devices.port[p]} {'up' if self._works(p) else 'down'}" for p in fixed))
        if self._optics:
            self._optics.set_unplugged(frozenset(port for port in self.fabric.uplink if not self._works(port)))
