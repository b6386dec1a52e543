"""Jobs through the HTTP API and the command line."""

import json

import pytest
from typer.testing import CliRunner

from mirrorplane.cli import build
from netmodel.errors import InputError
from tests.controller.web.site import BEST_RING, FIRST_RING, accepted, refused

GROUP = {"kind": "pipeline", "ranks": [0, 1, 2, 3], "megabytes": 1}
JOB = {"name": "a/b ?%é", "hosts": ["h1", "h2", "h3", "h4"], "groups": [GROUP]}


def run(*words):
    return CliRunner().invoke(build(), list(map(str, words)), catch_exceptions=False).stdout


def test_a_job_is_announced_listed_kept_over_a_restart_and_withdrawn(site, tmp_path):
    web = site()
    (file := tmp_path / "job.yaml").write_text(json.dumps(JOB))
    tried = json.loads(run("job", "try", file, "--planner", "search", "--json"))
    ready = json.loads(run("job", "announce", file, "--http", web.address, "--json"))
    assert ready.items() <= tried.items() and ready["rewired"]
    assert tried["unchanged_step_s"] == pytest.approx(2 * ready["predicted_step_s"], rel=0.05)
    assert web.get("/api/status")["circuits"] == tried["circuits"] == BEST_RING
    assert "exists" in refused(web.request("POST", "/api/jobs", json=JOB))[1]
    web.rig.kill()
    web.rig.start()
    assert [(job["name"], job["hosts"]) for job in web.get("/api/jobs")] == [(JOB["name"], JOB["hosts"])]
    for command in (["status"], ["job", "list"]):
        assert f"{JOB['name']}: waiting on h1 h2 h3 h4" in run(*command, "--http", web.address)
    run("job", "withdraw", JOB["name"], "--http", web.address)
    assert accepted(web.request("GET", "/api/jobs")) == []
    with pytest.raises(InputError, match="no job named"):
        run("job", "withdraw", JOB["name"], "--http", web.address)


def test_a_refused_job_changes_nothing(site):
    web = site()
    sent = web.rig.network.modifications()
    for change, message in (
        ({"hosts": ["h1", "h2", "h3", "mars"]}, "unknown host 'mars'"),
        ({"groups": [GROUP | {"ranks": [0, 0]}]}, "rank 0 is repeated"),
        ({"hosts": 7}, "too large"),
        ({"colour": "red"}, "unknown key"),
    ):
        status, error = refused(web.request("POST", "/api/jobs", json=JOB | change))
        assert status == 400 and message in error
    assert refused(web.request("DELETE", "/api/jobs/nobody"))[0] == 404
    status = web.get("/api/status")
    assert (status["jobs"], status["circuits"], web.rig.network.modifications()) == ([], FIRST_RING, sent)
