"""The running testbed as Mininet's objects, which `py` reaches: `net`, its switches, links and interfaces.

Mininet would run several commands to make each of them. Ours were made in a few batches, and are only described here.
A method either does what it does in Mininet, or says what to do instead.
"""

import re
import shlex
import subprocess
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, Protocol

from mininet.link import Intf, Link
from mininet.log import output
from mininet.net import Mininet
from mininet.node import Host, Node, Switch
from pydantic import ValidationError

from netmodel.errors import InputError, explain, unknown
from netmodel.fabric.model import USUAL_MTU, Circuit, Fabric, Port
from netmodel.fabric.topology import Topology
from topo.errors import TestbedError
from topo.switches.openvswitch import OpenVSwitch
from topo.switches.relay import Relay
from topo.system import cabling
from topo.system.devices import Devices, mininet_nic_name, nic_name
from topo.system.isolation import NetworkNamespace

_IPERF_PORT = 5099  # Not iperf's own, which a user's server may hold.
_IN_A_FILE = "the controller routes only over what the fabric lists, so put it in a fabric file (docs/fabrics.md)"


class RunningTestbed(Protocol):
    fabric: Fabric
    devices: Devices
    openvswitch: OpenVSwitch
    relay: Relay

    def circuits(self) -> frozenset[Circuit]: ...

    def set_link(self, port: Port, up: bool) -> None: ...

    def set_switch(self, name: str, up: bool) -> None: ...


def _refused(reason: str) -> Callable[..., NoReturn]:
    def refuse(*_: Any, **__: Any) -> NoReturn:
        raise InputError(reason)

    return refuse


class TestbedNet(Mininet):
    addSwitch = _refused(f"a switch cannot be added while the testbed runs: {_IN_A_FILE}")
    addController = _refused("the controller runs outside the testbed, at the address that --openflow gives")
    addNAT = _refused("the testbed has no way out, by design; hosts share the machine's files, so fetch things there")
    start = _refused("the network is running already")
    stop = _refused("type exit, which ends the testbed and leaves nothing behind")

    def __init__(self, network: RunningTestbed) -> None:
        Mininet.inited = True  # Or Mininet would raise a dozen limits for the whole machine.
        super().__init__(controller=None, host=TestbedHost, intf=Interface, build=False)
        self._network = network
        self._circuits: dict[Circuit, Link] = {}

    def describe(self) -> None:
        """Once the fabric's switches and cables exist."""
        fabric, names = self._network.fabric, self._network.devices.port
        for switch in fabric.switches:
            super().addSwitch(switch.name, cls=Bridge, dpid=f"{switch.dpid:x}", network=self._network)
        ends = {port: Interface.of(self[port.node], name, port.number, fabric, port) for port, name in names.items()}
        self.links += [_Cable(ends[link.a], ends[link.b]) for link in fabric.links]
        for host in fabric.hosts:
            node, number = self[host.server or host.name], int(nic_name(host).removeprefix("eth"))
            nic = Interface.of(node, mininet_nic_name(host), number, fabric, host.nic)
            nic.ip, nic.prefixLen, nic.mac = host.ip, 32, cabling.mac_address(host)
            node.nameToIntf[nic_name(host)] = nic
            self.links.append(_Cable(nic, ends[host.port]))
        self.built = True

    def follow_circuits(self) -> None:
        """Make each circuit of the moment a link."""
        now = self._network.circuits()
        for circuit in self._circuits.keys() - now:
            self.links.remove(link := self._circuits.pop(circuit))
            link.intf1.link = link.intf2.link = None
        for circuit in sorted(now - self._circuits.keys()):
            self._circuits[circuit] = _LightPath(*(self[end.node].intfs[end.number] for end in circuit))
            self.links.append(self._circuits[circuit])

    def addLink(self, node1: Node | str, node2: Node | str, *ports: int, **options: Any) -> Link:
        """For a host. The controller learns of it from its ARP, once the switch has attached the port."""
        nodes = [self[node] if isinstance(node, str) else node for node in (node1, node2)]
        if all(isinstance(node, Bridge) for node in nodes):
            raise InputError(f"a link between switches cannot be added while the testbed runs: {_IN_A_FILE}")
        options.pop("cls", None)  # All that TCLink does, every link here can.
        link = super().addLink(*nodes, *ports, **options)
        for end in (link.intf1, link.intf2):
            with NetworkNamespace(end.node.pid).entered():
                cabling.prepare_nic(end.name, self._network.fabric.mtu)
        return link

    def delLink(self, link: Link) -> None:
        if isinstance(link, _Cable):
            raise InputError(f"the fabric's links stay; to pull one: link {link.intf1.node} {link.intf2.node} down")
        for end in (link.intf1, link.intf2):
            if isinstance(end.node, Bridge):
                end.node.vsctl("--if-exists", "del-port", end)
        super().delLink(link)

    def delNode(self, node: Node, nodes: list[Node] | None = None) -> None:
        if node.name in self._network.fabric.index or node.name in self._network.fabric.host:
            raise InputError(f"the fabric's nodes stay; cut {node} off with link, or stop a switch with switch")
        for link in [end.link for end in node.intfList() if end.link]:
            self.delLink(link)
        super().delNode(node, nodes)

    def configLinkStatus(self, src: str, dst: str, status: str) -> None:
        """As the command `link` does: both ends lose carrier, also across a circuit."""
        if status not in ("up", "down"):
            raise InputError(f"a link is up or down, not {status!r}")
        peer = Topology(self._network.fabric, self._network.circuits()).peer
        ports = [port for port, far in peer.items() if {port.node, far.node} == {src, dst}]
        for port in ports:
            self._network.set_link(port, status == "up")
        if not ports:
            if not (src in self and dst in self and self.linksBetween(self[src], self[dst])):
                raise InputError(f"no link at {src} and {dst}")
            super().configLinkStatus(src, dst, status)

    def iperf(
        self,
        hosts: Sequence[Node | str] | None = None,
        l4Type: str = "TCP",
        udpBw: str = "10M",
        fmt: str | None = None,
        seconds: float = 3,
        port: int = _IPERF_PORT,
    ) -> list[str]:
        """The server's and the client's rate. Mininet's own would first kill every other iperf."""
        names = [str(host) for host in hosts or self.hosts[:1] + self.hosts[-1:]]
        if len(names) != 2:
            raise InputError("give two hosts, or none")
        if l4Type not in ("TCP", "UDP"):
            raise unknown("l4Type", l4Type, ("TCP", "UDP"))
        (client, source), (server, target) = map(self._host_and_address, names)
        output(f"*** Iperf: testing {l4Type} bandwidth between {names[0]} and {names[1]}\n")
        if client.pexec(["ping", "-c", "1", "-i", "0.2", "-w", "5", "-I", source, target])[2]:
            raise TestbedError(f"{names[0]} cannot reach {names[1]}")
        udp = ["-u", "-b", str(udpBw)] if l4Type == "UDP" else []
        iperf = ["timeout", str(seconds + 30), "iperf", "-f", fmt or "m", "-p", str(port)]
        processes = [server.popen([*iperf, "-s", "-P", "1", *udp[:1]], text=True)]
        try:
            processes[0].stdout.readline()  # It prints its banner once it is listening.
            processes.append(client.popen([*iperf, "-t", str(seconds), "-c", target, "-B", source, *udp], text=True))
            rates: list[str] = []
            for process in reversed(processes):
                printed, complaint = process.communicate()
                if not (found := re.search(r"[\d.]+ \w+/sec", printed)):
                    raise TestbedError(f"the transfer failed: {complaint.strip()[:200]}")
                rates.insert(0, found[0])
        finally:
            for process in processes:
                process.terminate()
                process.wait()
        results = udp[2:] + rates
        output(f"*** Results: {results}\n")
        return results

    def _host_and_address(self, name: str) -> tuple[Node, str]:
        if host := self._network.fabric.host.get(name):
            return self[host.server or name], host.ip
        if name not in self or self[name] not in self.hosts:
            raise unknown("host", name, map(str, self.hosts))
        if not (self[name].intfs and (address := self[name].defaultIntf().updateIP())):
            raise InputError(f"{name} has no address yet; give it a link, and then call setIP")
        return self[name], address


class TestbedHost(Host):
    """In commands, h1-eth0 becomes eth0. It is only the NIC's second name, which `ifconfig` and /sys do not follow."""

    def sendCmd(self, *words: Any, **options: Any) -> None:
        super().sendCmd(*map(self._renamed, words), **options)

    def popen(self, *words: Any, **options: Any) -> subprocess.Popen:
        process: subprocess.Popen = super().popen(*map(self._renamed, words), **options)
        return process

    def _renamed(self, word: Any) -> Any:
        if isinstance(word, list):
            return list(map(self._renamed, word))
        for first_name, nic in self.nameToIntf.items():
            word = re.sub(rf"(?<![\w.-]){re.escape(nic.name)}(?![\w.-])", first_name, str(word))
        return word


class Interface(Intf):
    rate_mbps: float | None = None
    mtu = USUAL_MTU

    @classmethod
    def of(cls, node: Node, name: str, number: int, fabric: Fabric, port: Port) -> "Interface":
        """One of the fabric's, which is there already."""
        made = cls(name, node, number, up=None, moveIntfFn=lambda *_: None)
        made.rate_mbps, made.mtu = fabric.rate_mbps[port], fabric.mtu
        return made

    def config(
        self, mac: str | None = None, ip: str | None = None, ifconfig: Any = None, up: bool | None = True, **shape: Any
    ) -> dict[str, Any]:
        """Also takes `TCIntf`'s bw, delay, jitter, loss and max_queue_size, for what this interface sends."""
        if shape:
            try:
                wanted = cabling.LinkShape.model_validate({"bw": self.rate_mbps} | shape)
            except ValidationError as error:
                raise InputError(f"{explain(error)}; links take {', '.join(cabling.LinkShape.model_fields)}") from None
            with NetworkNamespace(self.node.pid).entered():
                cabling.reshape(self.name, wanted, self.mtu, self.rate_mbps)
            if self.rate_mbps not in (None, wanted.bw):
                output(f"*** {self} now sends at {wanted.bw:g} Mbit/s. The controller goes by the fabric's rate\n")
            self.rate_mbps = wanted.bw
        return dict(super().config(mac, ip, ifconfig, up))


class _Cable(Link):
    """A link of the fabric, between two interfaces that are joined already."""

    def __init__(self, one: Interface, other: Interface) -> None:
        self.intf1, self.intf2 = one, other
        one.link = other.link = self


class _LightPath(_Cable):
    def status(self) -> str:
        return f"{super().status()} circuit"


class Bridge(Switch):
    def __init__(self, name: str, network: RunningTestbed, **options: Any) -> None:
        super().__init__(name, **options)
        self._network, self._bridge = network, network.devices.bridge[name]

    def dpctl(self, command: str, *arguments: object) -> str:
        """As in Mininet, the arguments pass through a shell, which takes quotes and pipes."""
        return _shell("ovs-ofctl -O OpenFlow13", command, shlex.quote(self._bridge), *arguments)

    def vsctl(self, *arguments: object) -> str:
        return _shell("ovs-vsctl", *arguments)

    def attach(self, intf: Intf | str) -> None:
        number = self.ports.get(self.nameToIntf.get(str(intf)))
        self._network.openvswitch.attach(self.name, str(intf), number)

    def detach(self, intf: Intf | str) -> None:
        self._network.openvswitch.detach(self.name, str(intf))

    def connected(self) -> bool:
        return self._network.relay.connected(self.name)

    def start(self, *_: Any) -> None:
        self._network.set_switch(self.name, True)

    def stop(self, **_: Any) -> None:
        self._network.set_switch(self.name, False)


def _shell(*words: object) -> str:
    streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return str(subprocess.run(["bash", "-c", " ".join(map(str, words))], text=True, errors="replace", **streams).stdout)
