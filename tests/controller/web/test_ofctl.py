"""Ryu's `ofctl_rest` routes against Open vSwitch, under os-ken and under Ryu's own launcher."""

import os

import pytest
import requests

from controller.openflow.entries import COOKIE
from controller.openflow.pipeline import GROUPS
from mirrorplane.lab import Lab
from mirrorplane.lab.lab import OUR_CONTROLLER
from runtime.settings import Settings
from tests.topo.live import CHECKOUT, eventually

pytestmark = pytest.mark.mininet

RYU = (str(CHECKOUT / ".venv-ryu/bin/ryu-manager"), str(CHECKOUT / "controller/app.py"))
BLOCK = "{'dpid': '0x1', 'cookie': 7, 'match': {'dl_type': 0x0800, 'nw_src': '10.0.0.1', 'nw_dst': '10.0.0.3'}}"


@pytest.fixture(scope="module", params=[OUR_CONTROLLER, RYU], ids=["os-ken", "ryu"])
def lab(request):
    if request.param == RYU and not (CHECKOUT / ".venv-ryu/installed").exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs Ryu's environment: run deploy/ryu.sh")
    settings = Settings(fabric="paper", router="ecmp", planner="static", flow_writes=True)
    with Lab(settings, controller=request.param) as running:
        running.wait_ready(healthy=False)
        yield running


def change(lab, command, body, kind="flowentry"):
    """As a script sends it: text, with no Content-Type."""
    with requests.Session() as session:
        session.trust_env = False
        return session.post(f"http://{lab.settings.http}/stats/{kind}/{command}", data=str(body), timeout=60)


def theirs(lab):
    return [flow for flow in lab.api("GET", "/stats/flow/1")["1"] if flow["cookie"] != COOKIE]


def test_statistics_have_ryus_shapes(lab):
    assert lab.api("GET", "/stats/switches") == [1, 2, 3, 4]
    assert lab.api("GET", "/stats/desc/0x2")["2"]["dp_desc"] == "mirrorplane paper"
    assert len(lab.api("GET", "/stats/flow/1")["1"]) == len(lab.flows("s1"))
    [flow] = lab.api("POST", "/stats/flow/1", {"match": {"dl_type": 2048, "nw_dst": "10.0.0.3"}})["1"]
    assert (flow["match"], flow["actions"]) == ({"dl_type": 2048, "nw_dst": "10.0.0.3"}, ["OUTPUT:1"])
    assert lab.api("GET", "/stats/aggregateflow/1")["1"][0]["flow_count"] == len(lab.flows("s1"))
    assert {port["port_no"] for port in lab.api("GET", "/stats/portdesc/1")["1"]} >= {1, 2, 3, 4}
    assert len(lab.api("GET", "/stats/port/1")["1"]) >= 4
    [port] = lab.api("GET", "/stats/port/1/2")["1"]
    assert port["port_no"] == 2 and port["tx_packets"] > 0
    [group] = lab.api("GET", "/stats/groupdesc/1")["1"]
    assert group["type"] == "SELECT" and {b["actions"][0] for b in group["buckets"]} == {"OUTPUT:1", "OUTPUT:2"}
    assert [counted["group_id"] for counted in lab.api("GET", "/stats/group/1")["1"]] == [group["group_id"]]


def test_the_rest_of_ryus_statistics_are_served_or_say_what_to_use(lab):
    def get(path):
        return lab.api("GET", f"/stats/{path}")["1"]

    assert sum(table["active_count"] for table in get("table/1")) == len(lab.flows("s1"))
    assert "SELECT" in get("groupfeatures/1")[0]["types"] and "DROP" in get("meterfeatures/1")[0]["band_types"]
    assert get("queue/1/ALL/ALL") == [] and get("queueconfig/1/2") == [{"port": 2, "queues": []}]
    assert [port["name"] for port in get("portdesc/1/2")] == ["s1-eth2"]
    assert get("role/1")[0]["role"] == "EQUAL"
    for method, path, hint in [("GET", "flowdesc/1", "use /stats/flow/"), ("POST", "role", "/api/pause")]:
        with pytest.raises(requests.HTTPError, match=f"501.*{hint}"):
            lab.api(method, f"/stats/{path}")


def test_the_topology_has_ryus_shapes_and_follows_a_port_that_a_script_takes_down(lab):
    def links(which=""):
        return [(link["src"]["name"], link["dst"]["name"]) for link in lab.api("GET", f"/v1.0/topology/links{which}")]

    eventually(lambda: not lab.unreachable())
    assert len(lab.api("GET", "/v1.0/topology/switches")) == 4 and len(links()) == 8
    [switch] = lab.api("GET", "/v1.0/topology/switches/0000000000000001")
    assert [port["port_no"] for port in switch["ports"]] == ["00000001", "00000002", "00000003", "00000004"]
    host = lab.api("GET", "/v1.0/topology/hosts/0000000000000001")[0]
    assert host == {"mac": "02:00:0a:00:00:01", "ipv4": ["10.0.0.1"], "ipv6": [], "port": switch["ports"][2]}
    assert links("/1") == [("s1-eth1", "s3-eth1"), ("s1-eth2", "s4-eth2")]

    port = {"dpid": 1, "port_no": 4, "mask": 1}
    assert "give mask 1" in change(lab, "modify", port | {"config": 1, "mask": 0}, "portdesc").text
    assert change(lab, "modify", port | {"config": 1}, "portdesc").ok
    eventually(lambda: lab.unreachable([("h1", "h5")], 0.2))
    assert change(lab, "modify", port | {"config": 0}, "portdesc").ok
    eventually(lambda: not lab.unreachable())


def test_a_scripts_group_and_meter_carry_its_flow(lab):
    group = {"dpid": 1, "type": "SELECT", "group_id": "0x7", "buckets": [{"actions": [{"type": "OUTPUT", "port": 4}]}]}
    meter = {"dpid": 1, "meter_id": 3, "flags": "KBPS", "bands": [{"type": "DROP", "rate": 1000}]}
    flow = {"dpid": 1, "match": {"dl_type": 0x0800, "nw_dst": "10.0.0.5"}}
    actions = [{"type": "METER", "meter_id": 3}, {"type": "GROUP", "group_id": 7}]
    assert change(lab, "add", group, "groupentry").ok and change(lab, "add", meter, "meterentry").ok
    assert change(lab, "add", flow | {"actions": actions}).ok
    assert lab.api("GET", "/stats/meterconfig/1/3")["1"][0]["bands"][0]["rate"] == 1000
    assert lab.api("GET", "/stats/groupdesc/1/7")["1"][0]["buckets"][0]["weight"] == 1
    eventually(lambda: not lab.unreachable([("h1", "h5")]) and lab.api("GET", "/stats/group/1/7")["1"][0]["byte_count"])
    assert change(lab, "modify_strict", flow | {"actions": [{"type": "DROP"}]}).ok
    eventually(lambda: lab.unreachable([("h1", "h5")], 0.2))

    assert "OFPGMFC_GROUP_EXISTS" in change(lab, "add", group, "groupentry").text
    assert "are the controller's" in change(lab, "delete", group | {"group_id": GROUPS[0]}, "groupentry").text
    assert "'KBPS'" in change(lab, "add", meter | {"flags": ["MBPS"]}, "meterentry").text
    assert change(lab, "delete_strict", flow).ok
    assert change(lab, "delete", {"dpid": 1, "group_id": 7}, "groupentry").ok
    assert change(lab, "delete", {"dpid": 1, "meter_id": 3}, "meterentry").ok
    assert lab.api("GET", "/stats/meter/1")["1"] == lab.api("GET", "/stats/groupdesc/1/7")["1"] == []


def test_the_dashboards_routes_answer(lab):
    eventually(lambda: lab.api("GET", "/api/network")["measured"])
    assert lab.api("POST", "/api/preview", {"planner": "static"})["stages"] == []
    assert lab.api("GET", "/api/history")


def test_a_users_flow_takes_effect_and_survives_reconciliation_and_a_restart(lab):
    reply = change(lab, "add", BLOCK)
    assert (reply.status_code, reply.text) == (200, "")
    eventually(lambda: lab.unreachable([("h1", "h3")], 0.3))
    lab.controller.restart()
    lab.wait_ready(healthy=False)
    assert [flow["cookie"] for flow in theirs(lab)] == [7]
    assert lab.unreachable([("h1", "h3")], 0.3)

    onwards = BLOCK[:-1] + ", 'actions': [{'type': 'GOTO_TABLE', 'table_id': 1}]}"
    assert change(lab, "modify_strict", onwards).ok
    eventually(lambda: not lab.unreachable([("h1", "h3")]))
    assert change(lab, "modify", BLOCK).ok and theirs(lab)[0]["actions"] == []
    assert change(lab, "delete_strict", BLOCK).ok and not theirs(lab)


def test_a_script_moves_traffic_between_trunks_by_priority(lab):
    def entry(priority, port, deleting=False):
        match = {"in_port": 3, "dl_type": 0x0800, "nw_src": "10.0.0.1", "nw_dst": "10.0.0.3"}
        head, actions = {"dpid": 1, "table_id": 0, "priority": priority}, [{"port": port, "type": "OUTPUT"}]
        if deleting:
            return head | {"match": match | {"out_port": port}, "actions": actions}
        return head | {"match": match, "instructions": [{"type": "APPLY_ACTIONS", "actions": actions}]}

    assert change(lab, "add", entry(10, 2)).ok and change(lab, "add", entry(5, 1)).ok
    assert change(lab, "delete_strict", entry(10, 2, deleting=True)).ok
    assert [flow["actions"] for flow in theirs(lab)] == [["OUTPUT:1"]]
    eventually(lambda: not lab.unreachable([("h1", "h3")]) and theirs(lab)[0]["packet_count"])
    assert change(lab, "delete_strict", entry(5, 1, deleting=True)).ok and not theirs(lab)


def test_the_controllers_rules_come_back_after_clear_and_wide_changes(lab):
    ours = sorted(lab.flows("s1"))
    for wipe in (
        lambda: lab.api("DELETE", "/stats/flowentry/clear/1"),
        lambda: change(lab, "delete", {"dpid": 1}).raise_for_status(),
    ):
        assert change(lab, "add", BLOCK).ok and change(lab, "modify", {"dpid": 1}).ok
        wipe()
        eventually(lambda: sorted(lab.flows("s1")) == ours)
    eventually(lambda: not lab.unreachable())


def test_a_flow_that_takes_all_of_a_circuits_traffic_leaves_it_its_probes(lab):
    entry = {"dpid": 1, "priority": 65535, "match": {"in_port": 1}, "actions": [{"type": "OUTPUT", "port": 3}]}
    assert change(lab, "add", entry).ok

    def probes():
        return lab.api("POST", "/stats/flow/1", {"match": {"in_port": 1, "eth_type": 0x88B5}})["1"][0]["packet_count"]

    before = probes()
    eventually(lambda: probes() > before + 2, 20)
    assert change(lab, "delete_strict", entry).ok


@pytest.mark.parametrize(
    ("command", "body", "status", "reason"),
    [
        ("add", {"dpid": 1, "match": {"nw_dst": "10.0.0.3"}}, 400, "OFPBMC_BAD_PREREQ"),
        ("add", {"dpid": 1, "match": {"nw_dest": "10.0.0.3"}}, 400, "unknown match field"),
        ("add", {"match": {}}, 400, "dpid is missing"),
        ("add", {"dpid": 9}, 404, "no switch"),
        ("insert", {"dpid": 1}, 404, "unknown command"),
    ],
)
def test_a_refusal_by_the_switch_or_by_us_reaches_the_script(lab, command, body, status, reason):
    reply = change(lab, command, body)
    assert reply.status_code == status and reason in reply.json()["error"]
    assert not theirs(lab) and "rules" not in lab.api("GET", "/api/status")["degraded"]
