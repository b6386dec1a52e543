"""Our part of a switch's OpenFlow tables: rules to messages, and what a switch reports back to rules.

Table 0 belongs to users, but for its two extremes: the highest priority hands each trunk's probes to the
controller, and the lowest leads on to table 1. Table 1 has a rule for IP and one for ARP towards each host, so ARP
travels like any other packet and nothing is flooded, and a rule for each flow or connection with a route of its own.
All else is dropped.
"""

import random
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from controller.openflow.framework import ANY_SWITCH, ofp, parser
from netmodel.fabric.model import Fabric
from netmodel.routing.rules import SLOTS, Match, Outputs
from netmodel.traffic.flows import ConnectionKey, FlowKey, Protocol

COOKIE = 0x4D50_0000_0000_0000
"""Marks our rules ("MP"). One with any other cookie is touched only if it has taken the place of one of ours."""

GROUPS = range(0x4D50_0000, 0x4D60_0000)
"""The group ids that are ours."""

TABLE = 1
PROBE_ETHERTYPE = 0x88B5  # IEEE 802's local experimental type.

_IP, _ARP = 0x0800, 0x0806
_PROTOCOLS: dict[Protocol, int] = {"tcp": 6, "udp": 17}
_HOST_PRIORITY, _PIN_PRIORITY, _CONNECTION_PRIORITY, _PROBE_PRIORITY = 100, 200, 300, 0xFFFF

_Slot = tuple[int, int, tuple[tuple[str, Any], ...]]
"""A place for one flow entry: the table, the priority and the match's fields."""

_Action = tuple[str, int]
_DROP: _Action = ("drop", 0)
_TABLE_MISS: _Slot = (0, 0, ())


def encode(message: Any) -> bytes:
    message.xid = 0
    message.serialize()
    return bytes(message.buf)


BARRIER = encode(parser.OFPBarrierRequest(ANY_SWITCH))


class Tables(NamedTuple):
    """What a switch holds."""

    rules: dict[Match, Outputs]
    prepared: bool
    """Whether the fixed rules are right, and nothing of ours is left over."""
    foreign: tuple[str, ...]
    """Other people's rules that take traffic away from ours."""


class Pipeline:
    """Speaks for one switch, and knows its groups. A group is never changed: a rule moves to a new one."""

    def __init__(self, fabric: Fabric, switch: str) -> None:
        self._fabric = fabric
        self._groups: dict[Outputs, int] = {}
        self._split_rules: dict[Match, Outputs] | None = None
        """The rules that point to groups. None while that is not known."""
        self._fixed: dict[_Slot, _Action] = {_TABLE_MISS: ("table", TABLE)}
        for port in sorted(port for port in fabric.trunks if port.node == switch):
            fields = (("eth_type", PROBE_ETHERTYPE), ("in_port", port.number))
            self._fixed[0, _PROBE_PRIORITY, fields] = ("port", ofp.OFPP_CONTROLLER)
        # All switches compute the same hash of a connection. If all dealt out their slots alike, traffic that
        # went left at one tier would go left at the next, and half of a fat tree's core would lie idle.
        self._slot_order = random.Random(switch).sample(range(SLOTS), SLOTS)
        self._stray_groups: list[int] = []
        self._preparation: list[bytes] = []

    def load(self, flows: Sequence[Any], groups: Sequence[Any]) -> Tables:
        """Take what the switch reports."""
        ours = {group.group_id: _group_outputs(group) for group in groups if group.group_id in GROUPS}
        self._groups = {outputs: number for number, outputs in ours.items() if outputs}
        self._stray_groups = [number for number in ours if number not in self._groups.values()]
        named = {("group", number): outputs for outputs, number in self._groups.items()}
        found = {_slot_of(flow): _action_of(flow) for flow in flows if flow.cookie == COOKIE}
        theirs = {_slot_of(flow): _action_of(flow) for flow in flows if flow.cookie != COOKIE}
        rules: dict[Match, Outputs] = {}
        self._split_rules = {}
        self._preparation = [_flow_mod(s, a) for s, a in self._fixed.items() if found.get(s, theirs.get(s)) != a]
        for slot, action in found.items():
            if match := self._match_at(slot):
                whole = all(found.get(twin) == action for twin in self._slots(match))
                if not whole or action != _DROP or not isinstance(match, str):
                    outputs = ((action[1], SLOTS),) if action[0] == "port" else named.get(action, ())
                    rules[match] = outputs if whole else ()
                if action[0] == "group":
                    self._split_rules[match] = named.get(action, ())
            elif slot not in self._fixed:
                self._preparation.append(_flow_mod(slot, None))
        foreign = tuple(_shown(s) for s, action in theirs.items() if s not in self._fixed and _intercepts(s, action))
        return Tables(rules, not self._preparation, foreign)

    def messages(self, rules: Mapping[Match, Outputs | None], prepare: bool = False) -> list[bytes]:
        """What to send for these changes, new groups first.

        A host that cannot be reached keeps its rules, which drop. Deleted, their places in a full table might be lost.
        """
        groups, flows = [], self._preparation * prepare
        for match, outputs in rules.items():
            action = _DROP if isinstance(match, str) else None
            if outputs and len(outputs) > 1:
                if outputs not in self._groups:
                    taken = {*self._groups.values(), *self._stray_groups}
                    self._groups[outputs] = next(number for number in GROUPS if number not in taken)
                    groups.append(self._add_group(outputs))
                action = ("group", self._groups[outputs])
            elif outputs:
                action = ("port", outputs[0][0])
            flows += [_flow_mod(slot, action) for slot in self._slots(match)]
        if self._split_rules is not None:
            kept = {match: outputs for match, outputs in self._split_rules.items() if match not in rules}
            self._split_rules = kept | {match: outputs for match, outputs in rules.items() if outputs and outputs[1:]}
        return [*groups, BARRIER, *flows] if groups else flows

    def refused(self) -> None:
        """Some of the messages were not carried out, so no group is known to be unused until the next `load`."""
        self._split_rules = None

    def sweep(self) -> list[bytes]:
        """The messages that delete our groups that no rule points to. Call it once all changes are confirmed."""
        if self._split_rules is None:
            return []
        unused = [self._groups.pop(outputs) for outputs in self._groups.keys() - self._split_rules.values()]
        if () not in self._split_rules.values():
            unused, self._stray_groups = unused + self._stray_groups, []
        return [encode(parser.OFPGroupMod(ANY_SWITCH, ofp.OFPGC_DELETE, group_id=number)) for number in unused]

    def match_of(self, flow: Any) -> Match | None:
        return self._match_at(_slot_of(flow))

    def _add_group(self, outputs: Outputs) -> bytes:
        ports = [port for port, slots in outputs for _ in range(slots)]
        buckets = [
            parser.OFPBucket(1, watch_port=ports[i], actions=[parser.OFPActionOutput(ports[i])])
            for i in self._slot_order
        ]
        return encode(parser.OFPGroupMod(ANY_SWITCH, ofp.OFPGC_ADD, ofp.OFPGT_SELECT, self._groups[outputs], buckets))

    def _slots(self, match: Match) -> list[_Slot]:
        hosts = self._fabric.host
        if not isinstance(match, str):
            ends = ("ipv4_dst", hosts[match.dst].ip), ("ipv4_src", hosts[match.src].ip)
            fields = ("eth_type", _IP), ("ip_proto", _PROTOCOLS[match.protocol]), *ends
            if isinstance(match, FlowKey):
                return [(TABLE, _PIN_PRIORITY, fields)]
            ports = (f"{match.protocol}_dst", match.dst_port), (f"{match.protocol}_src", match.src_port)
            return [(TABLE, _CONNECTION_PRIORITY, (*fields, *ports))]
        return [
            (TABLE, _HOST_PRIORITY, (("eth_type", _IP), ("ipv4_dst", hosts[match].ip))),
            (TABLE, _HOST_PRIORITY, (("arp_tpa", hosts[match].ip), ("eth_type", _ARP))),
        ]

    def _match_at(self, slot: _Slot) -> Match | None:
        fields, at_ip = dict(slot[2]), self._fabric.host_at
        dst = at_ip.get(fields.get("ipv4_dst") or fields.get("arp_tpa", ""))
        src = at_ip.get(fields.get("ipv4_src", ""))
        if dst is None:
            return None
        if src is None:
            return dst.name if slot in self._slots(dst.name) else None
        candidates: list[Match] = []
        for protocol in _PROTOCOLS:
            ports = fields.get(f"{protocol}_src", 0), fields.get(f"{protocol}_dst", 0)
            candidates += [FlowKey(src.name, dst.name, protocol), ConnectionKey(src.name, dst.name, protocol, *ports)]
        return next((match for match in candidates if slot in self._slots(match)), None)


@lru_cache(16384)  # Most switches get the same few messages, and encoding is the slowest step.
def _flow_mod(slot: _Slot, action: _Action | None) -> bytes:
    table, priority, fields = slot
    place = {"cookie": COOKIE, "table_id": table, "priority": priority, "match": parser.OFPMatch(**dict(fields))}
    if action is None:
        anywhere = {"cookie_mask": 2**64 - 1, "out_port": ofp.OFPP_ANY, "out_group": ofp.OFPG_ANY}
        return encode(parser.OFPFlowMod(ANY_SWITCH, command=ofp.OFPFC_DELETE_STRICT, **anywhere, **place))
    kind, number = action
    if kind == "table":
        steps = [parser.OFPInstructionGotoTable(number)]
    elif action == _DROP:
        steps = []
    else:
        act = parser.OFPActionGroup(number) if kind == "group" else parser.OFPActionOutput(number, ofp.OFPCML_NO_BUFFER)
        steps = [parser.OFPInstructionActions(ofp.OFPIT_APPLY_ACTIONS, [act])]
    return encode(parser.OFPFlowMod(ANY_SWITCH, flags=ofp.OFPFF_SEND_FLOW_REM, instructions=steps, **place))


def _slot_of(flow: Any) -> _Slot:
    return flow.table_id, flow.priority, tuple(sorted(flow.match.items()))


def _action_of(flow: Any) -> _Action:
    match flow.instructions:
        case []:
            return _DROP
        case [*_, parser.OFPInstructionGotoTable(table_id=table)]:
            return "table", table
        case [parser.OFPInstructionActions(actions=[parser.OFPActionOutput(port=port)])]:
            return "port", port
        case [parser.OFPInstructionActions(actions=[parser.OFPActionGroup(group_id=group)])]:
            return "group", group
    return "other", 0


def _intercepts(slot: _Slot, action: _Action) -> bool:
    """In our table, any rule that may beat ours. In table 0, one that takes all IP or ARP of a switch or port."""
    table, priority, fields = slot
    if table == TABLE:
        return priority >= _HOST_PRIORITY
    wide = all(name == "in_port" or (name, value) in (("eth_type", _IP), ("eth_type", _ARP)) for name, value in fields)
    return table == 0 and wide and action != ("table", TABLE)


def _shown(slot: _Slot) -> str:
    table, priority, fields = slot
    return ",".join(f"{name}={value}" for name, value in (("table", table), ("priority", priority), *fields))


def _group_outputs(group: Any) -> Outputs:
    ports = [getattr(action, "port", 0) for bucket in group.buckets for action in bucket.actions]
    whole = group.type == ofp.OFPGT_SELECT and len(ports) == len(group.buckets) == SLOTS
    return tuple(sorted(Counter(ports).items())) if whole and all(b.weight == 1 for b in group.buckets) else ()
