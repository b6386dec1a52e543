"""Flow entries as `ofctl_rest` takes them. The framework converts them; what it would ignore is refused here.

It drops a match field or an action that it does not know, and cuts a number down to its field's width. Either
gives a rule that the user did not write.
"""

import ast
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from controller.openflow.entries import COOKIE, encode
from controller.openflow.framework import ANY_SWITCH, ofctl, ofp, parser
from controller.openflow.pipeline import GROUPS
from netmodel.control.forwarding.abilities import Abilities
from netmodel.errors import InputError, unknown

MAX_ENTRY_BYTES = 65_536

COMMANDS = {
    "add": ofp.OFPFC_ADD,
    "modify": ofp.OFPFC_MODIFY,
    "modify_strict": ofp.OFPFC_MODIFY_STRICT,
    "delete": ofp.OFPFC_DELETE,
    "delete_strict": ofp.OFPFC_DELETE_STRICT,
}

_NUMBERS = ("cookie", "cookie_mask", "idle_timeout", "hard_timeout", "flags")
_KEYS = ("dpid", "table_id", "priority", "buffer_id", "out_port", "out_group", "match", "actions", "instructions")
_ACTION_KEYS = (
    "type port max_len ethertype mpls_ttl nw_ttl queue_id group_id field value actions table_id metadata "
    "metadata_mask meter_id experimenter data_type data"
)
_ACTIONS = (
    "OUTPUT DROP GROUP SET_FIELD SET_QUEUE PUSH_VLAN POP_VLAN PUSH_MPLS POP_MPLS PUSH_PBB POP_PBB SET_MPLS_TTL "
    "DEC_MPLS_TTL SET_NW_TTL DEC_NW_TTL COPY_TTL_IN COPY_TTL_OUT EXPERIMENTER"
)
_OLD_ACTIONS = {
    "SET_VLAN_VID": "PUSH_VLAN, and SET_FIELD with the field vlan_vid",
    "SET_VLAN_PCP": "SET_FIELD with the field vlan_pcp",
    "STRIP_VLAN": "POP_VLAN",
    "SET_DL_SRC": "SET_FIELD with the field eth_src",
    "SET_DL_DST": "SET_FIELD with the field eth_dst",
    "SET_NW_SRC": "SET_FIELD with the field ipv4_src",
    "SET_NW_DST": "SET_FIELD with the field ipv4_dst",
    "SET_NW_TOS": "SET_FIELD with the field ip_dscp",
    "SET_TP_SRC": "SET_FIELD with the field tcp_src or udp_src",
    "SET_TP_DST": "SET_FIELD with the field tcp_dst or udp_dst",
    "ENQUEUE": "SET_QUEUE, and then OUTPUT",
}
_INSTRUCTIONS = ("WRITE_ACTIONS", "CLEAR_ACTIONS", "GOTO_TABLE", "WRITE_METADATA", "METER")


def read_entry(body: bytes) -> dict[str, Any]:
    entry = read_body(body)
    _check_keys("the body", entry, (*_KEYS, *_NUMBERS))
    return entry


def read_body(body: bytes) -> dict[str, Any]:
    """Ryu reads a body as a Python literal, so scripts write 0x0800 and single quotes."""
    if len(body) > MAX_ENTRY_BYTES:
        raise InputError(f"an entry is limited to {MAX_ENTRY_BYTES >> 10} KiB")
    try:
        entry = ast.literal_eval(body.decode().strip() or "{}")
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        raise InputError("the body is not a dictionary of numbers, text and lists") from None
    if not isinstance(entry, dict):
        raise InputError(f"the body must be a dictionary, not {entry!r:.60}")
    return entry


def action_list(given: Any) -> list[Any]:
    return [_action(action) for action in _actions(given)]


def flow_filter(entry: dict[str, Any]) -> dict[str, Any]:
    """The entry, once it is known to be a sound filter of flow statistics."""
    return entry | {"out_port": _flow_mod(entry, ofp.OFPFC_DELETE).out_port}


def flow_change(entry: Mapping[str, Any], command: int, tables: tuple[int, ...] = Abilities().tables) -> Any:
    """The message for a change that leaves the controller's own table, cookie and groups alone."""
    message = _flow_mod(entry, command)
    if message.table_id in tables[1:]:
        raise InputError(
            f"table {tables[1]} is the controller's; use table {tables[0]}, or a later one with GOTO_TABLE"
        )
    if message.cookie == COOKIE:
        raise InputError(f"cookie {COOKIE:#x} marks the controller's own rules")
    if message.table_id in (tables[0], ofp.OFPTT_ALL):
        # The controller has a rule at each extreme, and OpenFlow does not say who wins a tie.
        message.priority = min(max(message.priority, 1), 65_534)
    return message


def _flow_mod(entry: Mapping[str, Any], command: int) -> Any:
    given = entry.get("match", {})
    if isinstance(given, dict) and "out_port" in given:
        # Scripts put this filter in the match, where Ryu ignores it. A strict command names one flow without it.
        given, strict = dict(given), command in (ofp.OFPFC_MODIFY_STRICT, ofp.OFPFC_DELETE_STRICT)
        out_port = given.pop("out_port")
        entry = entry if strict else {"out_port": out_port, **entry}
    match, instructions = _match(given), _instructions(entry)
    fields = {}
    for key, convert, default in (
        *((key, ofctl.str_to_int, 0) for key in (*_NUMBERS, "priority")),
        ("table_id", ofctl.UTIL.ofp_table_from_user, 0),
        ("buffer_id", ofctl.UTIL.ofp_buffer_from_user, ofp.OFP_NO_BUFFER),
        ("out_port", ofctl.UTIL.ofp_port_from_user, ofp.OFPP_ANY),
        ("out_group", ofctl.UTIL.ofp_group_from_user, ofp.OFPG_ANY),
    ):
        with _understood(key, entry.get(key)):
            fields[key] = convert(entry.get(key, default))
            encode(parser.OFPFlowMod(ANY_SWITCH, **{key: fields[key]}))
    return parser.OFPFlowMod(ANY_SWITCH, command=command, match=match, instructions=instructions, **fields)


def _match(given: Any) -> Any:
    if not isinstance(given, dict):
        raise InputError("match must be a dictionary")
    for key, value in given.items():
        # tp_src and tp_dst mean nothing without a protocol, and are as wide as a TCP port.
        alone = {str(key).replace("tp_", "tcp_") if key in ("tp_src", "tp_dst") else key: value}
        with _understood(key, value):
            fields = ofctl.to_match(ANY_SWITCH, alone).items()
            if not fields:
                raise InputError(f"unknown match field {key!r}")
            _check_width(value, *fields[0])
    try:
        match = ofctl.to_match(ANY_SWITCH, dict(given))
    except KeyError:
        raise InputError("tp_src and tp_dst need nw_proto 6 or 17, as a number") from None
    if len(match.items()) != len(given):
        raise InputError("match gives a field under both its old and its new name")
    return match


def _check_width(given: Any, field: str, kept: Any) -> None:
    number = kept[0] if isinstance(kept, tuple) else kept
    if not isinstance(number, int) or (field == "in_port" and not str(given).lstrip("-")[:1].isdigit()):
        return
    wanted = [ofctl.str_to_int(part) for part in str(given).split("/")]
    bits = 8 * next(oxm.type.size for oxm in ofp.oxm_types if oxm.name == field)
    if field == "vlan_vid" and str(given).isdigit():
        bits = 12
    if not all(0 <= part < 2**bits for part in wanted):
        raise ValueError(given)


def _instructions(entry: Mapping[str, Any]) -> list[Any]:
    """`instructions` is how OpenFlow 1.4 writes them. Under 1.3, Ryu would make a rule that drops."""
    actions = list(_actions(entry.get("actions", [])))
    for step in _actions(entry.get("instructions", [])):
        actions += _actions(step.get("actions", [])) if step["type"] == "APPLY_ACTIONS" else [step]
    for action in actions:
        action_list(action.get("actions", []))
        if action["type"] not in _INSTRUCTIONS:
            _action(action)
    with _understood("actions", actions):
        instructions = ofctl.to_actions(ANY_SWITCH, actions)
        encode(parser.OFPFlowMod(ANY_SWITCH, instructions=instructions))
    return instructions


def _actions(given: Any) -> Iterator[dict[str, Any]]:
    if not isinstance(given, list | tuple):
        raise InputError("actions and instructions must be lists")
    for action in given:
        if isinstance(action, str):
            example = {"type": "OUTPUT", "port": 2}
            raise InputError(f"an action must be a dictionary such as {example}, not {action!r:.60}")
        if isinstance(action, dict) and (newer := _OLD_ACTIONS.get(str(action.get("type")))):
            raise InputError(f"{action['type']} is OpenFlow 1.0's; in 1.3, use {newer}")
        _check_keys("an action", action, _ACTION_KEYS.split())
        if "type" not in action:
            raise InputError(f"the action {action!r:.80} has no type")
        if action["type"] != "DROP":
            yield action
        elif len(given) > 1:
            raise InputError("DROP must stand alone: OpenFlow has no such action, and drops where there are none")


def _action(given: dict[str, Any]) -> Any:
    with _understood("action", given):
        action = ofctl.to_action(ANY_SWITCH, given)
        if action is None:
            raise InputError(f"unknown action {given['type']!r:.60}; choose from {', '.join(_ACTIONS.split())}")
        if isinstance(action, parser.OFPActionOutput) and "port" not in given:
            raise InputError("OUTPUT needs a port")
        if isinstance(action, parser.OFPActionGroup) and int(action.group_id) in GROUPS:
            raise InputError(f"group {action.group_id:#x} is the controller's, and may go at any time")
        if isinstance(action, parser.OFPActionSetField):
            if action.key not in (fields := [oxm.name for oxm in ofp.oxm_types]):
                raise unknown("field to set", str(action.key), fields)
            if isinstance(action.value, int):
                _check_width(hex(action.value), action.key, action.value)
        encode(parser.OFPPacketOut(ANY_SWITCH, ofp.OFP_NO_BUFFER, ofp.OFPP_CONTROLLER, [action]))
    return action


def _check_keys(what: str, given: Any, known: Iterable[str]) -> None:
    if not isinstance(given, dict):
        raise InputError(f"{what} must be a dictionary, not {given!r:.60}")
    for key in given.keys() - set(known):
        raise unknown("key", str(key), known)


@contextmanager
def _understood(name: object, value: object) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception:  # The framework checks nothing, so a bad value fails wherever it is first used.
        raise InputError(f"{value!r:.200} is not a valid {name}") from None
