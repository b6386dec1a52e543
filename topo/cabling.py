"""The veth pairs of a fabric, their shapers, and the hosts' addresses."""

import socket
from collections.abc import Iterable, Mapping
from pathlib import Path

from netmodel.errors import InputError
from netmodel.fabric.model import Fabric, Host, Port
from topo.devices import Devices, nic_name
from topo.errors import TestbedError
from topo.programs import batch, run

QUEUE_S = 0.012
MIN_QUEUE_BYTES = 30_000
_BURST_S = 0.002  # Makes up for a timer that fires late.
_MIN_BURST_BYTES = 5_000
_ARP_ENTRIES = 512  # Half of what Linux holds by default.


def silence_ipv6() -> None:
    """In this namespace, so that interfaces send no packets of their own."""
    for setting in Path("/proc/sys/net/ipv6/conf").glob("*/disable_ipv6"):
        setting.write_text("1")


def lay_cables(fabric: Fabric, devices: Devices, host_pids: Mapping[str, int], mtu: int = 1500) -> None:
    """Every link, with the switches' ends up and shaped. Fibres are dark."""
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
    batch("ip", commands + [f"link set dev {device} mtu {mtu} up" for device in ours])
    batch("tc", (_shaper(device, fabric.rate_mbps[port]) for port, device in name.items()))


def set_dropping(fabric: Fabric, devices: Devices, ends: Iterable[Port], dropping: bool) -> None:
    """Make these switch ports drop all that they send, and an uplink also all that it is sent. Carrier stays."""
    commands = []
    for port in ends:
        rate_mbps = fabric.rate_mbps[port]
        commands.append(_shaper(devices.port[port], rate_mbps, dropping))
        if fibre := devices.fibre.get(port):
            commands.append(_shaper(fibre, rate_mbps, dropping))
            commands += [] if dropping else [f"qdisc del dev {fibre} root"]  # A working fibre has no shaper.
    batch("tc", commands)


def configure_host(host: Host, congestion_control: str | None) -> None:
    """From inside the host's namespace. Every other address is on-link, whatever the fabric's numbering."""
    silence_ipv6()
    nic = nic_name(host)
    # The userspace datapath fills in no checksum, and a shaper must see frames at their size on the wire.
    run("ethtool", "-K", nic, "tx", "off", "rx", "off", "tso", "off", "gso", "off")
    batch("tc", [_shaper(nic, host.rate_mbps)])
    # A namespace's sysctl may refuse any congestion control but the machine's; a route takes them all.
    choice = f" congctl {congestion_control}" if congestion_control else ""
    commands = [
        "link set dev lo up",
        f"address add {host.ip}/32 dev {nic}",
        f"link set dev {nic} up",
    ]
    table = ""
    if host.server:  # As on any server with several NICs in one subnet: each sends, and asks, in its own name alone.
        table = f" table {100 + int(nic.removeprefix('eth'))}"
        commands.append(f"rule add from {host.ip}{table}")
        for setting, value in (("arp_ignore", "1"), ("arp_announce", "2"), ("rp_filter", "2")):
            Path("/proc/sys/net/ipv4/conf/all", setting).write_text(value)
    try:
        batch("ip", [*commands, f"route add default dev {nic}{choice}{table}"])
    except TestbedError as error:
        if "congestion" not in str(error):
            raise
        raise InputError(f"this kernel has no TCP congestion control {congestion_control!r}") from None


def add_static_neighbours(host: Host, fabric: Fabric) -> None:
    """From inside the host's namespace: on a large fabric, tell it every other host's MAC address.

    All namespaces share one ARP table, whose size is the machine's to set. Permanent entries do not count.
    """
    if len(fabric.hosts) * (len(fabric.hosts) - 1) > _ARP_ENTRIES:
        others = (other for other in fabric.hosts if other != host)
        batch("ip", (f"neighbour add {other.ip} lladdr {mac_address(other)} dev {nic_name(host)}" for other in others))


def default_congestion_control() -> str:
    return Path("/proc/sys/net/ipv4/tcp_congestion_control").read_text().strip()


def mac_address(host: Host) -> str:
    """Locally administered, and ending in the IP address."""
    return "02:00:" + socket.inet_aton(host.ip).hex(":")


def _shaper(device: str, rate_mbps: float, dropping: bool = False) -> str:
    """A `dropping` shaper has a queue of one byte, which no frame fits."""
    bytes_per_s = rate_mbps * 1e6 / 8
    burst = max(_MIN_BURST_BYTES, round(bytes_per_s * _BURST_S))
    queue = 1 if dropping else max(MIN_QUEUE_BYTES, round(bytes_per_s * QUEUE_S))
    return f"qdisc replace dev {device} root tbf rate {rate_mbps * 1e6:.0f}bit burst {burst} limit {queue}"
