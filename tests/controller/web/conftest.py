from contextlib import ExitStack

import pytest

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
