"""The core among switches and links that refuse, stall, swallow and drop."""

import pytest

from mirrorplane.simulation.equipment import CARRIER_S
from netmodel.control.actions import HangUp, WriteRules
from netmodel.fabric.model import Port
from netmodel.traffic.flows import Flow, FlowKey
from tests.netmodel.control.world import BEST_RING, FIRST_RING, SWAPPED, World


@pytest.mark.parametrize(("fabric", "pairs"), [("optical:6x3", SWAPPED), ("paper", BEST_RING)])
def test_a_rewire_stops_before_the_mirror_moves_if_a_switch_refuses_a_rule(fabric, pairs):
    world = World(fabric)
    world.switch["s1"].refuses = lambda match, outputs: True
    assert world.response(world.order(pairs)).error == "s1 refused a rule: OFPFMFC_TABLE_FULL"
    world.run(2)
    assert (world.moves(), world.broken()) == ([], [])
    assert world.degraded() == {"rules": "s1 refused a message: OFPFMFC_TABLE_FULL"}
    world.switch["s1"].refuses = lambda match, outputs: False
    assert world.response(world.order(pairs)).proposal


def test_a_rule_that_is_refused_is_not_believed_and_others_route_round_that_switch():
    world = World("fattree:4")
    world.switch["a1"].refuses = lambda match, outputs: True
    world.equipment.set_down([Port("a1", 3)])
    world.run(0.2)
    assert not world.state.ready
    assert world.broken() == []
    world.switch["a1"].refuses = lambda match, outputs: False
    assert world.until(lambda: world.state.ready) < 1.1


def test_a_flow_whose_own_path_is_refused_keeps_to_its_hosts_route():
    world = World("optical:6x3", planner="static")
    for switch in world.switch.values():
        switch.refuses = lambda match, outputs: isinstance(match, FlowKey)
    world.flows = [Flow("h1", "h2", 20), Flow("h7", "h8", 20)]
    world.until(lambda: "rules" in world.degraded())
    world.run(3)
    assert world.broken() == []


@pytest.mark.parametrize("router", ["ksp", "ecmp"])
@pytest.mark.parametrize("stalled", ["e7", "c1", "a1", "a4"])
@pytest.mark.parametrize(("stalled_for_s", "extra_s"), [(1, 0), (0, 0.021)], ids=["known", "unnoticed"])
def test_a_stalled_switch_does_not_lengthen_the_gap_after_a_failure_elsewhere(router, stalled, stalled_for_s, extra_s):
    world = World("fattree:4", start_s=0.6, router=router)
    world.equipment.stall(stalled, True)
    world.run(stalled_for_s)
    world.equipment.set_down([Port("a3", 1)])
    assert world.broken()
    world.run(CARRIER_S + extra_s + 1e-6)
    assert world.broken() == []


def test_a_switch_that_stays_silent_is_named_and_then_hung_up_on():
    world = World("optical:6x3")
    world.equipment.stall("s4", True)
    world.until(lambda: world.degraded() == {"switches": "not answering: s4"}, 2)
    assert world.response(world.order(SWAPPED)).error == "s4 is not answering"
    world.until(lambda: HangUp("s4") in world.actions, 5)
    world.run(10)
    assert (world.moves(), world.broken()) == ([], [])


def test_a_switch_without_groups_gets_single_paths():
    world = World("fattree:4", start_s=0, router="ecmp")
    world.switch["e1"].groups = False
    world.until(lambda: world.state.ready)
    assert world.broken() == []
    assert world.degraded() == {"rules": "e1 refuses groups, so it has single paths"}
    assert set(world.switch["e1"].rules.values()) >= {((3, 16),), ((4, 16),)}
    assert world.switch["e2"].rules["10.3.1.2/31"] == ((3, 8), (4, 8))


@pytest.mark.parametrize("swallowing", [["s2"], ["s1", "s2", "s3", "s4", "s5", "s6"]])
@pytest.mark.parametrize("restart", [False, True])
def test_circuits_stay_when_switches_swallow_probes(swallowing, restart):
    world = World("optical:6x3")
    world.actions.clear()
    for name in swallowing:
        world.switch[name].swallows_probes = True
    if restart:
        world.controller.start()
    world.run(70)
    assert not [action for action in world.actions if isinstance(action, WriteRules)] + world.moves()
    assert world.state.ready and world.degraded()["links"].startswith("probes do not cross")
    assert world.response(world.order(SWAPPED)).error.startswith("probes do not cross")
    for name in swallowing:
        world.switch[name].swallows_probes = False
    world.until(lambda: not world.degraded(), 1)


@pytest.mark.parametrize(("fabric", "port"), [("fattree:4", Port("a3", 1)), ("optical:6x3", Port("s1", 1))])
@pytest.mark.parametrize("phase_s", [0.501, 0.99])
def test_a_link_that_drops_everything_but_keeps_carrier_is_routed_round(fabric, port, phase_s):
    world = World(fabric, start_s=phase_s)
    before = {name: dict(switch.rules) for name, switch in world.switch.items()}
    world.equipment.dropping.add(port)
    assert world.broken()
    world.run(1.7)
    assert world.broken() == []
    assert world.degraded()["links"].endswith(f"has carrier, but drops all packets from {port}")
    world.equipment.dropping.clear()
    world.run(1.2)
    assert (world.degraded(), {name: switch.rules for name, switch in world.switch.items()}) == ({}, before)


def test_no_rewire_is_made_for_traffic_that_is_partly_unknown():
    world = World()
    world.silent = ("s3",)
    world.contend()
    world.run(5)
    assert world.pairs() == FIRST_RING
    assert "s3 sends no sFlow" in world.controller.notes[-1][1].summary


@pytest.mark.parametrize(("stalled", "hung_up_on"), [(1, 1), (12, 0)])
def test_switches_that_are_all_late_together_are_not_hung_up_on(stalled, hung_up_on):
    world = World("optical:12x3", planner="static")
    for name in list(world.switch)[:stalled]:
        world.equipment.stall(name, True)
    world.run(5.9)
    assert sum(isinstance(action, HangUp) for action in world.actions) == hung_up_on


def test_switches_that_are_all_late_together_are_named_only_after_five_seconds():
    world = World("optical:12x3", planner="static")
    for name in world.switch:
        world.equipment.stall(name, True)
    world.run(4)
    assert "switches" not in world.degraded()
    world.until(lambda: "not answering" in world.degraded().get("switches", ""), 3)
