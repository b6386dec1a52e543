"""Racks of servers with several NICs, in place of a built-in fabric's two plain hosts a rack."""

from dataclasses import replace
from ipaddress import IPv4Address
from itertools import product
from typing import NamedTuple

from netmodel.errors import InputError
from netmodel.fabric.model import MAX_HOSTS, MAX_NICS, Fabric, Host, Port, nic_host

_FIRST_ADDRESS = IPv4Address("10.0.0.0")


class Servers(NamedTuple):
    per_rack: int
    nics: int
    rails: bool = False
    """Whether the ToRs form groups of `nics`, and the kth NIC of each server in a group goes to its kth ToR."""

    def __str__(self) -> str:
        return f"+{self.per_rack}x{self.nics}" + "rails" * self.rails


def with_servers(fabric: Fabric, servers: Servers, nic_mbps: float) -> Fabric:
    """Servers h1, h2 and so on fill one rack after another. Each ToR's NICs have an address prefix of their own."""
    stem, at, rates = fabric.name.partition("@")
    name, tors = f"{stem}{servers}{at}{rates}", fabric.tors
    if not servers.per_rack or not 1 <= servers.nics <= MAX_NICS:
        raise InputError(f"{name}: give a rack 1 server or more, and a server 1 to {MAX_NICS} NICs")
    if len(tors) * servers.per_rack * servers.nics > MAX_HOSTS:
        raise InputError(f"{name}: its NICs are past the limit of {MAX_HOSTS:,}")
    if servers.rails and len(tors) % servers.nics:
        raise InputError(f"{name}: each rail has a ToR of its own, so the ToRs must be a multiple of {servers.nics}")
    block = max(256, 2 ** (servers.per_rack * servers.nics + 1).bit_length())
    plugged = [0] * len(tors)
    hosts = []
    for number, nic in product(range(len(tors) * servers.per_rack), range(servers.nics)):
        rack = number // servers.per_rack
        if servers.rails:
            rack += nic - rack % servers.nics
        plugged[rack] += 1
        server = f"h{number + 1}"
        ip = _FIRST_ADDRESS + (rack + 1) * block + plugged[rack]
        port = Port(tors[rack], len(fabric.trunks_of[tors[rack]]) + plugged[rack])
        hosts.append(Host(nic_host(server, nic), str(ip), port, nic_mbps, server if nic else None))
    hosts.sort(key=lambda host: host.server is not None)  # As in a fabric file.
    return replace(fabric, name=name, hosts=tuple(hosts))
