"""The core's rewires, against pauses, restarts, freezes, failures and slow light."""

import pytest

from netmodel.control.actions import AskProposal, AskRoutes, Intent, MoveMirrors, Note, WriteRules
from netmodel.control.observations import IntentHeard, RivalHeard, Seniority
from netmodel.traffic.flows import Flow, FlowKey
from tests.netmodel.control.world import BEST_RING, FIRST_RING, SWAPPED, TWO_STAGES, World


def asked(world, kind):
    return lambda: any(isinstance(action, kind) for action in world.actions)


def test_a_pause_stops_the_plan_that_is_being_made():
    world = World()
    world.controller.thinking_s[AskProposal] = 2
    world.contend()
    world.until(asked(world, AskProposal))
    ticket = world.pause()
    assert world.until(lambda: ticket in world.controller.responses) == 0
    world.run(10)
    assert (world.pairs(), world.moves()) == (FIRST_RING, [])


def test_a_pause_stops_the_flows_that_are_about_to_move():
    world = World(start_s=1)
    world.controller.thinking_s[AskRoutes], world.actions = 0.5, []
    world.contend()
    world.until(asked(world, AskRoutes))
    world.response(world.pause())
    world.run(5)
    assert not asked(world, WriteRules)()


def test_a_pause_returns_only_once_a_rewire_that_has_moved_a_mirror_is_over():
    world = World()
    world.contend()
    world.until(world.moves)
    world.response(world.pause())
    assert (world.pairs(), world.broken(), world.kinds()[-2:]) == (BEST_RING, [], ["pause", "rewire"])


def test_a_pause_outlasts_a_restart():
    world = World()
    world.response(world.pause())
    world.controller.start()
    world.contend()
    world.run(5)
    assert world.state.rerouting.paused and world.kinds() == ["pause"]


def test_a_slow_planner_and_a_long_rewire_hold_up_no_reroute():
    def moved_flows():
        return [flow for _, note in world.controller.notes for flow in note.details.get("flows", ())]

    world = World("optical:6x3", planner="static", light_timeout_s=10)
    world.controller.thinking_s[AskProposal] = 2
    world.equipment.switching_s = dict.fromkeys(world.fabric.uplink, 5)
    ticket = world.order(SWAPPED)
    world.flows = [Flow("h3", "h4", 20), Flow("h9", "h10", 20)]
    assert world.until(moved_flows) < 0.3
    world.until(world.moves)
    world.flows, before = [Flow("h5", "h6", 20), Flow("h11", "h12", 20)], moved_flows()
    assert world.until(lambda: moved_flows() != before) < 0.3
    assert world.response(ticket).proposal


@pytest.mark.parametrize("lost", [1, 9])
def test_circuits_that_are_lost_while_the_controller_is_away_are_restored(lost):
    world = World("optical:6x3")
    desired = world.response(world.order(SWAPPED)).proposal.circuits
    world.controller.stop()
    world.equipment.set_circuits(frozenset(sorted(desired)[lost:]))
    world.controller.start()
    world.until(lambda: world.equipment.topology.circuits == desired and world.state.ready and not world.degraded())


def test_a_whole_set_of_circuits_that_is_found_at_the_start_is_kept():
    world = World("optical:6x3")
    world.response(world.order(SWAPPED))
    world.controller.stop()
    world.equipment.set_circuits(first := frozenset(world.fabric.circuits))
    world.run(1)
    world.controller.start()
    world.run(5)
    assert world.equipment.circuits == world.state.optics.desired == first


@pytest.mark.parametrize("when", ["lit", "draining"])
def test_stages_are_checked_again_when_any_link_fails_between_them(when):
    outcomes = set()
    for circuit in World("optical:6x3").fabric.circuits:
        world = World("optical:6x3")
        ticket, topologies = world.order(TWO_STAGES), []
        world.until(world.moves)
        if when == "draining":
            world.until(lambda world=world: not world.state.optics.change.mirrors_moving)
        world.equipment.set_down([circuit.a])
        if when == "lit":
            world.run(0.03)  # The stage has no links to spare, so the failure may split the fabric until it lights.
        if world.equipment.topology.connected:
            world.equipment.watch = lambda _, world=world, seen=topologies: seen.append(world.equipment.topology)
            outcomes.add(world.response(ticket).error[:13])
            world.run(3)
            assert all(topology.connected for topology in topologies), circuit
            assert world.broken() == []
    assert {"", "a link failed"} <= outcomes


def test_undo_brings_back_the_circuits_and_the_paths_of_heavy_flows():
    world = World("optical:6x3", planner="static")
    world.flows = [Flow("h1", "h2", 20), Flow("h7", "h8", 20), Flow("h4", "h5", 20), Flow("h10", "h11", 20)]
    world.run(2)
    world.response(world.pause())
    before = world.equipment.circuits, {name: dict(switch.rules) for name, switch in world.switch.items()}
    assert any(isinstance(match, FlowKey) for rules in before[1].values() for match in rules)
    for pairs in (TWO_STAGES, None):
        assert world.response(world.order(pairs)).proposal
        world.run(1)
    assert (world.equipment.circuits, {name: switch.rules for name, switch in world.switch.items()}) == before


@pytest.mark.parametrize("light_s", [1.05, 1.9, 4, 30])
def test_a_circuit_that_lights_late_is_used_as_soon_as_it_is_lit(light_s):
    world = World("optical:6x3")
    late, *others = sorted(world.equipment.circuits)
    world.equipment.switching_s[late.a] = light_s
    world.equipment.set_circuits(frozenset(others))
    world.until(lambda: late in world.equipment.topology.circuits, 40)
    assert world.until(lambda: world.state.forwarding.desired.topology == world.equipment.topology) < 0.05
    world.until(lambda: not world.degraded(), 0.3)
    assert len(world.moves()) == 1


def test_after_a_rewire_that_timed_out_the_old_circuits_are_used_as_soon_as_they_are_lit():
    world = World(light_timeout_s=0.99)
    world.equipment.switching_s = dict.fromkeys(world.fabric.uplink, 1.2)
    assert world.response(world.order(BEST_RING)).error.startswith("no probe crossed")
    world.run(0.5)
    assert (world.pairs(), world.broken()) == (FIRST_RING, [])


@pytest.mark.parametrize("after_s", [0, 0.01, 0.04, 0.07, 0.1, 0.13, 0.2, 0.25])
@pytest.mark.parametrize("switches_hang_up", [False, True])
def test_a_freeze_at_any_point_of_a_rewire_blames_no_port(after_s, switches_hang_up):
    world = World("optical:6x3")
    for switch in world.switch.values():
        switch.delay_s = 0.002
    ticket = world.order(TWO_STAGES)
    world.run(after_s)
    assert ticket not in world.controller.responses
    world.controller.freeze(True)
    world.run(10)
    for number, name in enumerate(world.switch if switches_hang_up else ()):
        world.equipment.disconnect(name)
        world.timeline.after(0.1 * (number + 1), lambda name=name: world.equipment.connect(name))
    world.controller.freeze(False)
    assert world.response(ticket).error == ""
    world.run(0.3)
    assert (world.pairs(), world.degraded(), world.kinds()) == (sorted(TWO_STAGES), {}, ["rewire"])


def test_a_controller_that_hears_one_in_charge_changes_nothing_until_that_one_has_gone():
    world = World()
    world.controller.start()
    world.equipment.set_circuits(frozenset(sorted(world.equipment.circuits)[1:]))
    world.contend()
    world.run(0.4)
    world.actions.clear()
    for _ in range(20):
        world.controller.tell(RivalHeard(Seniority(starting=False, started_ms=5, run=5)))
        assert "another controller" in world.response(world.order(BEST_RING)).error
        world.run(0.5)
    assert "another controller" in world.degraded()["controller"] and not world.state.ready
    assert not [action for action in world.actions if isinstance(action, WriteRules | MoveMirrors | Note)]
    world.controller.tell(IntentHeard(Intent()))
    world.until(lambda: world.pairs() == BEST_RING and not world.degraded(), 10)


def test_a_starting_controller_listens_for_as_long_as_a_busy_ones_probes_can_be_apart():
    world = World("optical:32x4", start_s=2, planner="static")
    world.controller.start()
    assert world.until(lambda: world.state.started_s is not None) > world.state.forwarding.discovery.busy_round_s


def test_a_controller_in_charge_does_not_give_way_to_one_that_is_starting():
    world = World()
    world.controller.tell(RivalHeard(Seniority(starting=True, started_ms=-1, run=5)))
    assert world.response(world.order(BEST_RING)).proposal


def test_a_rewire_that_slows_the_traffic_is_taken_back_but_not_if_a_link_failed():
    for down, last in (([], "rollback"), ([("s1", 1)], "outcome")):
        world = World(cooldown_s=30)
        world.contend()
        world.until(lambda world=world: "rewire" in world.kinds())
        world.slowdown = 0.2
        world.equipment.set_down(down)
        world.run(4)
        assert [kind for kind in world.kinds() if kind != "reroute"][-1] == last
