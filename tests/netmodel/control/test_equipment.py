"""The core on equipment as it really is: slow optics, several optical switches, small tables and unlisted hosts."""

import random
from collections import Counter

import pytest

from netmodel.control.actions import MoveMirrors
from netmodel.control.observations import HostHeard
from netmodel.fabric.model import Port
from netmodel.traffic.flows import ConnectionKey, Flow, FlowKey
from tests.netmodel.control.world import SWAPPED, World, pairs_of, swapped

ACROSS = [Flow(f"h{i + 6 * k}", f"h{(i + 1) % 6 + 1 + 6 * k}", 60) for i in range(1, 7) for k in (0, 1)]
"""Every rack of `optical:6x3` sends to the next but one, to which it has no circuit."""


def never_split(world):
    check = world.equipment.watch

    def watch(changed):
        assert world.equipment.topology.connected
        check(changed)

    world.equipment.watch = watch


@pytest.mark.parametrize("switching_s", [3, 6, 12])
def test_slow_optics_are_waited_for_timed_and_remembered(switching_s):
    world = World("optical:6x3", switching_s=switching_s)
    never_split(world)
    world.flows = ACROSS
    assert world.until(world.moves) > 6
    world.until(lambda: "rewire" in world.kinds(), 60)
    assert "failure" not in world.kinds() and world.broken() == []
    world.controller.start()
    assert world.state.optics.light.usual_s == pytest.approx(switching_s, abs=0.1)


@pytest.mark.parametrize("switching_s", [3, 6])
def test_traffic_that_ends_before_the_light_would_come_causes_no_rewire(switching_s):
    world = World("optical:6x3", switching_s=switching_s)
    for measured in (False, True):
        moves = len(world.moves())
        for turn in range(10):
            world.flows = [Flow(f.dst, f.src, f.mbps) for f in ACROSS] if turn % 2 else ACROSS
            world.run(4)
        assert len(world.moves()) == moves and bool(world.state.optics.light.measured_s) == measured
        world.flows = []
        world.response(world.order(SWAPPED))


def test_once_optics_are_known_to_be_quick_nothing_waits_for_slow_ones():
    world = World("optical:6x3", switching_s=0.03)
    assert world.state.optics.light.timeout_s == 15
    world.response(world.order(SWAPPED))
    world.run(3)
    world.flows = ACROSS
    assert world.state.optics.light.timeout_s == 1 and world.until(lambda: world.state.optics.change) < 3


def test_on_slow_optics_a_circuit_that_stays_dark_costs_no_other():
    world = World("optical:6x3", switching_s=3, planner="static")
    never_split(world)
    ticket = world.order(SWAPPED)
    world.on_action = lambda a: isinstance(a, MoveMirrors) and world.equipment.switching_s.update({a.circuits[0].a: 40})
    assert "no probe crossed" in world.response(ticket).error
    world.until(lambda: world.pairs() == sorted(SWAPPED) and not world.degraded(), 40)
    assert len(world.moves()) == 1


@pytest.mark.parametrize(("late_stages", "timeout_s"), [(1, 1), (2, 16)])
def test_the_wait_for_light_grows_with_two_late_stages_and_not_with_one(late_stages, timeout_s):
    world = World("optical:6x3", planner="static")
    late, *others = sorted(world.equipment.circuits)
    world.equipment.switching_s[late.a] = 8
    for _ in range(late_stages):
        world.equipment.set_circuits(frozenset(others))
        world.run(12)
        assert late in world.equipment.topology.circuits
    assert world.state.optics.light.timeout_s == pytest.approx(timeout_s, abs=0.2)


def test_a_split_by_a_dark_circuit_takes_no_lit_one_away():
    world = World("optical:6x3", planner="static")
    world.response(world.order(pairs_of("s1-s2 s1-s2 s1-s3 s2-s3 s3-s4 s4-s5 s4-s6 s5-s6 s5-s6")))
    moves = len(world.moves())
    world.equipment.set_down([next(c.a for c in world.equipment.circuits if c.pair == ("s3", "s4"))])
    world.run(10)
    assert len(world.moves()) == moves


@pytest.mark.parametrize("cache_s", [0, 1, 2.5])
def test_cached_counters_are_not_taken_for_silence(cache_s):
    world, cached = World("optical:6x3", planner="static"), {}
    equipment, busy_until_s = world.equipment, world.timeline.now_s + 0.9

    def counter(port):
        if world.timeline.now_s >= cached.get(port, (-9,))[0] + cache_s:
            sent = equipment.packets[port] + int(1000 * min(world.timeline.now_s, busy_until_s))
            cached[port] = world.timeline.now_s, sent
        return cached[port][1]

    equipment.counter, ticket = counter, world.order(SWAPPED)
    assert world.until(world.moves) > 0.9 and world.response(ticket).proposal


def test_traffic_that_stays_on_a_circuit_stops_the_rewire():
    world = World("optical:6x3", planner="static")
    world.equipment.counter = lambda port: int(1000 * (world.timeline.now_s // 1))
    assert "not ours to move" in world.response(world.order(SWAPPED)).error and not world.moves()


def test_no_link_is_overloaded_at_any_moment_of_a_rewire_at_80_percent_load():
    world, rng = World("optical:8x4/2", planner="static"), random.Random(0)
    world.flows = [Flow(f"h{i}", f"h{i % 8 + 1}", 16, "udp") for i in range(1, 9)]
    world.run(2)

    def watch(_):
        paths = [world.equipment.path(flow.key, "") for flow in world.flows]
        assert all(paths) and max(Counter(port for path in paths for port in path).values()) == 1

    world.equipment.watch = watch
    for _ in range(6):
        assert not world.response(world.order(swapped(world.pairs(), rng))).proposal.staging.overloads
        world.run(1)


def test_a_change_that_has_no_room_for_the_load_says_so():
    world = World("optical:6x3", planner="static")
    world.flows = [Flow(f"h{a}", f"h{b}", 16, "udp") for a, b in ((1, 2), (1, 4), (7, 6))]
    world.run(1)
    assert "too little room" in str(world.response(world.order(SWAPPED)).proposal)


def test_a_stage_goes_to_all_its_optical_switches_at_once():
    world, times_s = World("optical:8x4/2", planner="static"), {}
    world.on_action = lambda a: isinstance(a, MoveMirrors) and times_s.setdefault(a.ocs, world.timeline.now_s)
    wanted = [(f"s{i + 1}", f"s{(i + k) % 8 + 1}") for i in range(8) for k in (1, 2)]
    wanted = [tuple({"s2": "s5", "s5": "s2"}.get(name, name) for name in pair) for pair in wanted]
    assert world.response(world.order(wanted)).proposal
    assert times_s["ocs1"] == times_s["ocs2"] and world.broken() == []


def test_an_optical_switch_that_is_away_leaves_the_others_usable():
    world = World("optical:6x4/2")
    world.equipment.ocs_away = {"ocs1"}
    world.run(1)
    held = {c for c in world.equipment.circuits if world.fabric.uplink[c.a].ocs == "ocs1"}
    assert "cannot be reached" in world.response(world.order([])).error
    world.flows = [Flow(f"h{i}", f"h{(i + 2) % 6 + 1}", 80, ports=(k, 80)) for i in range(1, 7) for k in range(1, 5)]
    world.until(lambda: "rewire" in world.kinds())
    assert {move.ocs for move in world.moves()} == {"ocs2"} and held <= world.equipment.circuits
    assert world.degraded() == {"ocs": "ocs1: no answer from the OCS"}
    moves, world.equipment.ocs_away, world.flows = len(world.moves()), set(), []
    world.run(3)
    assert (world.degraded(), len(world.moves())) == ({}, moves)


def test_a_small_table_loses_connections_rules_first_and_says_so():
    world = World("optical:6x3", planner="static")
    s1 = world.switch["s1"]
    s1.refuses = lambda match, outputs: outputs and match not in s1.rules and len(s1.rules) >= 12 + 4
    flows = [Flow("h7", "h8", 20), Flow("h7", "h2", 20)]
    world.flows = flows
    world.run(1)
    world.flows = [*flows, *(Flow("h1", "h2", 20, ports=(port, 80)) for port in range(1, 10))]
    world.run(15)
    own = [match for match in world.state.forwarding.desired.unlimited.pins if isinstance(match, FlowKey)]
    assert own and all(match in s1.rules for match in own) and any(isinstance(m, ConnectionKey) for m in s1.rules)
    assert "s1's table is too small" in world.degraded()["rules"] and "refused" not in world.degraded()["rules"]
    assert world.state.ready and world.broken() == [] and world.response(world.order(SWAPPED)).proposal


def reached_at(world, ip):
    """The port by which traffic from each switch leaves the fabric."""
    peer, ends = world.equipment.topology.peer, set()
    for name in world.switch:
        while (port := Port(name, world.switch[name].rules[ip][0][0])) in world.fabric.trunks:
            name = peer[port].node
        ends.add(str(port))
    return ends


def test_a_host_is_learned_followed_and_remembered():
    world = World()
    world.equipment.watch = lambda _: None
    for port in (Port("s3", 9), Port("s1", 3), Port("s1", 7)):
        world.controller.tell(HostHeard("10.0.0.99", port))
        world.run(1.1)
        assert reached_at(world, "10.0.0.99") == {str(port)} and world.broken() == []
    world.controller.start()
    world.flows = [Flow("10.0.0.99", "h2", 20), Flow("h1", "h2", 20)]
    world.run(3)
    assert reached_at(world, "10.0.0.99") == {"s1:7"} and world.state.ready and not world.degraded()


def test_no_host_is_learned_on_a_trunk_in_a_listed_ones_name_or_past_the_limit():
    world = World(max_learned_hosts=2)
    for ip, number in [("10.0.0.1", 9), ("10.0.0.50", 1), ("0.0.0.0", 9), *((f"10.0.1.{n}", 9) for n in range(5))]:
        world.controller.tell(HostHeard(ip, Port("s2", number)))
    world.run(1)
    assert [ip for ip, _ in world.state.hosts.sightings] == ["10.0.1.0", "10.0.1.1"]
    assert "max_learned_hosts is 2" in world.degraded()["links"] and world.broken() == []
