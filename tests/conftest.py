import gc
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from hypothesis import settings

gc.set_threshold(50_000)  # The default scans the many objects of torch and of the collected tests again and again.

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# A worker runs a group's tests one after another, so there are at most two testbeds under test. The groups are
# handed out in this order, longest first, and the remaining tests go to whichever worker is free.
GROUPS = ("testbed", "light-testbed", "ray")


def group_of(item):
    marker = item.get_closest_marker("xdist_group")
    return marker.args[0] if marker else None


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if marker := item.get_closest_marker("mininet"):
            item.add_marker(pytest.mark.xdist_group("light-testbed" if marker.kwargs.get("light") else "testbed"))
    yield
    rank = {group: position for position, group in enumerate(GROUPS)}
    items.sort(key=lambda item: rank.get(group_of(item), len(GROUPS)))


def pytest_runtest_setup(item):
    if not item.get_closest_marker("mininet"):
        return
    root = os.geteuid() == 0 or (shutil.which("sudo") and subprocess.run(["sudo", "-n", "true"]).returncode == 0)
    if not (root and shutil.which("mnexec")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs Mininet and root: run ./run test")


@pytest.fixture(autouse=True)
def own_state_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))


@pytest.fixture
def public_data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public traces and captures are not beside this checkout")
    return folder
