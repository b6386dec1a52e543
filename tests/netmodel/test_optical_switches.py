"""Fabrics with several optical switches."""

from collections import Counter

import numpy as np
import pytest

from agents.catalogue import load_planner
from mirrorplane.whatif import fabric_document, plan
from netmodel.errors import InputError
from netmodel.fabric.builtin import optical
from netmodel.fabric.circuits import cross_connects, realise
from netmodel.fabric.topology import Topology
from netmodel.formats.fabric_file import load_fabric
from netmodel.traffic.workloads import draw_demand
from runtime.settings import Settings
from tests.netmodel.test_staging import pairs

FILE = """
optical_switches: [{name: East, ingresses: 8, egresses: 12}, west]
switches:
  - {name: a, uplinks: [{ocs: east, ingress: 5, egress: 20}, {ocs: WEST}]}
  - {name: b, uplinks: 2}
  - {name: c, uplinks: [{ocs: west}]}
hosts: [{name: h1, switch: a}, {name: h2, switch: b}, {name: h3, switch: c}]
circuits: [[a, b], [b, c]]
"""


def loaded(tmp_path, text):
    (path := tmp_path / "fabric.yaml").write_text(text)
    return load_fabric(path)


@pytest.mark.parametrize("tors", [2, 3, 5, 8, 12, 31])
@pytest.mark.parametrize(("uplinks", "planes"), [(2, 2), (3, 3), (4, 2), (4, 4), (6, 2)])
def test_uplinks_are_dealt_out_evenly_and_the_first_circuits_connect(tors, uplinks, planes):
    fabric = load_fabric(f"optical:{tors}x{uplinks}/{planes}@10")
    dealt = Counter((uplink["switch"], uplink["ocs"]) for uplink in fabric_document(fabric)["uplinks"])
    assert len(dealt) == tors * planes and set(dealt.values()) == {uplinks // planes}
    assert Topology.initial(fabric).connected and (tors % 2 or len(fabric.circuits) == tors * uplinks // 2)


@pytest.mark.parametrize("name", ["optical:8x3/2", "optical:8x4/0", "optical:8x4/8"])
def test_uplinks_that_cannot_be_dealt_out_are_refused(name):
    with pytest.raises(InputError, match="cannot be dealt out evenly"):
        load_fabric(name)


@pytest.mark.parametrize("seed", range(10))
def test_with_two_uplinks_on_each_switch_any_circuits_fit(seed):
    topology, ends = Topology.initial(optical(7, 4, planes=2)), np.random.default_rng(seed).permutation(28) // 4
    wanted = sorted(tuple(sorted((f"s{a + 1}", f"s{b + 1}"))) for a, b in ends.reshape(-1, 2) if a != b)
    circuits = realise(topology, wanted)
    assert sorted(circuit.pair for circuit in circuits) == wanted
    assert sum(len(cross_connects(topology.fabric, circuits, ocs)) for ocs in topology.fabric.ocs) == 2 * len(wanted)


def test_circuits_that_no_switch_can_hold_are_refused():
    with pytest.raises(InputError, match="no optical switch has a free port at both ends"):
        realise(Topology.initial(optical(3, 2, planes=2)), pairs("12 23 31"))


@pytest.mark.parametrize("planner", ["matching", "search", "radrl"])
@pytest.mark.parametrize("name", ["optical:7x3/3", "optical:8x4/2"])
def test_planners_keep_to_what_the_switches_can_hold(name, planner):
    topology = Topology.initial(load_fabric(name))
    demand = np.roll(np.eye(len(topology.fabric.switches)), 2, axis=1) * 20
    found = plan(topology, load_planner(planner), demand)
    assert found.mlu_after < found.mlu_before and found.staging.hitless
    assert cross_connects(topology.fabric, found.circuits)


def test_two_switches_plan_as_well_as_one():
    one, two = (Topology.initial(load_fabric(name)) for name in ("optical:12x4", "optical:12x4/2"))
    demand = draw_demand(one.fabric, "rings", np.random.default_rng(0))
    mlus = [plan(topology, load_planner("matching"), demand).mlu_after for topology in (one, two)]
    assert mlus[1] == pytest.approx(mlus[0], rel=0.05)


def test_a_file_names_its_switches_which_need_not_be_square(tmp_path):
    fabric = loaded(tmp_path, FILE)
    assert [tuple(vars(ocs).values()) for ocs in fabric.ocs.values()] == [("East", 8, 12), ("west", 3, 3)]
    assert [cross_connects(fabric, fabric.circuits, ocs) for ocs in fabric.ocs] == [{5: 10, 2: 20}, {2: 6, 3: 5}]
    found = plan(Topology.initial(fabric), load_planner("search"), np.array([[0, 0, 20], [0, 0, 0], [0, 0, 0]]))
    assert Topology(fabric, found.circuits).connected


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("ocs: WEST", "ocs: north", "unknown optical switch 'north'"),
        ("egress: 20", "egress: 21", "egress 21 is outside the OCS's 9..20"),
        ("{ocs: WEST}", "{ocs: west, ingress: 1}", "needs its OCS's `ingresses`"),
        ("[b, c]]", "{a: b, a_port: 1, b: c}]", "c has no free uplink on East"),
        (", west]", ", east]", "OCS name east is used twice"),
    ],
)
def test_a_fault_in_the_file_is_named(tmp_path, old, new, cause):
    with pytest.raises(InputError, match="line") as refusal:
        loaded(tmp_path, FILE.replace(old, new))
    assert cause in str(refusal.value)


@pytest.mark.parametrize(
    "given",
    [{"WEST": "restconf://b:8008", "east": "a:5025"}, ["a:5025", "RESTCONF://b:8008/"], "a:5025 restconf://b:8008"],
)
def test_each_switch_has_its_own_address_and_driver(given):
    addresses = Settings(ocs=Settings(ocs=given).ocs).ocs_addresses(["East", "west"])
    assert [(name, at.driver, str(at.address)) for name, at in addresses.items()] == [
        ("East", "scpi", "a:5025"),
        ("west", "restconf", "b:8008"),
    ]


def test_only_loopback_addresses_are_made_up():
    assert [at.address.port for at in Settings().ocs_addresses(["a", "b"]).values()] == [5025, 5026]
    for given in ("lab:5025", "a=1,c=2", "a=1,2", "1,2,3"):
        with pytest.raises(InputError, match="one address for each of a, b"):
            Settings(ocs=given).ocs_addresses(["a", "b"])
