"""When to rewire."""

import pytest

from netmodel.control.automation.policy import RewirePolicy
from netmodel.control.health import left_alone
from runtime.settings import Settings
from tests.netmodel.control.world import World


@pytest.fixture
def policy():
    return RewirePolicy(Settings(patience_s=1, cooldown_s=10, min_gain=0.1, horizon_s=10))


def first_due(policy, start_s, trouble=lambda now_s: "flows"):
    return next(now_s for tick in range(2000) if policy.due(now_s := start_s + tick / 2, trouble(now_s)))


def test_trouble_must_last(policy):
    assert first_due(policy, 0, lambda now_s: None if now_s == 0.5 else "flows") == 2


def test_flows_that_never_hold_still_are_planned_for_in_the_end(policy):
    assert first_due(policy, 0, lambda now_s: now_s) == 5


def test_a_gain_must_outlast_its_cost_by_a_margin(policy):
    assert policy.pays(1.2, cost_s=0)
    assert not policy.pays(1.2, cost_s=1)
    assert not policy.pays(1.08, cost_s=0)


def test_rewires_are_rate_limited_and_bad_ones_double_the_wait(policy):
    policy.rewired(0)
    assert first_due(policy, 0) == 10
    waits = []
    for now_s in (100, 200):
        policy.judged(now_s, "worse")
        waits.append(first_due(policy, now_s) - now_s)
    assert waits == [20, 40]


def test_only_a_second_rewire_in_vain_doubles_the_wait(policy):
    waits = []
    for now_s, verdict in ((100, "unclear"), (200, "same"), (300, "unclear"), (400, "better"), (500, "same")):
        policy.rewired(now_s)
        policy.judged(now_s, verdict)
        waits.append(first_due(policy, now_s) - now_s)
    assert waits == [10, 20, 40, 10, 10]


def test_traffic_that_will_soon_end_shortens_the_horizon(policy):
    assert policy.pays(1.4, cost_s=1) and not policy.pays(1.4, cost_s=1, lasting_s=3)


def test_declined_trouble_rests_but_new_trouble_does_not(policy):
    policy.declined(first_due(policy, 0))
    assert first_due(policy, 1) == 11
    policy.declined(11)
    assert first_due(policy, 11, lambda now_s: "other flows") == 12


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"planner": "static"}, "the planner is static"),
        ({"advise_only": True}, "advise_only is set"),
        ({"protect": "h5 h3"}, "the protected hosts send nothing over it"),
        ({"min_gain": 5}, "no change could bring min_gain"),
        ({"patience_s": 60}, "waits to see whether the contention lasts"),
        ({"horizon_s": 0.1}, "do not pay"),
    ],
)
def test_congestion_that_is_left_alone_has_its_reason_at_every_turn(settings, reason):
    world = World(**settings)
    assert left_alone(world.state) is None
    world.contend()
    world.run(1.5)
    for _ in range(10):
        world.run(0.2)
        assert reason in left_alone(world.state)
    assert not world.moves()


def test_a_planner_that_does_not_answer_is_the_reason_until_it_does():
    world = World()
    world.advisor.agent_up = False
    world.contend()
    world.run(2.5)
    assert "the agent is unavailable" in left_alone(world.state)
    world.response(world.pause())
    assert "automation is paused" in left_alone(world.state)
    world.advisor.agent_up = True
    world.response(world.pause(False))
    world.until(lambda: "rewire" in world.kinds())
    world.run(1)
    assert left_alone(world.state) is None
