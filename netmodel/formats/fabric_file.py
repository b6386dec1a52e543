"""Fabric files, and `load_fabric`, which takes a file or a built-in name."""

import re
from ipaddress import IPv4Address
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from netmodel.errors import InputError, unknown
from netmodel.fabric.builtin import LINK_MBPS, builtin, numbered_ip
from netmodel.fabric.model import MAX_HOSTS, MAX_SWITCHES, Circuit, Fabric, Host, Link, Port, Switch, Uplink
from netmodel.formats.documents import DocumentError, Location, Strict, check_format, read_document

FORMAT = 1
_MAX_PORT = 0xFEFF
_MAX_OCS_SIZE = 131072
_MAX_UPLINKS = 1024


def load_fabric(name: str | Path) -> Fabric:
    """`paper`, `optical:NxD` or `fattree:K`, each with an optional `@MBPS`, or the path of a YAML file."""
    if fabric := builtin(str(name)):
        return fabric
    path = Path(name)
    if not path.exists():
        raise InputError(f"no fabric {str(name)!r}: give paper, optical:NxD, fattree:K or a YAML file")
    return _Builder(read_document(path, _FabricFile)).fabric(path.name)


def _name(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,62}", text):
        raise InputError(f"{text!r} is not a name: use up to 63 ASCII letters, digits, dots, dashes and underscores")
    return text


def _dpid(value: Any) -> Any:
    """Decimal, or hexadecimal as switches print it: with 0x, with colons, or as 16 digits."""
    if not isinstance(value, str):
        return value
    if re.fullmatch(r"[1-9]\d{15}", value):
        raise InputError(f"write 0x{value} if this is hexadecimal, or {int(value):#x} if it is decimal")
    digits = value.replace(":", "")
    return int(digits, 16) if re.fullmatch(r"(?i)0x[\da-f]+|[\da-f]{16}|[\da-f]+(:[\da-f]+)+", value) else value


def _ends(value: Any) -> Any:
    return dict(zip("ab", value, strict=True)) if isinstance(value, list) and len(value) == 2 else value


_Name = Annotated[str, AfterValidator(_name)]
_Rate = Annotated[float, Field(gt=0, le=1e7)]
_Number = Annotated[int, Field(ge=1, le=_MAX_PORT)]


class _Uplink(Strict):
    port: _Number | None = None
    ingress: int | None = None
    egress: int | None = None
    mbps: _Rate | None = None


def _counted(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if not re.fullmatch(r"\d{1,4}", value) or int(value) > _MAX_UPLINKS:
        raise InputError(f"give a list of uplinks, or their number up to {_MAX_UPLINKS}, not {value!r:.40}")
    return [_Uplink()] * int(value)


class _Switch(Strict):
    name: _Name
    dpid: Annotated[int | None, BeforeValidator(_dpid), Field(ge=1, lt=2**64)] = None
    uplinks: Annotated[tuple[_Uplink, ...], BeforeValidator(_counted)] = ()


class _Host(Strict):
    name: _Name
    switch: str
    port: _Number | None = None
    ip: IPv4Address | None = None
    mbps: _Rate | None = None


class _Circuit(Strict):
    a: str
    b: str
    a_port: _Number | None = None
    b_port: _Number | None = None


class _Link(_Circuit):
    mbps: _Rate | None = None


class _FabricFile(Strict):
    format: Annotated[int, check_format(FORMAT)] = FORMAT
    link_mbps: _Rate = LINK_MBPS
    host_mbps: _Rate | None = None
    ocs_size: int | None = Field(None, ge=1, le=_MAX_OCS_SIZE)
    switches: tuple[Annotated[_Switch, BeforeValidator(lambda v: {"name": v} if isinstance(v, str) else v)], ...] = (
        Field(min_length=1, max_length=MAX_SWITCHES)
    )
    hosts: tuple[_Host, ...] = Field(max_length=MAX_HOSTS)
    links: tuple[Annotated[_Link, BeforeValidator(_ends)], ...] = ()
    circuits: tuple[Annotated[_Circuit, BeforeValidator(_ends)], ...] = ()

    @model_validator(mode="after")
    def _buildable(self) -> Self:
        _Builder(self).fabric("")
        return self


class _Builder:
    """Fills in what a file leaves out, and says where in it each clash is."""

    def __init__(self, file: _FabricFile) -> None:
        self.file = file
        self.switches = {switch.name.lower(): switch.name for switch in file.switches}
        self.used: set[tuple[str, object]] = set()
        ends = [(switch.name, uplink.port) for switch in file.switches for uplink in switch.uplinks]
        ends += [(host.switch, host.port) for host in file.hosts]
        ends += [end for link in file.links for end in ((link.a, link.a_port), (link.b, link.b_port))]
        self.reserved = {(name.lower(), number) for name, number in ends}
        self.last_port = dict.fromkeys(self.switches, 0)

    def fabric(self, name: str) -> Fabric:
        switches = []
        for i, switch in enumerate(self.file.switches):
            self.claim("name", switch.name.lower(), ("switches", i))
            self.claim("datapath id", switch.dpid or i + 1, ("switches", i))
            switches.append(Switch(switch.name, switch.dpid or i + 1))
        ocs_size = self.file.ocs_size or sum(len(switch.uplinks) for switch in self.file.switches)
        if ocs_size > _MAX_OCS_SIZE:
            raise DocumentError(("switches",), f"{ocs_size:,} uplinks are past the limit of {_MAX_OCS_SIZE:,}")
        uplinks, links = self.uplinks(ocs_size), self.links()
        hosts = self.hosts(uplinks, links)
        return Fabric(name, tuple(switches), hosts, links, uplinks, self.circuits(uplinks), ocs_size)

    def claim(self, kind: str, value: object, where: Location) -> None:
        if (kind, value) in self.used:
            raise DocumentError(where, f"{kind} {value} is used twice")
        self.used.add((kind, value))

    def switch(self, name: str, where: Location) -> str:
        if name.lower() not in self.switches:
            raise DocumentError(where, str(unknown("switch", name, self.switches.values())))
        return self.switches[name.lower()]

    def port(self, name: str, number: int | None, where: Location) -> Port:
        switch, key = self.switch(name, where), name.lower()
        while number is None:
            self.last_port[key] += 1
            number = None if (key, self.last_port[key]) in self.reserved else self.last_port[key]
        self.claim("port", Port(switch, number), where)
        return Port(switch, number)

    def uplinks(self, size: int) -> tuple[Uplink, ...]:
        uplinks: list[Uplink] = []
        for i, switch in enumerate(self.file.switches):
            for j, given in enumerate(switch.uplinks):
                where = ("switches", i, "uplinks", j)
                if self.file.ocs_size is None and (given.ingress, given.egress) != (None, None):
                    raise DocumentError(where, "an uplink that names OCS ports needs `ocs_size` at the top of the file")
                ingress = len(uplinks) + 1 if given.ingress is None else given.ingress
                egress = ingress + size if given.egress is None else given.egress
                for kind, number, low in (("ingress", ingress, 1), ("egress", egress, size + 1)):
                    if not low <= number < low + size:
                        raise DocumentError(where, f"{kind} {number} is outside the OCS's {low}..{low + size - 1}")
                    self.claim("OCS port", number, where)
                port = self.port(switch.name, given.port, where)
                uplinks.append(Uplink(port, ingress, egress, given.mbps or self.file.link_mbps))
        return tuple(uplinks)

    def links(self) -> tuple[Link, ...]:
        links = []
        for i, link in enumerate(self.file.links):
            a, b = self.port(link.a, link.a_port, ("links", i)), self.port(link.b, link.b_port, ("links", i))
            if a.node == b.node:
                raise DocumentError(("links", i), f"the link joins {a.node} to itself")
            links.append(Link(a, b, link.mbps or self.file.link_mbps))
        return tuple(links)

    def hosts(self, uplinks: tuple[Uplink, ...], links: tuple[Link, ...]) -> tuple[Host, ...]:
        trunk_mbps = dict.fromkeys(self.switches.values(), 0.0)
        for uplink in uplinks:
            trunk_mbps[uplink.port.node] += uplink.rate_mbps
        for link in links:
            trunk_mbps[link.a.node] += link.rate_mbps
            trunk_mbps[link.b.node] += link.rate_mbps
        usual_mbps = self.file.host_mbps or (5 * max(trunk_mbps.values()) if uplinks else self.file.link_mbps)
        hosts = []
        for i, host in enumerate(self.file.hosts):
            ip = str(host.ip or numbered_ip(i + 1))
            self.claim("name", host.name.lower(), ("hosts", i))
            self.claim("IP address", ip, ("hosts", i))
            port = self.port(host.switch, host.port, ("hosts", i, "switch"))
            hosts.append(Host(host.name, ip, port, host.mbps or usual_mbps))
        return tuple(hosts)

    def circuits(self, uplinks: tuple[Uplink, ...]) -> tuple[Circuit, ...]:
        free: dict[str, list[int]] = {name: [] for name in self.switches.values()}
        for uplink in uplinks:
            free[uplink.port.node].append(uplink.port.number)
        ends = [
            (i, self.switch(name, ("circuits", i)), number)
            for i, circuit in enumerate(self.file.circuits)
            for name, number in ((circuit.a, circuit.a_port), (circuit.b, circuit.b_port))
        ]
        ports: list[list[Port]] = [[] for _ in self.file.circuits]
        for i, switch, number in sorted(ends, key=lambda end: end[2] is None):  # Named ports go first.
            if not free[switch] or (number is not None and number not in free[switch]):
                raise DocumentError(("circuits", i), f"{switch} has no free uplink" + (f" {number}" if number else ""))
            if ports[i] and ports[i][0].node == switch:
                raise DocumentError(("circuits", i), f"the circuit joins {switch} to itself")
            ports[i].append(Port(switch, number or free[switch][0]))
            free[switch].remove(ports[i][-1].number)
        return tuple(Circuit.between(a, b) for a, b in ports)
