"""RoCE's links never wait for each other in a cycle. It is checked anew here, from paths and switches' rules."""

import random
from collections import defaultdict
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise

import pytest

from mirrorplane import Announcement, Settings, Topology, load_fabric, try_jobs
from netmodel.fabric.model import Port
from netmodel.routing.rules import wider
from netmodel.traffic.flows import ROCE_PORT, Flow, FlowKey
from tests.netmodel.control.world import World, by_rack, swapped

FABRICS = ["optical:5x2", "optical:6x3", "optical:8x2", "optical:8x3", "optical:7x4", "expander:8x3", "leafspine:5x2"]


def has_cycle(turns):
    graph = defaultdict(set)
    for first, second in turns:
        graph[first].add(second)
    try:
        TopologicalSorter(graph).prepare()
    except CycleError:
        return True
    return False


def all_to_all(hosts, name="job", **keys):
    groups = [{"kind": "all-to-all", "ranks": range(len(hosts)), "megabytes": 1}]
    return {"name": name, "hosts": hosts, "groups": groups, "transport": "roce"} | keys


def turns_in(outlook):
    links = ([*zip(path.switches, path.ports, strict=True)][:-1] for path in outlook.paths)
    return {turn for path in links for turn in pairwise(path)}


@pytest.mark.parametrize("router", ["ksp", "ecmp"])
@pytest.mark.parametrize("name", ["optical:8x2", "optical:8x3"])
def test_the_paths_of_an_all_to_all_have_a_cycle_over_tcp_and_none_over_roce(name, router):
    topology, settings = Topology.initial(load_fabric(name)), Settings(planner="static", router=router)
    tcp, roce = (
        try_jobs(topology, [Announcement(**all_to_all([f"h{i}" for i in range(1, 9)], transport=way))], settings)[0]
        for way in ("tcp", "roce")
    )
    assert has_cycle(turns_in(tcp)) and not has_cycle(turns_in(roce))
    assert sum(path.megabytes for path in roce.paths) == pytest.approx(7)


class Lossless:
    """A world with random RoCE jobs, whose switches are checked after every change of a rule or a link."""

    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        fabric = load_fabric(rng.choice(FABRICS))
        self.world = world = World(
            by_rack(fabric) if seed % 3 == 0 else fabric, router=rng.choice(["ksp", "ksp", "ecmp"])
        )
        world.advisor.plan = lambda topology, *_: swapped(sorted(c.pair for c in topology.circuits), rng)
        for switch in world.switch.values():
            switch.delay_s = rng.choice([0, 0.002, 0.02])
        self.pairs, self.checks = set(), 0
        world.equipment.watch = self.check

    def check(self, changed):
        self.world._check_no_loop(changed)
        held = {match for switch in self.world.switch.values() for match in switch.rules if not isinstance(match, str)}
        keys = self.pairs | {key for key in held if key.pair in self.pairs}
        assert not has_cycle(turn for key in keys for turn in self.turns(key))
        self.checks += 1

    def turns(self, key):
        world, peer = self.world, self.world.equipment.topology.peer
        matches = key, *wider(world.fabric, key)

        def leaving(name):
            rules = world.switch[name].rules if name in world.switch else {}
            rule = next((rules[match] for match in matches if match in rules), ())
            return [Port(name, number) for number, _ in rule if Port(name, number) in peer]

        links = leaving(world.fabric.host[key.src].switch)
        for link in links:
            onward = leaving(peer[link].node)
            yield from ((link, following) for following in onward)
            links += [following for following in onward if following not in links]

    def announce(self, name):
        rng, world = self.rng, self.world
        hosts = rng.sample(list(world.fabric.host), rng.randint(4, 8))
        kinds = rng.sample(["all-to-all", "all-to-all", "ring", "tree", "pipeline"], 2)
        groups = [{"kind": kind, "ranks": range(len(hosts)), "megabytes": 5, "phase": kind} for kind in kinds]
        job = world.response(world.announce(all_to_all(hosts, name, groups=groups, connections=2))).ready.job
        world.until(lambda: world.state.forwarding.in_sync)
        self.pairs |= {FlowKey(*ends, "udp") for src, dst, _ in job.megabits for ends in ((src, dst), (dst, src))}
        for src, dst, _ in rng.sample(list(job.megabits), 3):
            world.flows += [Flow(src, dst, 1, "udp", (port, ROCE_PORT), roce=True) for port in (50_000, 50_001)]

    def disturb(self):
        rng, world = self.rng, self.world
        action = rng.choice(["fail", "fail", "mend", "rewire", "rewire", "stall"])
        if action == "fail":
            world.equipment.set_down(rng.sample(sorted(world.fabric.trunks), rng.randint(1, 2)))
        elif action == "mend":
            world.equipment.set_down([])
        elif action == "stall":
            name = rng.choice(list(world.switch))
            world.equipment.stall(name, True)
            world.timeline.after(0.4, lambda: world.equipment.stall(name, False))
        elif world.fabric.uplinks:
            world.order(swapped(world.pairs(), rng))
        world.run(rng.choice([0.02, 0.1, 0.5, 1]))

    def run(self):
        for name in "ab":
            self.announce(name)
            for _ in range(4):
                self.disturb()
            self.world.until(lambda: not self.world.state.rewiring.rewire and not self.world.state.optics.change, 60)
            self.world.until(lambda: not self.cut_off(), limit_s=3)
            self.world.equipment.set_down([])
            self.world.until(self.at_rest)
        assert self.cut_off() == self.world.broken() == []

    def cut_off(self):
        """The pairs that lose their packets, though links that work join them."""
        equipment, host = self.world.equipment, self.world.fabric.host
        joined = (
            pair for pair in self.pairs if host[pair.src].switch in equipment.topology.distances(host[pair.dst].switch)
        )
        return [pair for pair in joined if not equipment.path(pair, "")]

    def at_rest(self):
        state = self.world.state
        whole = state.forwarding.desired.topology == self.world.equipment.topology
        return state.ready and whole and not state.rewiring.rewire and not state.optics.change


@pytest.mark.parametrize("seed", range(12))
def test_no_failure_and_no_stage_of_a_rewire_makes_a_cycle(seed):
    run = Lossless(seed)
    run.run()
    assert run.checks > 10


def test_a_ring_that_breaks_elsewhere_halts_flows_for_a_moment_and_then_delivers_all():
    run = Lossless(0)
    world = run.world = World("optical:8x2", planner="static")
    job = world.response(world.announce(all_to_all([f"h{i}" for i in range(1, 9)]))).ready.job
    run.pairs, world.equipment.watch = set(job.megabits), run.check
    halts = world.state.counters["halts"]
    for switch in ("s1", "s5"):
        world.equipment.set_down([Port(switch, 1)])
        world.run(0.05)
        assert world.until(lambda: all(world.equipment.path(pair, "") for pair in run.pairs)) < 1
        world.equipment.set_down([])
        world.until(run.at_rest)
    assert world.state.counters["halts"] > halts


def test_roce_that_nobody_announced_is_untangled_once_it_is_seen():
    run = Lossless(0)
    world = run.world = World("optical:8x2", planner="static", reroute=False)
    run.pairs = {FlowKey(f"h{i}", f"h{(i + 2) % 8 + 1}", "udp") for i in range(1, 9)}
    with pytest.raises(AssertionError):
        run.check(None)
    world.flows = [Flow(src, dst, 5, "udp", roce=True) for src, dst, _ in sorted(run.pairs)]
    world.run(1)
    run.check(None)
    assert all(world.equipment.path(pair, "") for pair in run.pairs)
