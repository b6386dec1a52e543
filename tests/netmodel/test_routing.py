"""Shortest paths, placing heavy flows, and the check that every route passes."""

import random

import networkx as nx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from netmodel.fabric.circuits import realise
from netmodel.fabric.model import Port
from netmodel.fabric.topology import Topology
from netmodel.formats.fabric_file import load_fabric
from netmodel.routing.placement import place
from netmodel.routing.repair import repair
from netmodel.routing.routes import Routes, spread
from netmodel.routing.shortest import Ecmp, Ksp, shortest_paths
from netmodel.steps.prediction import simulate
from netmodel.traffic.flows import Flow, FlowKey

PAPER, TREE, OPTICAL = (Topology.initial(load_fabric(name)) for name in ("paper", "fattree:4", "optical:8x3"))
SEEDS = st.integers(0, 2**32)


def idle(topology, router=None):
    return Routes((router or Ksp()).tables(topology, {}, list(topology.fabric.host)))


def damaged(topology, rng):
    return topology.without(rng.sample(sorted(topology.peer), rng.randint(0, 8)))


@settings(max_examples=30)
@given(SEEDS)
def test_the_k_shortest_paths_are_those_of_networkx(seed):
    topology = damaged(OPTICAL, random.Random(seed))
    graph = nx.MultiGraph([(here, there) for here, ways in topology.neighbours.items() for port, there in ways])
    graph.add_nodes_from(("s1", "s4"))
    lengths = sorted(len(path) - 1 for path in nx.all_simple_paths(nx.Graph(graph), "s1", "s4"))
    assert [len(path) for path in shortest_paths(topology, "s1", "s4", 5)][:5] == lengths[:5]


def test_ksp_takes_the_path_with_the_most_bandwidth_left_and_k_bounds_the_detour():
    [direct, _] = Ksp().path(PAPER, {}, "s1", "h3")
    assert [port.node for port in Ksp().path(PAPER, {direct: 0.9}, "s1", "h3")] == ["s1", "s4", "s2", "s3"]
    assert Ksp(k=1).path(PAPER, {direct: 0.9}, "s1", "h3")[0] == direct


def test_ecmp_splits_equally_over_every_shortest_path():
    parts = spread(TREE, idle(TREE, Ecmp()), FlowKey("h1", "h16"))
    assert [part for port, part in parts.items() if port.node.startswith("c")] == [0.25] * 4


@settings(max_examples=30)
@given(st.sampled_from([TREE, OPTICAL]), SEEDS)
def test_mended_routes_deliver_exactly_the_connected_pairs_whatever_the_router_said(intact, seed):
    rng = random.Random(seed)
    topology, hosts = damaged(intact, rng), intact.fabric.host
    tables = {
        host: {switch: {rng.randint(1, 5): 1.0} if rng.random() < 0.3 else shares for switch, shares in table.items()}
        for host, table in idle(intact, Ecmp()).tables.items()
    }
    routes, _ = repair(topology, Routes(tables, {FlowKey("h1", "h2"): (Port("mars", 1),)}))
    graph = nx.Graph((a.node, b.node) for a, b in topology.peer.items())
    graph.add_nodes_from(hosts)
    for src, dst in ((src, dst) for src in hosts for dst in hosts if src != dst):
        assert bool(spread(topology, routes, FlowKey(src, dst))) == nx.has_path(graph, src, dst)


def test_sound_routes_pass_unchanged_and_uncounted():
    assert repair(TREE, idle(TREE, Ecmp())) == (idle(TREE, Ecmp()), 0)


@settings(max_examples=25)
@given(st.sampled_from([TREE, OPTICAL]), st.permutations(range(1, 17)))
def test_placed_flows_do_not_flap(topology, order):
    flows = [Flow(f"h{a}", f"h{b}", 20) for a, b in enumerate(order, 1) if a != b]
    routes = idle(topology)
    for _ in range(2):
        routes, _ = place(Ksp(), topology, {}, flows, routes)
    assert place(Ksp(), topology, {}, flows, routes)[0] == routes


def test_colliding_flows_do_not_stampede_and_a_lone_flow_does_not_flee_from_itself():
    flows = [Flow("h1", "h3", 20), Flow("h5", "h3", 20)]
    routes, _ = place(Ksp(), PAPER, {}, flows, idle(PAPER))
    assert (len(routes.pins), simulate(PAPER, routes, flows).speed()) == (1, 1)
    assert place(Ksp(), PAPER, {}, flows[:1], idle(PAPER))[0].pins == {}


def test_a_tcp_flow_does_not_block_the_detour_that_would_have_cured_all():
    ring = PAPER.rewired(realise(PAPER, [("s1", "s2"), ("s2", "s3"), ("s3", "s4"), ("s1", "s4")]))
    flows = [*(Flow(f"h{i}", f"h{(i - 2) % 4 + 1}", 20) for i in (1, 2, 3, 4)), Flow("h3", "h5", 10, "udp")]
    assert simulate(ring, place(Ksp(), ring, {}, flows, idle(ring))[0], flows).speed() == pytest.approx(1)
