"""The check between a router and the network: keep each route that delivers, and replace the others."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from netmodel.fabric.topology import Topology, Utilization
from netmodel.routing.router import Router
from netmodel.routing.routes import Path, Routes, Shares, Table, delivers
from netmodel.routing.shortest import Ksp
from netmodel.traffic.flows import FlowKey, Key


def repair(topology: Topology, routes: Routes) -> tuple[Routes, int]:
    """Loop-free routes between all connected hosts and to no others, and how many had to fall back to `ksp`.

    A route, for that count, is one ToR's way to one host, or one pinned path.
    """
    repaired = {host: repair_table(topology, routes.tables.get(host, {}), host) for host in topology.fabric.host}
    pins = valid_pins(topology, routes.pins)
    fallbacks = sum(count for _, count in repaired.values()) + len(routes.pins) - len(pins)
    tables = {host: table for host, (table, _) in repaired.items()}
    return Routes(tables, pins, valid_splits(topology, routes.splits)), fallbacks


def repair_table(topology: Topology, table: Table, host: str) -> tuple[Table, int]:
    """The table towards one host, made sound, and the number of ToRs whose route fell back."""
    valid = valid_part(topology, table, host)
    if is_whole(topology, valid, host):
        return valid, 0
    spare = Ksp().tables(topology, {}, [host])[host]
    return completed(valid, spare), sum(tor in spare and tor not in valid for tor in topology.fabric.tors)


def is_whole(topology: Topology, valid: Table, host: str) -> bool:
    """Whether every switch that is connected to the host has an entry."""
    fabric = topology.fabric
    target = fabric.host[host]
    return target.port not in topology.peer or len(valid) == topology.hops.reach[fabric.index[target.switch]]


def completed(valid: Table, shortest: Table) -> Table:
    """Sound entries lead only to sound ones, and those of shortest paths always get closer, so the mix cannot loop."""
    return {**shortest, **valid}


def valid_pins(topology: Topology, pins: Mapping[Key, Path]) -> dict[Key, Path]:
    hosts = topology.fabric.host
    return {key: path for key, path in pins.items() if delivers(topology, path, hosts[key.src].switch, key.dst)}


def valid_splits(topology: Topology, splits: Mapping[FlowKey, Table]) -> dict[FlowKey, Table]:
    """Each split with those of its paths that still deliver, if any do."""
    hosts, valid = topology.fabric.host, {}
    for key, table in splits.items():
        if kept := _delivering(topology, table, hosts[key.src].switch, key.dst):
            valid[key] = kept
    return valid


def _delivering(topology: Topology, table: Table, switch: str, host: str) -> Table:
    """The part of a table that leads from a switch to the host, with the shares of dead ends given to the rest."""
    kept: dict[str, Shares] = {}

    def delivers_from(here: str) -> bool:
        if here not in kept:
            kept[here] = {}  # A way that comes back here is a loop.
            ahead, shares = topology.ahead.get(here, {}), table.get(here, {})
            live = {n: s for n, s in shares.items() if n in ahead and (ahead[n] == host or delivers_from(ahead[n]))}
            kept[here] = shares if live == shares else {n: s / sum(live.values()) for n, s in live.items()}
        return bool(kept[here])

    delivers_from(switch)
    return {here: shares for here, shares in kept.items() if shares}


def checked_path(
    router: Router, topology: Topology, utilization: Utilization, switch: str, host: str
) -> tuple[Path, bool]:
    """The router's path if it delivers, or else that of `ksp`, and whether it fell back. Empty if none exists."""
    path = router.path(topology, utilization, switch, host)
    if delivers(topology, path, switch, host):
        return path, False
    spare = Ksp().path(topology, utilization, switch, host)
    return spare, bool(spare)


def valid_part(topology: Topology, table: Table, host: str, doubted: Iterable[str] | None = None) -> Table:
    """The entries whose traffic all reaches the host, once shares on dead ports have gone to the live ones.

    If the table is known to be sound but for some switches' entries and links, `doubted` names those. Then only they
    and the switches that lead to them are looked at.
    """
    if topology.fabric.host[host].port not in topology.peer:
        return {}
    region = dict.fromkeys(topology.ahead) if doubted is None else _upstream(topology, table, doubted)
    live: dict[str, Shares] = {}
    waiting: dict[str, int] = {}
    upstream: dict[str, list[str]] = defaultdict(list)
    for switch in region:
        ahead, shares, working = topology.ahead.get(switch, {}), table.get(switch, {}), 0
        for number, share in shares.items():
            if share > 0 and number in ahead:
                upstream[ahead[number]].append(switch)
                working += 1
        if working < len(shares):
            kept = {number: share for number, share in shares.items() if share > 0 and number in ahead}
            shares = {number: share / sum(kept.values()) for number, share in kept.items()}
        live[switch], waiting[switch] = shares, working
    valid = {}
    reached = [host, *(node for node in upstream if node not in region and node in topology.ahead and node in table)]
    for node in reached:
        for switch in upstream.get(node, ()):
            waiting[switch] -= 1
            if not waiting[switch]:
                valid[switch] = live[switch]
                reached.append(switch)
    if doubted is None:
        return valid
    if all(valid.get(switch) is table.get(switch) for switch in region):
        return table
    mended = {**table, **valid}
    for switch in region.keys() - valid.keys():
        mended.pop(switch, None)
    return mended


def _upstream(topology: Topology, table: Table, switches: Iterable[str]) -> dict[str, None]:
    """The switches, and all whose traffic may come to one of them."""
    queue = list(found := dict.fromkeys(switches))
    for here in queue:
        for port, there in topology.neighbours.get(here, ()):
            if there not in found and topology.peer[port].number in table.get(there, ()):
                found[there] = None
                queue.append(there)
    return found
