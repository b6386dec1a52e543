"""The dashboard says only what is so, and can be worked by keyboard and on a phone."""

import re
import time

from playwright.sync_api import expect

from netmodel.fabric.model import Port
from netmodel.traffic.flows import Flow
from tests.controller.rig import until
from tests.controller.web.browser import edges
from tests.controller.web.site import BACKGROUND, BEST_RING, FIRST_RING, JOB

HOSTS = ["h1", "h2", "h3", "h4"]
RING = {"kind": "ring", "ranks": [0, 1, 2, 3], "megabytes": 2}


def test_tab_leads_through_the_whole_page_and_a_double_click_undoes_once(site, visit):
    web = site(planner="static")
    web.post("/api/rewire", circuits=BEST_RING)
    page = visit(web)
    visited = []
    while "as-table" not in visited:
        page.keyboard.press("Tab")
        visited.append(page.evaluate("document.activeElement.id"))
        assert len(visited) < 60, visited
    assert {"pause", "src", "find", "undo", "chart"} <= set(visited)

    page.click("#undo")
    expect(page.locator("#undo")).to_have_text("Redo")
    page.dispatch_event("#undo", "click", {"detail": 2})
    expect(page.locator("#notice")).to_contain_text("Undid")
    assert web.get("/api/status")["circuits"] == FIRST_RING


def test_expected_load_is_told_from_measured_load_and_a_job_shows_its_rings_and_slowdown(site, visit, monkeypatch):
    web = site(planner="static")
    web.rig.flows = [BACKGROUND]
    web.post("/api/jobs", name="a", hosts=HOSTS, groups=[RING | {"flexible": True}])
    page = visit(web)
    expect(page.locator("#answer")).to_contain_text("will be too full once there is traffic from a.")
    expect(page.locator("#state")).to_have_text("Healthy")
    assert not edges(page, ".contended")

    monkeypatch.setattr("netmodel.control.automation.jobs.IDLE_S", 0.0)
    until(lambda: web.rig.state.rerouting.jobs.known["a"].state == "idle")
    expect(page.locator("#timeline")).to_contain_text("job a sends nothing")
    page.click("#job-rows button")
    step, slowdown = re.compile(r"^[\d.]+ s$"), re.compile("not yetslowdown \u00d7\\d")
    ring = re.compile(r"\d+% on the ring h\d → h\d → h\d → h\d")
    expect(page.locator("#job-rows tr > *")).to_contain_text(["waiting", step, slowdown, ring])
    assert set(HOSTS) <= {edge.split(":")[0] for edge in edges(page, ".route")}


def test_on_a_fat_tree_an_overflowing_host_a_split_route_and_a_failed_link_are_shown(site, visit):
    web = site("fattree:4", router="ksp")
    page = visit(web)
    assert not re.search("(?i)planner|rewire|circuit|ocs", page.inner_text("body"))

    web.rig.sent = {Flow(host, "h16", 15, "udp").pair: 15 for host in ("h1", "h5")}
    expect(page.locator("#answer")).to_contain_text(
        re.compile("Too much traffic for e8→h16.*no route or rewire can help")
    )
    assert len(edges(page, ".contended")) == 1

    web.rig.sent = {}
    web.post("/api/jobs", name="a", hosts=["h1", "h15", "h2", "h16"], connections=40, groups=[RING])
    paths = until(lambda: (found := web.get("/api/route", src="h15", dst="h1")["paths"])[1:] and found)
    assert sum(path["share"] for path in paths) == 1
    page.select_option("#src", "h15")
    page.select_option("#dst", "h1")
    expect(page.locator("#route")).to_contain_text(re.compile(r"(\d+% h15 → e8 → a\d → c\d → a\d → e1 → h1\s*){2,}"))

    web.rig.network.cut(Port("e1", 3))
    expect(page.locator("#answer")).to_contain_text("The link e1\u2013a1 has failed.")
    expect(page.locator("#timeline")).to_contain_text("the link e1-a1 has failed")


def test_no_flow_gets_more_than_its_link_and_contention_ends_with_the_testbed(site, visit):
    web = site()
    web.post("/api/pause")
    web.rig.flows, web.rig.slowdown = [*JOB, BACKGROUND], 1.2
    page = visit(web)
    expect(page.locator("#state")).to_contain_text("Contention on")
    gets = page.locator("#flow-rows td:nth-child(3)").all_text_contents()
    assert 0 < sum(map(float, gets)) <= 20.1

    for name in web.rig.fabric.index:
        web.rig.network.disconnect(name)
    expect(page.locator("#state")).to_have_text("No switches")
    expect(page.locator("#link-rows")).not_to_contain_text("contended")
    assert web.get("/api/status")["contention"] == []


def test_on_a_phone_no_button_moves_and_a_reset_gives_its_reason_and_hides_no_verdict(site, visit):
    web = site()
    page = visit(web)
    page.set_viewport_size({"width": 360, "height": 740})

    def places():
        return [page.locator(button).bounding_box() for button in ("#pause", "#zoom", "#preview", "#undo")]

    before = places()
    web.rig.flows = [*JOB, BACKGROUND]
    expect(page.locator("#answer")).to_contain_text("helped")
    assert places() == before

    web.rig.flows = []
    until(lambda: not web.get("/api/network")["flows"])
    web.post("/api/rewire", circuits=FIRST_RING, reason="the show begins a new round")
    expect(page.locator("#answer")).to_contain_text(
        re.compile("Rewire on request at .*: not judged. Rewire at .*: helped")
    )
    expect(page.locator("#timeline .entry").first).to_contain_text("since the show begins a new round")
    assert places() == before


def test_the_chart_keeps_its_times_once_it_is_full(site, visit):
    page = visit(site())
    now = time.time()
    samples = [{"time": now + i, "tcp_mbps": 1, "udp_mbps": 0, "contended_links": 0} for i in range(400)]
    page.evaluate(
        """{ const { fillText } = CanvasRenderingContext2D.prototype;
        CanvasRenderingContext2D.prototype.fillText = function (text, ...rest) {
          (window.written ??= []).push(String(text));
          fillText.call(this, text, ...rest);
        }; 0 }"""
    )
    for width in (1280, 360):
        page.set_viewport_size({"width": width, "height": 900})
        page.route("**/api/history*", lambda route: route.fulfill(json=samples))
        expect(page.locator("#tcp")).to_have_text("1.0")
        page.evaluate("window.written = []")
        until(lambda: page.evaluate("written.includes('0')"))
        assert len({text for text in page.evaluate("written") if re.search(r"\d\d:\d\d", text)}) >= 2
