"""Arms with fabrics of their own: the same hosts and jobs, and a fair price."""

import json
from collections import Counter

import networkx as nx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

from mirrorplane import InputError, Scenario, Topology, load_fabric, load_scenario, run_experiment
from mirrorplane.cli import build
from mirrorplane.experiments.costs import PRICE_LISTS, Parts, Prices, load_prices
from mirrorplane.experiments.running.simulated import run_simulated
from mirrorplane.experiments.scenarios.sweep import sweep_points
from mirrorplane.experiments.scenarios.trial import draw_trial
from netmodel.jobs.job import PAYLOAD
from netmodel.steps.prediction import ACKS

RING = {"kind": "ring", "hosts": 4}


def trial(arm, fabric="optical:8x3@10", jobs=(RING,), **more):
    scenario = Scenario(fabric=fabric, jobs=jobs, arms={"a": arm}, **more)
    return draw_trial(scenario, load_fabric(fabric), "a", 3)


def graph(name):
    return nx.MultiGraph([(link.a.node, link.b.node) for link in load_fabric(name).links])


@settings(max_examples=20)
@given(st.sampled_from(["leafspine", "expander", "fattree"]), st.integers(1, 9), st.integers(2, 6))
def test_every_kind_has_the_optical_fabrics_hosts_and_uplinks(kind, half, uplinks):
    fabric, optical = (load_fabric(f"{name}:{2 * half}x{uplinks}@5") for name in (kind, "optical"))
    assert fabric.hosts == optical.hosts and not fabric.uplinks and Topology.initial(fabric).connected
    ports = Counter(port.node for port in fabric.trunks)
    assert {ports[tor] for tor in fabric.tors} == {uplinks} and {link.rate_mbps for link in fabric.links} == {5}


def test_a_fat_tree_of_racks_is_the_k_ary_one():
    assert nx.is_isomorphic(graph("fattree:8x2"), graph("fattree:4"))


def test_the_expander_has_shorter_paths_than_most_random_wirings():
    random_ones = sorted(
        nx.average_shortest_path_length(nx.random_regular_graph(4, 24, seed)) for seed in range(900, 920)
    )
    assert nx.average_shortest_path_length(graph("expander:24x4")) <= random_ones[1]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("leafspine:8x0", "1 to 64 uplinks"),
        ("leafspine:2048x4", "2052 switches are past the limit"),
        ("leafspine:8x2/2", "no optical switches"),
        ("expander:5x3", "must be even"),
        ("expander:4x1", "cannot connect"),
        ("fattree:8x2@10/0", "above 0"),
    ],
)
def test_a_fabric_that_cannot_be_built_says_why(name, message):
    with pytest.raises(InputError, match=message):
        load_fabric(name)


@pytest.mark.parametrize(
    ("name", "each_uplink"), [("optical:8x2", 111), ("expander:8x2", 11), ("leafspine:8x2", 22), ("fattree:8x2", 44)]
)
def test_each_end_of_a_cable_costs_a_port_and_a_transceiver(name, each_uplink):
    prices, parts = {"switch_port": 10, "transceiver": 1, "ocs_port": 100}, Parts.of(load_fabric(name))
    assert Prices(**prices).cost(parts) == 16 * each_uplink
    assert Prices(**prices, ocs_transceiver=3).cost(parts) == 16 * (each_uplink + 2 * name.startswith("optical"))


@pytest.mark.parametrize(
    ("arm", "prices", "name"),
    [
        ({"fabric": "LeafSpine"}, "400g", "leafspine:8x3@10"),
        ({"fabric": "leafspine:8x2"}, "400g", "leafspine:8x2@10/150"),
        ({"fabric": "leafspine:8x2@40"}, "400g", "leafspine:8x2@40/150"),
        ({"fabric": "fattree:4"}, "400g", "fattree:8x2@10/150"),
        ({"fabric": "leafspine", "equal_cost": True}, "400g", "leafspine:8x2@10/150"),
        ({"fabric": "leafspine", "equal_cost": True}, "100g", "leafspine:8x5@10/150"),
        ({"fabric": "expander", "equal_cost": True}, "400g", "expander:8x4@10/150"),
    ],
)
def test_an_arms_fabric_has_the_same_hosts_jobs_and_traffic(arm, prices, name):
    more = {"prices": prices, "traffic": [{"kind": "udp", "pairs": "permutation", "load": 0.5}]}
    own, common = trial(arm, **more), trial({}, **more)
    assert own.settings.fabric == name and load_fabric(name) == own.fabric
    hosts = [[(h.name, h.ip, h.switch, h.rate_mbps) for h in one.fabric.hosts] for one in (own, common)]
    assert hosts[0] == hosts[1] and own.jobs[0].hosts == common.jobs[0].hosts
    assert (own.streams[0].pairs, own.streams[0].mbps) == (common.streams[0].pairs, 5)
    if arm.get("equal_cost"):
        assert load_prices(prices).cost(Parts.of(own.fabric)) >= load_prices(prices).cost(Parts.of(common.fabric))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("arms: {a: {fabric: 'leafspine:6x2'}}", "same hosts, but leafspine:6x2 has 12 hosts in 6 racks, and .* 16"),
        ("arms: {a: {fabric: 'fattree:6'}}", "same hosts"),
        ("arms: {a: {fabric: leafspin}}", "no fabric"),
        ("arms: {a: {fabric: 'leafspine:8x2', equal_cost: true}}", "give only its kind"),
        ("arms: {a: {spray: true}}", "spray is for"),
        ("prices: 200g", "unknown price list"),
        ("prices: nowhere.yaml", "No such file"),
    ],
)
def test_what_cannot_be_compared_is_refused_with_its_line(tmp_path, text, message):
    (file := tmp_path / "own.yaml").write_text(f"fabric: optical:8x3\njobs: [{RING}]\n{text}\n")
    with pytest.raises(InputError, match=f"line 3.*{message}"):
        load_scenario(file)


def test_copies_fill_the_fabric_and_packed_ones_have_racks_to_themselves():
    jobs = [RING | {"copies": "fill", "packed": True}, RING | {"name": "next", "after": "job"}]
    found = trial({}, jobs=jobs)
    *copies, last = found.jobs
    assert last.start.jobs == tuple(placed.job.name for placed in copies) == ("job-1", "job-2", "job-3", "job-4")
    racks = [found.fabric.host[host].switch for placed in copies for host in placed.hosts]
    assert racks[::2] == racks[1::2] and len(set(racks)) == 8


def test_the_leaf_spine_of_the_built_in_comparison_runs_at_its_line_rate():
    """No routing could do better: each rack sends one hop of the ring, over all four uplinks."""
    scenario = sweep_points(load_scenario("fabrics"))[0].scenario.model_copy(update={"steps": 1})
    (job,) = run_simulated(draw_trial(scenario, load_fabric(scenario.fabric), "leafspine", 0)).jobs.values()
    assert job.step_seconds[-1] == pytest.approx(8 * 20 * 2 * 15 / 16 / PAYLOAD * (1 + ACKS) / (4 * 20))


def test_the_report_sets_step_time_against_cost_and_takes_other_prices(tmp_path):
    arms = {"spines": {"fabric": "leafspine:4x1"}, "optical": {"settings": {"planner": "static"}}}
    run_experiment(Scenario(fabric="optical:4x3", jobs=[RING], steps=2, arms=arms), tmp_path, simulate=True)
    stored = (tmp_path / "results.json").read_text()
    assert [arm["cost"] for arm in json.loads(stored)["arms"].values()] == [8 * 1749, 12 * 2269]
    page = (tmp_path / "report.html").read_text()
    assert "Median step (s) against cost" in page and "optical costs 27,228 USD, beside spines 13,992" in page

    (edited := tmp_path / "mine.yaml").write_text(PRICE_LISTS["400g"].read_text().replace("520", "20"))
    assert CliRunner().invoke(build(), ["report", str(tmp_path), "--prices", str(edited)]).exit_code == 0
    assert "optical costs 21,228 USD" in (tmp_path / "report.html").read_text()
    assert (tmp_path / "results.json").read_text() == stored
