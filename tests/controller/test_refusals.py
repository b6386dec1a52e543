"""The driver and the pipeline against switches that answer real OpenFlow messages with errors, or not at all."""

from types import SimpleNamespace

import pytest

from controller.openflow.framework import ofp, parser
from netmodel.control.automation.advisor import NotNow
from netmodel.fabric.model import Port
from tests.controller.fake_switch import no_groups, out_of_groups, table_full
from tests.controller.rig import until
from tests.netmodel.control.world import SWAPPED


def add_foreign_rule(lab, name, table, priority, **fields):
    flow = SimpleNamespace(
        cookie=0, table_id=table, priority=priority, match=parser.OFPMatch(**fields), instructions=[]
    )
    with lab.network.lock:
        lab.network.switch[name].flows[table, priority, tuple(sorted(fields.items()))] = flow


def test_table_full_stops_a_rewire_before_the_mirror_moves(rig):
    lab = rig("optical:6x3").start()
    before = lab.ocs.connections()
    lab.network.switch["s1"].refuses = table_full
    with pytest.raises(NotNow, match="s1 refused a rule: OFPFMFC_TABLE_FULL"):
        lab.controller.apply(SWAPPED)
    assert (lab.ocs.connections(), lab.network.broken()) == (before, [])
    assert "s1 refused" in lab.controller.degraded()["rules"]


@pytest.mark.parametrize("refuses", [no_groups, out_of_groups])
def test_a_switch_that_refuses_groups_gets_single_paths(rig, refuses):
    lab = rig("fattree:4", router="ecmp")
    lab.network.switch["e1"].refuses = refuses
    lab.start(healthy=False)
    assert lab.network.broken(("tcp", "arp")) == []
    assert lab.controller.degraded()["rules"] == "e1 refuses groups, so it has single paths"
    assert lab.network.switch["e2"].groups and not lab.network.switch["e1"].groups


def test_a_switch_that_refuses_its_counters_is_rewired_all_the_same(rig):
    def no_counters(message):
        asked = message[1] == ofp.OFPT_MULTIPART_REQUEST and int.from_bytes(message[8:10]) == ofp.OFPMP_PORT_STATS
        return asked and (ofp.OFPET_BAD_REQUEST, ofp.OFPBRC_BAD_MULTIPART)

    lab = rig("optical:6x3").start()
    lab.network.switch["s1"].refuses = no_counters
    lab.controller.apply(SWAPPED)
    assert lab.pairs() == sorted(SWAPPED)


def test_a_stalled_switch_holds_up_no_other_and_is_hung_up_on(rig):
    lab = rig("fattree:4").start()
    with lab.network.stalled("e7"):
        lab.network.cut(Port("a3", 1))
        until(lambda: not lab.network.broken())
        assert "e7" in lab.network.channels
        until(lambda: lab.controller.degraded().get("switches") == "not connected: e7")
    lab.network.connect(lab.controller, ["e7"])
    until(lambda: lab.controller.ready)


def test_other_peoples_rules_are_replaced_where_they_replace_ours_and_named_where_they_hide_ours(rig):
    lab = rig().start()
    add_foreign_rule(lab, "s1", 0, 0)
    add_foreign_rule(lab, "s1", 0, 7, eth_type=0x0800, ipv4_dst="10.9.9.9")
    assert lab.network.broken()
    until(lambda: not lab.network.broken())
    assert not lab.controller.degraded()
    add_foreign_rule(lab, "s2", 0, 5)
    add_foreign_rule(lab, "s3", 1, 300, eth_type=0x0800, ipv4_dst="10.0.0.1")
    until(lambda: lab.controller.degraded().get("rules", "").count("someone else's rule") == 2)
    assert "s2 has someone else's rule that takes our traffic: table=0,priority=5" in lab.controller.degraded()["rules"]
