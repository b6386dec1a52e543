"""From routes to the rules that switches hold, and back."""

from collections.abc import Collection
from functools import lru_cache

from netmodel.fabric.model import Fabric
from netmodel.fabric.topology import Topology
from netmodel.routing.routes import Routes, Shares, Table, walk
from netmodel.traffic.flows import UNSEEN_PORT, ConnectionKey, FlowKey, Key

SLOTS = 16
"""Shares are rounded to sixteenths here, since Open vSwitch would otherwise do so unseen."""

Match = str | Key
"""All traffic to a rack's prefix or to a host, one flow, or one connection of a flow."""

Outputs = tuple[tuple[int, int], ...]
"""Ports, each with its number of slots. Empty stands for a rule that is not as we would have written it."""

HALT: Outputs = ((0, SLOTS),)
"""A flow's rule that drops its packets. No switch has a port 0."""

Rules = dict[Match, dict[str, Outputs]]
"""For each match, the outputs on every switch that has a rule for it."""


def destination(fabric: Fabric, match: Match) -> str:
    """The widest match that its packets fit."""
    host = match if isinstance(match, str) else match.dst
    return fabric.destination.get(host, host)


def destinations(fabric: Fabric, matches: Collection[Match]) -> set[str]:
    found = fabric.destinations.keys() & matches
    return found if len(found) == len(matches) else {destination(fabric, m) for m in set(matches) - found} | found


def wider(fabric: Fabric, match: Match) -> tuple[Match, ...]:
    """The matches whose rules its packets follow at a switch with no rule for it, the first choice first."""
    if isinstance(match, str):
        widest = fabric.destination.get(match, match)
        return () if widest == match else (widest,)
    next_wider = match.pair if isinstance(match, ConnectionKey) else match.dst
    return next_wider, *wider(fabric, next_wider)


@lru_cache(4096)
def _slots(shares: tuple[tuple[int, float], ...]) -> Outputs:
    total = sum(share for _, share in shares)
    exact = {port: SLOTS * share / total for port, share in sorted(shares)}
    slots = {port: int(count + 1e-9) for port, count in exact.items()}
    for port in sorted(exact, key=lambda port: slots[port] - exact[port])[: SLOTS - sum(slots.values())]:
        slots[port] += 1
    return tuple((port, count) for port, count in slots.items() if count)


def outputs_of(shares: Shares) -> Outputs:
    return _slots(tuple(shares.items()))


def entries_of(table: Table) -> dict[str, Outputs]:
    """A large table has the same few objects for its shares, and each is looked at once."""
    ids = list(map(id, shares := list(table.values())))
    known = {key: outputs_of(own) for key, own in dict(zip(ids, shares, strict=True)).items()}
    return dict(zip(table, map(known.__getitem__, ids), strict=True))


def rules_of(routes: Routes) -> Rules:
    tables: list[tuple[Match, Table]] = [*routes.tables.items(), *routes.splits.items()]
    rules: Rules = {match: entries_of(table) for match, table in tables}
    for key, path in routes.pins.items():
        if isinstance(key, FlowKey) or key.src_port != UNSEEN_PORT:
            rules[key] = {port.node: ((port.number, SLOTS),) for port in path}
    return rules


def routes_of(topology: Topology, rules: Rules) -> Routes:
    """The routes that installed rules make, sound or not."""
    tables: dict[Match, Table] = {
        match: {switch: {port: slots / SLOTS for port, slots in outputs} for switch, outputs in entries.items()}
        for match, entries in rules.items()
    }
    hosts = topology.fabric.host
    splits = {
        key: table
        for key, table in tables.items()
        if isinstance(key, FlowKey) and any(len(shares) > 1 for shares in table.values())
    }
    pins = {
        key: walk(topology, table, hosts[key.src].switch)
        for key, table in tables.items()
        if not isinstance(key, str) and key not in splits
    }
    by_host = {
        host: {**tables.get(known, {}), **tables.get(host, {})} for host, known in topology.fabric.destination.items()
    }
    return Routes({host: table for host, table in by_host.items() if table}, pins, splits)
