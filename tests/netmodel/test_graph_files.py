"""Fabrics from other tools' files, and as GraphML."""

import json
from dataclasses import replace
from pathlib import Path

import networkx as nx
import numpy as np
import pytest
from mininet.topo import LinearTopo

from mirrorplane import InputError, Port, fabric_from_topo, load_fabric, load_settings, read_demand, to_graphml

EXAMPLES = Path(__file__).parents[2] / "examples"
ZOO = """<?xml version="1.0" encoding="utf-8"?><graphml xmlns="http://graphml.graphdrawing.org/xmlns">
<key attr.name="key" attr.type="int" for="edge" id="d5"/><key attr.name="LinkLabel" for="edge" id="d4"/>
<key attr.name="LinkSpeedRaw" attr.type="double" for="edge" id="d3"/><key attr.name="LinkSpeed" for="edge" id="d2"/>
<key attr.name="LinkSpeedUnits" for="edge" id="d1"/><key attr.name="label" for="node" id="d0"/>
<graph edgedefault="undirected">
<node id="0"><data key="d0">New York</data></node><node id="1"><data key="d0">Łódź</data></node>
<node id="2"><data key="d0">None</data></node><node id="3"><data key="d0">New York</data></node>
<edge source="0" target="1"><data key="d2">155</data><data key="d1">M</data><data key="d3">155000000.0</data></edge>
<edge source="0" target="1"><data key="d2">2.5</data><data key="d1">G</data><data key="d5">1</data></edge>
<edge source="1" target="2"><data key="d4">OC-48</data></edge>
<edge source="3" target="2"><data key="d4">1 Gbps</data></edge>
</graph></graphml>"""
YED = """<graphml xmlns="http://graphml.graphdrawing.org/xmlns" xmlns:y="http://www.yworks.com/xml/graphml">
<key for="node" id="d6" yfiles.type="nodegraphics"/><key for="edge" id="d9" yfiles.type="edgegraphics"/>
<key for="edge" id="d8" attr.name="Bandwidth" attr.type="int"><default>40</default></key>
<graph edgedefault="directed" id="G">
<node id="n0" yfiles.foldertype="group"><graph edgedefault="directed" id="n0:">
<node id="n0::n0"><data key="d6"><y:ShapeNode><y:NodeLabel>ToR 1<y:Model/></y:NodeLabel></y:ShapeNode></data></node>
<node id="n0::n1"><data key="d6"><y:SVGNode><y:NodeLabel>h1</y:NodeLabel></y:SVGNode></data></node>
</graph></node>
<node id="n1"><data key="d6"><y:ShapeNode><y:NodeLabel hasText="false"/></y:ShapeNode></data></node>
<edge source="n0::n0" target="n1"><data key="d8">10</data></edge><edge source="n0::n0" target="n0::n1"/>
</graph></graphml>"""
TOPO = """from mininet.topo import Topo

class Pair(Topo):
    def build(self, bw=5):
        left, right = self.addSwitch("s7"), self.addSwitch("right", dpid="00:00:00:00:00:00:00:1a")
        self.addLink(right, left, port1=4, port2=9, bw=bw, delay="1ms")
        self.addLink(self.addHost("h10"), left, bw=50)
        self.addLink(right, self.addHost("h2", ip="10.0.0.2/24"))
        self.addLink("h2", left, params1={"ip": "10.1.0.1/8"})

topos = {"pair": lambda bw=8: Pair(bw)}
print("loaded")
"""


@pytest.fixture
def load(tmp_path):
    def written(content, name="mine.json", rest=""):
        (tmp_path / name).write_text(content if isinstance(content, str) else json.dumps(content))
        return load_fabric(f"{tmp_path / name}{rest}")

    return written


def links(fabric):
    return [(link.a.node, link.b.node, link.rate_mbps) for link in fabric.links]


def node_link(*edges, nodes="ab", **more):
    listed = [{"source": a, "target": b, **(rest[0] if rest else {})} for a, b, *rest in edges]
    return {"nodes": [node if isinstance(node, dict) else {"id": node} for node in nodes], "edges": listed} | more


@pytest.mark.parametrize(
    "name",
    ["paper", "optical:7x3@2.5", "optical:6x4/2", "fattree:4", "mininet:tree,2,2"]
    + [EXAMPLES / name for name in ("hybrid.yaml", "equipment.yaml", "hardware-rehearsal.yaml")],
    ids=lambda name: Path(name).name,
)
def test_an_export_reads_back_the_same_and_networkx_keeps_its_meaning(name, load, tmp_path):
    fabric = load_fabric(name)
    assert load(to_graphml(fabric), "out.graphml") == fabric
    graph = nx.read_graphml(tmp_path / "out.graphml")
    assert graph.number_of_edges() == len(fabric.links + fabric.circuits + fabric.hosts)
    again = load("\n".join(nx.generate_graphml(graph)), "again.graphml")
    assert (set(again.links), set(again.circuits)) == (set(fabric.links), set(fabric.circuits))
    assert replace(again, name=fabric.name, links=fabric.links, circuits=fabric.circuits) == fabric


def test_an_export_keeps_further_nics_and_an_edited_one_is_no_longer_built_in(load):
    fabric = load(TOPO, "mine.py", ":pair")
    assert load(to_graphml(fabric), "out.graphml") == fabric
    assert load(to_graphml(load_fabric("paper")).replace("10.0.0.6", "10.0.0.9"), "my.graphml").name == "my.graphml"


def test_the_topology_zoo(load, tmp_path):
    fabric = load(ZOO, "Zoo.GraphML")
    assert links(fabric) == [
        ("New_York", "Lodz", 155),
        ("New_York", "Lodz", 2500),
        ("Lodz", "2", 2488.32),
        ("New_York-2", "2", 1000),
    ]
    assert [(host.name, host.switch, host.rate_mbps) for host in fabric.hosts[:2]] == [
        ("h1", "New_York", 5143.32),
        ("h2", "Lodz", 5143.32),
    ]
    (demand := tmp_path / "demand.csv").write_text("src,dst,mbps\nnew york,Łódź,7\n")
    assert read_demand(demand, fabric)[0, 1] == 7
    assert [rate for *_, rate in links(load(ZOO, "zoo.graphml", "@10"))] == [0.62, 10, 9.95328, 4]


def test_yed(load):
    fabric = load(YED, "drawn.graphml")
    assert links(fabric) == [("ToR_1", "n1", 10)]
    assert [(host.name, host.switch, host.rate_mbps) for host in fabric.hosts] == [("h1", "ToR_1", 40)]


@pytest.mark.parametrize("kind", [nx.Graph, nx.DiGraph, nx.MultiGraph, nx.MultiDiGraph])
@pytest.mark.parametrize("form", ["links", "edges", "graphml"])
def test_every_kind_of_networkx_graph_is_the_same_fabric(kind, form, load):
    graph = nx.grid_2d_graph(2, 3)
    graph.add_edge((0, 0), (0, 0))
    nx.set_edge_attributes(graph, 100, "capacity")
    if form == "graphml":
        fabric = load("\n".join(nx.generate_graphml(kind(graph))), "grid.graphml")
    else:
        fabric = load(nx.node_link_data(kind(graph), edges=form))
    assert len(fabric.tors) == 6 and [link.rate_mbps for link in fabric.links] == [100] * 7
    assert nx.is_isomorphic(nx.Graph(link[:2] for link in links(fabric)), nx.grid_2d_graph(2, 3))


@pytest.mark.parametrize(
    ("attributes", "graph", "mbps"),
    [
        ({"weight": 3, "dist": 7}, {}, 20),
        ({"capacity": 0}, {}, 20),
        ({"capacity": float("nan")}, {}, 20),
        ({"bw": "2.5"}, {}, 2.5),
        ({"Bandwidth": "10 Gbit/s"}, {}, 1e4),
        ({"speed": "100GbE"}, {}, 1e5),
        ({"rate": "5 MB/s"}, {}, 40),
        ({"capacity_gbps": 0.4}, {}, 400),
        ({"capacity": 1e10}, {}, 1e4),
        ({"capacity": 5e7}, {"capacity_unit": "Kbps"}, 5e4),
    ],
)
def test_capacities(attributes, graph, mbps, load):
    assert links(load(node_link(("a", "b", attributes), graph=graph))) == [("a", "b", mbps)]


def test_opposite_edges_are_one_link_at_the_lower_rate(load):
    edges = ("a", "b", {"bw": 9}), ("a", "b", {"bw": 5}), ("b", "a", {"bw": 5}), ("b", "a", {"bw": 7}), ("b", "a")
    assert links(load(node_link(*edges, directed=True))) == [("a", "b", 7), ("a", "b", 5), ("b", "a", 20)]
    assert len(load(node_link("ab", "ba", multigraph=False)).links) == 1


def test_hosts_circuits_and_ends_by_position(load):
    nodes = [{"id": "東京", "type": "Switch"}, {"id": "b"}, {"id": "c", "Role": "server", "ip": "10.9.0.1"}]
    fabric = load(node_link((0, 1, {"kind": "circuit"}), (2, 0), nodes=nodes))
    assert [circuit.pair for circuit in fabric.circuits] == [("DongJing", "b")] and len(fabric.uplinks) == 2
    assert [(host.name, host.ip, host.switch) for host in fabric.hosts] == [("c", "10.9.0.1", "DongJing")]


@pytest.mark.parametrize("text", ["0,1,2\n1,0,2\n2,1,0\n", ",0,1,2\n0,0,1,2\n1,1,0,2\n2,2,1,0\n"])
def test_a_matrix_for_switches_that_are_named_by_numbers(text, load, tmp_path):
    (demand := tmp_path / "demand.csv").write_text(text)
    fabric = load(nx.node_link_data(nx.path_graph(3)))
    assert np.array_equal(read_demand(demand, fabric), [[0, 1, 2], [1, 0, 2], [2, 1, 0]])


def test_a_fabric_file_of_our_own_may_still_be_json(load):
    assert load({"switches": ["nodes"], "hosts": [{"name": "h", "switch": "nodes"}]}).tors == ("nodes",)


def test_published_topologies(public_data):
    abilene = load_fabric(public_data / "sndlib" / "abilene.json")
    assert (len(abilene.tors), len(abilene.links), abilene.tors[0]) == (12, 15, "ATLAM5")
    assert [rate for *_, rate in links(load_fabric(public_data / "meta-pod-a" / "Facebook_pod_a.json"))] == [1e4] * 6


@pytest.mark.parametrize(("rest", "mbps"), [(":pair", 8), ("", 8), (":Pair", 5), (":pair,3", 3), (":Pair,bw=2.5", 2.5)])
def test_a_mininet_file(rest, mbps, load, capsys):
    fabric = load(TOPO, "topo.py", rest)
    assert [(switch.name, switch.dpid) for switch in fabric.switches] == [("right", 0x1A), ("s7", 7)]
    assert [(link.a, link.b, link.rate_mbps) for link in fabric.links] == [(("right", 4), ("s7", 9), mbps)]
    assert [(host.name, host.ip, host.port) for host in fabric.hosts] == [
        ("h2", "10.0.0.2", Port("right", 2)),
        ("h10", "10.0.0.4", Port("s7", 2)),
        ("h2.1", "10.1.0.1", Port("s7", 3)),
    ]
    assert fabric.name == f"topo.py{rest}" and not capsys.readouterr().out


def test_mininets_own_topologies(tmp_path):
    fabric = load_fabric("mininet:linear,12")
    assert fabric == fabric_from_topo(LinearTopo(12), "mininet:linear,12")
    assert (fabric.host["h11"].ip, fabric.host["h11"].port, fabric.switches[10].dpid) == ("10.0.0.11", ("s11", 1), 11)
    (settings := tmp_path / "settings.yaml").write_text("fabric: mininet:single,3\n")
    assert len(load_fabric(load_settings(settings).fabric).hosts) == 3
    with pytest.raises(InputError, match="past the limit"):
        load_fabric("mininet:tree,10,10")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.json", '{"nodes": [', "not valid JSON.*line 1"),
        ("a.json", {"nodes": [], "adjacency": []}, "node_link_data"),
        ("a.json", node_link(nodes=""), "no nodes"),
        ("a.json", node_link("ac"), "ends at 'c', which is no node"),
        ("a.json", node_link(nodes="aba"), "two nodes have the id 'a'"),
        ("a.json", node_link(("a", "b", {"bw": -1})), "edge a-b: bw is -1"),
        ("a.json", node_link(("a", "b", {"bw": "fast"})), "edge a-b: bw is 'fast'"),
        ("a.json", node_link(nodes=["a", {"id": "b", "kind": "host"}]), "host b has no link"),
        ("a.json", node_link(("a", "b", {"port1": 1}), ("a", "b", {"port1": 1})), "port a:1 is used twice"),
        ("a.json", node_link(nodes=range(2049)), "2048 switches"),
        ("a.graphml", ZOO[:-30], "not valid XML.*line 11"),
        ("a.graphml", "<html/>", "one graph"),
        ("a.graphml", to_graphml(load_fabric("paper")).replace('"d1">1<', '"d1">2<'), "upgrade Mirrorplane"),
        ("a.py", TOPO.replace("bw=50", "bw=fifty"), r"a.py, line 7: NameError.*reached from a.py:11"),
        ("a.py", TOPO.replace("Pair(bw)", "3"), "gives 3, not a Mininet Topo"),
        ("a.py", TOPO.replace('"pair":', '"one": Pair, "two":'), "choose from one, two, Pair"),
    ],
    ids=lambda value: str(value)[:16],
)
def test_a_fault_is_named(name, content, message, load):
    with pytest.raises(InputError, match=message) as caught:
        load(content, name)
    assert name in str(caught.value)
