import json
import subprocess
import sys
from itertools import pairwise, permutations
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from agents.catalogue import load_planner, load_router
from mirrorplane.cli import build
from mirrorplane.whatif import _candidate_hops, plan, route, split
from netmodel.errors import InputError
from netmodel.fabric.builtin import fattree, paper
from netmodel.fabric.model import Port
from netmodel.fabric.topology import Topology
from netmodel.formats.fabric_file import load_fabric
from netmodel.routing.router import Router
from netmodel.routing.weights import candidate_paths

EXAMPLES = Path(__file__).parents[2] / "examples"
RING = Topology.initial(paper())


def run(*arguments):
    given = [str(EXAMPLES / word) if word.endswith((".csv", ".yaml")) else word for word in arguments]
    result = CliRunner().invoke(build(), given, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout) if "--json" in arguments else result.stdout


class FixedPlanner(Router):
    def __init__(self, ports, splits):
        self.ports, self.splits = ports, splits

    def tables(self, topology, utilization, hosts):
        return {host: {switch: {port: 1.0} for switch, port in self.ports.items()} for host in hosts}


def test_fabric_show_repeats_parallel_circuits():
    shown = run("fabric", "show", "hybrid.yaml", "--json")
    assert shown["switches"] == ["s1", "s2", "s3", "s4", "spine"] and shown["hosts"]["h3"] == "s3"
    assert shown["circuits"] == [["s1", "s2"]] * 2 + [["s3", "s4"]] * 2 and ["s1", "spine"] in shown["links"]
    assert "10.0.0.6" in run("fabric", "show", "paper")


def test_route_avoids_load_and_drops_what_has_no_path():
    files = "--pairs", "pairs.csv", "--links", "links.csv"
    found = run("route", *files, "--json")
    assert found["paths"][:2] == [["h1", "s1", "s4", "s2", "h2"], None] and found["ports"][0] == [0, 2, 1, 3]
    assert found["paths"][3] == ["s4", "s1", "h1"] and found["fallbacks"] == 0
    assert "h1 > s1:2 (90%) > s4:1 > s2:3 > h2" in run("route", *files, "--router", "wcmp")
    split = run("route", *files, "--router", "wcmp", "--json")
    assert split["shares"][0]["s1"] == pytest.approx({"1": 0.1, "2": 0.9})


def test_route_takes_other_circuits():
    found = run("route", "--pairs", "pairs.csv", "--circuits", "circuits.csv", "--json")
    assert found["paths"][0] == ["h1", "s1", "s2", "h2"]


@pytest.mark.parametrize("name", ["ksp", "ecmp", "lcp", "minmax", "wcmp"])
def test_every_path_follows_live_links(name):
    topology = Topology.initial(fattree(4)).without([Port("e1", 3), Port("c4", 2), Port("h16", 0)])
    pairs = list(permutations(topology.fabric.host, 2))
    for (src, dst), found in zip(pairs, route(topology, load_router(name), pairs), strict=True):
        if "h16" in (src, dst):
            assert found.nodes is None
            continue
        assert (found.nodes[0], found.nodes[-1]) == (src, dst)
        for (here, there), number in zip(pairwise(found.nodes), found.ports, strict=True):
            assert topology.peer[Port(here, number)].node == there


def test_ecmp_hashes_pairs_over_all_cores_by_its_seed():
    topology, ecmp = Topology.initial(fattree(4)), load_router("ecmp")
    pairs = [(f"h{a}", f"h{b}") for a in range(1, 5) for b in range(5, 17)]
    routes = route(topology, ecmp, pairs)
    assert {found.nodes[3] for found in routes} == {"c1", "c2", "c3", "c4"}
    assert routes == route(topology, ecmp, pairs[::-1])[::-1] != route(topology, ecmp, pairs, seed=1)


@pytest.mark.parametrize("splits", [False, True])
@pytest.mark.parametrize(
    ("ports", "nodes", "outcome"),
    [
        ({}, None, "dropped"),
        ({"s1": 1}, ("s1", "s3"), "dropped"),
        ({"s1": 1, "s3": 1}, ("s1", "s3", "s1"), "loop"),
        ({"s1": 1, "s3": 3}, ("s1", "s3", "h3"), "wrong host"),
        ({"s1": 2}, ("s1",), "dead link"),
    ],
)
def test_raw_shows_a_bad_walk_and_the_check_replaces_it(ports, nodes, outcome, splits):
    question = RING.without([Port("s1", 2)]), FixedPlanner(ports, splits), [("s1", "h2")]
    (raw,), (checked,) = route(*question, raw=True), route(*question)
    assert (raw.nodes, raw.outcome, raw.fell_back) == (nodes, outcome, False)
    assert (checked.nodes, checked.fell_back) == (("s1", "s3", "s2", "h2"), True)


def test_plan_finds_the_ring_of_the_job():
    found = run("plan", "--planner", "search", "--demand", "demand.csv", "--json")
    assert found["circuits"] == [["s1", "s2"], ["s1", "s4"], ["s2", "s3"], ["s3", "s4"]]
    assert sorted(pair for stage in found["stages"] for pair in stage["add"]) == [["s1", "s2"], ["s3", "s4"]]
    assert (found["mlu_before"], found["mlu_after"], found["hitless"]) == (
        pytest.approx(1.075),
        pytest.approx(0.7625),
        False,
    )
    assert "stay as they are" in run("plan", "--planner", "search", "--demand", "demand.csv", "--min-gain", "0.5")


def test_demand_with_no_path_has_no_mlu(tmp_path):
    (tmp_path / "split.csv").write_text("a,b\ns1,s2\ns3,s4\n")
    files = "--demand", "demand.csv", "--circuits", str(tmp_path / "split.csv")
    found = run("plan", "--planner", "search", *files, "--json")
    assert found["mlu_before"] is None and found["mlu_after"] > 0


def test_the_functions_check_what_they_are_given():
    with pytest.raises(InputError, match="unknown host 's2'"):
        route(RING, load_router("ksp"), [("h1", "s2")])
    with pytest.raises(InputError, match="4 x 4 finite"):
        plan(RING, load_planner("static"), np.full((4, 4), np.nan))


def test_bad_input_exits_with_2_and_prints_nothing():
    command = [sys.executable, "-m", "mirrorplane", "route", "--pairs", EXAMPLES / "circuits.csv", "--json"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (2, "") and "no header src,dst" in result.stderr


@pytest.mark.parametrize("name", ["optical:24x3", "fattree:4", "mininet:linear,5"])
def test_the_size_of_a_split_is_known_before_its_paths_are_listed(name):
    topology = Topology.initial(load_fabric(name))
    names = list(topology.fabric.index)
    sends = np.random.default_rng(0).random((len(names),) * 2) < 0.5
    paths = [path for i, j in np.argwhere(sends) if i != j for path in candidate_paths(topology, names[i], names[j])]
    assert _candidate_hops(topology, sends) == sum(map(len, paths))


def test_split_on_large_fabrics():
    tree, demand = Topology.initial(load_fabric("fattree:16")), np.zeros((320, 320))
    demand[0, 127] = 100
    shares = split(tree, demand)
    assert sum(shares.values()) == pytest.approx(128 * 127)
    assert len({path[1] for path in shares if (path[0], path[-1]) == ("e1", "e128")}) == 8
    demand[:128, :128] = 1
    with pytest.raises(InputError, match="past the limit of 250,000"):
        split(tree, demand)
    assert {
        (path[0], path[-1]) for path in split(Topology.initial(load_fabric("optical:320x4")), np.eye(320, k=319))
    } == {("s1", "s320")}
