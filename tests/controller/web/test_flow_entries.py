"""What the scripts of a lab send, and what they mistype."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from controller.openflow.entries import COOKIE, encode
from controller.openflow.framework import ofctl, ofp
from controller.openflow.pipeline import GROUPS
from controller.web.flow_entries import flow_change, read_entry
from netmodel.errors import InputError


def added(body):
    return flow_change(read_entry(body.encode()), ofp.OFPFC_ADD)


@pytest.mark.parametrize(
    ("match", "fields"),
    [
        (
            "{'dl_type': 0x0800, 'nw_src': '10.0.0.0/24', 'nw_proto': 17, 'tp_dst': '53',}",
            {"eth_type": 2048, "ipv4_src": ("10.0.0.0", "255.255.255.0"), "ip_proto": 17, "udp_dst": 53},
        ),
        ('{"eth_type": 2054, "nw_dst": "10.0.0.4"}', {"eth_type": 2054, "arp_tpa": "10.0.0.4"}),
        ('{"in_port": "LOCAL", "dl_vlan": 5}', {"in_port": ofp.OFPP_LOCAL, "vlan_vid": 0x1005}),
        ('{"metadata": "0x10/0xf0", "dl_vlan": "0x1000/0x1000"}', {"metadata": (16, 240), "vlan_vid": (4096, 4096)}),
    ],
)
def test_old_names_and_python_literals_are_understood(match, fields):
    assert dict(added(f'\n  {{"dpid": 1, "match": {match}}}\n').match.items()) == fields


@pytest.mark.parametrize(
    "actions", ['[{"type": "DROP"}]', '[{"type": "WRITE_ACTIONS", "actions": [{"type": "DROP"}]}]']
)
def test_drop_is_no_action_at_all(actions):
    assert not any(instruction.actions for instruction in added(f'{{"actions": {actions}}}').instructions)


def test_instructions_mean_the_same_as_actions():
    actions = '{"type": "SET_FIELD", "field": "ip_dscp", "value": 8}, {"type": "OUTPUT", "port": "CONTROLLER"}'
    goto = '{"type": "GOTO_TABLE", "table_id": 1}'
    plain = added(f'{{"actions": [{actions}, {goto}]}}')
    assert ofctl.actions_to_str(plain.instructions) == ["GOTO_TABLE:1", "SET_FIELD: {ip_dscp:8}", "OUTPUT:CONTROLLER"]
    newer = added(f'{{"instructions": [{{"type": "APPLY_ACTIONS", "actions": [{actions}]}}, {goto}]}}')
    assert encode(newer) == encode(plain)


@pytest.mark.parametrize(("command", "out_port"), [(ofp.OFPFC_DELETE, 5), (ofp.OFPFC_DELETE_STRICT, ofp.OFPP_ANY)])
def test_an_out_port_inside_the_match_never_widens_a_delete(command, out_port):
    message = flow_change(read_entry(b'{"match": {"in_port": 1, "out_port": 5}}'), command)
    assert (dict(message.match.items()), message.out_port) == ({"in_port": 1}, out_port)


@pytest.mark.parametrize(("table", "asked", "kept"), [(0, 0, 1), (0, 7, 7), (0, 65535, 65534), (2, 0, 0)])
def test_a_priority_never_ties_with_the_controllers_rules(table, asked, kept):
    assert added(f'{{"table_id": {table}, "priority": {asked}}}').priority == kept


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ('{"match": {"ip_dst": "10.0.0.1"}}', "unknown match field 'ip_dst'"),
        ('{"match": {"dl_type": 2048, "eth_type": 2054}}', "both its old and its new name"),
        ('{"match": {"tp_dst": 80}}', "need nw_proto"),
        ('{"match": {"tcp_dst": 65616}}', "65616 is not a valid tcp_dst"),
        ('{"match": {"in_port": -1}}', "not a valid in_port"),
        ('{"match": {"in_port": "eth0"}}', "not a valid in_port"),
        ('{"match": {"dl_vlan": 5000}}', "not a valid dl_vlan"),
        ('{"match": {"nw_dst": "10.0.0.300"}}', "not a valid nw_dst"),
        ('{"match": {"nw_dst": "10.0.1"}}', "not a valid nw_dst"),
        ('{"match": []}', "match must be a dictionary"),
        ('{"actions": [{"type": "OUTPT", "port": 1}]}', "unknown action 'OUTPT'"),
        ('{"actions": [{"type": "WRITE_ACTIONS", "actions": [{"type": "DENY"}]}]}', "unknown action 'DENY'"),
        ('{"actions": [{"type": "DROP"}, {"type": "OUTPUT", "port": 1}]}', "DROP must stand alone"),
        ('{"actions": [{"type": "SET_NW_DST", "nw_dst": "10.0.0.1"}]}', "use SET_FIELD with the field ipv4_dst"),
        ('{"actions": [{"type": "OUTPUT"}]}', "OUTPUT needs a port"),
        ('{"actions": [{"type": "OUTPUT", "prot": 1}]}', "did you mean port"),
        ('{"actions": [{"type": "OUTPUT", "port": "eth0"}]}', "eth0"),
        ('{"actions": [{"type": "SET_FIELD", "field": "tcp_dst", "value": 70000}]}', "not a valid action"),
        ('{"actions": [{"type": "SET_FIELD", "field": "tcp_dest", "value": 7}]}', "tcp_dest"),
        ('{"actions": ["OUTPUT:2"]}', "must be a dictionary"),
        ('{"action": []}', "did you mean actions"),
        ('{"priority": 70000}', "not a valid priority"),
        ('{"table_id": 1}', "table 1 is the controller's"),
        (f'{{"cookie": {COOKIE}}}', "the controller's own rules"),
        (f'{{"actions": [{{"type": "GROUP", "group_id": {GROUPS[0]}}}]}}', "is the controller's"),
        ("print(1)", "not a dictionary"),
        ("-" * 60_000 + "1", "not a dictionary"),
        ("{" + " " * 70_000 + "}", "64 KiB"),
    ],
    ids=lambda text: text[:50],
)
def test_what_ryu_would_ignore_or_bend_is_refused(body, reason):
    with pytest.raises(InputError, match=reason):
        added(body)


NAMES = "match actions instructions type port field value table_id priority in_port dl_vlan nw_src metadata cookie"
WORDS = st.sampled_from([*NAMES.split(), "OUTPUT", "GROUP", "SET_FIELD", "WRITE_ACTIONS", "APPLY_ACTIONS", "1/2", ""])
VALUES = st.recursive(
    st.none() | st.integers() | st.floats(-9, 9) | WORDS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=3),
    max_leaves=8,
)


@given(st.dictionaries(WORDS, VALUES, max_size=2), st.sampled_from([None, "match", "actions"]))
def test_any_entry_is_either_sendable_or_refused(value, place):
    entry = {None: value, "match": {"match": value}, "actions": {"actions": [value]}}[place]
    try:
        message = added(repr(entry))
    except InputError:
        return
    assert len(encode(message)) >= ofp.OFP_FLOW_MOD_SIZE
