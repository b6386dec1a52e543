"""The rules that the switches should hold: the requested routes, repaired to fit the links and switches that work.

Other racks have one rule for all the hosts of a prefix. A host has rules of its own only on its ToR, unless the router
wants another way to it. Only what a change touches is worked out again.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import compress
from operator import ne

from netmodel.control.part import Part
from netmodel.fabric.model import Host, Port
from netmodel.fabric.topology import Topology
from netmodel.routing.deadlock import untangled
from netmodel.routing.repair import completed, is_whole, repair_table, valid_part, valid_pins, valid_splits
from netmodel.routing.routes import Routes, Table, beside, is_beside
from netmodel.routing.rules import Match, Outputs, entries_of, outputs_of, rules_of
from netmodel.routing.shortest import Ksp
from netmodel.traffic.flows import ConnectionKey, Key

_USED = 0.75  # Of a small table's room. A new route is written before the one that it replaces is removed.

Changes = dict[Match, list[str]]
"""For each match, the switches whose rule for it has changed."""


class Desired(Part):
    def __init__(self, topology: Topology) -> None:
        self.topology = topology
        """The links that routes may use."""
        self.routes = Routes()
        self.unlimited = self.routes
        """With the routes that small tables have no room for."""
        self.left_out: Mapping[str, int] = {}
        """How many of those each switch is to blame for."""
        self.rules: dict[Match, Mapping[str, Outputs]] = {}
        self._working = topology
        self._avoided: frozenset[Port] = frozenset()
        self._unread: frozenset[str] = frozenset()
        self._groupless: frozenset[str] = frozenset()
        self._rooms: Mapping[str, int] = {}
        self._requested: Routes | None = None

    def update(
        self,
        requested: Routes,
        working: Topology,
        avoided: frozenset[Port],
        unread: frozenset[str],
        groupless: frozenset[str],
        rooms: Mapping[str, int],
    ) -> Changes:
        """Work out again what may differ from last time.

        We cannot change the rules of an `unread` switch, but it may well be forwarding. It is sent its own
        hosts' traffic and no other, so whatever its rules are, they cannot close a loop.
        """
        fabric, before, last = working.fabric, self.topology, self._requested
        same_switches = (unread, groupless) == (self._unread, self._groupless) and fabric is before.fabric
        same_links = same_switches and (working, avoided) == (self._working, self._avoided)
        if same_links and requested is last and rooms == self._rooms:
            return {}
        self._working, self._avoided, self._unread, self._groupless = working, avoided, unread, groupless
        self._rooms, self._requested = rooms, requested
        if not same_links:
            self.topology = self._usable()
            same_links = same_switches and self.topology.peer == before.peer  # As when a link's other end reports.
        lost = None  # Unless it is known which ports have changed, every entry is checked.
        if same_switches and last:
            lost = [] if same_links else [port for port, _ in before.peer.items() - self.topology.peer.items()]
        if same_links and last:
            stale = (host for host in fabric.host if requested.tables.get(host) is not last.tables.get(host))
            names: Iterable[str] = dict.fromkeys(fabric.destination[host] for host in stale)
        else:
            names = fabric.destinations
        tables, changes = self._tables(requested, names, lost)
        pins, splits = valid_pins(self.topology, requested.pins), valid_splits(self.topology, requested.splits)
        if groupless:
            number = fabric.host_number
            splits = valid_splits(self.topology, {k: _single(t, groupless, number[k.dst]) for k, t in splits.items()})
        routes, self.unlimited = self.routes, untangled(self.topology, Routes(tables, pins, splits, requested.lossless))
        self.routes, self.left_out = _within(self.unlimited, routes, rooms) if rooms else (self.unlimited, {})
        self._own_rules(routes, changes, anew=not same_switches)
        return {match: switches for match, switches in changes.items() if switches}

    def _usable(self, but: str | None = None) -> Topology:
        """Without the avoided ports, and the links of unread switches other than `but`."""
        working, unread = self._working, self._unread - {but}
        trunks = working.fabric.trunks if unread else ()
        unusable = self._avoided.union(port for port in trunks if port.node in unread)
        return working.without(unusable) if unusable else working

    def _tables(
        self, requested: Routes, names: Iterable[str], lost: list[Port] | None
    ) -> tuple[dict[str, Table], Changes]:
        """All hosts' tables, with those of these destinations made anew. A prefix is routed as its first host is."""
        fabric, old, changes = self.topology.fabric, self.routes.tables, Changes()
        groups = {name: self._plugged_first(fabric.destinations[name]) for name in names}
        own = [
            host
            for first, *others in groups.values()
            for host in (first, *(h for h in others if not self._follows(requested, h, first)))
        ]
        sound, tables = self._sound(requested, own, lost), dict(old)
        for name, (first, *others) in groups.items():
            table = tables[first.name] = sound[first.name]
            if name == first.name:
                self._set_table(name, table, old.get(name) if lost is not None else None, changes)
                continue
            same_first = lost is not None and self.rules[first.name].keys() == {first.switch}
            self._set_table(name, table, old[first.name] if same_first else None, changes, first.switch)
            for host in (first, *others):
                if host is not first:
                    tables[host.name] = sound[host.name] if host.name in sound else beside(table, host)
                mine = tables[host.name]
                if host is first or host.name not in sound or _same_way(mine, table, host.switch):
                    mine = {host.switch: mine[host.switch]} if mine else {}
                self._set_table(host.name, mine, None, changes)
        return tables, changes

    def _plugged_first(self, hosts: tuple[Host, ...]) -> Sequence[Host]:
        return sorted(hosts, key=lambda host: host.port not in self.topology.peer) if hosts[1:] else hosts

    def _follows(self, requested: Routes, host: Host, first: Host) -> bool:
        """Whether the host asks for no other routes than the first one of its prefix has."""
        table, other = requested.tables.get(host.name), requested.tables.get(first.name, {})
        return host.port in self.topology.peer and (not table or _same_way(table, other, host.switch))

    def _sound(self, requested: Routes, hosts: list[Host], lost: list[Port] | None) -> dict[str, Table]:
        """The requested tables, repaired. Only entries that are new, or that use a lost port, can have gone wrong."""
        tables, partial = {}, []
        for host in hosts:
            name, table = host.name, requested.tables.get(host.name, {})
            if host.switch in self._unread:
                tables[name] = repair_table(self._usable(host.switch), table, name)[0]
                continue
            doubted, old = None, self.routes.tables.get(name)
            if lost is not None and old:
                doubted = _differing(table, old) + [p.node for p in lost if p.number in table.get(p.node, ())]
            tables[name] = table if doubted == [] else valid_part(self.topology, table, name, doubted)
            if not is_whole(self.topology, tables[name], name):
                partial.append(name)
        for name, shortest in Ksp().tables(self.topology, {}, partial).items() if partial else ():
            tables[name] = completed(tables[name], shortest)
        number = self.topology.fabric.destination_number
        return {n: _single(t, self._groupless, number[n]) for n, t in tables.items()} if self._groupless else tables

    def _set_table(self, match: str, table: Table, old: Table | None, changes: Changes, but: str | None = None) -> None:
        """Make the match's rules those of the table, `but` one switch's. They were made from `old`, if it is known."""
        before, left_out = self.rules.get(match, {}), self._unread | {but} if but else self._unread
        if old is None:
            entries = entries_of(table)
            self._set(match, {s: entries[s] for s in entries if s not in left_out} if left_out else entries, changes)
        elif differing := [switch for switch in _differing(table, old) if switch not in left_out]:
            entries = self.rules[match] = dict(before)
            for switch in differing:
                if switch in table:
                    entries[switch] = outputs_of(table[switch])
                else:
                    del entries[switch]
            changes[match] = [switch for switch in differing if entries.get(switch) != before.get(switch)]

    def _own_rules(self, before: Routes, changes: Changes, anew: bool) -> None:
        """The rules of flows and connections that have routes of their own."""
        now = self.routes
        pins = {key: path for key, path in now.pins.items() if anew or before.pins.get(key) != path}
        gone = [key for key in (*before.pins, *before.splits) if key not in now.pins and key not in now.splits]
        splits = {key: t for key, t in now.splits.items() if key not in now.pins}
        splits = {key: t for key, t in splits.items() if anew or key in before.pins or before.splits.get(key) != t}
        for match, entries in rules_of(Routes({}, pins, splits)).items():
            self._set(match, {s: outputs for s, outputs in entries.items() if s not in self._unread}, changes)
        for key in gone:
            changes.setdefault(key, list(self.rules.pop(key, ())))

    def _set(self, match: Match, entries: Mapping[str, Outputs], changes: Changes) -> None:
        changes[match], self.rules[match] = _differing(entries, self.rules.get(match, {})), entries


def _differing(one: Mapping[str, object], other: Mapping[str, object]) -> list[str]:
    """The switches whose entries differ."""
    if one is other or one == other:
        return []
    differing = list(compress(one, map(ne, one.values(), map(other.get, one))))
    shared = len(one) - sum(switch not in other for switch in differing)
    return differing if shared == len(other) else differing + [switch for switch in other if switch not in one]


def _same_way(table: Table, other: Table, tor: str) -> bool:
    return is_beside(table, other) or (len(table) == len(other) and _differing(table, other) in ([], [tor]))


def _within(routes: Routes, before: Routes, rooms: Mapping[str, int]) -> tuple[Routes, dict[str, int]]:
    """Connections give way to flows, others to lossless ones, and new routes to those that are in place.

    With no room for a lossless flow's own route, none can be kept from a cycle, so none counts as lossless.
    """
    lossless = set(routes.lossless)
    crossed: dict[Key, list[str]] = {key: [port.node for port in path] for key, path in routes.pins.items()}
    crossed |= {key: list(table) for key, table in routes.splits.items()}
    placed, used, left_out = {*before.pins, *before.splits}, Counter[str](), Counter[str]()

    def claim(key: Key) -> tuple[bool, bool, bool, Key]:
        return isinstance(key, ConnectionKey), key not in lossless, key not in placed, key

    for key in sorted(crossed, key=claim):
        if full := [name for name in crossed[key] if name in rooms and used[name] >= int(_USED * rooms[name])]:
            left_out[full[0]] += 1
            del crossed[key]
        else:
            used.update(crossed[key])
    pins = {key: path for key, path in routes.pins.items() if key in crossed}
    splits = {key: table for key, table in routes.splits.items() if key in crossed}
    whole = lossless.isdisjoint(routes.pins.keys() - pins.keys())
    return Routes(routes.tables, pins, splits, routes.lossless if whole else ()), dict(left_out)


def _single(table: Table, switches: frozenset[str], host_number: int) -> Table:
    """At these switches one port takes all of the host's traffic. Hosts take the ports in turn."""
    split = {switch: sorted(table[switch]) for switch in switches if len(table.get(switch, ())) > 1}
    return {**table, **{s: {ports[host_number % len(ports)]: 1.0} for s, ports in split.items()}} if split else table
