"""`mirrorplane status`"""

import json
import re
import socket

import pytest
from typer.testing import CliRunner

from collector.server import Collector
from mirrorplane.cli import build
from netmodel.errors import InputError
from netmodel.fabric.model import Port
from runtime.settings import Address
from tests.controller.rig import until
from tests.controller.web.site import BACKGROUND, BEST_RING, JOB, served


def status(*arguments, **variables):
    return CliRunner().invoke(build(), ["status", *arguments], env=variables, catch_exceptions=False)


def test_it_shows_a_controller_and_its_exit_status_tells_whether_all_is_well(tmp_path):
    with served(tmp_path) as web:
        web.post("/api/rewire", circuits=BEST_RING)
        until(lambda: web.get("/api/status")["healthy"])
        shown = status("--http", f"{web.url}/")
        assert shown.exit_code == 0
        assert "healthy" in shown.stdout and "s1-s2 s1-s4 s2-s3 s3-s4" in shown.stdout and "rewire: " in shown.stdout

        web.rig.age_s = 60
        until(web.rig.controller.degraded)
        shown = status("--json", MIRRORPLANE_HTTP=str(web.address))
        document = json.loads(shown.stdout)
        assert shown.exit_code == 1 and list(document["degraded"]) == ["collector"]
        assert [entry["kind"] for entry in document["decisions"]] == ["rewire"]
        assert not document["measured"] and "earlier run" not in status("--http", web.url).stdout
        assert "Contention  not measured since" in status("--http", web.url).stdout

        web.rig.kill()
        web.rig.launch(switches=[])
        shown = status("--http", web.url).stdout
        assert "(earlier run) rewire: " in shown and "Unknown     links, rules" in shown
        listed = CliRunner().invoke(build(), ["journal", str(tmp_path / "journal.sqlite")]).stdout
        assert listed.startswith("Run begun ")


def test_it_names_links_by_their_switches(tmp_path):
    with served(tmp_path, planner="static") as web:
        web.rig.flows = [*JOB, BACKGROUND]
        until(lambda: re.search(r"Contention  s\d>s\d", status("--http", web.url).stdout))
        web.rig.network.cut(Port("s2", 2))
        until(lambda: "Failed      s2-s4" in status("--http", web.url).stdout)


def test_no_controller_or_another_server_is_a_clear_error():
    with socket.socket() as unserved, pytest.raises(InputError, match="no controller answers"):
        unserved.bind(("127.0.0.1", 0))
        status("--http", str(unserved.getsockname()[1]))
    free = Address("127.0.0.1", 0)
    with Collector(free, free) as other, pytest.raises(InputError, match="not a controller's status"):
        status("--http", str(other.http))
