"""The controller on real switches that are made as awkward as hardware. It is told none of their limits."""

import pytest

from controller.checkup import check_equipment
from mirrorplane import Lab, Settings
from netmodel.fabric.model import Port
from tests.controller.test_live_faults import status
from tests.topo.live import LIMIT_S, eventually

pytestmark = pytest.mark.mininet(light=True)

FABRIC = """
optical_switches: [east, {name: west, ingresses: 6, egresses: 4}]
switches:
  - {name: s1, uplinks: 4, sflow: {agent: 198.18.0.1, ifindex_offset: 4000000000}}
  - {name: s2, uplinks: [{ocs: east}, {ocs: east}, {ocs: west}], sflow: {agent: 198.18.0.2}}
  - {name: s3, uplinks: [{ocs: east}, {ocs: east}, {ocs: west}], sflow: {agent: 198.18.0.3}}
circuits: [[s1, s2], [s1, s2], [s1, s3], [s1, s3], [s2, s3]]
hosts:
  - {name: h1, switch: s1, ip: 10.0.0.1, more_nics: [{switch: s2, ip: 10.0.0.11}]}
  - {name: h2, switch: s2, ip: 10.0.0.2}
  - {name: h3, switch: s3, ip: 10.0.0.3, port: 9}
"""


@pytest.fixture(scope="module")
def fabric(tmp_path_factory):
    (path := tmp_path_factory.mktemp("fabric") / "fabric.yaml").write_text(FABRIC)
    return path


@pytest.fixture(scope="module")
def lab(fabric):
    settings = Settings(fabric=str(fabric), planner="static", ocs_password="a password")
    with Lab(settings, profile="hardware", tables="100", switching_s=1.5, sampling=10, polling_s=4) as running:
        running.wait_ready(LIMIT_S)
        yield running


def pings(lab, host, ip):
    return lab.run(host, ["ping", "-c", 1, "-W", 0.3, ip], LIMIT_S).returncode == 0


def test_all_hosts_answer_through_one_table_with_no_groups_and_no_arp_match(lab):
    assert lab.unreachable(timeout_s=LIMIT_S) == []
    ours = [flow for flow in lab.flows("s1") if "cookie=0x4d50" in flow]
    assert ours and all("table=100" in flow and "arp_tpa" not in flow for flow in ours)
    assert "10.0.0.11" in lab.run("h1", ["ip", "address", "show", "eth1"]).text
    assert 100 in [table["table_id"] for table in lab.api("GET", "/stats/tablefeatures/1")["1"]]


def test_doctor_says_what_each_switch_lacks(lab):
    eventually(lambda: all(finding.ok for finding in check_equipment(lab.settings)))
    findings = check_equipment(lab.settings)
    [switches] = [finding.detail for finding in findings if finding.part == "switches"]
    assert switches.startswith("s1 s2 s3: table 100; one table") and "no select groups" in switches
    assert "200 rules" in switches and sum("restconf://" in finding.detail for finding in findings) == 2


def test_a_rewire_waits_for_slow_light_while_one_optical_switch_is_away(lab):
    lab.ocs.stop("west")
    eventually(lambda: "west: no answer" in status(lab)["degraded"].get("ocs", ""))
    west = [circuit.pair for circuit in lab.ocs.circuits() if lab.fabric.uplink[circuit.a].ocs == "west"]
    plan = lab.api("POST", "/api/rewire", {"circuits": [*west, ["s2", "s3"], ["s2", "s3"]]}, LIMIT_S)
    lab.ocs.start("west")
    assert plan["hitless"] and plan["added"] and lab.unreachable(timeout_s=LIMIT_S) == []
    lab.controller.kill()
    lab.controller.start()
    lab.wait_ready(LIMIT_S)
    assert 1.5 <= status(lab)["light_s"] < status(lab)["light_timeout_s"]


def test_an_unlisted_address_is_learned_and_followed_and_a_listed_one_stays(lab):
    for host, port in (("h2", "s2:4"), ("h3", "s3:9")):
        lab.run(host, ["ip", "address", "add", "10.0.0.99/32", "dev", "eth0"])
        asks = ["ping", "-c", 1, "-W", 0.3, "-I", "10.0.0.99", "10.0.0.1"]
        lab.run(host, ["ip", "neighbour", "flush", "all"])
        eventually(lambda host=host, asks=asks: lab.run(host, asks, LIMIT_S).returncode == 0)
        assert status(lab)["learned_hosts"] == {"10.0.0.99": port} and pings(lab, "h1", "10.0.0.99")
        lab.run(host, ["ip", "address", "del", "10.0.0.99/32", "dev", "eth0"])


def test_a_silent_host_that_the_controllers_file_lacks_is_found(fabric, tmp_path):
    (short := tmp_path / "fabric.yaml").write_text(FABRIC.rpartition("  - {name: h3")[0])
    with Lab(Settings(fabric=str(fabric), planner="static"), services=False, controller=None) as lab:
        lab.controller.environment["MIRRORPLANE_FABRIC"] = str(short)
        lab.controller.start()
        lab.wait_ready(LIMIT_S)
        eventually(lambda: pings(lab, "h1", "10.0.0.3"))
        assert status(lab)["learned_hosts"] == {"10.0.0.3": str(Port("s3", 9))}
