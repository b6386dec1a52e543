"""What users are told is wrong: red means harm, and a cause is what changed."""

import pytest

from netmodel.control.health import left_alone, link_names
from netmodel.fabric.model import Port
from netmodel.traffic.flows import Flow
from tests.netmodel.control.world import BACKGROUND, JOB, World

RING = {
    "name": "a",
    "hosts": ["h1", "h2", "h3", "h4"],
    "groups": [{"kind": "ring", "ranks": [0, 1, 2, 3], "megabytes": 2}],
}


def congested(world):
    return link_names(world.state, world.state.symptoms.congested)


def notes(world, kind):
    return [note for _, note in world.controller.notes if note.kind == kind]


def test_a_silent_job_congests_nothing_and_stays_waiting_with_its_prediction():
    world = World(planner="static")
    world.flows = [BACKGROUND]
    world.response(world.announce(RING))
    world.run(2)
    rerouting = world.state.rerouting
    predicted_s = rerouting.predicted_step_s(rerouting.jobs.named("a"))
    assert world.state.symptoms.expected and not congested(world)

    world.run(20)
    rerouting = world.state.rerouting
    assert (rerouting.jobs.known["a"].state, rerouting.jobs.known["a"].shown_state) == ("idle", "waiting")
    assert rerouting.predicted_step_s(rerouting.jobs.named("a")) == pytest.approx(predicted_s, rel=0.1)

    world.contend()
    world.until(lambda: congested(world))
    world.flows = []
    world.run(20)
    assert world.state.rerouting.jobs.known["a"].shown_state == "idle" and not congested(world)


def test_udp_that_overflows_a_host_marks_its_link_and_no_rewire_is_promised():
    world = World("fattree:4")
    world.flows = [Flow("h1", "h16", 15, "udp"), Flow("h5", "h16", 15, "udp")]
    world.run(3)
    assert congested(world) == ["e8>h16"]
    assert "no route or rewire can help" in left_alone(world.state)


def test_a_flow_that_gets_nearly_all_it_wants_is_no_congestion():
    world = World(planner="static", reroute=False)
    world.flows = [Flow("h1", "h3", 10.1), Flow("h5", "h3", 10.1, "udp")]
    world.run(3)
    assert world.state.rerouting.contention
    assert not congested(world) and left_alone(world.state) is None


def test_congestion_holds_while_a_starved_flow_drops_out_of_sight_and_ends_with_the_traffic():
    world = World(planner="static", reroute=False)
    both = [Flow("h1", "h3", 20), Flow("h5", "h3", 19, "udp")]
    for flows in (both, both[1:], both, both[1:]):
        world.flows = flows
        world.run(0.6)
        for _ in range(8):
            world.run(0.25)
            assert congested(world) == ["s1>s3"]
    world.flows = []
    world.run(0.6)
    assert not congested(world)


@pytest.mark.parametrize("slight_contention_before", [False, True])
def test_the_cause_of_a_rewire_is_the_flow_that_began(slight_contention_before):
    world = World()
    if slight_contention_before:
        quiet = {"kind": "ring", "ranks": [0, 1], "megabytes": 0.1}
        world.response(world.announce({"name": "b", "hosts": ["h5", "h6"], "compute_s": 3, "groups": [quiet]}))
    world.flows = JOB
    world.run(6)
    world.contend()
    world.until(lambda: notes(world, "rewire"))
    assert notes(world, "rewire")[-1].details["began"] == ["h5>h6/udp"]


@pytest.mark.parametrize(
    ("fabric", "port", "link"), [("paper", Port("s2", 2), "s2-s4"), ("fattree:4", Port("e1", 3), "e1-a1")]
)
def test_a_failed_link_is_named_and_no_plan_asks_for_it_again(fabric, port, link):
    world = World(fabric)
    world.flows = JOB
    world.run(6)
    world.equipment.set_down([port])
    world.run(8)
    assert world.state.symptoms.failed == (link,)
    assert [note.summary for note in notes(world, "link")] == [f"the link {link} has failed"]
    decisions = [note for _, note in world.controller.notes if note.details.get("trigger") == "contention"]
    assert all(note.details["failed"] == [link] and note.kind != "failure" for note in decisions)
