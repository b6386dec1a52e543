"""The rules that the switches should hold: the requested routes, repaired to fit the links and switches that work."""

from collections import Counter
from collections.abc import Mapping

from netmodel.control.part import Part
from netmodel.fabric.model import Port
from netmodel.fabric.topology import Topology
from netmodel.routing.repair import repair_table, valid_pins, valid_splits
from netmodel.routing.routes import Routes, Table
from netmodel.routing.rules import Match, Outputs, destination, rules_of
from netmodel.traffic.flows import ConnectionKey, Key

_USED = 0.75  # Of a small table's room. A new route is written before the one that it replaces is removed.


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
        self._limits: tuple[object, ...] = ()
        self._requested = Routes()

    def update(
        self,
        requested: Routes,
        working: Topology,
        avoided: frozenset[Port],
        unread: frozenset[str],
        groupless: frozenset[str],
        rooms: Mapping[str, int],
    ) -> set[str]:
        """Work out again what may differ from last time. Returns the hosts whose rules have changed.

        We cannot change the rules of an `unread` switch, but it may well be forwarding. It is sent its own
        hosts' traffic and no other, so whatever its rules are, they cannot close a loop.
        """
        fabric, limits = working.fabric, (working, avoided, unread, groupless, rooms)
        same_limits = limits == self._limits
        if same_limits and requested is self._requested:
            return set()
        unusable = avoided.union(port for port in fabric.trunks if port.node in unread) if unread else avoided
        if not same_limits:
            self.topology = working.without(unusable) if unusable else working
        tables = dict(self.routes.tables)
        changed: dict[str, Table] = {}
        for number, host in enumerate(fabric.hosts):
            table = requested.tables.get(host.name, {})
            if same_limits and table == self._requested.tables.get(host.name, {}):
                continue
            links = self.topology
            if host.switch in unread:
                links = working.without(avoided.union(port for port in unusable if port.node != host.switch))
            table = _single_paths(repair_table(links, table, host.name)[0], groupless, number)
            if table != tables.get(host.name) or limits[2] != self._limits[2]:
                changed[host.name] = table
        pins, splits = valid_pins(self.topology, requested.pins), valid_splits(self.topology, requested.splits)
        single = {key: _single_paths(table, groupless, fabric.host_number[key.dst]) for key, table in splits.items()}
        splits = valid_splits(self.topology, single) if groupless else splits
        before, self._limits, self._requested = self.rules, limits, requested
        self.unlimited = Routes(tables | changed, pins, splits)
        self.routes, self.left_out = _within(self.unlimited, self.routes, rooms) if rooms else (self.unlimited, {})
        self.rules = {match: entries for match, entries in before.items() if isinstance(match, str)}
        for match, entries in rules_of(Routes(changed, self.routes.pins, self.routes.splits)).items():
            self.rules[match] = {s: outputs for s, outputs in entries.items() if s not in unread} if unread else entries
        return {destination(match) for match in before | self.rules if before.get(match) != self.rules.get(match)}


def _within(routes: Routes, before: Routes, rooms: Mapping[str, int]) -> tuple[Routes, dict[str, int]]:
    """Connections give way to flows, and new routes to those that are in place."""
    crossed: dict[Key, list[str]] = {key: [port.node for port in path] for key, path in routes.pins.items()}
    crossed |= {key: list(table) for key, table in routes.splits.items()}
    placed, used, left_out = {*before.pins, *before.splits}, Counter[str](), Counter[str]()
    for key in sorted(crossed, key=lambda key: (isinstance(key, ConnectionKey), key not in placed, key)):
        if full := [name for name in crossed[key] if name in rooms and used[name] >= int(_USED * rooms[name])]:
            left_out[full[0]] += 1
            del crossed[key]
        else:
            used.update(crossed[key])
    pins = {key: path for key, path in routes.pins.items() if key in crossed}
    return Routes(routes.tables, pins, {key: t for key, t in routes.splits.items() if key in crossed}), dict(left_out)


def _single_paths(table: Table, switches: frozenset[str], host_number: int) -> Table:
    """At these switches one port takes all of the host's traffic. Hosts take the ports in turn."""
    split = {switch: sorted(table[switch]) for switch in switches if len(table.get(switch, ())) > 1}
    return {**table, **{s: {ports[host_number % len(ports)]: 1.0} for s, ports in split.items()}} if split else table
