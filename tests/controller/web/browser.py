"""Headless Chromium, kept from the requests that it would make of its own accord."""

import os
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

_FLAGS = "gpu quic background-networking component-update sync"
_PATIENCE_MS = 60_000


@contextmanager
def chromium():
    path = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not path:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs Chromium")
    expect.set_options(timeout=_PATIENCE_MS)
    with sync_playwright() as playwright:
        flags = ["--no-first-run", *(f"--disable-{name}" for name in _FLAGS.split())]
        yield playwright.chromium.launch(executable_path=path, args=flags, timeout=_PATIENCE_MS)


def graph(page, expression):
    """Evaluate this with `cy`, the page's Cytoscape."""
    return page.evaluate(f"((cy) => {expression})(document.getElementById('graph')._cyreg.cy)")


def edges(page, selector):
    return sorted(graph(page, f"cy.edges('{selector}').map((edge) => edge.id())"))
