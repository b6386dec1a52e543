"""The loop's decisions, from measurement to circuits."""

import json
import random
import threading
from functools import cache

import pytest

from agents.server import reply
from controller.telemetry.sflow_client import Reading
from netmodel.control.automation.advisor import Advice, NotNow
from netmodel.errors import InputError
from netmodel.traffic.flows import Flow
from tests.controller.rig import until
from tests.netmodel.control.world import BACKGROUND, BEST_RING, FIRST_RING, JOB


def slowest(lab):
    return min(lab.rates()[flow.key] for flow in JOB)


def planning(answer):
    return lambda question: answer if json.loads(question)["ask"] == "plan" else reply(question)


def test_contention_that_rerouting_cannot_cure_is_cured_by_one_rewire(rig):
    lab = rig().start()
    lab.flows = [*JOB, BACKGROUND]
    until(lambda: "outcome" in lab.kinds())
    assert lab.pairs() == BEST_RING
    assert slowest(lab) == pytest.approx(20)
    assert lab.kinds().count("rewire") == 1
    assert lab.journal.entries()[-1].details["verdict"] == "better"


@pytest.mark.parametrize("flows", [[], JOB, [Flow(f.src, f.dst, 1) for f in JOB] + [Flow("h5", "h6", 2, "udp")]])
def test_an_idle_network_a_job_at_full_speed_and_light_traffic_are_never_rewired(rig, flows):
    lab = rig().start()
    lab.flows = flows
    lab.turns(15)
    assert lab.pairs() == FIRST_RING
    assert set(lab.kinds()) <= {"reroute"}
    assert lab.rates() == pytest.approx({flow.key: flow.mbps for flow in flows})


def test_rerouting_is_preferred_where_it_is_enough_and_then_holds_still(rig):
    lab = rig().start()
    lab.controller.apply(BEST_RING)
    lab.flows = [*JOB, Flow("h6", "h5", 18, "udp")]
    until(lambda: slowest(lab) == pytest.approx(20))
    lab.turns(2)
    sent = lab.network.modifications()
    lab.turns(15)
    assert lab.kinds().count("rewire") == 1
    assert lab.network.modifications() == sent


def test_advise_only_says_what_it_would_do_once(rig):
    lab = rig(advise_only=True).start()
    lab.flows = [*JOB, BACKGROUND]
    until(lambda: "advice" in lab.kinds())
    lab.turns(15)
    assert lab.kinds().count("advice") == 1
    assert lab.pairs() == FIRST_RING
    with pytest.raises(NotNow, match="advise-only"):
        lab.controller.apply(BEST_RING)


def test_stale_telemetry_moves_nothing(rig):
    lab = rig().start()
    lab.age_s, lab.flows = 60, [*JOB, BACKGROUND]
    sent = lab.network.modifications()
    lab.turns(15)
    assert "no sFlow" in lab.controller.degraded()["collector"]
    assert (lab.network.modifications(), lab.kinds()) == (sent, [])


def test_a_rewire_that_slows_the_traffic_is_taken_back(rig):
    lab = rig(cooldown_s=30).start()
    lab.flows = [*JOB, BACKGROUND]
    until(lambda: "rewire" in lab.kinds())
    lab.slowdown = 0.2
    until(lambda: "rollback" in lab.kinds())
    assert lab.pairs() == FIRST_RING


def test_pause_preview_apply_and_undo(rig):
    lab = rig().start()
    lab.controller.pause(True)
    lab.flows = [*JOB, BACKGROUND]
    lab.turns()
    proposal = lab.controller.preview()
    assert (lab.pairs(), proposal.after.speed) == (FIRST_RING, pytest.approx(1))
    lab.controller.apply(circuit.pair for circuit in proposal.circuits)
    assert lab.pairs() == BEST_RING
    lab.controller.undo()
    assert lab.pairs() == FIRST_RING
    with pytest.raises(InputError, match="partitions"):
        lab.controller.apply([("s1", "s2"), ("s1", "s2"), ("s3", "s4"), ("s3", "s4")])


def test_a_preview_changes_nothing(rig):
    lab = rig(planner="static").start()
    lab.controller.advisor.place = lambda topology, traffic, routes, only: Advice(routes)
    lab.flows = [*JOB, BACKGROUND]
    until(lambda: lab.state.rerouting.contention)
    del lab.controller.advisor.place  # The flows could now be moved, but no turn sees a reason to ask again.
    before = lab.network.modifications(), lab.controller.counters()
    assert lab.controller.preview("search").staging.stages and lab.controller.preview(pairs=BEST_RING).staging.stages
    lab.controller.catch_up()
    assert (lab.network.modifications(), lab.controller.counters(), lab.kinds()) == (*before, [])


def test_a_pause_outlasts_a_restart_and_a_lost_circuit_is_restored(rig):
    lab = rig().start()
    lab.controller.apply(BEST_RING)
    lab.controller.pause(True)
    lab.kill()
    lab.ocs.change(remove=[1, 2])
    lab.start()
    assert lab.state.rerouting.paused
    until(lambda: lab.pairs() == BEST_RING and not lab.network.broken())


def test_a_slow_planner_holds_up_no_turn_no_reroute_and_no_pause(rig):
    lab, asked, answer = rig(agent_timeout_s=60).start(), threading.Event(), threading.Event()

    def slowly(question):
        if json.loads(question)["ask"] == "plan":
            asked.set()
            answer.wait(60)
        return reply(question)

    lab.answer, lab.flows = slowly, [*JOB, BACKGROUND]
    assert asked.wait(60)
    lab.flows = [Flow("h2", "h1", 20), Flow("h6", "h5", 20)]  # The tables give them one path.
    until(lambda: sum(lab.rates().values()) == pytest.approx(40))
    lab.flows = [*JOB, BACKGROUND]
    lab.controller.pause(True)
    answer.set()
    lab.turns(15)
    assert lab.pairs() == FIRST_RING


@pytest.mark.parametrize(
    ("circuits", "reason"),
    [
        ([["s1", "s2"], ["s1", "s2"], ["s3", "s4"], ["s3", "s4"]], "partitions"),
        ([["s1", "s2"]] * 3, "no uplink left"),
        ([["s1", "mars"]], "unknown switch"),
    ],
)
def test_an_unsafe_plan_never_reaches_the_network(rig, circuits, reason):
    lab = rig().start()
    lab.answer, lab.flows = planning(json.dumps({"circuits": circuits}).encode()), [*JOB, BACKGROUND]
    until(lambda: "refusal" in lab.kinds())
    assert reason in lab.journal.entries()[-1].summary
    assert lab.pairs() == FIRST_RING


@pytest.mark.parametrize("answer", [None, b"\xff\x00", b'{"tables": {}, "pins": []}'], ids=["hang", "noise", "other"])
def test_the_loop_outlives_a_broken_agent(rig, answer):
    lab = rig(agent_timeout_s=0.5).start()
    lab.answer, lab.flows = lambda question: answer, [*JOB, BACKGROUND]
    until(lambda: "hold" in lab.kinds() and "agent" in lab.controller.degraded())
    assert slowest(lab) == pytest.approx(10)
    lab.answer = cache(reply)  # A busy machine may need more than the timeout for a plan, but not for the same again.
    until(lambda: lab.pairs() == BEST_RING)


def test_routes_that_loop_or_use_missing_links_fall_back_and_are_counted(rig):
    lab, rng = rig("optical:8x3", router="lcp", planner="static"), random.Random(1)

    def wild(question):
        if json.loads(question)["ask"] == "prepare":
            return reply(question)
        tables = {h: {s: {rng.randint(1, 6): 1.0} for s in [*lab.fabric.index, "mars"]} for h in lab.fabric.host}
        return json.dumps({"tables": tables, "pins": [[["h1", "h4", "tcp"], [["s1", 1], ["s1", 1]]]]}).encode()

    lab.answer, lab.flows = wild, [Flow("h1", "h4", 20)]
    lab.start()
    until(lambda: lab.controller.counters()["fallbacks"] > 50)
    lab.turns()
    assert lab.network.broken() == []


@pytest.mark.parametrize("router", ["ksp", "ecmp", "lcp", "wcmp"])
def test_a_restart_under_steady_traffic_sends_no_flow_change(rig, router):
    lab = rig("optical:8x3", router=router, planner="static").start()
    lab.flows = [Flow("h1", "h3", 20), Flow("h9", "h11", 20), Flow("h2", "h4", 20), Flow("h10", "h3", 12, "udp")]
    lab.settle()
    sent = lab.network.modifications()
    lab.kill()
    loaded = threading.Event()  # The agent is slower to start than the controller.
    lab.answer = lambda question: loaded.wait() and reply(question)
    lab.start(healthy=False).turns()
    loaded.set()
    until(lambda: not lab.controller.degraded())
    lab.settle()
    assert lab.network.modifications() == sent


def test_a_measurement_begun_before_start_up_ended_moves_no_flow(rig):
    lab = rig("optical:8x3", planner="static").start()
    lab.flows = [Flow("h1", "h3", 20), Flow("h9", "h11", 20), Flow("h2", "h4", 20), Flow("h10", "h3", 12, "udp")]
    lab.settle()
    sent, read = lab.network.modifications(), lab.read
    lab.kill()

    def slow_read():
        lab.read = read
        lab.network.connect(lab.controller)
        until(lambda: lab.state.started_s)
        return Reading([], 0.0, warm=True, truncated=False)

    lab.read = slow_read
    lab.start(switches=[]).turns()
    assert lab.network.modifications() == sent


@pytest.mark.parametrize(("router", "seed"), [("ksp", 1), ("ecmp", 2)])
def test_staged_rewires_lose_no_packet_at_any_point(rig, router, seed):
    lab, rng, faults = rig("optical:6x3", router=router, planner="static", light_timeout_s=20), random.Random(seed), []
    lab.flows = [Flow("h1", "h3", 20), Flow("h7", "h9", 20), Flow("h2", "h5", 20)]
    lab.start().turns(3)
    trips = [(f"h{a}", f"h{b}") for a in range(1, 7) for b in range(1, 7) if a != b] + [("h7", "h9")]
    lab.network.watch = lambda: faults.extend(trip for trip in trips if lab.network.fates(*trip) != {trip[1]})
    while lab.controller.counters()["rewires"] < 4:
        names = dict(zip(lab.fabric.index, rng.sample(list(lab.fabric.index), 6), strict=True))
        pairs = [(names[a], names[b]) for a, b in lab.pairs()]
        if lab.controller.preview(pairs=pairs).staging.hitless:
            lab.controller.apply(pairs)
            assert lab.pairs() == sorted(tuple(sorted(pair)) for pair in pairs)
    assert faults == []


def test_abrupt_rewires_do_lose_packets(rig):
    lab, faults = rig("optical:6x3", staged=False).start(), []
    lab.network.watch = lambda: faults.extend(lab.network.broken())
    swapped = {"s1": "s2", "s2": "s1"}
    lab.controller.apply([(swapped.get(a, a), swapped.get(b, b)) for a, b in lab.pairs()])
    lab.network.watch = lambda: None
    assert faults
    assert lab.network.broken() == []


def test_status_names_the_line_at_which_a_users_router_fails(rig, tmp_path):
    (tmp_path / "mine.py").write_text(
        "from netmodel.routing.shortest import Ksp\nclass Mine(Ksp):\n    def path(self, *_):\n        return 1 / 0\n"
    )
    lab = rig(router=(name := f"{tmp_path}/mine.py:Mine"), planner="static")
    lab.answer, lab.flows = lambda question: reply(question, [name]), [*JOB, BACKGROUND]
    lab.start(healthy=False)
    until(lambda: "mine.py, line 4: ZeroDivisionError" in lab.controller.degraded().get("agent", ""))
    assert lab.network.broken() == []
