"""The check between a router and the network: keep each route that delivers, and replace the others."""

from collections import defaultdict
from collections.abc import Mapping

from netmodel.fabric.model import Host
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
    target = topology.fabric.host[host]
    if target.port not in topology.peer:
        return {}, 0
    valid = _valid_part(topology, table, target)
    if len(valid) == len(topology.distances(target.switch)):
        return valid, 0
    spare = Ksp().tables(topology, {}, [host])[host]
    # Sound entries lead only to sound ones and spare entries always get closer, so the mix cannot loop.
    return {**spare, **valid}, sum(tor in spare and tor not in valid for tor in topology.fabric.tors)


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


def _valid_part(topology: Topology, table: Table, host: Host) -> dict[str, Shares]:
    """The entries whose traffic all reaches the host, once shares on dead ports have gone to the live ones."""
    live: dict[str, Shares] = {}
    waiting: dict[str, int] = {}
    upstream: dict[str, list[str]] = defaultdict(list)
    for switch, ahead in topology.ahead.items():
        shares, working = table.get(switch, {}), 0
        for number, share in shares.items():
            if share > 0 and number in ahead:
                upstream[ahead[number]].append(switch)
                working += 1
        if working < len(shares):
            kept = {number: share for number, share in shares.items() if share > 0 and number in ahead}
            shares = {number: share / sum(kept.values()) for number, share in kept.items()}
        live[switch], waiting[switch] = shares, working
    valid = {}
    reached = [host.name]
    for node in reached:
        for switch in upstream.get(node, ()):
            waiting[switch] -= 1
            if not waiting[switch]:
                valid[switch] = live[switch]
                reached.append(switch)
    return valid
