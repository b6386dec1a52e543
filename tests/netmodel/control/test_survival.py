"""What must outlast the controller: its intent, and the paths between hosts."""

import random

import pytest

from netmodel.control.actions import AskAdmission, AskProposal, Intent, MoveMirrors, WriteRules
from netmodel.control.observations import IntentHeard, RivalHeard, Seniority
from netmodel.control.part import ANSWER_LIMIT_S
from netmodel.formats.fabric_file import load_fabric
from tests.netmodel.control.world import BEST_RING, World, by_rack

JOB = {"name": "a", "hosts": ["h1", "h2"], "groups": [{"kind": "ring", "ranks": [0, 1], "megabytes": 1}]}
IN_CHARGE = Seniority(starting=False, started_ms=5, run=5)


def changes(world):
    return [action for action in world.actions if isinstance(action, WriteRules | MoveMirrors)]


def test_a_standby_takes_over_with_the_pause_the_jobs_and_the_circuits():
    world = World()
    world.response(world.order(BEST_RING)), world.response(world.announce(JOB)), world.response(world.pause())
    desired = world.state.optics.desired
    world.controller.hand_over()
    world.equipment.set_circuits(frozenset(sorted(desired)[1:]))
    world.until(lambda: world.state.rival_s is not None)
    world.until(lambda: world.state.ready and world.equipment.topology.circuits == desired)
    assert world.state.rerouting.paused
    assert set(world.state.rerouting.jobs.known) == {"a"}
    chosen = world.response(world.announce(JOB | {"name": "b", "hosts": 2})).ready.job.hosts
    assert {"h1", "h2"}.isdisjoint(chosen)


@pytest.mark.parametrize("last", [[], [IntentHeard(Intent()), IntentHeard(None)]])
def test_a_standby_without_the_latest_intent_changes_nothing_and_says_why(last):
    world = World()
    world.controller.start()
    world.contend()
    for news in (RivalHeard(IN_CHARGE), *last):
        world.controller.tell(news)
    world.actions.clear()
    world.run(20)
    assert "does not have its latest pause, jobs and circuits" in world.degraded()["controller"]
    assert "does not have" in world.response(world.announce(JOB)).error
    assert changes(world) == []


def test_one_that_has_taken_over_is_senior_to_the_one_that_it_replaced():
    world = World()
    world.controller.state.standby.seniority = Seniority(True, 900, 1)
    world.controller.tell(RivalHeard(IN_CHARGE))
    world.controller.tell(IntentHeard(Intent()))
    world.run(5)
    assert world.state.ready and world.state.seniority < IN_CHARGE


@pytest.mark.parametrize("seed", range(20))
def test_whenever_the_controller_dies_in_a_split_hosts_talk_once_there_is_light(seed):
    rng = random.Random(seed)
    fabric = load_fabric(rng.choice(["paper", "optical:7x2"]))
    world = World(by_rack(fabric) if seed % 2 else fabric, planner="static")
    for switch in world.switch.values():
        switch.delay_s = rng.choice([0.001, 0.004])
    world.contend()
    world.run(1)
    ring = rng.sample(list(fabric.index), len(fabric.index))
    world.order(list(zip(ring, ring[1:] + ring[:1], strict=True)))
    world.run(0.012 * seed)
    world.controller.stop()
    world.run(0.2)
    assert world.broken() == []
    world.controller.start()
    world.until(lambda: world.state.ready and not any(switch.bypass.exits for switch in world.switch.values()))
    assert world.broken() == []


@pytest.mark.parametrize("ask", [AskAdmission, AskProposal])
def test_a_request_whose_answer_is_lost_ends_and_holds_up_no_other(ask):
    world = World(interval_s=30)
    world.controller.thinking_s = {ask: 1e6}
    lost = world.announce(JOB) if ask is AskAdmission else world.order(BEST_RING)
    world.run(1)
    world.controller.thinking_s = {}
    world.run(ANSWER_LIMIT_S)
    assert world.response(lost).error
    assert world.response(world.announce(JOB)).ready


def test_status_says_until_when_the_uplinks_of_an_abandoned_circuit_are_avoided():
    world = World("optical:6x3", planner="static", quarantine_s=40)
    lost = min(world.equipment.circuits)
    world.equipment.switching_s[lost.a] = 1e3
    world.order(
        [
            ("s1", "s4"),
            ("s1", "s5"),
            ("s1", "s6"),
            ("s2", "s3"),
            ("s2", "s4"),
            ("s2", "s5"),
            ("s3", "s4"),
            ("s3", "s6"),
            ("s5", "s6"),
        ]
    )
    world.until(lambda: "failure" in world.kinds())
    world.equipment.switching_s.clear()
    world.run(10)
    said = world.degraded()["circuits"]
    assert "no light" not in said
    assert f"are avoided until {max(world.state.optics.failed.values()) + 40:.0f} s" in said
