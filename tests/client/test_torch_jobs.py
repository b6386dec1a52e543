"""Announcing from a torch script: real gloo ranks on loopback, and a stub in the controller's place.

These tests need nothing but the client, torch and pytest, so that `./run test-client` can try other versions.
"""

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
from types import SimpleNamespace
from urllib.parse import unquote

import pytest

import mirrorplane_client as mirrorplane
from mirrorplane_client.api import JobsClient
from mirrorplane_client.lease import Lease
from tests.topo.forked import free_port, run_ranks

pytestmark = pytest.mark.xdist_group("torch")

CHECKOUT = Path(__file__).parents[2]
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
RENEWALS = {"lost": 404, "taken": 412}
WARNINGS = {
    "duplicate": "status 400: 'that name is taken'",
    "not now": "status 409",
    "locked": "status 401",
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

    def do_PUT(self):
        name = unquote(self.path.removeprefix("/api/jobs/"))
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if not body:
            self.server.renewals.append((name, self.headers["If-Match"]))
            self.answer(RENEWALS.get(name, 200), b'{"hosts": []}')
            return
        job = SimpleNamespace(name=name, **json.loads(body))
        self.server.requests.append((self.command, name, self.headers["Authorization"]))
        self.server.jobs.setdefault(name, job)
        self.server.latest[name] = job
        if job.name == "hanging":
            self.rfile.read()
        elif job.name == "not HTTP":
            self.wfile.write(b"\xff\x00\n")
        elif job.name == "trickling":
            with contextlib.suppress(OSError):
                while self.wfile.write(b"H"):
                    time.sleep(0.1)
        else:
            accepted = json.dumps(
                {"name": job.name, "hosts": job.hosts, "predicted_step_s": 1.5, "digest": "d"}
            ).encode()
            self.answer(*ANSWERS.get(job.name, (200, accepted)))

    def do_DELETE(self):
        (name,) = self.path.removeprefix("/api/jobs/").split("/")
        self.server.requests.append((self.command, unquote(name), self.headers["Authorization"]))
        self.answer(404 if name == "pipeline" else 200, b"{}")

    def answer(self, status, body):
        self.wfile.write(b"HTTP/1.0 %d -\r\n\r\n%s" % (status, body))


@contextlib.contextmanager
def serving(server):
    server.requests, server.renewals, server.jobs, server.latest, server.daemon_threads = [], [], {}, {}, True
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


def loops(rank, host, ones):
    """Training loops whose first pass is not the whole story."""
    import torch
    import torch.distributed as dist

    network = torch.nn.Sequential(torch.nn.Linear(499, 500), torch.nn.BatchNorm1d(500, affine=False))
    model = torch.nn.parallel.DistributedDataParallel(network)
    for name, skip in (("accumulating", 0), ("accumulating, skipped", 2)):
        for batch in range(8):
            with mirrorplane.announcing(name, host=host, skip=skip):
                with contextlib.nullcontext() if batch % 4 == 3 else model.no_sync():
                    time.sleep(0.02)
                    model(torch.randn(2, 499)).sum().backward()
                with torch.no_grad():
                    network(torch.randn(2, 499))
        mirrorplane.withdraw(name)

    for megabytes in (1, 2):
        with mirrorplane.announcing("again", host=host):
            dist.all_reduce(ones(megabytes))
        mirrorplane.withdraw("again")

    for step in range(40):
        with mirrorplane.announcing("growing", host=host):
            dist.all_reduce(ones(0.01 if step < 6 else 0.05))
        with mirrorplane.announcing("checkpointing", host=host):
            dist.all_reduce(ones(0.2 if step == 6 else 0.01))

    with mirrorplane.announcing("overlapping", host=host):
        time.sleep(0.3 * (rank == 0))
        first = dist.all_reduce(ones(0.01), async_op=True)
        time.sleep(0.1 * (rank != 0))
        dist.all_reduce(ones(0.01))
        first.wait()


def script(rank, port, variables):
    import torch
    import torch.distributed as dist
    from torch.distributed._tensor import DTensor, Partial  # Its public name is newer than torch 2.4.
    from torch.distributed.device_mesh import init_device_mesh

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

    gather_into_one = getattr(dist, "all_gather_single", None) or dist.all_gather_into_tensor
    reduce_scatter = getattr(dist, "reduce_scatter_single", None) or dist.reduce_scatter_tensor
    operations = {
        "all-gather": lambda: dist.all_gather([ones(1) for _ in range(4)], ones(1)),
        "all-gather into one": lambda: gather_into_one(ones(4), ones(1)),
        "reduce-scatter": lambda: reduce_scatter(ones(1), ones(4)),
        "broadcast": lambda: dist.broadcast(ones(3), 1),
        "DTensor": lambda: DTensor.from_local(ones(2), mesh["dp"], [Partial()]).full_tensor().sum(),
    }
    for name, operation in operations.items():
        with mirrorplane.announcing(name, host=host):
            time.sleep(0.05)
            operation()

    loops(rank, host, ones)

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
        found.setdefault(group["phase"], set()).add((group["kind"], tuple(group["ranks"]), group["megabytes"]))
    return sorted(map(sorted, found.values()))


def test_one_step_is_heard_with_its_groups_bytes_and_phases(run):
    job = run[0].jobs["pipeline"]
    assert (job.hosts, job.ranks_per_host) == (["h1", "h2", "h3", "h4"], 1)
    assert (job.library, job.transport, job.lease_s) == ("gloo", "tcp", 30)
    assert phases(job) == [
        [("all-to-all", (0, 1, 2, 3), 4)],
        [("ring", (0, 1), 3), ("ring", (2, 3), 3)],
        [("send", (0, 2), 1), ("send", (1, 3), 1), ("send", (2, 0), 0.5), ("send", (3, 1), 0.5)],
    ]


@pytest.mark.parametrize(
    ("name", "rings", "megabytes"),
    [
        ("all-gather", [(3, 2, 1, 0)], 2),
        ("all-gather into one", [(3, 2, 1, 0)], 2),
        ("reduce-scatter", [(0, 1, 2, 3)], 4),
        ("DTensor", [(0, 1), (2, 3)], 2),
    ],
)
def test_other_collectives_become_the_ring_that_sends_as_much(run, name, rings, megabytes):
    assert phases(run[0].jobs[name]) == [[("ring", ranks, megabytes) for ranks in rings]]


def test_a_broadcast_leaves_its_root(run):
    assert phases(run[0].jobs["broadcast"]) == [[("broadcast", (1, 2, 3, 0), 3)]]


@pytest.mark.parametrize("name", ["accumulating", "accumulating, skipped"])
def test_a_step_has_all_the_batches_that_accumulate_gradients(run, name):
    job = run[0].jobs[name]
    assert [group["megabytes"] for group in job.groups if group["kind"] == "ring"] == [1]
    assert job.compute_s >= 4 * 0.02


def test_a_job_is_announced_again_after_it_was_withdrawn(run):
    assert [verb for verb, name, _ in run[0].requests if name == "again"] == ["PUT", "DELETE"] * 2
    assert phases(run[0].latest["again"]) == [[("ring", (0, 1, 2, 3), 2)]]


def test_a_lasting_change_of_traffic_is_announced_and_a_passing_one_is_not(run):
    stub = run[0]
    assert [job.groups[0]["megabytes"] for job in (stub.jobs["growing"], stub.latest["growing"])] == pytest.approx(
        [0.01, 0.05]
    )
    assert stub.latest["growing"].compute_s > 0
    assert stub.latest["checkpointing"] is stub.jobs["checkpointing"]


def test_computing_while_an_operation_is_under_way_is_overlap(run):
    assert run[0].jobs["overlapping"].overlap_s >= 0.1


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
    assert [[job.hosts[rank // job.ranks_per_host] for rank in group["ranks"]] for group in job.groups] == [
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
    posted, deleted = ([name for verb, name, _ in stub.requests if verb == wanted] for wanted in ("PUT", "DELETE"))
    assert sorted(posted) == sorted([*set(posted), "again", "growing"])
    assert sorted(deleted) == sorted([*set(posted) - {*ANSWERS, "not HTTP"}, "again"])
    odd = [place for place, (_, name, _) in enumerate(stub.requests) if name == ODD_NAME]
    assert odd[1] == odd[0] + 1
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
    import torch
    import torch.distributed as dist

    def destroy_process_group(destroy=dist.destroy_process_group):
        """If a model or our listener outlives this with the group, freeing it later can deadlock the rank."""
        assert gloo_workers() or torch.__version__ < "2.5"  # That gives its threads no names.
        destroy()
        assert not gloo_workers()

    join(rank, 2, port, variables)
    dist.destroy_process_group = destroy_process_group
    runpy.run_path(str(CHECKOUT / "examples" / "train.py"), run_name="__main__")


def test_the_example_announces_its_gradients_through_a_unix_socket(tmp_path):
    with serving(socketserver.ThreadingUnixStreamServer(str(tmp_path / "api"), StubJobsHandler)) as stub:
        first, second = run_ranks(tmp_path, 2, example, free_port(), {"JOBS_API_SOCKET": tmp_path / "api", "STEPS": 8})
    assert ([line["event"] for line in first], second) == (["step"] * 8, [])
    assert [request[:2] for request in stub.requests] == [("PUT", "train"), ("DELETE", "train")]
    job = stub.jobs["train"]
    assert (job.hosts, job.ranks_per_host, phases(job)) == (["127.0.0.1"], 2, [[("ring", (0, 1), 0.504004)]])


@pytest.mark.parametrize(("name", "announcements"), [("kept", 1), ("lost", 2), ("taken", 1)])
def test_a_lease_is_renewed_and_a_lost_job_announced_again_unless_another_has_its_name(name, announcements):
    with serving(socketserver.ThreadingTCPServer(("127.0.0.1", 0), StubJobsHandler)) as stub:
        lease = Lease(JobsClient(str(stub.server_address[1])), name, {"hosts": [], "lease_s": 0.15})
        lease.begin(60)
        while len(stub.renewals) < 2:
            time.sleep(0.01)
        lease.end()
    assert set(stub.renewals) == {(name, '"d"')}
    assert min(sum(verb == "PUT" for verb, *_ in stub.requests), 2) == announcements
