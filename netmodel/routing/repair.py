"""The check between a router and the network: keep each route that delivers, and replace the others."""

from collections import defaultdict
from collections.abc import Mapping

from netmodel.fabric.model import Host
from netmodel.fabric.topology import Topology, Utilization
from netmodel.routing.router import Router
from netmodel.routing.routes import Path, Routes, Shares, Table, delivers
from netmodel.routing.shortest import Ksp
from netmodel.traffic.flows import FlowKey


def mend(topology: Topology, routes: Routes) -> tuple[Routes, int]:
    """Loop-free routes between all connected hosts and to no others, and how many had to fall back to `ksp`.

    A route, for that count, is one ToR's way to one host, or one pinned path.
    """
    mended = {host: mend_table(topology, routes.tables.get(host, {}), host) for host in topology.fabric.host}
    pins = sound_pins(topology, routes.pins)
    fallbacks = sum(count for _, count in mended.values()) + len(routes.pins) - len(pins)
    return Routes({host: table for host, (table, _) in mended.items()}, pins), fallbacks


def mend_table(topology: Topology, table: Table, host: str) -> tuple[Table, int]:
    """The table towards one host, made sound, and the number of ToRs whose route fell back."""
    target = topology.fabric.host[host]
    if target.port not in topology.peer:
        return {}, 0
    sound = _sound_part(topology, table, target)
    if len(sound) == len(topology.distances(target.switch)):
        return sound, 0
    spare = Ksp().tables(topology, {}, [host])[host]
    # Sound entries lead only to sound ones and spare entries always get closer, so the mix cannot loop.
    return {**spare, **sound}, sum(tor in spare and tor not in sound for tor in topology.fabric.tors)


def sound_pins(topology: Topology, pins: Mapping[FlowKey, Path]) -> dict[FlowKey, Path]:
    hosts = topology.fabric.host
    return {key: path for key, path in pins.items() if delivers(topology, path, hosts[key.src].switch, key.dst)}


def checked_path(
    router: Router, topology: Topology, utilization: Utilization, switch: str, host: str
) -> tuple[Path, bool]:
    """The router's path if it delivers, or else that of `ksp`, and whether it fell back. Empty if none exists."""
    path = router.path(topology, utilization, switch, host)
    if delivers(topology, path, switch, host):
        return path, False
    spare = Ksp().path(topology, utilization, switch, host)
    return spare, bool(spare)


def _sound_part(topology: Topology, table: Table, host: Host) -> dict[str, Shares]:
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
    sound = {}
    reached = [host.name]
    for node in reached:
        for switch in upstream.get(node, ()):
            waiting[switch] -= 1
            if not waiting[switch]:
                sound[switch] = live[switch]
                reached.append(switch)
    return sound
