"""The dashboard in a real browser."""

import re
import shutil
from itertools import combinations
from math import dist
from pathlib import Path

from playwright.sync_api import expect

from netmodel.fabric.model import Port
from netmodel.traffic.flows import Flow
from tests.controller.rig import until
from tests.controller.web.browser import edges, graph
from tests.controller.web.site import BACKGROUND, BEST_RING, FIRST_RING, JOB

MARKUP = "<img src=x onerror=alert(1)>"
NODES = "cy.nodes().map((node) => ({ ...node.data(), ...node.position() }))"


def test_announced_and_watched_jobs_are_listed_with_their_steps_and_their_names_as_text(site, visit):
    web = site()
    page = visit(web)
    expect(page.locator("#jobs")).to_be_hidden()
    web.post("/api/jobs", name=MARKUP, hosts=["h1", "h3"], groups=[{"kind": "ring", "ranks": [0, 1], "megabytes": 2}])
    expect(page.locator("#job-rows tr > *")).to_contain_text([MARKUP, "waiting", "0.855 s", "not yet"])
    assert page.evaluate("(({ scrollWidth, clientWidth }) => scrollWidth <= clientWidth)(jobs.lastElementChild)")
    page.fill("#find", "onerror")
    expect(page.locator("#link-rows .cut").first).to_have_text(f"{MARKUP} (expected)")
    web.rig.flows = [Flow("h1", "h3", 20), Flow("h3", "h1", 20), Flow("h2", "h4", 20), Flow("h4", "h2", 20)]
    announced, watched = (page.locator("#job-rows tr").nth(row).locator("> *") for row in (0, 1))
    expect(watched).to_contain_text(["job of h2", "watched", "\u2013", "no steps"])
    expect(announced).to_contain_text([MARKUP, "running", "0.855 s", re.compile(r"^0\.8\d* s")])
    watched.first.tap()
    assert {edge.split(":")[0] for edge in edges(page, ".route")} == {"h2", "s2", "s4", "h4"}


def test_a_user_sees_contention_previews_its_cure_applies_it_undoes_it_and_lets_automation_do_it(site, visit):
    web = site()
    page = visit(web)
    expect(page.locator("#state")).to_have_text("Healthy")
    page.click("#pause")
    expect(page.locator("#pause")).to_have_text("Resume automation")
    web.rig.flows = [*JOB, BACKGROUND]
    expect(page.locator("#state")).to_contain_text("Contention on")
    expect(page.locator("#answer")).to_contain_text("It is left alone: automation is paused.")
    assert edges(page, ".contended")

    page.select_option("#planner", "search")
    page.click("#preview")
    expect(page.locator("#plan .changes .good")).to_have_text(["+ s1\u2013s2", "+ s3\u2013s4"])
    assert len(edges(page, ".add")) == len(edges(page, ".remove")) == 2
    assert web.get("/api/status")["circuits"] == FIRST_RING
    page.click("#apply")
    expect(page.locator("#notice")).to_contain_text("Rewired: replaced s1\u2013s3 and s2\u2013s4 with s1\u2013s2 and")
    assert web.get("/api/status")["circuits"] == BEST_RING
    page.click("#undo")
    until(lambda: web.get("/api/status")["circuits"] == FIRST_RING)

    page.click("#pause")
    rewire = page.locator("#timeline [data-kind=rewire]").first
    expect(rewire.locator("h4")).to_contain_text("Rewirehelped")
    cause, change, predicted, measured = rewire.locator(".line").all_text_contents()
    assert re.fullmatch(r"Cause.*Contention on s\d→s\d.* slowed .*job of h1.*", cause) and "+ s1\u2013s2" in change
    assert "→ 100%" in predicted and "Mbit/s a flow" in measured
    assert not re.search(r"s\d:\d", rewire.inner_text())
    expect(page.locator("#answer")).to_contain_text("helped")
    expect(page.locator("#state")).to_have_text("Healthy")

    box = page.locator("#matrix").bounding_box()
    page.mouse.click(box["x"] + 0.45 * box["width"], box["y"] + 0.2 * box["height"])
    expect(page.locator("#cell")).to_contain_text("s1 → s2: 18")
    expect(page.locator("#route")).to_contain_text("h5 → s1 → s2 → h6")
    until(lambda: len(edges(page, ".route")) == 3)
    until(lambda: edges(page, '[label ^= "9"], [label = "100%"]'))


def test_the_phases_of_a_rewire_are_each_shown_for_long_enough_to_see(site, visit):
    web = site(Path(__file__).parents[3] / "examples/hybrid.yaml", planner="static")
    page = visit(web)
    note = "seen.length && seen.at(-1) === name || seen.push(name)"
    page.evaluate("window.seen = []")
    graph(
        page,
        "void cy.on('class add', 'edge', ({ target }) => ['drain', 'switch', 'undrain'].forEach("
        f"(name) => target.hasClass(name) && ({note})))",
    )
    plan = web.post("/api/rewire", circuits=[["s1", "s2"], ["s3", "s4"], ["s1", "s3"], ["s2", "s4"]])
    expect(page.locator("#stage-number")).to_contain_text(f"Last rewire, {len(plan['stages'])} stage")
    assert page.evaluate("seen") == ["drain", "switch", "undrain"] * len(plan["stages"])
    expect(page.locator("[data-phase=switch]")).to_contain_text(" ms")
    replaying = "replay.click(), [state, document.getElementById('stage-number')].map((part) => part.textContent)"
    assert page.evaluate(replaying) == ["Healthy", f"Slow replay, stage 1 of {len(plan['stages'])}"]
    until(lambda: len(page.evaluate("seen")) > 3 * len(plan["stages"]))


def test_faults_are_shown_and_users_text_stays_text(site, visit, tmp_path):
    web = site(shutil.copy(Path(__file__).parents[3] / "examples/hybrid.yaml", tmp_path / f"{MARKUP}.yaml"))
    page = visit(web)
    web.rig.journal.record("hold", MARKUP)
    web.rig.controller.status.report("journal", MARKUP)
    web.rig.network.cut(Port("spine", 1))
    for place in ("#facts", "#timeline", "#faults"):
        expect(page.locator(place)).to_contain_text(MARKUP)
    expect(page.locator("#state")).to_have_text("1 link down")
    assert page.locator("img").count() == 1
    until(lambda: len(edges(page, ".down")) == 1)


def assert_apart(nodes):
    for a, b in combinations(nodes, 2):
        assert dist((a["x"], a["y"]), (b["x"], b["y"])) >= (a["size"] + b["size"]) / 2


def test_a_fat_tree_of_arity_8_fits_with_every_switch_named_and_none_overlapping(site, visit):
    page = visit(site("fattree:8", interval_s=0.5))
    nodes = graph(page, NODES)
    width, height = graph(page, "[cy.width(), cy.height()]")
    assert len(nodes) == 80 + 128 and len(edges(page, "edge")) == 2 * 384
    assert all(0 < node["x"] < width and 0 < node["y"] < height for node in nodes)
    assert all(node["label"] and node["font"] >= 10 for node in nodes if not node["id"].startswith("h"))
    assert_apart(nodes)
    expect(page.locator("#planning")).to_be_hidden()


def press(page, selector):
    page.focus(selector)
    page.keyboard.press("Enter")


def test_links_are_ranked_and_keyboard_or_touch_leads_to_their_rates_flows_and_jobs(site, visit):
    web = site("optical:8x3", planner="static", reroute=False)
    web.rig.flows = [
        Flow("h1", "h2", 20),
        Flow("h2", "h3", 5),
        Flow("h9", "h10", 12, "udp"),
        Flow("h5", "h6", 6, "udp"),
    ]
    page = visit(web)
    rows, flows = page.locator("#link-rows tr"), page.locator("#flow-rows tr > *")
    expect(rows.first).to_contain_text(re.compile(r"s1→s2\d+% contended\d+\.\dh9→h10 UDP \+1"))
    expect(flows).to_have_text(
        ["h9→h10 UDP", "none", "12.0", "12.0", "h1→h2 TCP", "job of h1", "8.0", re.compile(r"\d")]
    )
    expect(page.locator("#answer")).to_contain_text("Too much traffic for s1→s2, from h9→h10 UDP and job of h1.")
    loads = [int(re.match(r"\d+", text)[0]) for text in page.locator("#link-rows .load").all_text_contents()]
    assert loads[1:] == sorted(loads[1:], reverse=True)

    rows.filter(has_text="s5→s6").tap()
    expect(flows.first).to_have_text("h5→h6 UDP")
    page.fill("#find", "s2>s3")
    for key in ("Tab", "Tab", "Enter", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#link-details")).to_contain_text("of 20 Mbit/s. The other way: 0.0 of 20")
    expect(page.locator("#route")).to_have_text("h2 → s2 → s3 → h3")
    page.fill("#find", "")
    press(page, "#all-links")
    expect(rows).to_have_count(2 * (12 + 16))

    link = rows.filter(has_text="s5→s6").locator("button")
    link.focus()
    web.rig.flows = [Flow("h5", "h6", 18, "udp")]
    expect(rows.first).to_contain_text("s5→s6")
    expect(link).to_be_focused()
    press(page, "#as-table")
    expect(page.locator("#demand-rows tr")).to_have_text(["s5→s618.0"])
    page.press("#chart", "ArrowLeft")
    expect(page.locator("#moment")).to_contain_text(":")


def test_a_rewire_by_hand_is_judged_undo_turns_into_redo_and_focus_is_kept(site, visit):
    web = site(planner="static")
    web.rig.flows = [*JOB, BACKGROUND]
    page = visit(web)
    web.rig.settle()
    page.select_option("#planner", "search")
    press(page, "#preview")
    expect(page.locator("#apply")).to_be_enabled()
    press(page, "#apply")
    entry = page.locator("#timeline [data-kind=rewire]").first
    expect(entry.locator("h4")).to_contain_text("Rewire by handhelped")
    expect(entry).to_contain_text("Mbit/s a flow")
    expect(page.locator("#preview")).to_be_focused()

    page.keyboard.press("Tab")
    first, best = "s1\u2013s3 and s2\u2013s4", "s1\u2013s2 and s3\u2013s4"
    for action, did, old, new in (("Undo", "Undid", best, first), ("Redo", "Redid", first, best)):
        expect(page.locator("#offer")).to_have_text(f"{action} replaces {old} with {new}.")
        expect(page.locator(":focus")).to_have_text(action)
        page.keyboard.press("Enter")
        expect(page.locator("#notice")).to_contain_text(re.compile(f"{did} .*: replaced {old} with {new}"))
        expect(entry.locator("h4")).to_contain_text(action)
    assert web.get("/api/status")["circuits"] == BEST_RING


def test_nothing_old_looks_current_when_the_collector_the_switches_or_the_controller_stop(site, visit):
    web = site(planner="static")
    web.post("/api/rewire", circuits=BEST_RING)
    web.post("/api/jobs", name="a", hosts=["h1", "h2"], groups=[{"kind": "ring", "ranks": [0, 1], "megabytes": 2}])
    web.rig.flows = [Flow("h1", "h2", 20), Flow("h2", "h1", 20)]
    page = visit(web)
    expect(page.locator("#answer")).to_contain_text("The busiest link is")
    expect(page.locator("#timeline [data-kind=rewire]")).to_contain_text("Measuredthere was no traffic")

    page.route("**/api/**", lambda route: route.abort())
    expect(page.locator("#state")).to_have_text("No answer")
    for panel in ("fabric", "links", "link", "jobs", "decisions", "health", "traffic", "demand"):
        assert "last seen" in page.inner_text(f"#{panel} h2")
    assert not page.locator("#parts .good").count()
    assert all(page.is_disabled(button) for button in ("#pause", "#preview", "#undo"))
    web.rig.age_s = 60
    page.unroute("**/api/**")

    expect(page.locator("#answer")).to_contain_text("Traffic is not measured, and was last seen at")
    for place in ("#link-rows", "#link-details", "#job-rows", "#carried", "#demand h2"):
        expect(page.locator(place)).to_contain_text("not measured")
        assert "0.0" not in page.inner_text(place)
    assert edges(page, ".unmeasured") == edges(page, "edge")
    expect(page.locator("#undo")).to_be_enabled()
    assert page.is_disabled("#preview")

    for name in web.rig.fabric.index:
        web.rig.network.disconnect(name)
    expect(page.locator("#state")).to_have_text("No switches")
    expect(page.locator("#parts .faint")).to_contain_text(["links", "rules", "circuits"])
    expect(page.locator("#undo")).to_be_disabled()

    web.rig.age_s, runs = 0, page.locator("#timeline .run h3")
    web.rig.network.connect(web.rig.controller, None)
    expect(runs).to_contain_text(["This run", "Earlier run"])
    web.post("/api/pause")
    until(lambda: "pause" in web.rig.kinds())
    web.rig.kill()
    web.rig.start()
    expect(runs).to_contain_text(["This run", "Earlier run", "Earlier run"])
    expect(page.locator(".earlier:is([data-kind=rewire], [data-kind=pause])")).to_have_count(2)
    assert "Rewire" not in page.inner_text("#answer")


def test_every_node_and_circuit_is_drawn_in_small_windows(site, visit):
    web = site("optical:32x4", planner="static", interval_s=0.5)
    page = visit(web)
    for width, height, scheme in ((390, 720, "light"), (1366, 650, "dark")):
        page.set_viewport_size({"width": width, "height": height})
        page.emulate_media(color_scheme=scheme)
        page.evaluate(
            "new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(() => setTimeout(done))))"
        )
        stage = page.locator("#graph").bounding_box()
        assert stage["y"] + stage["height"] <= height and page.evaluate("document.body.scrollWidth") <= width
        drawn = graph(page, "cy.elements().renderedBoundingBox()")
        assert 0 <= drawn["x1"] < drawn["x2"] <= stage["width"] and 0 <= drawn["y1"] < drawn["y2"] <= stage["height"]
        assert graph(page, "cy.nodes('.switch').every((node) => node.data('label'))")
        assert_apart(graph(page, NODES))
        # Cytoscape leaves out a line for which it finds no ends.
        lines = graph(page, "cy.edges().map((edge) => [edge.sourceEndpoint(), edge.targetEndpoint()])")
        assert len(lines) == 2 * (len(web.rig.fabric.hosts) + len(web.rig.fabric.circuits))
        assert min(dist((a["x"], a["y"]), (b["x"], b["y"])) for a, b in lines) > 3
    assert page.evaluate("document.documentElement.scrollHeight") == height
