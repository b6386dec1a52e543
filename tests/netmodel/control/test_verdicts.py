"""Every rewire has its cause, and a verdict or the reason why it has none."""

import pytest

from netmodel.traffic.flows import Flow
from tests.netmodel.control.world import BEST_RING, FIRST_RING, World


def noted(world, *kinds):
    return [note.details for _, note in world.controller.notes if note.kind in kinds]


def test_contention_is_told_by_its_switches_and_its_jobs():
    world = World()
    world.contend()
    world.until(lambda: noted(world, "rewire"))
    [rewire] = noted(world, "rewire")
    assert (rewire["trigger"], rewire["senders"]) == ("contention", ["job of h1"])
    assert rewire["links"] and all(tuple(sorted(link.split(">"))) in FIRST_RING for link in rewire["links"])


@pytest.mark.parametrize(("slowdown", "verdict"), [(0.2, "worse"), (1, "same"), (3, "better")])
def test_a_rewire_by_hand_gets_a_verdict_and_is_never_taken_back(slowdown, verdict):
    world = World()
    world.flows = [Flow("h1", "h3", 5)]
    world.run(1)
    world.response(world.order(BEST_RING))
    world.slowdown = slowdown
    world.run(10)
    [outcome] = noted(world, "outcome")
    assert (outcome["verdict"], outcome["before_mbps"], outcome["after_mbps"]) == (verdict, 5, 5 * slowdown)
    assert world.pairs() == BEST_RING


def test_a_second_undo_is_a_redo_and_a_rewire_with_nothing_to_compare_says_why():
    world = World(planner="static")
    for pairs in (BEST_RING, None, None, None):
        world.response(world.order(pairs))
        world.contend()
        world.run(0.5)
    rewires = noted(world, "rewire")
    assert [rewire["trigger"] for rewire in rewires] == ["request", "undo", "redo", "undo"]
    assert rewires[0]["unjudged"] == "there was no traffic" and "unjudged" not in rewires[1]
    assert "not settled" in rewires[2]["unjudged"]


@pytest.mark.parametrize(("mbps", "verdict"), [(20, "better"), (10, "same")])
def test_circuits_for_an_announced_job_are_judged_by_its_steps_once_it_runs(mbps, verdict):
    world = World()
    group = {"kind": "pipeline", "ranks": [0, 1, 2, 3], "megabytes": 1}
    ready = world.response(world.announce({"name": "a", "hosts": ["h1", "h2", "h3", "h4"], "groups": [group]})).ready
    world.run(5)
    assert ready.rewired and not noted(world, "outcome")
    world.flows = [Flow(key.src, key.dst, mbps) for key in ready.job.megabits()]
    world.until(lambda: noted(world, "outcome"))
    [outcome] = noted(world, "outcome")
    assert outcome["verdict"] == verdict
    assert outcome["step_after_s"] == pytest.approx(ready.predicted_step_s * 20 / mbps, rel=0.05)
