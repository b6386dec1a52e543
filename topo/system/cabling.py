"""The veth pairs of a fabric, their shapers, and the hosts' addresses."""

import socket
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated

from pydantic import Field

from netmodel.errors import InputError
from netmodel.fabric.model import USUAL_MTU, Fabric, Host, Port
from netmodel.formats.documents import Strict
from topo.errors import TestbedError
from topo.system.devices import Devices, mininet_nic_name, nic_name
from topo.system.programs import batch, run

QUEUE_S = 0.012
MIN_QUEUE_BYTES = 30_000
_BURST_S = 0.002  # Makes up for a timer that fires late.
_MIN_BURST_BYTES = 5_000
_ARP_ENTRIES = 512  # Half of what Linux holds by default.
_Time = Annotated[str, Field(pattern=r"^\d{1,7}(\.\d+)?(us|ms|s)$")]


def silence_ipv6() -> None:
    """In this namespace, so that interfaces send no packets of their own."""
    for setting in Path("/proc/sys/net/ipv6/conf").glob("*/disable_ipv6"):
        setting.write_text("1")


def lay_cables(fabric: Fabric, devices: Devices, host_pids: Mapping[str, int], tag_bytes: int = 0) -> None:
    """Every link, with the switches' ends up and shaped, and room for tags beyond the MTU. Fibres are dark."""
    name = devices.port
    commands = [f"link add name {name[link.a]} type veth peer name {name[link.b]}" for link in fabric.links]
    commands += [f"link add name {name[port]} type veth peer name {end}" for port, end in devices.fibre.items()]
    # The kernel holds back carrier events for up to a second if both ends of a veth have the same index.
    outer = {host.name: name[host.port] for host in fabric.hosts} | {h: own for h, (own, _) in devices.beside.items()}
    commands += [
        f"link add name {name[host.port]} index {200_000 + i} type veth peer name {devices.beside[host.name][1]}"
        for i, host in enumerate(fabric.hosts)
        if host.name in devices.beside
    ]
    commands += [
        f"link add name {outer[host.name]} index {100_000 + i} type veth "
        f"peer name {nic_name(host)} address {mac_address(host)} netns {host_pids[host.name]}"
        for i, host in enumerate(fabric.hosts)
    ]
    ours = [*name.values(), *(device for pair in devices.beside.values() for device in pair)]
    mtu = fabric.mtu + tag_bytes
    commands += [f"link set dev {end} mtu {mtu}" for end in devices.fibre.values()]
    batch("ip", commands + [f"link set dev {device} mtu {mtu} up" for device in ours])
    batch("tc", (_shaper(device, fabric.rate_mbps[port], fabric.mtu) for port, device in name.items()))


def set_dropping(fabric: Fabric, devices: Devices, ends: Iterable[Port], dropping: bool) -> None:
    """Make these switch ports drop all that they send, and an uplink also all that it is sent. Carrier stays."""
    commands = []
    for port in ends:
        rate_mbps = fabric.rate_mbps[port]
        commands.append(_shaper(devices.port[port], rate_mbps, fabric.mtu, dropping))
        if fibre := devices.fibre.get(port):
            commands.append(_shaper(fibre, rate_mbps, fabric.mtu, dropping))
            commands += [] if dropping else [f"qdisc del dev {fibre} root"]  # A working fibre has no shaper.
    batch("tc", commands)


def prepare_nic(nic: str, mtu: int) -> None:
    """From inside its namespace."""
    silence_ipv6()
    # The userspace datapath fills in no checksum, and a shaper must see frames at their size on the wire.
    run("ethtool", "-K", nic, "tx", "off", "rx", "off", "tso", "off", "gso", "off")
    batch("ip", ["link set dev lo up", f"link set dev {nic} mtu {mtu} up"])


def configure_host(host: Host, mtu: int) -> None:
    """From inside the host's namespace."""
    nic = nic_name(host)
    prepare_nic(nic, mtu)
    batch("tc", [_shaper(nic, host.rate_mbps, mtu)])
    commands = [f"address add {host.ip}/32 dev {nic}"]
    if mininet_nic_name(host) != nic:
        commands.append(f"link property add dev {nic} altname {mininet_nic_name(host)}")
    if host.server:  # As on any server with several NICs in one subnet: each sends, and asks, in its own name alone.
        commands.append(f"rule add from {host.ip} table {_table(host)}")
        for setting, value in (("arp_ignore", "1"), ("arp_announce", "2"), ("rp_filter", "2")):
            Path("/proc/sys/net/ipv4/conf/all", setting).write_text(value)
    batch("ip", commands)


def add_routes(host: Host, fabric: Fabric, congestion_control: str | None) -> None:
    """From inside the host's namespace. Every other address is on-link, whatever the fabric's numbering.

    On a large fabric it is also told every other host's MAC address. All namespaces share one ARP table, whose size is
    the machine's to set, and permanent entries do not count.
    """
    nic, large = nic_name(host), len(fabric.hosts) * (len(fabric.hosts) - 1) > _ARP_ENTRIES
    # A namespace's sysctl may refuse any congestion control but the machine's; a route takes them all.
    choice = f" congctl {congestion_control}" if congestion_control else ""
    commands = [f"route add default dev {nic}{choice} table {_table(host)}"]
    others = [other for other in fabric.hosts if other != host] if large else []
    commands += [f"neighbour replace {other.ip} lladdr {mac_address(other)} dev {nic}" for other in others]
    try:
        batch("ip", commands)
    except TestbedError as error:
        if "congestion" not in str(error):
            raise
        raise InputError(f"this kernel has no TCP congestion control {congestion_control!r}") from None


def _table(host: Host) -> str:
    return str(100 + int(nic_name(host).removeprefix("eth"))) if host.server else "main"


class LinkShape(Strict):
    """In the words and units of Mininet's `TCIntf`: Mbit/s, times such as 5ms, per cent, and packets."""

    bw: float | None = Field(default=None, ge=0.001, le=1e7)
    delay: _Time | None = None
    jitter: _Time | None = None
    loss: float | None = Field(default=None, ge=0, le=100)
    max_queue_size: int | None = Field(default=None, ge=1, le=100_000)

    @property
    def queue(self) -> str | None:
        """What holds the packets in place of the usual queue, if anything does."""
        if self.delay or self.jitter or self.loss:
            timing = f"delay {self.delay or '0ms'} {self.jitter or ''}"
            return f"netem {timing} loss {self.loss or 0:f}% limit {self.max_queue_size or 1000}"
        return f"pfifo limit {self.max_queue_size}" if self.max_queue_size else None


def reshape(device: str, shape: LinkShape, mtu: int, former_mbps: float | None) -> None:
    """From inside the device's namespace. If the kernel refuses, the device is left with its former rate."""

    def install(rate_mbps: float | None, queue: str | None) -> None:
        commands = [f"qdisc replace dev {device} root handle 9: pfifo", f"qdisc del dev {device} root"]
        commands += [_shaper(device, rate_mbps, mtu)] if rate_mbps else []
        commands += [f"qdisc add dev {device} {'parent 1:1' if rate_mbps else 'root'} {queue}"] if queue else []
        batch("tc", commands)

    try:
        install(shape.bw, shape.queue)
    except TestbedError as error:
        install(former_mbps, None)
        if "qdisc kind is unknown" not in str(error):
            raise
        raise InputError("delay, jitter and loss need the kernel's module sch_netem, which this one lacks") from None


def default_congestion_control() -> str:
    return Path("/proc/sys/net/ipv4/tcp_congestion_control").read_text().strip()


def mac_address(host: Host) -> str:
    """Locally administered, and ending in the IP address."""
    return "02:00:" + socket.inet_aton(host.ip).hex(":")


def _shaper(device: str, rate_mbps: float, mtu: int, dropping: bool = False) -> str:
    """A `dropping` shaper has a queue of one byte, which no frame fits."""
    scale = max(1.0, mtu / USUAL_MTU)  # The least burst and queue hold as many frames, whatever their size.
    bytes_per_s = rate_mbps * 1e6 / 8
    burst = round(max(scale * _MIN_BURST_BYTES, bytes_per_s * _BURST_S))
    queue = 1 if dropping else round(max(scale * MIN_QUEUE_BYTES, bytes_per_s * QUEUE_S))
    return f"qdisc replace dev {device} root handle 1: tbf rate {rate_mbps * 1e6:.0f}bit burst {burst} limit {queue}"
