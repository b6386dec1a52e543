"""Ryu's `ofctl_rest` routes against Open vSwitch, under os-ken and under Ryu's own launcher."""

import os

import pytest
import requests

from controller.openflow.entries import COOKIE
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


def change(lab, command, body):
    """As a script sends it: text, with no Content-Type."""
    with requests.Session() as session:
        session.trust_env = False
        return session.post(f"http://{lab.settings.http}/stats/flowentry/{command}", data=str(body), timeout=60)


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
