"""Weights between racks, paths for jobs in phases, and the step times that they give."""

import itertools
import json

import numpy as np
import pytest
from typer.testing import CliRunner

from mirrorplane import Announcement, Flow, InputError, Topology, load_fabric, mlu, simulate, split
from mirrorplane.cli import build
from netmodel.formats.traces import read_matrices
from netmodel.jobs.job import PAYLOAD, job_on
from netmodel.planning.choice import fresh_routes
from netmodel.routing.placement import place
from netmodel.routing.repair import valid_splits
from netmodel.routing.routes import spread
from netmodel.routing.rules import routes_of, rules_of
from netmodel.routing.shortest import Ksp
from netmodel.routing.weights import split_tables, weigh
from netmodel.steps.prediction import ACKS

MESH = Topology.initial(load_fabric("optical:4x3@10"))
NAMES = list(MESH.fabric.index)


def routed(topology, flows):
    return fresh_routes(topology, flows, list(topology.fabric.host))


def busiest(shares, demand):
    load = np.zeros_like(demand)
    for switches, share in shares.items():
        for a, b in itertools.pairwise(map(NAMES.index, switches)):
            load[a, b] += share * demand[NAMES.index(switches[0]), NAMES.index(switches[-1])]
    return load.max() / 10


@pytest.mark.parametrize(
    "flows", [[Flow("h1", "h2", 30, connections=16)], [Flow("h1", "h2", 10, ports=(port, 80)) for port in (1, 2, 3)]]
)
def test_several_connections_use_every_uplink(flows):
    assert sum(simulate(MESH, routed(MESH, flows), flows).rates_mbps.values()) > 26


def test_two_racks_relay_for_each_other_and_a_split_survives_a_failure_and_a_restart():
    flows = [
        Flow("h1", "h3", 15, connections=16),
        Flow("h2", "h3", 5, connections=16),
        Flow("h2", "h4", 25, connections=16),
    ]
    routes = routed(MESH, flows)
    assert routes_of(MESH, rules_of(routes)).splits.keys() >= {flows[0].key, flows[2].key}
    assert weigh(MESH, {}, flows, routes) is routes
    for port in sorted(MESH.fabric.trunks):
        broken = MESH.without([port])
        kept = type(routes)(routes.tables, {}, valid_splits(broken, routes.splits))
        for key in kept.splits:
            assert spread(broken, kept, key)[MESH.fabric.host[key.dst].port] == pytest.approx(1)


@pytest.mark.parametrize("fabric", ["optical:4x3", "optical:8x3", "optical:2x3", "fattree:4", "examples/hybrid.yaml"])
def test_every_pairs_shares_add_up_on_real_paths(fabric):
    topology = Topology.initial(load_fabric(fabric))
    tors, size = topology.fabric.tors, len(topology.fabric.switches)
    rng, totals = np.random.default_rng(0), dict.fromkeys(itertools.permutations(tors, 2), 0.0)
    history = np.zeros((5, size, size))
    history[:, : len(tors), : len(tors)] = rng.pareto(2, (5, len(tors), len(tors))) * (
        rng.random((len(tors),) * 2) < 0.7
    )
    for switches, share in split(topology, history).items():
        totals[switches[0], switches[-1]] += share
        assert all(topology.distances(a)[b] == 1 for a, b in itertools.pairwise(switches))
        assert len(set(switches)) == len(switches) <= 1 + max(2, topology.distances(switches[0])[switches[-1]])
    assert list(totals.values()) == pytest.approx([1] * len(totals))


def test_weights_from_history_beat_those_from_the_last_matrix():
    history = np.random.default_rng(0).lognormal(0, 1, (60, 4, 4))
    last, recent = (
        np.mean(
            [busiest(split(MESH, history[t - depth : t]), history[t]) / mlu(MESH, history[t]) for t in range(48, 60)]
        )
        for depth in (1, 48)
    )
    assert recent < 0.9 * last


def test_on_metas_pods_the_next_matrix_is_near_its_optimum(public_data):
    history = read_matrices(public_data / "meta-pod-a" / "2.hist")
    ratios = [busiest(split(MESH, history[:t]), history[t]) / mlu(MESH, history[t]) for t in range(100, 2000, 60)]
    assert np.mean(ratios) <= 1.15


def test_the_command_reads_a_history_and_refuses_one_of_another_size(tmp_path):
    (file := tmp_path / "pods.hist").write_text("0 30 0 0 " + "0 " * 12)
    flags = ["split", "--demand", str(file), "--json", "--fabric"]
    paths = json.loads(CliRunner().invoke(build(), [*flags, "optical:4x3@10"]).stdout)["paths"]
    shares = [path["share"] for path in paths if (path["switches"][0], path["switches"][-1]) == ("s1", "s2")]
    assert sorted(shares) == [5 / 16, 5 / 16, 6 / 16]
    with pytest.raises(InputError, match="4 x 4, but optical:6x3 has 6 ToRs"):
        CliRunner().invoke(build(), [*flags, "optical:6x3"], catch_exceptions=False)


def job_flows(topology, name, hosts, groups, compute_s=0):
    return job_on(topology.fabric, Announcement(name=name, hosts=hosts, groups=groups, compute_s=compute_s)).flows(
        topology.fabric
    )


@pytest.mark.parametrize(("phase", "contended"), [("0", True), ("1", False)])
def test_phases_that_take_turns_do_not_contend(phase, contended):
    pairs = (([0, 1], "0"), ([2, 3], phase))
    groups = [{"kind": "pipeline", "ranks": ranks, "megabytes": 1, "phase": own} for ranks, own in pairs]
    flows = job_flows(MESH, "j", ["h1", "h2", "h5", "h6"], groups, compute_s=0.5)
    outcome = simulate(MESH, routed(MESH, []), flows)  # Both pairs take the direct circuit.
    assert outcome.steps_s["job j"] == pytest.approx(0.5 + 2 * 0.8 * (1 + ACKS) / PAYLOAD)
    assert bool(outcome.contended) == contended


def test_two_jobs_that_always_send_share_a_link_and_udp_takes_its_part_first():
    line, group = (
        Topology.initial(load_fabric("optical:2x1@10")),
        [{"kind": "pipeline", "ranks": [0, 1], "megabytes": 1}],
    )
    first, second = job_flows(line, "a", ["h1", "h2"], group), job_flows(line, "b", ["h3", "h4"], group)
    alone, beside_job, beside_udp = (
        simulate(line, routed(line, first + others), first + others).steps_s["job a"]
        for others in ([], second, [Flow("h3", "h4", 7.5, "udp")])
    )
    assert (beside_job / alone, beside_udp / alone) == pytest.approx((2, 4), rel=0.01)


@pytest.mark.parametrize("seed", range(4))
def test_balancing_beats_shortest_paths_and_then_moves_nothing(seed):
    topology, rng = Topology.initial(load_fabric("optical:8x4")), np.random.default_rng(seed)
    hosts, flows = rng.permutation(list(topology.fabric.host)).tolist(), []
    for name, own in (("a", hosts[:8]), ("b", hosts[8:])):
        groups = [
            {"kind": "ring", "ranks": rng.permutation(8).tolist(), "megabytes": 1, "phase": p, "connections": 2}
            for p in "xy"
        ]
        flows += job_flows(topology, name, own, groups)
    routes, tables = routed(topology, flows), routed(topology, [])
    assert simulate(topology, routes, flows).speed() > 1.2 * simulate(topology, tables, flows).speed()
    assert place(Ksp(), topology, {}, flows, routes)[0] == routes


def test_past_the_limit_of_the_programme_paths_get_equal_shares(monkeypatch):
    monkeypatch.setattr("netmodel.routing.weights.MAX_SPLIT_HOPS", 4)
    mesh = Topology.initial(load_fabric("optical:5x4"))
    [table] = split_tables(mesh, [{("s1", "s2"): 1.0}]).values()
    assert list(table["s1"].values()) == [0.25] * 4
