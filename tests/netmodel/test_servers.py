"""Fabrics of servers with several NICs, rates with units, and the circuits of a file that gives none."""

import json
import random

import pytest

from mirrorplane import InputError, Topology, load_fabric, to_graphml


@pytest.fixture
def read(tmp_path):
    def read(document, suffix=""):
        (path := tmp_path / "fabric.yaml").write_text(json.dumps(document))
        return load_fabric(f"{path}{suffix}")

    return read


@pytest.mark.parametrize("kind", ["optical", "leafspine", "expander", "fattree"])
def test_a_built_in_fabric_takes_servers_and_rates_with_units(kind, tmp_path):
    fabric = load_fabric(f"{kind}:4x2+3x2@400G")
    assert (len(fabric.servers), len(fabric.hosts), set(fabric.rate_mbps.values())) == (12, 24, {400_000})
    assert [(nic.name, nic.switch) for nic in fabric.servers["h4"]] == [("h4", "s2"), ("h4.1", "s2")]
    assert len(fabric.prefixes) == 4 and load_fabric(fabric.name) == fabric
    (file := tmp_path / "export.graphml").write_text(to_graphml(fabric))
    assert load_fabric(file) == fabric


def test_rails_go_to_a_tor_each():
    fabric = load_fabric("leafspine:8x2+2x4rails@800G/400Gbps")
    assert [nic.switch for nic in fabric.servers["h8"]] == ["s1", "s2", "s3", "s4"]
    assert [nic.switch for nic in fabric.servers["h9"]] == ["s5", "s6", "s7", "s8"]
    assert {host.rate_mbps for host in fabric.hosts} == {400_000}


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("optical:6x2+1x4rails", "a multiple of 4"),
        ("optical:6x2+0x4", "1 server or more"),
        ("optical:6x2+1x17", "1 to 16 NICs"),
        ("optical:6x2+999999999x8", "past the limit"),
        ("paper+2x2", "KIND:NxD"),
    ],
)
def test_servers_that_cannot_be_are_refused(name, cause):
    with pytest.raises(InputError, match=cause):
        load_fabric(name)


def test_a_files_rates_may_have_units(read):
    hosts = [{"name": "h", "switch": "a", "mbps": "25 Gbit/s"}]
    document = {"link_mbps": "100G", "switches": ["a", "b"], "links": [["a", "b"]], "hosts": hosts}
    assert set(read(document).rate_mbps.values()) == {100_000, 25_000}
    assert set(read(document, "@0.4T").rate_mbps.values()) == {400_000, 100_000}
    with pytest.raises(InputError, match=r"line 1: .*'gigs' is not a unit"):
        read(document | {"link_mbps": "100 gigs"})


@pytest.mark.parametrize("seed", range(30))
def test_uplinks_with_no_circuits_get_some_that_connect_all_racks(read, seed):
    rng = random.Random(seed)
    racks, optical_switches = rng.randint(2, 20), rng.randint(1, 2)
    degrees = [rng.randint(2, 6) for _ in range(racks)] if seed % 2 else [rng.randint(2, 8)] * racks
    document = {
        "optical_switches": [f"ocs{i}" for i in range(optical_switches)],
        "switches": [{"name": f"s{i}", "uplinks": str(degree)} for i, degree in enumerate(degrees)],
        "hosts": [{"name": f"h{i}", "switch": f"s{i}"} for i in range(racks)],
    }
    fabric = read(document)
    assert Topology.initial(fabric).connected
    assert len(fabric.uplinks) - 2 * len(fabric.circuits) <= max(degrees)
    assert read(document | {"circuits": []}).circuits == ()
