"""Every rewire has its cause, and a verdict or the reason why it has none."""

import pytest

from netmodel.control.automation.proposal import make_proposal, while_paused
from netmodel.steps.prediction import simulate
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
    world.flows = [Flow(key.src, key.dst, mbps) for key in ready.job.megabits]
    world.until(lambda: noted(world, "outcome"))
    [outcome] = noted(world, "outcome")
    assert outcome["verdict"] == verdict
    assert outcome["step_after_s"] == pytest.approx(ready.predicted_step_s * 20 / mbps, rel=0.05)


def test_a_bad_rewire_is_taken_back_though_an_unrelated_flow_begins_during_its_trial():
    world = World()
    world.contend()
    world.until(lambda: noted(world, "rewire"))
    world.slowdown, world.flows = 0.2, [*world.flows, Flow("h6", "h2", 1, "udp")]
    world.until(lambda: noted(world, "outcome"))
    world.run(1)
    assert noted(world, "outcome")[0]["verdict"] == "worse" and noted(world, "rollback")


def test_a_job_that_a_new_flow_may_have_slowed_is_not_judged():
    world = World(planner="static")
    world.flows = [Flow("h1", "h3", 5)]
    world.run(1)
    world.response(world.order(BEST_RING))
    world.slowdown, world.flows = 0.2, [*world.flows, Flow("h5", "h3", 5, "udp")]
    world.run(10)
    assert [outcome["reason"] for outcome in noted(world, "outcome")] == ["flows came or went"]


@pytest.mark.parametrize("age_s", [0.8, 1.2, 5])
def test_the_rate_before_a_rewire_is_not_one_that_was_still_rising(age_s):
    world = World(planner="static")
    world.collect()
    world.run(1)
    world.flows = [Flow("h1", "h3", 11.5)]
    world.run(age_s)
    world.response(world.order(BEST_RING))
    world.run(10)
    [outcome] = noted(world, "outcome")
    assert (outcome["verdict"], outcome["before_mbps"]) == ("same", pytest.approx(11.5, rel=0.05))


@pytest.mark.parametrize("colliding", [True, False])
def test_a_preview_while_paused_has_the_routes_that_will_be_installed_and_says_what_the_pause_costs(colliding):
    world = World(planner="static")
    world.response(world.pause())
    world.flows = [Flow("h1", "h2", 20), Flow("h5", "h6", 20)][: 1 + colliding]
    world.run(1)
    question = world.state.network.question(tuple(BEST_RING))
    preview = while_paused(world.advisor, question, make_proposal(world.advisor, question))
    world.response(world.order(BEST_RING))
    installed = simulate(world.equipment.topology, world.state.forwarding.installed(), world.flows)
    assert preview.after.speed == installed.speed() == (0.5 if colliding else 1)
    assert preview.remark.endswith("with automation on, the predicted speed is 100%") == colliding
