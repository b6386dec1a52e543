"""The prolog and epilog, called as Slurm documents it: with its variables and no others."""

import re
import socket
import subprocess
import time

import pytest

from mirrorplane_client import comments, slurm
from mirrorplane_client.host_lists import expand
from netmodel.jobs.announcement import Announcement, Parallelism
from tests.deploy.jobs_api import HOOKS, JobsApi, install_hooks
from tests.topo.live import CHECKOUT, PATIENCE

RING = "mirrorplane: ring=25"


@pytest.fixture
def api():
    with JobsApi() as server:
        yield server


@pytest.fixture
def run(api, tmp_path):
    """Runs a hook, which must succeed, and returns what it reported."""
    folder = tmp_path / "slurm hooks"

    def run(name, comment=RING, nodes="n[1-3]", settings="", address=api.address, shown=None, **more):
        install_hooks(folder, address, settings, "scontrol")
        if shown:
            cases = "".join(f"{what}) echo '{text}';;\n" for what, text in shown.items())
            (folder / "scontrol").write_text(f"#!/bin/sh\ncase $2 in\n{cases}esac\n")
            (folder / "scontrol").chmod(0o755)
        variables = {"SLURM_JOB_ID": "7", "SLURM_JOB_NODELIST": nodes} | more
        variables |= {"SLURM_JOB_COMMENT": comment} if comment else {}
        done = subprocess.run([folder / name], env=variables, cwd="/", capture_output=True, text=True, check=True)
        assert "Traceback" not in done.stderr
        return done.stderr

    run.folder = folder
    return run


def test_a_job_is_announced_and_withdrawn(api, run):
    api.token = "sixteen%letters!"
    settings = f"token = {api.token}\nprefix = gpu/a b-\n[hosts]\nN1 = h1\n"
    run("prolog", "project=x; Mirrorplane: ring=25 compute_s=0.5; urgent", "N1,n[09-10]", settings)
    ring = {"kind": "ring", "phase": "ring", "ranks": (0, 1, 2), "megabytes": 25}
    name = "gpu/a b-7"
    assert api.jobs == {name: Announcement(name=name, hosts=("h1", "n09", "n10"), compute_s=0.5, groups=[ring])}
    run("epilog", "changed meanwhile", settings=settings)
    assert api.jobs == {}
    assert [line.partition(" ")[2] for line in (run.folder / "log").read_text().splitlines()] == [
        f"{name}: announced on 3 hosts, predicted_step_s 1.5",
        f"{name}: withdrawn",
    ]


def test_a_requeued_job_replaces_its_earlier_announcement_and_waits_for_a_busy_controller(api, run):
    run("prolog")
    api.busy = 1
    assert "a rewire is under way" in run("prolog", nodes="n[4-5]")
    assert api.jobs["slurm-7"].hosts == ("n4", "n5")
    assert api.calls == [("PUT", 200), ("PUT", 409), ("PUT", 200)]


@pytest.mark.parametrize(
    "comment",
    [
        '{"team": "x", "mirrorplane": {"transport": "roce", '
        '"groups": [{"kind": "ring", "ranks": [0, 1], "megabytes": 25}]}}',
        '{"mirrorplane": "ring=25 transport=RoCE"}',
    ],
)
def test_a_comment_that_is_all_json(api, run, comment):
    run("prolog", comment)
    assert (api.jobs["slurm-7"].groups[0].megabytes, api.jobs["slurm-7"].transport) == (25, "roce")


TREE = "SwitchName=top Level=1 LinkSpeed=1 Nodes=n[1-10] Switches=a,b\nSwitchName=a Level=0 LinkSpeed=1 Nodes=n[9,2]\n"
TREE += "SwitchName=b Level=0 LinkSpeed=1 Nodes=n[1,10]"


@pytest.mark.parametrize(
    ("launcher", "parameter", "hosts"),
    [("srun", "(null)", "n1 n2 n10"), ("srun", "SwitchAsNodeRank", "n2 n1 n10"), ("torchrun", "(null)", "n1 n10 n2")],
)
def test_ranks_are_in_the_order_that_the_launcher_gives_them(api, run, launcher, parameter, hosts):
    shown = {"config": f"TopologyParam           = {parameter}", "topology": TREE}
    run("prolog", f"{RING} launcher={launcher}", "n[1-2,10]", shown=shown)
    assert api.jobs["slurm-7"].hosts == tuple(hosts.split())


def test_a_heterogeneous_job_is_announced_once_with_its_parts_in_order(api, run):
    shown = {"job": "JobId=7 HetJobOffset=0\n   ReqNodeList=(null)\n   NodeList=n9\nJobId=8\n   NodeList=n[1-2]"}
    for offset in "10":
        variables = {"SLURM_HET_JOB_ID": "7", "SLURM_HET_JOB_OFFSET": offset, "SLURM_HET_JOB_NODELIST": "n[1-2,9]"}
        run("prolog", nodes="n9", shown=shown, **variables)
    assert (api.jobs["slurm-7"].hosts, len(api.calls)) == (("n9", "n1", "n2"), 1)


def test_other_jobs_start_without_a_call(api, run):
    assert run("prolog", None) == run("prolog", "notmirrorplane: ring=1") == ""
    assert "one node" in run("prolog", nodes="n1")
    assert api.calls == []
    assert run("epilog", None) == ""


def test_a_refusal_is_logged_on_one_line(api, run):
    assert "status 400: 'the 4 ranks of parallel do not fill 3 hosts" in run(
        "prolog", "mirrorplane: dp=4 parameters=1e9 hidden=8 layers=2 sequence=4"
    )
    assert run("prolog", 'mirrorplane: {"model": {"a\\nb": 1}}').count("\n") == 1
    assert "nested" in run("prolog", 'mirrorplane: {"groups": ' + "[" * 20_000)
    api.token = "sixteen%letters!"
    assert "needs a token" in run("prolog")
    assert api.jobs == {}


def test_a_controller_that_is_away_or_silent_costs_at_most_the_timeout(api, run):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        assert "not announced: no controller answers" in run("prolog", address=f"127.0.0.1:{deaf.getsockname()[1]}")
    api.answering.clear()
    started = time.monotonic()
    assert "no reply from" in run("prolog", settings="timeout_s = 0.2")
    assert time.monotonic() - started < 10 * PATIENCE


def test_a_broken_installation_fails_no_job(api, run):
    assert "unknown key 'adress'" in run("prolog", settings="adress = elsewhere")
    assert "timeout_s must be above 0" in run("epilog", settings="timeout_s = nan")
    (run.folder / "mirrorplane_client" / "slurm.py").write_text("not Python at all")
    assert subprocess.run([run.folder / "prolog"], env={}, capture_output=True).returncode == 0
    assert api.calls == []


def test_the_shipped_settings_are_the_defaults_with_a_log():
    assert slurm.read_settings(HOOKS / "hook.conf") == slurm.HookSettings(log="/var/log/slurm/mirrorplane.log")


@pytest.mark.parametrize(
    ("host_list", "nodes"),
    [
        ("n[01-03,7],login", "n01 n02 n03 n7 login"),
        ("n[9-11]", "n9 n10 n11"),
        ("r[1-2]-gpu[08-09].lab,b,a", "r1-gpu08.lab r1-gpu09.lab r2-gpu08.lab r2-gpu09.lab b a"),
    ],
)
def test_host_lists(host_list, nodes):
    assert expand(host_list) == nodes.split()


@pytest.mark.parametrize("host_list", ["", "n[1-", "n[a-b]", "n[3-1]", "n[1-999999999]", "a[1-999]b[1-999]"])
def test_bad_or_huge_host_lists(host_list):
    with pytest.raises(ValueError, match=r"is not a host list|backwards|at most 16,384"):
        expand(host_list)


def announcement(text, nodes=4):
    return Announcement.model_validate(comments.describe(text, nodes) | {"name": "job", "hosts": nodes})


def test_the_forms_of_a_comment():
    job = announcement(" pipeline = 2, ALL_TO_ALL=.5 ranks_per_host=2 connections=3", 2)
    assert [(group.kind, group.megabytes, group.ranks) for group in job.groups] == [
        ("pipeline", 2, (0, 1, 2, 3)),
        ("all-to-all", 0.5, (0, 1, 2, 3)),
    ]
    assert job.connections == 3
    job = announcement("dp=2 pp=2 tp=8 parameters=7B hidden=4096 layers=32 sequence=2048")
    assert (job.parallel, job.model.parameters, job.local_ranks) == (Parallelism(dp=2, pp=2, tp=8), 7e9, 8)
    job = announcement(' {"groups": [{"kind": "ring", "ranks": [3, 1], "megabytes": 2, "phase": "a;b"}]}; urgent')
    assert (job.groups[0].ranks, job.groups[0].phase) == ((3, 1), "a;b")


def test_the_comments_in_the_manual_are_valid():
    examples = re.findall(r"sbatch -N (\d+) --comment='(.*)'", (CHECKOUT / "docs/workloads.md").read_text())
    assert [announcement(comments.description_in(text), int(nodes)).size for nodes, text in examples] == [4, 8, 4]


def test_the_keys_of_a_comment_are_those_of_an_announcement():
    schema = Announcement.model_json_schema()
    assert {
        *comments.JSON_KEYS,
        "name",
        "hosts",
        "aliases",
        "reorder",
        "lease_s",
        "flexible",
        "max_rings",
        "keeps_rings",
    } == {
        *schema["properties"],
        "launcher",
    }
    assert set(comments.PARALLEL) == schema["$defs"]["Parallelism"]["properties"].keys()
    assert set(comments.MODEL) == schema["$defs"]["ModelSizes"]["properties"].keys()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("rnig=5", "unknown key 'rnig'"),
        ("workload=job.csv", "unknown key 'workload'"),
        ("ring=1 ring=2", "gives ring twice"),
        ("ring=1 ranks_per_host=99999", "at most 16,384"),
        ("{ring: 5}", "not valid JSON"),
        ('{"hosts": ["h9"]}', "may not set 'hosts'"),
        ('{"name": "slurm-1"}', "may not set 'name'"),
        ('{"reorder": true}', "may not set 'reorder'"),
    ],
)
def test_a_bad_comment_names_its_fault(text, cause):
    with pytest.raises(ValueError, match=cause):
        comments.describe(text, 4)
