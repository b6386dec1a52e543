import os
import shutil
import subprocess
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """One testbed at a time, with the other tests beside it."""
    for item in items:
        if item.get_closest_marker("mininet"):
            item.add_marker(pytest.mark.xdist_group("testbed"))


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
