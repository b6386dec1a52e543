"""The choice of a pipeline, from a switch's features, its refusals or the fabric file."""

import struct

import pytest

from controller.openflow.features import described
from controller.openflow.framework import ANY_SWITCH, ofp, parser
from netmodel.traffic.flows import Flow
from netmodel.traffic.tracker import Traffic
from tests.controller.fake_switch import flow_of
from tests.controller.rig import until
from tests.netmodel.control.world import SWAPPED
from topo.options import Options
from topo.switches.limits import SwitchLimits


def asked(limits, request):
    """The reply, as the framework reads it."""
    request.xid = 0
    request.serialize()
    reply = limits.answer(bytes(request.buf))
    return reply and parser.OFPMultipartReply.parser(ANY_SWITCH, *struct.unpack_from("!BBHI", reply), reply).body


@pytest.mark.parametrize(
    ("options", "tables"),
    [
        ({"tables": "0"}, (0,)),
        ({"tables": "0,1,2"}, (0, 1)),
        ({"tables": "100,200"}, (100,)),
        ({"tables": "5,6"}, (5, 6)),
    ],
)
@pytest.mark.parametrize("able", [True, False])
def test_features_choose_the_pipeline(options, tables, able):
    limits = SwitchLimits(Options(**options, groups=able, arp_match=able, flow_limit=200))
    features = (parser.OFPTableFeaturesStatsRequest, parser.OFPGroupFeaturesStatsRequest)
    found = described(3, *(asked(limits, request(ANY_SWITCH)) for request in features))
    assert (found.tables, found.groups, found.arp_match, found.max_rules) == (tables, able, able, 200)


def refusing(**options):
    """A switch that describes nothing, and refuses what it cannot do."""
    limits = SwitchLimits(Options(**options))
    return lambda message: (
        message[1] == ofp.OFPT_FLOW_MOD and (e := limits.answer(message)) and struct.unpack("!HH", e[8:12])
    )


@pytest.mark.parametrize("options", [{"tables": "0"}, {"arp_match": False}, {"tables": "0", "arp_match": False}])
def test_refusals_choose_the_pipeline_and_a_restart_keeps_it(rig, options):
    lab = rig("optical:6x3", planner="static")
    lab.network.switch["s1"].refuses = refusing(**options)
    lab.start().controller.apply(SWAPPED)
    able = {name: switch.abilities for name, switch in lab.state.forwarding.switches.connected.items()}
    assert (able["s1"].tables == (0,), able["s1"].arp_match) == ("tables" in options, "arp_match" not in options)
    assert able["s2"].losses() == [] and lab.network.broken() == []
    until(lambda: lab.controller.ready)
    lab.kill()
    before = lab.network.modifications()
    assert lab.start().network.modifications() == before


def test_the_fabric_file_overrides_the_choice_and_a_small_table_is_never_overfilled(rig, tmp_path):
    (path := tmp_path / "fabric.yaml").write_text("""
        switches: [{name: a, pipeline: {tables: 0, groups: no, max_rules: 12}}, b]
        hosts: [{name: h1, switch: a}, {name: h2, switch: b}]
        links: [[a, b], [a, b]]""")
    lab = rig(path, planner="static")
    switch = lab.network.switch["a"]
    switch.refuses = lambda m: m[1] == ofp.OFPT_FLOW_MOD and (flow_of(m).table_id or len(switch.flows) > 11) and (5, 1)
    flows = tuple(Flow("h1", "h2", 20, ports=(port, 80)) for port in range(1, 13))
    traffic = Traffic(flows, *[{flows[0].pair: 40}] * 3)
    lab.start().controller.telemetry.measure = lambda *_: traffic
    until(lambda: "a's table is too small" in lab.controller.degraded().get("rules", "") and lab.controller.ready)
    assert "refused" not in lab.controller.degraded()["rules"] and lab.network.broken() == []


def test_rules_that_copy_no_arp_are_taken_over_in_place(rig):
    """As a controller that learned no hosts left them."""
    lab = rig(max_learned_hosts=0).start()
    lab.kill()
    lab.settings, broken = lab.settings.model_copy(update={"max_learned_hosts": 8}), []
    lab.network.watch = lambda: broken.extend(lab.network.broken(("tcp", "arp")))
    lab.start()
    arp = [flow for flow in lab.network.switch["s1"].flows.values() if flow.match.get("arp_tpa")]
    assert not broken and [len(flow.instructions[0].actions) for flow in arp] == [2] * 6
