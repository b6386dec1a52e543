"""What a switch can do: from what it says of itself, what it refuses, and what the fabric file says, which wins."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from controller.openflow.framework import ofp
from netmodel.control.forwarding.abilities import Abilities
from netmodel.fabric.model import PipelineOverride

ALL_TABLES = 254
"""A switch with this many is software, whose tables match anything. Their description would be a megabyte."""

_PROBES, _ROUTES = frozenset({"eth_type", "in_port"}), frozenset({"eth_type", "ipv4_dst"})
_NO_SUCH_TABLE = {
    (ofp.OFPET_BAD_REQUEST, ofp.OFPBRC_BAD_TABLE_ID),
    (ofp.OFPET_FLOW_MOD_FAILED, ofp.OFPFMFC_BAD_TABLE_ID),
    (ofp.OFPET_BAD_INSTRUCTION, ofp.OFPBIC_BAD_TABLE_ID),
    (ofp.OFPET_BAD_INSTRUCTION, ofp.OFPBIC_UNSUP_INST),
}
_PRIORITY = slice(30, 32)  # In a flow change.


def described(table_count: int, tables: Sequence[Any], groups: Any) -> Abilities:
    """From the replies to requests for table and group features. What is missing from them is assumed to work."""
    abilities = Abilities(tables=(0,) if table_count == 1 else (0, 1))
    if hasattr(groups, "types"):
        select = ofp.OFPGT_SELECT
        abilities = replace(abilities, groups=bool(groups.types & 1 << select and groups.max_groups[select]))
    usable = {table.table_id: table for table in tables if table.max_entries}
    if chosen := _choose_tables(usable):
        routes = usable[chosen[-1]]
        arp_match = _can_match(routes, frozenset({"arp_tpa"}))
        return replace(abilities, tables=chosen, arp_match=arp_match, max_rules=routes.max_entries)
    return abilities


def after_refusal(abilities: Abilities, error: Any, route_priorities: Collection[int]) -> Abilities:
    """An error quotes the start of the message that caused it. Of a host's two rules, only ARP's match is unusual."""
    quoted = bytes(error.data)
    if quoted[1:2] != bytes([ofp.OFPT_FLOW_MOD]):
        return abilities
    if (error.type, error.code) in _NO_SUCH_TABLE:
        return replace(abilities, tables=abilities.tables[:1])
    priority = int.from_bytes(quoted[_PRIORITY])
    if error.type == ofp.OFPET_BAD_MATCH and priority in route_priorities:
        return replace(abilities, arp_match=False)
    return abilities


def overridden(abilities: Abilities, override: PipelineOverride) -> Abilities:
    return replace(abilities, **{name: value for name, value in vars(override).items() if value is not None})


def _choose_tables(tables: Mapping[int, Any]) -> tuple[int, ...]:
    """Two if the next table that matches IP follows at once. Vendors' later ones are often slow, in software."""
    entry = next((number for number in sorted(tables) if _can_match(tables[number], _PROBES)), None)
    if entry is None:
        return ()
    onward = (number for p in _properties(tables[entry], ofp.OFPTFPT_NEXT_TABLES) for number in p.table_ids)
    routes = sorted(number for number in onward if number in tables and _can_match(tables[number], _ROUTES))
    if routes and (routes[0] == entry + 1 or not _can_match(tables[entry], _ROUTES)):
        return entry, routes[0]
    return (entry,)


def _can_match(table: Any, fields: frozenset[str]) -> bool:
    return all(fields <= {oxm.type for oxm in one.oxm_ids} for one in _properties(table, ofp.OFPTFPT_MATCH))


def _properties(table: Any, kind: int) -> list[Any]:
    return [one for one in table.properties if one.type == kind]
