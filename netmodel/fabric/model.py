"""A fabric: what is cabled to what."""

from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from netmodel.errors import InputError
from netmodel.fabric.prefixes import rack_prefixes

MAX_SWITCHES = 2048
MAX_HOSTS = 16384
MAX_NICS = 16
FIRST_OCS = "ocs1"
USUAL_MTU, MIN_MTU, MAX_MTU = 1500, 576, 9216

SUBPORT = 2**32
"""Learned hosts may share a port, so each has a number of its own: the port's, plus a multiple of this."""

Pair = tuple[str, str]
"""Two switches that a circuit joins, whichever ports it uses."""


class Port(NamedTuple):
    """An OpenFlow port of a switch, or port 0 of a host. It also names the link direction that leaves it."""

    node: str
    number: int

    @property
    def physical(self) -> "Port":
        return Port(self.node, self.number % SUBPORT)

    def __str__(self) -> str:
        return f"{self.node}:{self.number % SUBPORT}"


class Circuit(NamedTuple):
    """A two-way light path between two uplinks. Make one with `between`, which orders the ends."""

    a: Port
    b: Port

    @classmethod
    def between(cls, one: Port, other: Port) -> "Circuit":
        return cls(*sorted((one, other)))

    @property
    def pair(self) -> Pair:
        return self.a.node, self.b.node

    def __str__(self) -> str:
        return f"{self.a}-{self.b}"


@dataclass(frozen=True)
class PipelineOverride:
    """What a fabric file says that a switch can do. Whatever is None is asked of the switch."""

    tables: tuple[int, ...] | None = None
    """The one table to use, or the one that packets enter and the one for routes."""
    groups: bool | None = None
    arp_match: bool | None = None
    max_rules: int | None = None
    counter_cache_s: float | None = None


@dataclass(frozen=True)
class SflowIdentity:
    """How a switch's sFlow names it and its ports, where it sends no OpenFlow port record."""

    agent: str
    ifindex_offset: int = 0
    ifindexes: tuple[tuple[int, int], ...] = ()
    """Ports whose ifIndex is not their number plus the offset, each with its ifIndex."""

    def ifindex(self, port: int) -> int:
        return dict(self.ifindexes).get(port, port + self.ifindex_offset)


@dataclass(frozen=True)
class Switch:
    name: str
    dpid: int
    address: str | None = None
    """On a fat tree, the switch's address after Al-Fares et al. (2008), by which Mistill knows it."""
    pipeline: PipelineOverride = PipelineOverride()
    sflow: SflowIdentity | None = None


@dataclass(frozen=True)
class Host:
    """One address on one NIC."""

    name: str
    ip: str
    port: Port
    """The switch port that the host is plugged into."""
    rate_mbps: float
    server: str | None = None
    """For a server's further NICs, the host that is its first."""
    gpus: int | None = None
    """Of a server, on its first NIC. Unset: as many as a job has ranks there."""

    @property
    def learned(self) -> bool:
        return self.port.number >= SUBPORT

    @property
    def switch(self) -> str:
        return self.port.node

    @property
    def nic(self) -> Port:
        return Port(self.name, 0)


def nic_host(server: str, number: int) -> str:
    """The name of a server's NIC. The first, number 0, has the server's own."""
    return f"{server}.{number}" if number else server


@dataclass(frozen=True)
class Link:
    """A fixed cable between two switches."""

    a: Port
    b: Port
    rate_mbps: float


@dataclass(frozen=True)
class Uplink:
    """A switch port that sends into one ingress of an OCS and receives from one egress."""

    port: Port
    ingress: int
    egress: int
    rate_mbps: float
    ocs: str = FIRST_OCS


@dataclass(frozen=True)
class CircuitSwitch:
    """An OCS with ingress ports 1..N and egress ports N+1..N+M. Those that no uplink names are not ours."""

    name: str
    ingresses: int
    egresses: int


@dataclass(frozen=True)
class Fabric:
    name: str
    switches: tuple[Switch, ...]
    hosts: tuple[Host, ...]
    links: tuple[Link, ...] = ()
    uplinks: tuple[Uplink, ...] = ()
    circuits: tuple[Circuit, ...] = ()
    """The circuits to start from."""
    ocs_size: int = 0
    """The ingress ports of the first OCS."""
    circuit_switches: tuple[CircuitSwitch, ...] = ()
    """If none is given, there is one square OCS of that size."""
    mtu: int = USUAL_MTU
    """The largest IP packet that every link carries, in bytes."""

    def __post_init__(self) -> None:
        if not 1 <= len(self.switches) <= MAX_SWITCHES or len(self.hosts) > MAX_HOSTS:
            raise InputError(f"a fabric has 1 to {MAX_SWITCHES} switches and at most {MAX_HOSTS} hosts")
        ports = [h.port for h in self.hosts] + [u.port for u in self.uplinks]
        ports += [end for link in self.links for end in (link.a, link.b)]
        _each_once("name", [s.name.lower() for s in self.switches] + [h.name.lower() for h in self.hosts])
        _each_once("datapath id", (s.dpid for s in self.switches))
        _each_once("IP address", (h.ip for h in self.hosts))
        _each_once("port", ports)
        _each_once("OCS port", (f"{number} of {u.ocs}" for u in self.uplinks for number in (u.ingress, u.egress)))
        _each_once("circuit end", (end for circuit in self.circuits for end in circuit))
        for port in ports:
            if port.node not in self.index:
                raise InputError(f"port {port} is on no switch of the fabric")
        for u in self.uplinks:
            if not (ocs := self.ocs.get(u.ocs)):
                raise InputError(f"uplink {u.port} is on {u.ocs}, which is no OCS of the fabric")
            if not 1 <= u.ingress <= ocs.ingresses < u.egress <= ocs.ingresses + ocs.egresses:
                raise InputError(
                    f"uplink {u.port} needs an ingress in 1..{ocs.ingresses} and an egress in "
                    f"{ocs.ingresses + 1}..{ocs.ingresses + ocs.egresses}, not {u.ingress} and {u.egress}"
                )
        for a, b in [(link.a, link.b) for link in self.links] + list(self.circuits):
            if a.node == b.node:
                raise InputError(f"{a}-{b} joins a switch to itself")
        for end in (end for circuit in self.circuits for end in circuit):
            if end not in self.uplink:
                raise InputError(f"circuit end {end} is not cabled to the OCS")
        for a, b in self.circuits:
            if self.uplink[a].ocs != self.uplink[b].ocs:
                raise InputError(f"circuit {a}-{b} has its ends on two optical switches")

    @cached_property
    def index(self) -> dict[str, int]:
        """Each switch's position, which is its row and column in a demand matrix."""
        return {switch.name: i for i, switch in enumerate(self.switches)}

    @cached_property
    def host(self) -> dict[str, Host]:
        return {host.name: host for host in self.hosts}

    @cached_property
    def servers(self) -> dict[str, list[Host]]:
        """Each server's NICs. A plain host is a server with one."""
        nics = {host.name: [host] for host in self.hosts if not host.server}
        for host in self.hosts:
            if host.server:
                nics[host.server].append(host)
        return nics

    @cached_property
    def host_at(self) -> dict[str, Host]:
        """Hosts by IP address."""
        return {host.ip: host for host in self.hosts}

    @cached_property
    def prefixes(self) -> dict[str, tuple[Host, ...]]:
        """The address prefixes that hold several listed hosts of one rack, and none of another, with those hosts."""
        found = rack_prefixes({host.ip: host.switch for host in self.hosts if not host.learned})
        return {prefix: tuple(self.host_at[ip] for ip in ips) for prefix, ips in found.items()}

    @cached_property
    def destination(self) -> dict[str, str]:
        """What other racks know each host by: its prefix, or else its own name."""
        shared = {host.name: prefix for prefix, hosts in self.prefixes.items() for host in hosts}
        return {name: shared.get(name, name) for name in self.host}

    @cached_property
    def destinations(self) -> dict[str, tuple[Host, ...]]:
        """The hosts of each."""
        return {name: self.prefixes.get(name) or (self.host[name],) for name in self.destination.values()}

    @cached_property
    def destination_number(self) -> dict[str, int]:
        """For each host, a number that those of one prefix share. Routers hash it to scatter their routes."""
        return {host.name: number for number, hosts in enumerate(self.destinations.values()) for host in hosts}

    @cached_property
    def uplink(self) -> dict[Port, Uplink]:
        return {uplink.port: uplink for uplink in self.uplinks}

    @cached_property
    def ocs(self) -> dict[str, CircuitSwitch]:
        """The optical switches that have uplinks on them, by name."""
        used = {uplink.ocs for uplink in self.uplinks}
        listed = self.circuit_switches or (CircuitSwitch(FIRST_OCS, self.ocs_size, self.ocs_size),)
        return {ocs.name: ocs for ocs in listed if ocs.name in used}

    def uplinks_on(self, ocs: str) -> list[Uplink]:
        return [uplink for uplink in self.uplinks if uplink.ocs == ocs]

    @cached_property
    def tors(self) -> tuple[str, ...]:
        """The switches that have hosts."""
        racks = {host.switch for host in self.hosts}
        return tuple(name for name in self.index if name in racks)

    @cached_property
    def trunks(self) -> frozenset[Port]:
        """The ports that lead to other switches, directly or through the OCS."""
        return frozenset(self.uplink).union(end for link in self.links for end in (link.a, link.b))

    def link_name(self, port: Port) -> str:
        """The two ends of its cable, such as `s1-s3`. An uplink has only its own name."""
        return self._link_names.get(port, str(port))

    @cached_property
    def _link_names(self) -> dict[Port, str]:
        cables = [(link.a, link.b) for link in self.links] + [(host.nic, host.port) for host in self.hosts]
        return {end: f"{a.node}-{b.node}" for a, b in cables for end in (a, b)}

    @cached_property
    def trunks_of(self) -> dict[str, list[Port]]:
        ports: dict[str, list[Port]] = {name: [] for name in self.index}
        for port in sorted(self.trunks):
            ports[port.node].append(port)
        return ports

    @cached_property
    def trunk_rates_mbps(self) -> dict[str, list[float]]:
        """For each switch, the highest first."""
        return {name: sorted(map(self.rate_mbps.__getitem__, own))[::-1] for name, own in self.trunks_of.items()}

    @cached_property
    def host_number(self) -> dict[str, int]:
        return {host.name: i for i, host in enumerate(self.hosts)}

    @cached_property
    def rate_mbps(self) -> dict[Port, float]:
        """The sending rate of every port, hosts' own included."""
        rates = {u.port: u.rate_mbps for u in self.uplinks}
        rates |= {end: link.rate_mbps for link in self.links for end in (link.a, link.b)}
        return rates | {end: host.rate_mbps for host in self.hosts for end in (host.port, host.nic)}


def _each_once(kind: str, values: Iterable[Hashable]) -> None:
    for value, count in Counter(values).items():
        if count > 1:
            raise InputError(f"{kind} {value} is used {count} times")
