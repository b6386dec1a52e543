"""Hosts that the fabric does not list, known by where their ARP comes from."""

from collections.abc import Iterable
from dataclasses import replace
from ipaddress import IPv4Address

from netmodel.fabric.model import MAX_HOSTS, SUBPORT, Fabric, Host, Port

Sighting = tuple[str, Port]
"""An IP address, and the switch port at which it was last heard."""


def learnable(listed: Fabric, ip: str, port: Port) -> bool:
    """A listed host is where the fabric says, and no host is behind a link between switches."""
    address = IPv4Address(ip)
    special = address.is_unspecified or address.is_multicast or address.is_loopback or address.is_reserved
    known = ip in listed.host_at or ip in listed.host or ip in listed.index
    return not (special or known) and port.node in listed.index and port not in listed.trunks


def with_learned(listed: Fabric, sightings: Iterable[Sighting]) -> Fabric:
    """Each learned host is named by its address, and taken to be as fast as the fastest port."""
    rate_mbps = max(listed.rate_mbps.values(), default=1.0)
    learned = [
        Host(ip, ip, Port(port.node, port.number + SUBPORT * number), rate_mbps)
        for number, (ip, port) in enumerate(sightings, 1)
    ]
    return replace(listed, hosts=(*listed.hosts, *learned)[:MAX_HOSTS]) if learned else listed


def without_learned(fabric: Fabric) -> Fabric:
    listed = tuple(host for host in fabric.hosts if not host.learned)
    return replace(fabric, hosts=listed) if len(listed) < len(fabric.hosts) else fabric
