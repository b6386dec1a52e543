"""A fabric: what is cabled to what. It never changes while the network runs."""

from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from netmodel.errors import InputError

MAX_SWITCHES = 2048
MAX_HOSTS = 16384

Pair = tuple[str, str]
"""Two switches that a circuit joins, whichever ports it uses."""


class Port(NamedTuple):
    """An OpenFlow port of a switch, or port 0 of a host. It also names the link direction that leaves it."""

    node: str
    number: int

    def __str__(self) -> str:
        return f"{self.node}:{self.number}"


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
class Switch:
    name: str
    dpid: int
    address: str | None = None
    """On a fat tree, the switch's address after Al-Fares et al. (2008), by which Mistill knows it."""


@dataclass(frozen=True)
class Host:
    name: str
    ip: str
    port: Port
    """The switch port that the host is plugged into."""
    rate_mbps: float

    @property
    def switch(self) -> str:
        return self.port.node

    @property
    def nic(self) -> Port:
        return Port(self.name, 0)


@dataclass(frozen=True)
class Link:
    """A fixed cable between two switches."""

    a: Port
    b: Port
    rate_mbps: float


@dataclass(frozen=True)
class Uplink:
    """A switch port that sends into one ingress of the OCS and receives from one egress."""

    port: Port
    ingress: int
    egress: int
    rate_mbps: float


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
    """The OCS has ingress ports 1..N and egress ports N+1..2N. Those that no uplink names are not ours."""

    def __post_init__(self) -> None:
        if not 1 <= len(self.switches) <= MAX_SWITCHES or len(self.hosts) > MAX_HOSTS:
            raise InputError(f"a fabric has 1 to {MAX_SWITCHES} switches and at most {MAX_HOSTS} hosts")
        ports = [h.port for h in self.hosts] + [u.port for u in self.uplinks]
        ports += [end for link in self.links for end in (link.a, link.b)]
        _each_once("name", [s.name.lower() for s in self.switches] + [h.name.lower() for h in self.hosts])
        _each_once("datapath id", (s.dpid for s in self.switches))
        _each_once("IP address", (h.ip for h in self.hosts))
        _each_once("port", ports)
        _each_once("OCS port", (number for u in self.uplinks for number in (u.ingress, u.egress)))
        _each_once("circuit end", (end for circuit in self.circuits for end in circuit))
        for port in ports:
            if port.node not in self.index:
                raise InputError(f"port {port} is on no switch of the fabric")
        for u in self.uplinks:
            if not 1 <= u.ingress <= self.ocs_size < u.egress <= 2 * self.ocs_size:
                raise InputError(
                    f"uplink {u.port} needs an ingress in 1..{self.ocs_size} and an egress in "
                    f"{self.ocs_size + 1}..{2 * self.ocs_size}, not {u.ingress} and {u.egress}"
                )
        for a, b in [(link.a, link.b) for link in self.links] + list(self.circuits):
            if a.node == b.node:
                raise InputError(f"{a}-{b} joins a switch to itself")
        for end in (end for circuit in self.circuits for end in circuit):
            if end not in self.uplink:
                raise InputError(f"circuit end {end} is not cabled to the OCS")

    @cached_property
    def index(self) -> dict[str, int]:
        """Each switch's position, which is its row and column in a demand matrix."""
        return {switch.name: i for i, switch in enumerate(self.switches)}

    @cached_property
    def host(self) -> dict[str, Host]:
        return {host.name: host for host in self.hosts}

    @cached_property
    def host_at(self) -> dict[str, Host]:
        """Hosts by IP address."""
        return {host.ip: host for host in self.hosts}

    @cached_property
    def uplink(self) -> dict[Port, Uplink]:
        return {uplink.port: uplink for uplink in self.uplinks}

    @cached_property
    def tors(self) -> tuple[str, ...]:
        """The switches that have hosts."""
        racks = {host.switch for host in self.hosts}
        return tuple(name for name in self.index if name in racks)

    @cached_property
    def trunks(self) -> frozenset[Port]:
        """The ports that lead to other switches, directly or through the OCS."""
        return frozenset(self.uplink).union(end for link in self.links for end in (link.a, link.b))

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
