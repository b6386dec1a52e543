"""Rules that deliver on any ring, for a rewire that must split a fabric with two uplinks a switch.

They go in before the mirrors move: a packet from one uplink leaves by the other, and a destination that the split cuts
off keeps an exit. So hosts talk as soon as there is light, on the old ring or the new, whatever becomes of the
controller. A packet that comes back to the rack that sent it is dropped, so none goes round for ever. RoCE takes no
exit, since a ring of such rules could deadlock.
"""

from typing import NamedTuple

from netmodel.fabric.topology import Topology
from netmodel.routing.routes import Routes


class Bypass(NamedTuple):
    """One switch's. With no exits, it has none."""

    exits: tuple[tuple[str, int], ...] = ()
    """Each destination, with the uplink by which the switch's own hosts send to it. With 0, they follow its route."""
    halts_roce: bool = False

    def without_exits(self) -> "Bypass":
        return self._replace(exits=tuple((name, 0) for name, _ in self.exits))


UNKNOWN = Bypass((("", 1),))
"""Stands for rules that were found on a switch."""


def bypasses(now: Topology, split: Topology, routes: Routes) -> dict[str, Bypass]:
    """Each exit is the one in use, so the switches can be given their rules in any order."""
    fabric, found = now.fabric, {}
    if any(len(ports) != 2 for ports in fabric.trunks_of.values()):
        return {}
    for island in split.islands:
        for switch in sorted(island):
            others = {name: hosts[0] for name, hosts in fabric.destinations.items() if hosts[0].switch != switch}
            first, exits = fabric.trunks_of[switch][0].number, []
            for name, host in others.items():
                in_use = min(routes.tables.get(host.name, {}).get(switch) or [first])
                exits.append((name, 0 if host.switch in island else in_use))
            found[switch] = Bypass(tuple(exits), halts_roce=bool(routes.lossless))
    return found
