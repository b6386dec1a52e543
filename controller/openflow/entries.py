"""Single flow entries, to and from OpenFlow messages."""

from functools import lru_cache
from typing import Any

from controller.openflow.framework import ANY_SWITCH, ofp, parser

COOKIE = 0x4D50_0000_0000_0000
"""Marks our rules ("MP"). One with any other cookie is touched only if it has taken the place of one of ours."""

Slot = tuple[int, int, tuple[tuple[str, Any], ...]]
"""A place for one flow entry: the table, the priority and the match's fields."""

Effect = tuple[str, int]
DROP: Effect = ("drop", 0)
TO_CONTROLLER: Effect = ("port", ofp.OFPP_CONTROLLER)


def encode(message: Any) -> bytes:
    message.xid = 0
    message.serialize()
    return bytes(message.buf)


BARRIER = encode(parser.OFPBarrierRequest(ANY_SWITCH))


def flow_mod(slot: Slot, action: Effect | None, copy: bool = False) -> bytes:
    """Encoding is slow, so the message is put together from its head and its instructions, which are kept."""
    message = _head(slot, action is None) + (_instruction(action, copy) if action and action != DROP else b"")
    return message[:2] + len(message).to_bytes(2) + message[4:]


@lru_cache(16384)
def _head(slot: Slot, deleting: bool) -> bytes:
    table, priority, fields = slot
    place = {"cookie": COOKIE, "table_id": table, "priority": priority, "match": parser.OFPMatch(**dict(fields))}
    if deleting:
        anywhere = {"cookie_mask": 2**64 - 1, "out_port": ofp.OFPP_ANY, "out_group": ofp.OFPG_ANY}
        return encode(parser.OFPFlowMod(ANY_SWITCH, command=ofp.OFPFC_DELETE_STRICT, **anywhere, **place))
    return encode(parser.OFPFlowMod(ANY_SWITCH, flags=ofp.OFPFF_SEND_FLOW_REM, **place))


@lru_cache(4096)
def _instruction(action: Effect, copy: bool) -> bytes:
    (kind, number), encoded = action, bytearray()
    if kind == "table":
        instruction = parser.OFPInstructionGotoTable(number)
    else:
        act = parser.OFPActionGroup(number) if kind == "group" else parser.OFPActionOutput(number, ofp.OFPCML_NO_BUFFER)
        acts = [act, *[parser.OFPActionOutput(ofp.OFPP_CONTROLLER, ofp.OFPCML_NO_BUFFER)] * copy]
        instruction = parser.OFPInstructionActions(ofp.OFPIT_APPLY_ACTIONS, acts)
    instruction.serialize(encoded, 0)
    return bytes(encoded)


def slot_of(flow: Any) -> Slot:
    return flow.table_id, flow.priority, tuple(sorted(flow.match.items()))


def is_copied(flow: Any) -> bool:
    match flow.instructions:
        case [parser.OFPInstructionActions(actions=[_, parser.OFPActionOutput(port=ofp.OFPP_CONTROLLER)])]:
            return True
    return False


def action_of(flow: Any) -> Effect:
    match flow.instructions:
        case []:
            return DROP
        case [*_, parser.OFPInstructionGotoTable(table_id=table)]:
            return "table", table
        case [parser.OFPInstructionActions(actions=[parser.OFPActionOutput(port=port), *more])] if len(
            more
        ) == is_copied(flow):
            return "port", port
        case [parser.OFPInstructionActions(actions=[parser.OFPActionGroup(group_id=group), *more])] if len(
            more
        ) == is_copied(flow):
            return "group", group
    return "other", 0


def shown(slot: Slot) -> str:
    table, priority, fields = slot
    return ",".join(f"{name}={value}" for name, value in (("table", table), ("priority", priority), *fields))
