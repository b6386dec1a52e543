"""Our part of a switch's OpenFlow tables: rules to messages, and what a switch reports back to rules.

With two tables, the first belongs to users, but for its two extremes: the highest priority hands each trunk's probes
to the controller, and the lowest leads on to the second. That has a rule for IP and one for ARP towards each rack's
prefix or host, so ARP travels like any other packet and nothing is flooded, and a rule for each flow or connection with
a route of its own. A switch with edge ports copies ARP to the controller, which learns hosts from it. All else is
dropped.

With one table, it holds all of these. With no ARP address match, all ARP goes by way of the controller.
"""

import random
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from ipaddress import IPv4Address, IPv4Network
from typing import Any, NamedTuple

from controller.openflow.bypass import PRIORITIES, bypass_entries
from controller.openflow.entries import (
    BARRIER,
    COOKIE,
    DROP,
    TO_CONTROLLER,
    Effect,
    Slot,
    action_of,
    encode,
    flow_mod,
    is_copied,
    shown,
    slot_of,
)
from controller.openflow.features import after_refusal, overridden
from controller.openflow.framework import ANY_SWITCH, ofp, parser
from netmodel.control.forwarding.abilities import Abilities
from netmodel.control.forwarding.bypass import Bypass
from netmodel.fabric.model import SUBPORT, Fabric, Port
from netmodel.routing.rules import HALT, SLOTS, Match, Outputs, destination
from netmodel.traffic.flows import ConnectionKey, FlowKey, Protocol

GROUPS = range(0x4D50_0000, 0x4D60_0000)
"""The group ids that are ours."""

PROBE_ETHERTYPE = 0x88B5  # IEEE 802's local experimental type.

_IP, _ARP = 0x0800, 0x0806
_PROTOCOLS: dict[Protocol, int] = {"tcp": 6, "udp": 17}
_ARP_PRIORITY, _PREFIX_PRIORITY, _HOST_PRIORITY = 50, 90, 100
_PIN_PRIORITY, _CONNECTION_PRIORITY, _PROBE_PRIORITY = 200, 300, 0xFFFF
_ROUTE_PRIORITIES = _PREFIX_PRIORITY, _HOST_PRIORITY


class Tables(NamedTuple):
    """What a switch holds."""

    rules: dict[Match, Outputs]
    prepared: bool
    """Whether the fixed rules are right, and nothing of ours is left over."""
    foreign: tuple[str, ...]
    """Other people's rules that take traffic away from ours."""
    room: int | None
    """How many flows and connections can have a rule of their own."""
    bypassed: bool


class Pipeline:
    """Speaks for one switch, and knows its groups. A group is never changed: a rule moves to a new one."""

    def __init__(self, fabric: Fabric, switch: str, learning: bool = True) -> None:
        self.fabric = fabric
        self._switch, self._learning = switch, learning
        self.adapt(Abilities())
        self._groups: dict[Outputs, int] = {}
        self._split_rules: dict[Match, Outputs] | None = None
        """The rules that point to groups. None while that is not known."""
        # All switches compute the same hash of a connection. If all dealt out their slots alike, traffic that
        # went left at one tier would go left at the next, and half of a fat tree's core would lie idle.
        self._slot_order = random.Random(switch).sample(range(SLOTS), SLOTS)
        self._stray_groups: list[int] = []
        self._preparation: list[bytes] = []
        self._bypass_slots: set[Slot] = set()

    def adapt(self, abilities: Abilities) -> None:
        self.abilities = abilities = overridden(
            abilities, self.fabric.switches[self.fabric.index[self._switch]].pipeline
        )
        entry, self.table = abilities.tables[0], abilities.tables[-1]
        self._fixed: dict[Slot, Effect] = {(entry, 0, ()): DROP if entry == self.table else ("table", self.table)}
        for port in self.fabric.trunks_of[self._switch]:
            self._fixed[entry, _PROBE_PRIORITY, (("eth_type", PROBE_ETHERTYPE), ("in_port", port.number))] = (
                TO_CONTROLLER
            )
        if self._learning or not abilities.arp_match:
            self._fixed[self.table, _ARP_PRIORITY, (("eth_type", _ARP),)] = TO_CONTROLLER

    def resume(self, flows: Sequence[Any]) -> None:
        """Keep what an earlier connection found out by being refused, which shows in the rules that it left."""
        hosts = [flow for flow in flows if flow.cookie == COOKIE and flow.priority in _ROUTE_PRIORITIES]
        abilities = self.abilities
        if hosts and all(flow.table_id == abilities.tables[0] for flow in hosts):
            abilities = replace(abilities, tables=abilities.tables[:1])
        if hosts[1:] and not any(flow.match.get("arp_tpa") for flow in hosts):
            abilities = replace(abilities, arp_match=False)
        self.adapt(abilities)

    def load(self, flows: Sequence[Any], groups: Sequence[Any]) -> Tables:
        """Take what the switch reports."""
        ours = {group.group_id: _group_outputs(group) for group in groups if group.group_id in GROUPS}
        self._groups = {outputs: number for number, outputs in ours.items() if outputs}
        self._stray_groups = [number for number in ours if number not in self._groups.values()]
        named = {("group", number): outputs for outputs, number in self._groups.items()}
        found = {slot_of(flow): action_of(flow) for flow in flows if flow.cookie == COOKIE}
        theirs = {slot_of(flow): action_of(flow) for flow in flows if flow.cookie != COOKIE}
        copying = {slot_of(flow) for flow in flows if flow.cookie == COOKIE and is_copied(flow)}
        rules: dict[Match, Outputs] = {}
        self._split_rules = {}
        self._preparation = [flow_mod(s, a) for s, a in self._fixed.items() if found.get(s, theirs.get(s)) != a]
        self._bypass_slots = {slot for slot in found if slot[0] == self.table and slot[1] in PRIORITIES}
        for slot, action in found.items():
            if match := self._match_at(slot):
                whole = all(found.get(twin) == action for twin in self._slots(match))
                if not whole or action != DROP or not self._permanent(match):
                    outputs = (
                        ((self._numbered(match, action[1]), SLOTS),) if action[0] == "port" else named.get(action, ())
                    )
                    halted = action == DROP and not isinstance(match, str)
                    rules[match] = HALT if halted else outputs if whole else ()
                if whole and (slot in copying) != self._copies(slot, action) and action[0] in ("port", "group"):
                    self._preparation.append(self._rule(slot, action))
                if action[0] == "group":
                    self._split_rules[match] = named.get(action, ())
            elif slot not in self._fixed and slot not in self._bypass_slots:
                self._preparation.append(flow_mod(slot, None))
        foreign = tuple(
            shown(s) for s, action in theirs.items() if s not in self._fixed and self._intercepts(s, action)
        )
        others = sum(slot[0] == self.table for slot in {*theirs, *self._fixed})
        permanent = sum(map(self._permanent, (*self.fabric.prefixes, *self.fabric.host)))
        taken, most = others + permanent * (1 + self.abilities.arp_match), self.abilities.max_rules
        room = None if most is None else max(most - taken, 0)
        return Tables(rules, not self._preparation, foreign, room, bool(self._bypass_slots))

    def bypass_messages(self, bypass: Bypass) -> list[bytes]:
        """A bypass without exits keeps the other entries that are there."""
        entries = bypass_entries(self.fabric, self._switch, bypass, self.table, self.abilities.arp_match)
        kept = {slot for slot in self._bypass_slots if bypass.exits and not entries and slot[1] != PRIORITIES[0]}
        gone, self._bypass_slots = self._bypass_slots - entries.keys() - kept, {*entries, *kept}
        deletions = [flow_mod(slot, None) for slot in sorted(gone, key=lambda slot: slot[1])]
        return deletions + [flow_mod(slot, action) for slot, action in entries.items()]

    def messages(self, rules: Mapping[Match, Outputs | None], prepare: bool = False) -> list[bytes]:
        """What to send for these changes, new groups first.

        A host that cannot be reached keeps its rules, which drop. Deleted, their places in a full table might be lost.
        """
        groups, flows = [], self._preparation * prepare
        hosts, kind = self.fabric.host, (self.table, self.abilities.arp_match, self._learning)
        for match, outputs in rules.items():
            if outputs and not outputs[1:] and isinstance(match, str):
                flows += _plain_rules(hosts[match].ip if match in hosts else match, outputs[0][0], kind)
                continue
            action = DROP if self._permanent(match) or outputs == HALT else None
            if outputs and len(outputs) > 1:
                if outputs not in self._groups:
                    taken = {*self._groups.values(), *self._stray_groups}
                    self._groups[outputs] = next(number for number in GROUPS if number not in taken)
                    groups.append(self._add_group(outputs))
                action = ("group", self._groups[outputs])
            elif outputs and outputs != HALT:
                action = ("port", outputs[0][0] % SUBPORT)
            flows += [self._rule(slot, action) for slot in self._slots(match)]
        if self._split_rules is not None:
            kept = {match: outputs for match, outputs in self._split_rules.items() if match not in rules}
            self._split_rules = kept | {match: outputs for match, outputs in rules.items() if outputs and outputs[1:]}
        return [*groups, BARRIER, *flows] if groups else flows

    def refused(self, errors: Sequence[Any], sent_for: Abilities) -> bool:
        """Returns whether the errors show that the switch can do less than the messages were made for."""
        self._split_rules = None  # No group is known to be unused until the next `load`.
        for error in errors:
            self.adapt(after_refusal(self.abilities, error, _ROUTE_PRIORITIES))
        return self.abilities != sent_for

    def sweep(self) -> list[bytes]:
        """The messages that delete our groups that no rule points to. Call it once all changes are confirmed."""
        if self._split_rules is None:
            return []
        unused = [self._groups.pop(outputs) for outputs in self._groups.keys() - self._split_rules.values()]
        if () not in self._split_rules.values():
            unused, self._stray_groups = unused + self._stray_groups, []
        return [encode(parser.OFPGroupMod(ANY_SWITCH, ofp.OFPGC_DELETE, group_id=number)) for number in unused]

    def match_of(self, flow: Any) -> Match | None:
        return self._match_at(slot_of(flow))

    def _permanent(self, match: Match) -> bool:
        """Whether the switch has a rule for it whatever the routes are."""
        if not isinstance(match, str):
            return False
        if hosts := self.fabric.prefixes.get(match):
            return hosts[0].switch != self._switch
        return self.fabric.destination[match] == match or self.fabric.host[match].switch == self._switch

    def _rule(self, slot: Slot, action: Effect | None) -> bytes:
        return flow_mod(slot, action, self._copies(slot, action))

    def _copies(self, slot: Slot, action: Effect | None) -> bool:
        return self._learning and action not in (None, DROP) and slot[2][0][0] == "arp_tpa"

    def _numbered(self, match: Match, number: int) -> int:
        """A learned host's port has a number of its own in the core."""
        port = self.fabric.destinations[destination(self.fabric, match)][0].port
        return port.number if port.physical == Port(self._switch, number) else number

    def _intercepts(self, slot: Slot, action: Effect) -> bool:
        """In a table of our own, any rule that may beat ours. Before it, one that takes all IP or ARP of a port."""
        (table, priority, fields), entry = slot, self.abilities.tables[0]
        wide = all(name == "in_port" or (name == "eth_type" and value in (_IP, _ARP)) for name, value in fields)
        if table == self.table:
            lowest = _PREFIX_PRIORITY if self.fabric.prefixes else _HOST_PRIORITY
            return priority >= lowest and (wide or table != entry)
        return table == entry and wide and action != ("table", self.table)

    def _add_group(self, outputs: Outputs) -> bytes:
        ports = [port for port, slots in outputs for _ in range(slots)]
        buckets = [
            parser.OFPBucket(1, watch_port=ports[i], actions=[parser.OFPActionOutput(ports[i])])
            for i in self._slot_order
        ]
        return encode(parser.OFPGroupMod(ANY_SWITCH, ofp.OFPGC_ADD, ofp.OFPGT_SELECT, self._groups[outputs], buckets))

    def _slots(self, match: Match) -> list[Slot]:
        hosts = self.fabric.host
        if not isinstance(match, str):
            ends = ("ipv4_dst", hosts[match.dst].ip), ("ipv4_src", hosts[match.src].ip)
            fields = ("eth_type", _IP), ("ip_proto", _PROTOCOLS[match.protocol]), *ends
            if isinstance(match, FlowKey):
                return [(self.table, _PIN_PRIORITY, fields)]
            ports = (f"{match.protocol}_dst", match.dst_port), (f"{match.protocol}_src", match.src_port)
            return [(self.table, _CONNECTION_PRIORITY, (*fields, *ports))]
        return _address_slots(self.table, hosts[match].ip if match in hosts else match)[: 1 + self.abilities.arp_match]

    def _match_at(self, slot: Slot) -> Match | None:
        fields, at_ip = dict(slot[2]), self.fabric.host_at
        address = fields.get("ipv4_dst") or fields.get("arp_tpa", "")
        if isinstance(address, tuple):
            prefix = f"{address[0]}/{int(IPv4Address(address[1])).bit_count()}"
            return prefix if prefix in self.fabric.prefixes and slot in self._slots(prefix) else None
        dst, src = at_ip.get(address), at_ip.get(fields.get("ipv4_src", ""))
        if dst is None:
            return None
        if src is None:
            return dst.name if slot in self._slots(dst.name) else None
        candidates: list[Match] = []
        for protocol in _PROTOCOLS:
            ports = fields.get(f"{protocol}_src", 0), fields.get(f"{protocol}_dst", 0)
            candidates += [FlowKey(src.name, dst.name, protocol), ConnectionKey(src.name, dst.name, protocol, *ports)]
        return next((match for match in candidates if slot in self._slots(match)), None)


def _address_slots(table: int, address: str) -> list[Slot]:
    """For a host's address or a prefix."""
    priority, value = (_PREFIX_PRIORITY, _masked(address)) if "/" in address else (_HOST_PRIORITY, address)
    ip, arp = (("eth_type", _IP), ("ipv4_dst", value)), (("arp_tpa", value), ("eth_type", _ARP))
    return [(table, priority, ip), (table, priority, arp)]


@lru_cache(65536)
def _plain_rules(address: str, port: int, kind: tuple[int, bool, bool]) -> list[bytes]:
    """Nearly all rules of a large fabric send an address to one port, and most switches get the same few."""
    (table, arp_match, learning), action = kind, ("port", port % SUBPORT)
    ip, arp = _address_slots(table, address)
    return [flow_mod(ip, action), flow_mod(arp, action, learning)][: 1 + arp_match]


@lru_cache(16384)
def _masked(prefix: str) -> tuple[str, str]:
    network = IPv4Network(prefix)
    return str(network.network_address), str(network.netmask)


def _group_outputs(group: Any) -> Outputs:
    ports = [getattr(action, "port", 0) for bucket in group.buckets for action in bucket.actions]
    whole = group.type == ofp.OFPGT_SELECT and len(ports) == len(group.buckets) == SLOTS
    return tuple(sorted(Counter(ports).items())) if whole and all(b.weight == 1 for b in group.buckets) else ()
