"""Announcing from a torch script: real gloo ranks on loopback, and a stub in the controller's place."""

import contextlib
import json
import logging
import os
import runpy
import socket
import socketserver
import threading
import time
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from urllib.parse import unquote

import pytest

import mirrorplane
from netmodel.jobs.announcement import Announcement
from tests.topo.forked import free_port, run_ranks
from tests.topo.live import CHECKOUT

pytestmark = pytest.mark.xdist_group("torch")

TOKEN = "sixteen-letters!"
ODD_NAME = "llm/7b #1?"
MEGABYTE = 250_000  # Values of float32.
ANSWERS = {
    "duplicate": (400, b'{"error": "that name is taken"}'),
    "not now": (409, b"{}"),
    "locked": (401, b""),
    "web page": (200, b"<html>"),
    "other JSON": (200, b"[1]"),
}
WARNINGS = {
    "duplicate": "status 400: 'that name is taken'",
    "not now": "status 409",
    "locked": "set MIRRORPLANE_TOKEN",
    "web page": "not a controller's",
    "other JSON": "not a controller's",
    "not HTTP": "no controller answers",
    "absent": "no controller answers",
    "hanging": "no reply from",
    "trickling": "no reply from",
    "rank missing": "not every rank reported",
    "rank wrong": "rank 2: ",
    "rank raising": "rank 3: its step raised",
    "silent": "send each other nothing",
}


class StubJobsHandler(BaseHTTPRequestHandler):
    """The job's name chooses how it behaves."""

    def do_POST(self):
        job = Announcement.model_validate_json(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append((self.command, job.name, self.headers["Authorization"]))
        self.server.jobs[job.name] = job
        if job.name == "hanging":
            self.rfile.read()
        elif job.name == "not HTTP":
            self.wfile.write(b"\xff\x00\n")
        elif job.name == "trickling":
            with contextlib.suppress(OSError):
                while self.wfile.write(b"H"):
                    time.sleep(0.1)
        else:
            accepted = json.dumps({"name": job.name, "hosts": job.hosts, "predicted_step_s": 1.5}).encode()
            self.answer(*ANSWERS.get(job.name, (200, accepted)))

    def do_DELETE(self):
        (name,) = self.path.removeprefix("/api/jobs/").split("/")
        self.server.requests.append((self.command, unquote(name), self.headers["Authorization"]))
        self.answer(404 if name == "pipeline" else 200, b"{}")

    def answer(self, status, body):
        self.wfile.write(b"HTTP/1.0 %d -\r\n\r\n%s" % (status, body))


@contextlib.contextmanager
def serving(server):
    server.requests, server.jobs, server.daemon_threads = [], {}, True
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    with server:
        yield server
        server.shutdown()


def join(rank, ranks, port, variables):
    """Set what torchrun would, and print warnings as JSON."""
    place = {"RANK": rank, "WORLD_SIZE": ranks, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port}
    os.environ.update({name: str(value) for name, value in (place | variables).items()}, GLOO_SOCKET_IFNAME="lo")
    handler = logging.Handler()
    handler.emit = lambda record: print(json.dumps({"warning": record.getMessage()}), flush=True)
    logging.getLogger("mirrorplane").addHandler(handler)


def script(rank, port, variables):
    import torch
    import torch.distributed as dist
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.tensor import DTensor, Partial

    join(rank, 4, port, variables)
    dist.init_process_group("gloo")
    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("pp", "dp"))
    dp, pp, host = mesh.get_group("dp"), mesh.get_group("pp"), f"h{rank + 1}"

    def ones(megabytes):
        return torch.ones(int(megabytes * MEGABYTE))

    for step in range(3):
        with mirrorplane.announcing("pipeline", skip=1, host=host):
            time.sleep(0.05)
            if rank < 2:
                dist.send(ones(step), rank + 2, pp)
                dist.recv(ones(0.5), rank + 2, pp)
            else:
                dist.recv(ones(step), rank - 2, pp)
                dist.send(ones(0.5), rank - 2, pp)
            dist.all_reduce(ones(2), group=dp)
            dist.all_reduce(total := ones(1), group=dp, async_op=True).wait()
            dist.all_to_all_single(ones(4), ones(4))
            assert total.eq(2).all()

    operations = {
        "all-gather": lambda: dist.all_gather([ones(1) for _ in range(4)], ones(1)),
        "all-gather into one": lambda: dist.all_gather_single(ones(4), ones(1)),
        "reduce-scatter": lambda: dist.reduce_scatter_single(ones(1), ones(4)),
        "broadcast": lambda: dist.broadcast(ones(3), 0),
        "DTensor": lambda: DTensor.from_local(ones(2), mesh["dp"], [Partial()]).full_tensor().sum(),
    }
    for name, operation in operations.items():
        with mirrorplane.announcing(name, host=host):
            time.sleep(0.05)
            operation()

    groups = [(mesh["dp"], "ring", 3), (pp, "pipeline", 1, "both"), ([3, 0], "all-to-all", 2, "both")]
    replies = {ODD_NAME: mirrorplane.announce(ODD_NAME, groups, compute_s=0.25, host=host)}
    mirrorplane.withdraw(ODD_NAME)
    mirrorplane.announce("uneven", groups[:1], host="abaa"[rank])

    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for name in WARNINGS:
            dist.barrier()
            options = {"host": host, "timeout_s": 1 if name in ("hanging", "trickling", "rank missing") else 60}
            if name == "absent":
                options["controller"] = str(closed.getsockname()[1])
            if (name, rank) == ("rank raising", 3):
                with pytest.raises(KeyError), mirrorplane.announcing(name, **options):
                    raise KeyError
            elif (name, rank) != ("rank missing", 1):
                wrong = (name, rank) == ("rank wrong", 2)
                replies[name] = mirrorplane.announce(
                    name, [] if name == "silent" else [5] if wrong else groups, **options
                )
    dist.all_reduce(total := torch.ones(1))
    print(json.dumps({"replies": replies, "ranks": total.item()}), flush=True)
    dist.barrier()


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """The stub, and what each of four ranks printed, after one script that tries everything."""
    with serving(socketserver.ThreadingTCPServer(("127.0.0.1", 0), StubJobsHandler)) as stub:
        variables = {"MIRRORPLANE_HTTP": f"127.0.0.1:{stub.server_address[1]}", "MIRRORPLANE_TOKEN": TOKEN}
        printed = run_ranks(
            tmp_path_factory.mktemp("ranks"), 4, script, free_port(), variables | {"JOBS_API_SOCKET": ""}
        )
    return stub, printed


def phases(job):
    found = {}
    for group in job.groups:
        found.setdefault(group.phase, set()).add((group.kind, group.ranks, group.megabytes))
    return sorted(map(sorted, found.values()))


def test_one_step_is_heard_with_its_groups_bytes_and_phases(run):
    job = run[0].jobs["pipeline"]
    assert (job.hosts, job.ranks_per_host) == (("h1", "h2", "h3", "h4"), 1)
    assert phases(job) == [
        [("all-to-all", (0, 1, 2, 3), 4)],
        [("pipeline", (0, 2), 1), ("pipeline", (1, 3), 1)],
        [("ring", (0, 1), 3), ("ring", (2, 3), 3)],
    ]


@pytest.mark.parametrize(
    ("name", "rings", "megabytes"),
    [
        ("all-gather", [(3, 2, 1, 0)], 2),
        ("all-gather into one", [(3, 2, 1, 0)], 2),
        ("reduce-scatter", [(0, 1, 2, 3)], 4),
        ("broadcast", [(0, 1, 2, 3)], 2),
        ("DTensor", [(0, 1), (2, 3)], 2),
    ],
)
def test_other_collectives_become_the_ring_that_sends_as_much(run, name, rings, megabytes):
    assert phases(run[0].jobs[name]) == [[("ring", ranks, megabytes) for ranks in rings]]


def test_a_pause_between_operations_counts_as_computing(run):
    assert run[0].jobs["broadcast"].compute_s >= 0.05


def test_groups_can_be_given_and_every_rank_gets_the_reply(run):
    stub, printed = run
    assert stub.jobs[ODD_NAME].compute_s == 0.25
    assert phases(stub.jobs[ODD_NAME]) == [
        [("all-to-all", (3, 0), 2), ("pipeline", (0, 2), 1), ("pipeline", (1, 3), 1)],
        [("ring", (0, 1), 3), ("ring", (2, 3), 3)],
    ]
    assert [lines[-1]["replies"][ODD_NAME]["predicted_step_s"] for lines in printed] == [1.5] * 4


def test_ranks_that_are_spread_unevenly_stay_on_their_hosts(run):
    job = run[0].jobs["uneven"]
    assert [[job.hosts[rank // job.local_ranks] for rank in group.ranks] for group in job.groups] == [
        ["a", "b"],
        ["a", "a"],
    ]


@pytest.mark.parametrize("name", WARNINGS)
def test_a_failure_costs_one_warning_and_the_job_goes_on(run, name):
    (warning,) = [line["warning"] for lines in run[1] for line in lines if f"job {name!r}" in line.get("warning", "")]
    assert WARNINGS[name] in warning
    assert [(lines[-1]["replies"].get(name), lines[-1]["ranks"]) for lines in run[1]] == [(None, 4)] * 4


def test_a_job_is_announced_once_and_withdrawn_unless_it_was_refused(run):
    stub, printed = run
    posted, deleted = ([name for verb, name, _ in stub.requests if verb == wanted] for wanted in ("POST", "DELETE"))
    assert len(posted) == len(set(posted))
    assert sorted(deleted) == sorted(set(posted) - {*ANSWERS, "not HTTP"})
    assert stub.requests.index(("DELETE", ODD_NAME, f"Bearer {TOKEN}")) == posted.index(ODD_NAME) + 1
    assert {token for *_, token in stub.requests} == {f"Bearer {TOKEN}"}
    assert sum("warning" in line for lines in printed for line in lines) == len(WARNINGS)


def gloo_workers():
    """Those that have not begun to exit. An exiting thread has no memory map."""
    found = []
    for thread in Path("/proc/self/task").iterdir():
        with contextlib.suppress(OSError):
            if "gloo_runloop" in (thread / "comm").read_text() and (thread / "maps").read_text():
                found.append(thread.name)
    return found


def example(rank, port, variables):
    import torch.distributed as dist

    def destroy_process_group(destroy=dist.destroy_process_group):
        """If a model or our listener outlives this with the group, freeing it later can deadlock the rank."""
        assert gloo_workers()
        destroy()
        assert not gloo_workers()

    join(rank, 2, port, variables)
    dist.destroy_process_group = destroy_process_group
    runpy.run_path(str(CHECKOUT / "examples" / "train.py"), run_name="__main__")


def test_the_example_announces_its_gradients_through_a_unix_socket(tmp_path):
    with serving(socketserver.ThreadingUnixStreamServer(str(tmp_path / "api"), StubJobsHandler)) as stub:
        first, second = run_ranks(tmp_path, 2, example, free_port(), {"JOBS_API_SOCKET": tmp_path / "api", "STEPS": 8})
    assert ([line["event"] for line in first], second) == (["step"] * 8, [])
    assert [request[:2] for request in stub.requests] == [("POST", "train"), ("DELETE", "train")]
    job = stub.jobs["train"]
    assert (job.hosts, job.ranks_per_host, phases(job)) == (("127.0.0.1",), 2, [[("ring", (0, 1), 0.504004)]])


@pytest.mark.parametrize("interface", ["lo", "absent0"])
def test_a_rank_finds_its_address_by_its_interface_or_its_route(monkeypatch, interface):
    from mirrorplane.torch_jobs.reports import own_address

    monkeypatch.setenv("GLOO_SOCKET_IFNAME", interface)
    monkeypatch.setenv("MASTER_ADDR", "127.0.0.2")
    assert own_address() == "127.0.0.1"
