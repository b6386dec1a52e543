"""Built-in fabrics, topologies and circuits."""

from collections import Counter
from dataclasses import replace

import networkx as nx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from netmodel.errors import InputError
from netmodel.fabric.builtin import fattree, optical
from netmodel.fabric.circuits import realise
from netmodel.fabric.model import Port, Switch
from netmodel.fabric.topology import Topology
from netmodel.formats.fabric_file import load_fabric


def test_paper_is_the_papers_testbed():
    fabric = load_fabric("paper")
    assert [host.switch for host in fabric.hosts] == ["s1", "s2", "s3", "s4", "s1", "s2"]
    assert sorted(c.pair for c in fabric.circuits) == [("s1", "s3"), ("s1", "s4"), ("s2", "s3"), ("s2", "s4")]
    assert {fabric.rate_mbps[port] for port in fabric.trunks} == {20}


@given(st.integers(3, 40), st.integers(2, 7))
def test_an_optical_fabric_starts_connected_with_its_uplinks_in_use_and_fast_hosts(tors, uplinks):
    fabric = optical(tors, uplinks)
    assert Topology.initial(fabric).connected
    assert len(fabric.circuits) == tors * uplinks // 2
    assert min(host.rate_mbps for host in fabric.hosts) > uplinks * 20


@pytest.mark.parametrize("k", [4, 8])
def test_a_fat_tree_has_the_shape_and_addresses_of_al_fares(k):
    fabric = fattree(k)
    assert (len(fabric.switches), len(fabric.hosts)) == (5 * k * k // 4, k**3 // 4)
    assert set(Counter(port.node for port in fabric.rate_mbps if port.node in fabric.index).values()) == {k}
    assert (fabric.hosts[0].ip, fabric.hosts[-1].ip) == ("10.0.0.2", f"10.{k - 1}.{k // 2 - 1}.{k // 2 + 1}")
    assert (fabric.switches[0].address, fabric.switches[-1].address) == ("10.0.0.1", f"10.{k}.{k // 2}.{k // 2}")
    graph = nx.Graph((link.a.node, link.b.node) for link in fabric.links)
    assert len(list(nx.all_shortest_paths(graph, "e1", fabric.tors[-1]))) == k * k // 4


def test_a_name_may_be_typed_loosely_and_give_a_rate():
    assert load_fabric(" Optical:8X3 ") == load_fabric("optical:8x3@20")
    assert set(load_fabric("fattree:4@2.5").rate_mbps.values()) == {2.5}


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("fattree:5", "even"),
        ("fattree:999999", "from 2 to 32"),
        ("optical:8x1", "one uplink"),
        ("optical:999999x3", "2 to 2048"),
        ("paper@0", "above 0"),
        ("torus", "no fabric"),
    ],
)
def test_an_impossible_fabric_is_refused(name, reason):
    with pytest.raises(InputError, match=reason):
        load_fabric(name)


def test_two_switches_may_not_share_a_datapath_id():
    fabric = load_fabric("paper")
    with pytest.raises(InputError, match="datapath id 1 is used 2 times"):
        replace(fabric, switches=(*fabric.switches, Switch("s5", 1)))


def test_a_port_that_is_down_takes_both_directions_and_may_split_the_fabric():
    ring = Topology.initial(load_fabric("paper"))
    line = ring.without([Port("s1", 1)])
    assert ring.peer[Port("s1", 1)] not in line.peer
    assert line.connected
    assert set(line.without([Port("s1", 2)]).islands) == {frozenset({"s1"}), frozenset({"s2", "s3", "s4"})}


@given(st.permutations(range(1, 9)))
def test_realising_pairs_moves_no_circuit_that_could_stay(order):
    topology = Topology.initial(optical(8, 4))
    name = {f"s{i}": f"s{j}" for i, j in enumerate(order, 1)}
    pairs = [tuple(sorted((name[a], name[b]))) for a, b in (c.pair for c in topology.circuits)]
    circuits = realise(topology, pairs)
    assert Counter(c.pair for c in circuits) == Counter(pairs)
    assert len({end for c in circuits for end in c}) == 2 * len(circuits)
    assert len(circuits & topology.circuits) == (Counter(pairs) & Counter(c.pair for c in topology.circuits)).total()
