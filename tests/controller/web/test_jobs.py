"""Jobs through the HTTP API and the command line."""

import json
import os
import subprocess
import sys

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
    assert ready.pop("digest") and ready.items() <= tried.items() and ready["rewired"]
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


def test_put_announces_renews_and_replaces(site):
    web, body = site(planner="static"), {"hosts": 4, "groups": [GROUP], "lease_s": 600}
    assert refused(web.request("PUT", "/api/jobs/j"))[0] == 404
    first = accepted(web.request("PUT", "/api/jobs/j", json=body))
    same = {"If-Match": f'"{first["digest"]}"'}
    assert accepted(web.request("PUT", "/api/jobs/j", json=body)) == first
    assert accepted(web.request("PUT", "/api/jobs/j", headers=same)) == first
    assert [entry["kind"] for entry in web.get("/api/journal")].count("job") == 1
    for change in ({"hosts": 7}, {"name": "other"}, {"lease_s": 0}):
        assert refused(web.request("PUT", "/api/jobs/j", json=body | change))[0] == 400
    assert [job["hosts"] for job in web.get("/api/jobs")] == [first["hosts"]]
    accepted(web.request("PUT", "/api/jobs/j", json=body | {"hosts": "h[3-6]"}))
    assert [web.request(method, "/api/jobs/j", headers=same).status_code for method in ("PUT", "DELETE")] == [412, 412]
    assert [job["hosts"] for job in web.get("/api/jobs")] == [["h3", "h4", "h5", "h6"]]


def test_a_node_token_can_only_announce_and_withdraw_its_own(site, monkeypatch):
    web = site(planner="static", token="sixteen-letters!")
    monkeypatch.setenv("MIRRORPLANE_TOKEN", web.rig.settings.token)
    ours, theirs = ({"Authorization": f"Bearer {run('token', name).strip()}"} for name in ("team.a", "team.b"))
    accepted(web.request("POST", "/api/jobs", json=JOB | {"name": "operator's"}))
    accepted(web.request("POST", "/api/jobs", json=JOB | {"name": "j"}, headers=ours))
    forbidden = [(ours, "POST", f"/api/{path}") for path in ("rewire", "pause", "undo", "preview")]
    forbidden += [(ours, "GET", "/api/status"), (ours, "GET", "/api/jobs"), (ours, "DELETE", "/api/jobs/operator's")]
    forbidden += [(theirs, "DELETE", "/api/jobs/j"), (theirs, "PUT", "/api/jobs/j")]
    for headers, method, path in forbidden:
        assert refused(web.request(method, path, headers=headers))[0] == 403, (method, path)
    assert refused(web.request("PUT", "/api/jobs/j", json=JOB | {"name": "j", "hosts": 4}, headers=theirs))[0] == 403
    # Another Host stands for another machine: it needs a token that is good.
    forged = {"Authorization": ours["Authorization"].replace("team.a", "team.c"), "Host": "controller.example"}
    assert refused(web.request("PUT", "/api/jobs/k", json=JOB | {"name": "k"}, headers=forged))[0] == 401
    assert accepted(web.request("DELETE", "/api/jobs/j", headers=ours | {"Host": "controller.example"})) == []
    assert [job["name"] for job in web.get("/api/jobs")] == ["operator's"]


RESTARTED = """
import os, signal, torch, torch.distributed as dist, mirrorplane

signal.signal(signal.SIGTERM, signal.SIG_DFL)  # As in a worker that is not forked, which takes longer to start.
rank, attempt = int(os.environ["RANK"]), int(os.environ["TORCHELASTIC_RESTART_COUNT"])
store = dist.TCPStore(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
dist.init_process_group("gloo", store=dist.PrefixStore(str(attempt), store), rank=rank, world_size=2)
with mirrorplane.announcing("train", host=f"h{1 + rank + 2 * attempt}", timeout_s=60):
    dist.all_reduce(torch.ones(1000))
if (rank, attempt) == (1, 0):
    os.kill(os.getpid(), signal.SIGKILL)
if attempt == 0:
    signal.pause()
"""


def test_under_torchrun_a_killed_workers_job_is_announced_again(site, tmp_path):
    web = site(planner="static")
    (script := tmp_path / "train.py").write_text(RESTARTED)
    options = "--standalone --local-addr 127.0.0.1 --nproc-per-node 2 --max-restarts 1 --start-method fork --run-path"
    variables = {"MIRRORPLANE_HTTP": str(web.address), "GLOO_SOCKET_IFNAME": "lo", "RES_OPTIONS": "attempts:0"}
    command = [sys.executable, "-m", "torch.distributed.run", *options.split(), script]
    subprocess.run(command, env=os.environ | variables, check=True, timeout=200)
    said = [entry["summary"].partition(",")[0] for entry in web.get("/api/journal") if entry["kind"] == "job"]
    assert said[:2] == ["job train is ready on h1 h2", "job train is ready on h3 h4"]
