"""The rules that the switches should hold: the routes that were asked for, mended to fit the links that work."""

from netmodel.fabric.topology import Topology
from netmodel.routing.repair import repair_table, valid_pins
from netmodel.routing.routes import Routes, Table
from netmodel.routing.rules import Match, Outputs, Rules, rules_of


class Desired:
    def __init__(self, topology: Topology) -> None:
        self.topology = topology
        """The links that routes may use."""
        self.routes = Routes()
        self.rules: Rules = {}
        self._view = (topology, frozenset[str]())
        self._done: dict[str, tuple[Table, Table, dict[str, Outputs]]] = {}

    def update(self, working: Topology, absent: frozenset[str], wish: Routes) -> None:
        """Work out again only the tables that differ from last time.

        We cannot change the rules of an `absent` switch, but it may well be forwarding. It is sent its own
        hosts' traffic and no other, so whatever its rules are, they cannot close a loop.
        """
        fabric = working.fabric
        if (working, absent) != self._view:
            self._view, self._done = (working, absent), {}
            self.topology = working.without(port for port in fabric.trunks if port.node in absent)
        for host in fabric.hosts:
            table = wish.tables.get(host.name, {})
            if host.name not in self._done or self._done[host.name][0] != table:
                links = self.topology
                if host.switch in absent:
                    links = working.without(p for p in fabric.trunks if p.node in absent and p.node != host.switch)
                mended, _ = repair_table(links, table, host.name)
                self._done[host.name] = table, mended, _rules(Routes({host.name: mended}), absent)[host.name]
        pins = valid_pins(self.topology, wish.pins)
        self.routes = Routes({host: mended for host, (_, mended, _) in self._done.items()}, pins)
        self.rules = _rules(Routes(pins=pins), absent) | {host: rules for host, (*_, rules) in self._done.items()}


def _rules(routes: Routes, absent: frozenset[str]) -> dict[Match, dict[str, Outputs]]:
    rules = rules_of(routes)
    for entries in rules.values():
        for switch in absent & entries.keys():
            del entries[switch]
    return rules
