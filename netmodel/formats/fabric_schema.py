"""Our own fabric file: its keys, and the numbering of what it leaves out."""

import re
from collections import Counter
from ipaddress import IPv4Address
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, IPvAnyAddress, ValidationError, model_validator

from netmodel.errors import InputError, explain, unknown
from netmodel.fabric.builtin import LINK_MBPS, numbered_ip
from netmodel.fabric.circuits import ring_with_chords
from netmodel.fabric.model import (
    FIRST_OCS,
    MAX_HOSTS,
    MAX_MTU,
    MAX_NICS,
    MAX_SWITCHES,
    MIN_MTU,
    USUAL_MTU,
    Circuit,
    CircuitSwitch,
    Fabric,
    Host,
    Link,
    PipelineOverride,
    Port,
    SflowIdentity,
    Switch,
    Uplink,
    nic_host,
)
from netmodel.fabric.ocs_assignment import assign_to_ocs
from netmodel.fabric.rates import MAX_MBPS, read_mbps
from netmodel.formats.documents import DocumentError, Location, Strict, check_format, read_document, words
from netmodel.formats.names import NAME

FORMAT = 1
_MAX_PORT = 0xFFFFFF00
_MAX_OCS_SIZE = 131072
_MAX_UPLINKS = 1024
_MAX_OCSES = 64


def read_fabric_file(path: Path) -> Fabric:
    return _Builder(read_document(path, _FabricFile)).fabric(path.name)


def build_fabric(document: dict[str, Any], name: str) -> Fabric:
    """From what such a file would hold."""
    try:
        return _Builder(_FabricParts.model_validate(document)).fabric(name)
    except ValidationError as error:
        raise InputError(explain(error)) from None


def _name(text: str) -> str:
    if not NAME.fullmatch(text):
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


def _mbps(value: Any) -> Any:
    return read_mbps(value) if isinstance(value, str) else value


_Name = Annotated[str, AfterValidator(_name)]
_Rate = Annotated[float, BeforeValidator(_mbps), Field(gt=0, le=MAX_MBPS)]
_Number = Annotated[int, Field(ge=1, le=_MAX_PORT)]


_IfIndex = Annotated[int, Field(ge=1, lt=2**32)]
_OcsPorts = Annotated[int, Field(ge=1, le=_MAX_OCS_SIZE)]


def _named(value: Any) -> Any:
    return {"name": value} if isinstance(value, str) else value


class _Ocs(Strict):
    name: _Name
    ingresses: _OcsPorts | None = None
    egresses: _OcsPorts | None = None


class _Pipeline(Strict):
    tables: Annotated[tuple[Annotated[int, Field(ge=0, le=254)], ...] | None, BeforeValidator(words)] = None
    groups: bool | None = None
    arp_match: bool | None = None
    max_rules: int | None = Field(None, ge=1)
    counter_cache_s: float | None = Field(None, ge=0, le=60)

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.tables is not None and not (len(self.tables) in (1, 2) and [*self.tables] == sorted({*self.tables})):
            raise InputError("tables is one table's number, or the one that packets enter and a later one for routes")
        return self


class _Sflow(Strict):
    agent: IPvAnyAddress
    ifindex_offset: int = Field(0, ge=0, lt=2**32)
    ifindexes: dict[_Number, _IfIndex] = Field(default_factory=dict)


class _Uplink(Strict):
    ocs: str | None = None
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
    address: IPv4Address | None = None
    uplinks: Annotated[tuple[_Uplink, ...], BeforeValidator(_counted)] = ()
    pipeline: _Pipeline = _Pipeline.model_validate({})
    sflow: _Sflow | None = None


class _Nic(Strict):
    switch: str
    port: _Number | None = None
    ip: IPv4Address | None = None
    mbps: _Rate | None = None


class _Host(_Nic):
    name: _Name
    gpus: int | None = Field(None, ge=1, le=1024)
    more_nics: tuple[_Nic, ...] = Field((), max_length=MAX_NICS - 1)


class _Circuit(Strict):
    a: str
    b: str
    a_port: _Number | None = None
    b_port: _Number | None = None


class _Link(_Circuit):
    mbps: _Rate | None = None


class _FabricParts(Strict):
    format: Annotated[int, check_format(FORMAT)] = FORMAT
    link_mbps: _Rate = LINK_MBPS
    host_mbps: _Rate | None = None
    mtu: int = Field(USUAL_MTU, ge=MIN_MTU, le=MAX_MTU)
    ocs_size: _OcsPorts | None = None
    optical_switches: tuple[Annotated[_Ocs, BeforeValidator(_named)], ...] = Field((), max_length=_MAX_OCSES)
    switches: tuple[Annotated[_Switch, BeforeValidator(_named)], ...] = Field(min_length=1, max_length=MAX_SWITCHES)
    hosts: tuple[_Host, ...] = Field(max_length=MAX_HOSTS)
    links: tuple[Annotated[_Link, BeforeValidator(_ends)], ...] = ()
    circuits: tuple[Annotated[_Circuit, BeforeValidator(_ends)], ...] = ()


class _FabricFile(_FabricParts):
    @model_validator(mode="after")
    def _buildable(self) -> Self:
        _Builder(self).fabric("")
        return self


class _Builder:
    """Fills in what a file leaves out, and says where in it each clash is."""

    def __init__(self, file: _FabricParts) -> None:
        self.file = file
        self.switches = {switch.name.lower(): switch.name for switch in file.switches}
        self.used: set[tuple[str, object]] = set()
        ends = [(switch.name, uplink.port) for switch in file.switches for uplink in switch.uplinks]
        ends += [(nic.switch, nic.port) for host in file.hosts for nic in (host, *host.more_nics)]
        ends += [end for link in file.links for end in ((link.a, link.a_port), (link.b, link.b_port))]
        self.reserved = {(name.lower(), number) for name, number in ends}
        self.last_port = dict.fromkeys(self.switches, 0)
        self.ports: dict[str, list[int]] = {switch.name: [] for switch in file.switches}

    def fabric(self, name: str) -> Fabric:
        for i, switch in enumerate(self.file.switches):
            self.claim("name", switch.name.lower(), ("switches", i))
            self.claim("datapath id", switch.dpid or i + 1, ("switches", i))
        if (count := sum(len(switch.uplinks) for switch in self.file.switches)) > _MAX_OCS_SIZE:
            raise DocumentError(("switches",), f"{count:,} uplinks are past the limit of {_MAX_OCS_SIZE:,}")
        optics, uplinks = self.uplinks()
        links = self.links()
        hosts, circuits = self.hosts(uplinks, links), self.circuits(uplinks)
        switches = tuple(self.packet_switch(i, switch) for i, switch in enumerate(self.file.switches))
        listed = optics if self.file.optical_switches else ()
        return Fabric(name, switches, hosts, links, uplinks, circuits, optics[0].ingresses, listed, self.file.mtu)

    def packet_switch(self, i: int, switch: _Switch) -> Switch:
        identity = None
        if sflow := switch.sflow:
            identity = SflowIdentity(str(sflow.agent), sflow.ifindex_offset, tuple(sorted(sflow.ifindexes.items())))
            for number in self.ports[switch.name]:
                if (index := identity.ifindex(number)) >= 2**32:
                    raise DocumentError(("switches", i, "sflow"), f"the ifIndex of port {number} is past 32 bits")
                self.claim("ifIndex", f"{index} of agent {sflow.agent}", ("switches", i, "sflow"))
        address = str(switch.address) if switch.address else None
        return Switch(switch.name, switch.dpid or i + 1, address, PipelineOverride(**dict(switch.pipeline)), identity)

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
        self.ports[switch].append(number)
        return Port(switch, number)

    def uplinks(self) -> tuple[tuple[CircuitSwitch, ...], tuple[Uplink, ...]]:
        """A switch's uplinks that name no OCS go to the optical switches in turn."""
        file = self.file
        given = file.optical_switches or (_Ocs(name=FIRST_OCS),)
        for i, listed in enumerate(given):
            self.claim("OCS name", listed.name.lower(), ("optical_switches", i))
        by_name, entries = {listed.name.lower(): listed for listed in given}, []
        for i, switch in enumerate(file.switches):
            for j, uplink in enumerate(switch.uplinks):
                where = ("switches", i, "uplinks", j)
                if uplink.ocs and uplink.ocs.lower() not in by_name:
                    raise DocumentError(where, str(unknown("optical switch", uplink.ocs, (g.name for g in given))))
                listed = by_name[uplink.ocs.lower()] if uplink.ocs else given[j % len(given)]
                if not (listed.ingresses or file.ocs_size) and (uplink.ingress, uplink.egress) != (None, None):
                    key = "its OCS's `ingresses`" if file.optical_switches else "`ocs_size` at the top of the file"
                    raise DocumentError(where, f"an uplink that names OCS ports needs {key}")
                entries.append((where, switch.name, uplink, listed.name))
        count = Counter(name for *_, name in entries)
        sizes = {listed.name: listed.ingresses or file.ocs_size or count[listed.name] for listed in given}
        optics = {g.name: CircuitSwitch(g.name, sizes[g.name], g.egresses or sizes[g.name]) for g in given}
        uplinks, placed = [], Counter[str]()
        for where, node, uplink, name in entries:
            ocs = optics[name]
            placed[name] += 1
            ingress = placed[name] if uplink.ingress is None else uplink.ingress
            egress = ingress + ocs.ingresses if uplink.egress is None else uplink.egress
            sides = ("ingress", ingress, 1, ocs.ingresses), ("egress", egress, ocs.ingresses + 1, ocs.egresses)
            for kind, number, low, size in sides:
                if not low <= number < low + size:
                    raise DocumentError(where, f"{kind} {number} is outside the OCS's {low}..{low + size - 1}")
                self.claim("OCS port", f"{number} of {name}" if given[1:] else number, where)
            port = self.port(node, uplink.port, where)
            uplinks.append(Uplink(port, ingress, egress, uplink.mbps or file.link_mbps, name))
        return tuple(optics.values()), tuple(uplinks)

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
        listed = self.file.hosts
        nics: list[tuple[Location, _Nic, str, str | None]] = [
            (("hosts", i), h, h.name, None) for i, h in enumerate(listed)
        ]
        for i, host in enumerate(listed):
            for k, more in enumerate(host.more_nics):
                nics.append((("hosts", i, "more_nics", k), more, nic_host(host.name, k + 1), host.name))
        hosts = []
        for number, (where, nic, name, server) in enumerate(nics, 1):
            ip = str(nic.ip or numbered_ip(number))
            self.claim("name", name.lower(), where)
            self.claim("IP address", ip, where)
            port = self.port(nic.switch, nic.port, (*where, "switch"))
            hosts.append(Host(name, ip, port, nic.mbps or usual_mbps, server, getattr(nic, "gpus", None)))
        return tuple(hosts)

    def circuits(self, uplinks: tuple[Uplink, ...]) -> tuple[Circuit, ...]:
        """Named ports go first, then the far ends of those, and then the circuits that name no port."""
        if "circuits" not in self.file.model_fields_set:
            return ring_with_chords(uplinks)
        free: dict[str, dict[int, str]] = {name: {} for name in self.switches.values()}
        for uplink in uplinks:
            free[uplink.port.node][uplink.port.number] = uplink.ocs
        ends = [
            (i, self.switch(name, ("circuits", i)), number)
            for i, circuit in enumerate(self.file.circuits)
            for name, number in ((circuit.a, circuit.a_port), (circuit.b, circuit.b_port))
        ]
        pairs = [(a[1], b[1]) for a, b in zip(ends[::2], ends[1::2], strict=True)]
        ports: list[list[Port]] = [[] for _ in pairs]
        through: dict[int, str] = {}

        def take(i: int, switch: str, number: int | None) -> None:
            fit = [n for n, ocs in free[switch].items() if number in (None, n) and through.get(i, ocs) == ocs]
            if not fit:
                which = f" {number}" * bool(number) + (f" on {through[i]}" if i in through and free[switch] else "")
                raise DocumentError(("circuits", i), f"{switch} has no free uplink{which}")
            if pairs[i][0] == pairs[i][1]:
                raise DocumentError(("circuits", i), f"the circuit joins {switch} to itself")
            ports[i].append(Port(switch, fit[0]))
            through[i] = free[switch].pop(fit[0])

        for i, switch, number in (end for end in ends if end[2]):
            take(i, switch, number)
        if len({uplink.ocs for uplink in uplinks}) > 1:
            left = Counter((switch, ocs) for switch, own in free.items() for ocs in own.values())
            left.subtract((switch, through[i]) for i, switch, number in ends if i in through and not number)
            loose = {i: (min(pair), max(pair)) for i, pair in enumerate(pairs) if i not in through}
            dealt = assign_to_ocs(Counter(loose.values()), Counter(), +left, {})
            for i, pair in loose.items():
                if place := next((place for place in +dealt if place[0] == pair), None):
                    dealt[place] -= 1
                    through[i] = place[1]
        for i, switch, _ in (end for end in ends if not end[2]):
            take(i, switch, None)
        return tuple(Circuit.between(a, b) for a, b in ports)
