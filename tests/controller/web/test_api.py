"""The JSON API and the metrics, over real HTTP."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from prometheus_client.parser import text_string_to_metric_families

from agents.server import reply
from netmodel.fabric.model import Port
from netmodel.traffic.flows import Flow
from tests.controller.rig import until
from tests.controller.web.site import BACKGROUND, BEST_RING, FIRST_RING, JOB, accepted, refused


def metrics(web):
    families = text_string_to_metric_families(web.request("GET", "/metrics").text)
    return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}


def test_preview_changes_nothing_apply_does_and_undo_goes_back(site):
    web = site()
    web.post("/api/pause")
    web.rig.flows = [*JOB, BACKGROUND]
    until(lambda: any(sample["contended_links"] for sample in web.get("/api/history")))
    plan = web.post("/api/preview", planner="search")
    assert plan["circuits"] == BEST_RING and plan["speed_after"] > 1.5 * plan["speed_before"]
    assert web.get("/api/status")["circuits"] == FIRST_RING

    assert web.post("/api/rewire", circuits=plan["circuits"])["added"] == plan["added"]
    status = web.get("/api/status")
    assert (status["circuits"], status["can_undo"], status["counters"]["rewires"]) == (BEST_RING, True, 1)
    web.post("/api/undo")
    assert web.get("/api/status")["circuits"] == FIRST_RING

    web.post("/api/pause", paused=False)
    journal = web.get("/api/journal")
    assert [entry["kind"] for entry in journal][:4] == ["pause", "rewire", "rewire", "resume"]
    assert web.get("/api/journal", after=journal[1]["id"])[0] == journal[2]
    assert len(web.get("/api/journal", limit=2)) == 2


def test_a_hitless_rewire_leaves_its_phases_to_be_replayed(site):
    web = site("optical:6x3", planner="static")
    circuits = [pair for pair in web.get("/api/status")["circuits"] if pair not in (["s1", "s4"], ["s2", "s5"])]
    plan = web.post("/api/rewire", circuits=[*circuits, ["s1", "s5"], ["s2", "s4"]])
    phases = web.get("/api/network")["phases"]
    assert [phase["phase"] for phase in phases] == ["drain", "switch", "undrain"] * len(plan["stages"]) + ["done"]
    assert sorted({name for phase in phases for name in phase["add"]}) == plan["added"]
    assert [phase["time"] for phase in phases] == sorted(phase["time"] for phase in phases)


def test_load_demand_route_and_metrics_tell_of_the_same_flow(site):
    web = site(planner="static")
    web.rig.flows = [Flow("h1", "h3", 10, "udp")]

    def busy():
        links = web.get("/api/network")["links"]
        return {link["a"] for link in links if link["mbps"] == pytest.approx([10, 0], abs=1)}

    until(lambda: busy() == {"h1:0", "s1:1"})
    network = web.get("/api/network")
    assert network["demand"] == [{"src": "s1", "dst": "s3", "mbps": 10}]
    assert [hop["port"] for hop in web.get("/api/route", src="h1", dst="h3")["hops"]] == ["h1:0", "s1:1", "s3:3"]
    until(lambda: metrics(web)["mirrorplane_link_utilization_ratio", "1", "s1"] == pytest.approx(0.5, abs=0.05))
    assert metrics(web)[("mirrorplane_carried_bytes_per_second",)] == pytest.approx(1.25e6)
    assert metrics(web)[("mirrorplane_flow_changes_total",)] > 0

    web.rig.age_s = 60
    until(lambda: metrics(web)["mirrorplane_degraded", "collector"])
    assert ("mirrorplane_carried_bytes_per_second",) not in metrics(web)
    assert not web.get("/api/network")["measured"] and not busy()
    assert refused(web.request("POST", "/api/preview"))[0] == 409


def test_a_fat_tree_has_tiers_split_routes_and_links_that_fail(site):
    web = site("fattree:4", router="ecmp")
    assert {(s["name"][0], s["tier"]) for s in web.get("/api/fabric")["switches"]} == {("e", 0), ("a", 1), ("c", 2)}
    hops = web.get("/api/route", src="h1", dst="h16")["hops"]
    assert [hop["share"] for hop in hops if hop["port"].startswith("c")] == [0.25] * 4
    rule = {
        "switch": "e1",
        "dst": "h16",
        "prefix": "10.3.1.2/31",
        "src": None,
        "protocol": None,
        "ports": None,
        "slots": {"3": 8, "4": 8},
    }
    assert rule in web.get("/api/rules")
    web.rig.network.cut(Port("e1", 3))
    web.rig.controller.catch_up()
    assert [link["a"] for link in web.get("/api/network")["links"] if not link["up"]] == ["e1:3"]
    assert refused(web.request("POST", "/api/rewire", json={"circuits": []})) == (409, "the fabric has no OCS")


def test_plans_do_not_queue_up_and_the_status_answers_meanwhile(site):
    web = site(planner="static", agent_timeout_s=60)
    asked, answer = threading.Event(), threading.Event()

    def slowly(question):
        if b'"plan"' in question:
            asked.set()
            answer.wait(60)
        return reply(question)

    web.rig.answer = slowly
    with ThreadPoolExecutor() as pool:
        first = pool.submit(web.post, "/api/preview")
        assert asked.wait(60)
        assert refused(web.request("POST", "/api/preview")) == (409, "another preview or rewire is in progress")
        assert web.get("/api/status")["ready"]
        answer.set()
        assert first.result()["stages"] == []


@pytest.mark.parametrize(
    ("request_line", "body", "status", "reason"),
    [
        ("POST /api/rewire", '{"circuits": [["s1", "s9"]]}', 400, "unknown switch 's9'"),
        ("POST /api/rewire", '{"circuits": [["s1", "s2"], ["s3", "s4"]]}', 400, "partitions the fabric"),
        ("POST /api/rewire", '{"circuits": [["s1", "s1"]]}', 400, "s1"),
        ("POST /api/rewire", '{"circuits": [["s1"]]}', 400, "circuits.0"),
        ("POST /api/rewire", '{"circuits": [["\\ud800", "s1"]]}', 400, "ud800"),
        ("POST /api/rewire", '{"circuits": ', 400, "not JSON"),
        ("POST /api/rewire", b"\xff", 400, "body"),
        ("POST /api/rewire", "", 400, "missing"),
        ("POST /api/pause", '{"pause": true}', 400, "unknown key"),
        ("POST /api/preview", '{"planner": "weights.safetensors"}', 400, "unknown planner"),
        ("POST /api/preview", '{"planner": "search", "circuits": []}', 400, "not both"),
        ("POST /api/undo", "", 409, "no rewire to undo"),
        ("GET /api/route?src=h1&dst=s2", "", 400, "unknown host 's2'"),
        ("GET /api/route?src=h1&dst=h1", "", 400, "two different hosts"),
        (f"GET /api/journal?after={2**70}", "", 400, "after"),
        ("GET /api/undo", "", 405, "Method Not Allowed"),
        ("GET /docs", "", 404, "Not Found"),
        ("GET /static/%2e%2e/server.py", "", 404, "Not Found"),
        ("GET /stats/flow/s1", "", 400, "dpid must be a number"),
        ("GET /stats/flow/99", "", 404, "no switch with datapath id 99"),
        ("POST /stats/flowentry/add", '{"dpid": 1}', 403, "MIRRORPLANE_FLOW_WRITES"),
        ("DELETE /stats/flowentry/clear/1", "", 403, "MIRRORPLANE_FLOW_WRITES"),
    ],
)
def test_a_bad_request_is_told_why_and_changes_nothing(idle, request_line, body, status, reason):
    modifications = idle.rig.network.modifications()
    got, error = refused(idle.request(*request_line.split(), data=body))
    assert got == status and reason in error
    assert idle.rig.network.modifications() == modifications and not idle.rig.kinds()


def test_a_body_is_json_whatever_curl_calls_it(idle):
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    assert accepted(idle.request("POST", "/api/pause", data='{"paused": false}', headers=form)) == {"paused": False}


def test_the_description_covers_every_route_with_its_model(idle):
    paths = idle.get("/openapi.json")["paths"]
    assert {"/api/status", "/api/preview", "/metrics", "/stats/flowentry/{command}"} <= paths.keys()
    for path, methods in paths.items():
        for operation in methods.values():
            assert operation["description"]
            assert path.count("{") == sum(p["in"] == "path" for p in operation.get("parameters", ()))
            assert not path.startswith("/api") or "$ref" in str(operation["responses"]["200"])
