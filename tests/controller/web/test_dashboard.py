"""The dashboard in a real browser."""

import shutil
from itertools import combinations
from math import dist
from pathlib import Path

import pytest
from playwright.sync_api import expect

from netmodel.fabric.model import Port
from tests.controller.rig import until
from tests.controller.web.browser import chromium, edges, graph
from tests.controller.web.site import BACKGROUND, BEST_RING, FIRST_RING, JOB

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture
def visit(browser, site):
    """Opens a site. The test fails on any script error, breach of the page's policy or request to elsewhere."""
    page, faults = browser.new_page(viewport={"width": 1440, "height": 900}), []
    page.set_default_timeout(60_000)
    page.on("pageerror", lambda error: faults.append(error.stack))
    page.on("console", lambda line: "Failed to load" in line.text or faults.append(line.text))

    def open_page(web):
        page.on("request", lambda request: request.url.startswith(web.url) or faults.append(request.url))
        page.goto(web.url)
        expect(page.locator("#pause")).to_be_enabled()
        return page

    yield open_page
    page.close()
    assert not faults


def test_announced_jobs_are_listed_with_their_names_as_text(site, visit):
    web = site()
    page = visit(web)
    expect(page.locator("#jobs")).to_be_hidden()
    web.post("/api/jobs", name=MARKUP, hosts=["h1", "h3"], groups=[{"kind": "ring", "ranks": [0, 1], "megabytes": 2}])
    expect(page.locator("#job-rows tr > *")).to_contain_text([MARKUP, "waiting", "0.855 s"], timeout=60_000)


def test_a_user_sees_contention_previews_its_cure_applies_it_undoes_it_and_lets_automation_do_it(site, visit):
    web = site()
    page = visit(web)
    expect(page.locator("#state")).to_have_text("Healthy")
    page.click("#pause")
    expect(page.locator("#pause")).to_have_text("Resume automation")
    web.rig.flows = [*JOB, BACKGROUND]
    expect(page.locator("#state")).to_contain_text("Contention on")
    assert edges(page, ".contended")

    page.select_option("#planner", "search")
    page.click("#preview")
    expect(page.locator("#plan .changes .good")).to_have_text(["+ s1\u2013s2", "+ s3\u2013s4"])
    assert len(edges(page, ".add")) == len(edges(page, ".remove")) == 2
    assert web.get("/api/status")["circuits"] == FIRST_RING
    page.click("#apply")
    expect(page.locator("#notice")).to_contain_text("Done")
    assert web.get("/api/status")["circuits"] == BEST_RING
    page.click("#undo")
    until(lambda: web.get("/api/status")["circuits"] == FIRST_RING)

    page.click("#pause")
    rewire = page.locator("#timeline [data-kind=rewire]").first
    expect(rewire).to_contain_text("Measured")
    for words in ("Predicted", "outlasts rerouting", "Mbit/s a flow"):
        assert words in rewire.text_content()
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
    page.click("#replay")
    until(lambda: len(page.evaluate("seen")) > 3 * len(plan["stages"]))


def test_faults_are_shown_and_users_text_stays_text(site, visit, tmp_path):
    web = site(shutil.copy(Path(__file__).parents[3] / "examples/hybrid.yaml", tmp_path / f"{MARKUP}.yaml"))
    page = visit(web)
    web.rig.journal.record("hold", MARKUP)
    web.rig.controller.status.report("journal", MARKUP)
    web.rig.network.cut(Port("spine", 1))
    for place in ("#facts", "#timeline", "#faults"):
        expect(page.locator(place)).to_contain_text(MARKUP)
    expect(page.locator("#state")).to_have_text("Degraded")
    assert page.locator("img").count() == 1
    until(lambda: len(edges(page, ".down")) == 1)

    page.route("**/api/**", lambda route: route.abort())
    expect(page.locator("#state")).to_contain_text("No answer")
    page.unroute("**/api/**")
    expect(page.locator("#state")).to_have_text("Degraded")


def test_a_fat_tree_of_arity_8_fits_with_every_switch_named_and_none_overlapping(site, visit):
    page = visit(site("fattree:8", interval_s=0.5))
    nodes = graph(page, "cy.nodes().map((node) => ({ ...node.data(), ...node.position() }))")
    width, height = graph(page, "[cy.width(), cy.height()]")
    assert len(nodes) == 80 + 128 and len(edges(page, "edge")) == 2 * 384
    assert all(0 < node["x"] < width and 0 < node["y"] < height for node in nodes)
    assert all(node["label"] and node["font"] >= 10 for node in nodes if not node["id"].startswith("h"))
    for a, b in combinations(nodes, 2):
        assert dist((a["x"], a["y"]), (b["x"], b["y"])) >= (a["size"] + b["size"]) / 2
    expect(page.locator("#planning")).to_be_hidden()
