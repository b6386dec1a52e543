from contextlib import ExitStack

import pytest
from playwright.sync_api import expect

from tests.controller.web.browser import chromium
from tests.controller.web.site import served


@pytest.fixture
def site(tmp_path):
    """Makes a site, and closes it after the test."""
    with ExitStack() as stack:
        yield lambda *fabric, **settings: stack.enter_context(served(tmp_path, *fabric, **settings))


@pytest.fixture(scope="module")
def idle(tmp_path_factory):
    """One site for all tests that change nothing."""
    with served(tmp_path_factory.mktemp("idle"), planner="static") as shared:
        yield shared


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture
def visit(browser, site):
    """Opens a site. The test fails on any script error, breach of the page's policy or request to elsewhere."""
    page, faults = browser.new_page(viewport={"width": 1440, "height": 900}, has_touch=True), []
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
