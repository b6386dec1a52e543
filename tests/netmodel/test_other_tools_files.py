"""Matrices as NumPy and pandas write them, and topologies as the Zoo and others do."""

import networkx as nx
import numpy as np
import pytest

from mirrorplane import InputError, load_fabric, read_demand

PAPER = load_fabric("paper")
DEMAND = np.array([[0, 1, 2, 0], [4, 0, 5, 0], [7, 0, 0, 0], [0, 0, 0, 0]], float)
ORDER = [0, 2, 1, 3]


@pytest.mark.parametrize("options", [{}, {"delimiter": ","}, {"comments": ""}, {"delimiter": "\t", "fmt": "%d"}])
@pytest.mark.parametrize("header", ["s1,s3,s2,s4", "S1 S3 S2 S4", "Mbit/s\norder: s1, s3, s2, s4"])
def test_the_header_of_savetxt_gives_the_order(tmp_path, header, options):
    np.savetxt(tmp_path / "d.csv", DEMAND[np.ix_(ORDER, ORDER)], header=header, **options)
    assert (read_demand(tmp_path / "d.csv", PAPER) == DEMAND).all()


@pytest.mark.parametrize(
    "text",
    [
        "dst,s1,s2,s3,s4\ns1,0,4,7,0\ns2,1,0,0,0\ns3,2,5,0,0\ns4,0,0,0,0",
        "To \\ From;s1;s2;s3\ns1;;4;7\ns2;1;;\ns3;2;5;",
        "src\\dst,s1,s2,s3,s4\ns1,0,1,2,0\ns2,4,0,5,0\ns3,7,0,0,0\ns4,0,0,0,0",
        "dst   s1   s2   s3\nsrc\ns1   NaN  1.0  2.0\ns2   4.0  NaN  5.0\ns3   7.0  NaN  NaN",
        "src,s1,s2,s3\ns1,,1.0,2.0\ns2,4.0,,5.0\ns3,7.0,,",
        ",0,1,2,3\n0,0,1,2,0\n1,4,0,5,0\n2,7,0,0,0\n3,0,0,0,0",
        ",0,2,1,3\n3,0,0,0,0\n0,0,2,1,0\n1,4,5,0,0\n2,7,0,0,0",
        "0,1,2,3\n0,1,2,0\n4,0,5,0\n7,0,0,0\n0,0,0,0",
        "0,0,1,2,0\n1,4,0,5,0\n2,7,0,0,0\n3,0,0,0,0",
    ],
)
def test_corners_numbered_labels_and_pivot_tables(tmp_path, text):
    (tmp_path / "d.csv").write_text(text)
    assert (read_demand(tmp_path / "d.csv", PAPER) == DEMAND).all()


def test_an_array_is_read_if_it_has_the_fabrics_shape_and_no_pickle(tmp_path):
    np.save(tmp_path / "d.npy", DEMAND.astype(int))
    assert (read_demand(tmp_path / "d.npy", PAPER) == DEMAND).all()
    for array, cause in (
        (DEMAND[1:], r"needs \(4, 4\)"),
        (-DEMAND, "not from 0"),
        (DEMAND.astype(object), "not an array"),
    ):
        np.save(tmp_path / "d.npy", array)
        with pytest.raises(InputError, match=cause):
            read_demand(tmp_path / "d.npy", PAPER)


LABELS = {
    "STM-1": 155.52,
    "OC-192c": 9953.28,
    "45 Mbps DS-3": 45,
    "10-33Mbps": 10,
    "2x10GE": 20_000,
    "< 2.5 Gbps": 2500,
    "T1": 1.544,
    "Leased GigE": 1000,
}


@pytest.mark.parametrize("suffix", ["graphml", "gml"])
def test_the_zoos_labels_give_rates_and_a_link_without_one_is_named(tmp_path, caplog, suffix):
    graph = nx.Graph()
    for number, label in enumerate([*LABELS, "Dark fibre"]):
        graph.add_edge("Zürich", f"n{number}", LinkLabel=label)
    getattr(nx, f"write_{suffix}")(graph, path := tmp_path / f"zoo.{suffix}")
    assert [link.rate_mbps for link in load_fabric(path).links][:-1] == list(LABELS.values())
    assert "No rate can be read for 1 of the 9 links, such as Zurich-n8" in caplog.text


def test_the_zoos_gml_may_have_parallel_links_and_equal_labels(tmp_path):
    nodes = 'node [ id 0 label "Köln" ] node [ id 1 label "Köln" ]'
    (tmp_path / "zoo.gml").write_text(f"graph [ {nodes} {'edge [ source 0 target 1 LinkSpeedRaw 1000000000.0 ] ' * 2}]")
    assert [link.rate_mbps for link in load_fabric(tmp_path / "zoo.gml").links] == [1000, 1000]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.txt", "?SNDlib native format; type: network; version: 1.0\nNODES (\n)", "SNDlib's format"),
        ("a.xml", '<network xmlns="http://sndlib.zib.de/network"/>', "SNDlib's format"),
        ("Spectrum-X_16g", "26 8 2 8 40 A100\n16 17\n0 16 2880Gbps 0.000025ms 0", "SimAI's format"),
        ("a.clab.yml", "name: lab\ntopology:\n  nodes: {}", "containerlab's format"),
        ("a.txt", "s1 s2", "keys with values are expected"),
    ],
)
def test_formats_that_are_not_read_are_named(tmp_path, name, text, cause):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=cause):
        load_fabric(tmp_path / name)
