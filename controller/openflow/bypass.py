"""A switch's bypass as flow entries. They lie above the rules for hosts, and below those of single flows."""

from collections.abc import Iterator
from ipaddress import IPv4Network

from controller.openflow.entries import DROP, Effect, Slot
from netmodel.control.forwarding.bypass import Bypass
from netmodel.fabric.model import Fabric
from netmodel.traffic.flows import ROCE_PORT

_EXIT, _TRANSIT, _STOP = PRIORITIES = 150, 160, 170
_IP, _ARP, _UDP = 0x0800, 0x0806, 17


def bypass_entries(fabric: Fabric, switch: str, bypass: Bypass, table: int, arp_match: bool) -> dict[Slot, Effect]:
    """Those that stop packets come first, and the exits last."""
    if not any(port for _, port in bypass.exits):
        return {}
    one, other = (port.number for port in fabric.trunks_of[switch])

    def slots(priority: int, end: str, destination: str, **more: int) -> Iterator[Slot]:
        address = _address(fabric, destination)
        yield table, priority, tuple(sorted({"eth_type": _IP, f"ipv4_{end}": address, **more}.items()))
        if arp_match and "ip_proto" not in more:
            field = "arp_spa" if end == "src" else "arp_tpa"
            yield table, priority, tuple(sorted({"eth_type": _ARP, field: address, **more}.items()))

    entries: dict[Slot, Effect] = {}
    for own in (name for name, hosts in fabric.destinations.items() if hosts[0].switch == switch):
        entries |= {slot: DROP for port in (one, other) for slot in slots(_STOP, "src", own, in_port=port)}
    exits = [(name, port) for name, port in bypass.exits if name in fabric.destinations]
    for name, port in exits:
        if port and bypass.halts_roce:
            entries |= dict.fromkeys(slots(_STOP, "dst", name, ip_proto=_UDP, udp_dst=ROCE_PORT), DROP)
        for arriving, leaving in ((one, other), (other, one)):
            entries |= dict.fromkeys(slots(_TRANSIT, "dst", name, in_port=arriving), ("port", leaving))
    for name, port in exits:
        entries |= dict.fromkeys(slots(_EXIT, "dst", name) if port else (), ("port", port))
    return entries


def _address(fabric: Fabric, destination: str) -> str | tuple[str, str]:
    if destination in fabric.host:
        return fabric.host[destination].ip
    network = IPv4Network(destination)
    return str(network.network_address), str(network.netmask)
