"""From routes to rules, and the order in which to change rules so that no packet loops or is lost."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import NamedTuple

from netmodel.fabric.model import Port
from netmodel.fabric.topology import Topology
from netmodel.routing.routes import Routes, Shares, Table, walk
from netmodel.traffic.flows import FlowKey

SLOTS = 16
"""Shares are rounded to sixteenths here, since Open vSwitch would otherwise do so unseen."""

Match = str | FlowKey
"""All traffic to a host, or one pinned flow."""

Outputs = tuple[tuple[int, int], ...]
"""Ports, each with its number of slots. Empty stands for a rule that is not as we would have written it."""

Rules = dict[Match, dict[str, Outputs]]
"""For each match, the outputs on every switch that has a rule for it."""


class Change(NamedTuple):
    switch: str
    match: Match
    outputs: Outputs | None
    """None deletes the rule."""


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


def rules_of(routes: Routes) -> Rules:
    rules: Rules = {
        host: {s: outputs_of(shares) for s, shares in table.items()} for host, table in routes.tables.items()
    }
    for key, path in routes.pins.items():
        rules[key] = {port.node: ((port.number, SLOTS),) for port in path}
    return rules


def routes_of(topology: Topology, rules: Rules) -> Routes:
    """The routes that installed rules make, sound or not."""
    tables: dict[Match, Table] = {
        match: {switch: {port: slots / SLOTS for port, slots in outputs} for switch, outputs in entries.items()}
        for match, entries in rules.items()
    }
    hosts = topology.fabric.host
    pins = {
        key: walk(topology, table, hosts[key.src].switch) for key, table in tables.items() if isinstance(key, FlowKey)
    }
    return Routes({host: table for host, table in tables.items() if isinstance(host, str)}, pins)


def rounds(topology: Topology, installed: Rules, wanted: Rules) -> list[list[Change]]:
    """The changes, in rounds. Within a round they may land in any order; a round must land before the next.

    A switch gets its new rule only after every switch ahead of it on the new route. So a packet follows old
    rules until it meets a new one, and new ones from there on. Old rules go last, starting at the sender's end.
    The topology must still hold the links that traffic is being moved off.
    """
    batches: dict[int, list[Change]] = defaultdict(list)
    for match in {**installed, **wanted}:
        old, new = installed.get(match, {}), wanted.get(match, {})
        if old == new:
            continue
        written = _depths(topology, new, [switch for switch in new if new[switch] != old.get(switch)])
        for switch, depth in written.items():
            batches[depth].append(Change(switch, match, new[switch]))
        deleted = _depths(topology, old, [switch for switch in old if switch not in new])
        last = max(written.values(), default=-1) + 1 + max(deleted.values(), default=0)
        for switch, depth in deleted.items():
            batches[last - depth].append(Change(switch, match, None))
    return [batches[number] for number in sorted(batches)]


def _depths(topology: Topology, entries: Mapping[str, Outputs], marked: Iterable[str]) -> dict[str, int]:
    """For each marked switch, the most marked switches that its traffic goes on to meet."""
    depths = dict.fromkeys(marked, 0)
    ahead: dict[str, int] = {}
    entered = set()
    stack = list(depths)
    while stack:
        switch = stack[-1]
        ends = (topology.peer.get(Port(switch, number)) for number, _ in entries.get(switch, ()))
        following = [end.node for end in ends if end]
        if switch not in entered:
            entered.add(switch)
            stack += [node for node in following if node not in entered]
        else:
            ahead.setdefault(stack.pop(), max((ahead.get(n, 0) + (n in depths) for n in following), default=0))
    return {switch: ahead[switch] for switch in depths}
