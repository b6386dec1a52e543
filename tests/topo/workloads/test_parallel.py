"""The job with data, pipeline, expert and tensor parallelism, on loopback. The kernel counts its bytes."""

import contextlib
import os
import socket
import struct
import sys
import zlib
from collections import Counter, defaultdict

import pytest

from netmodel.errors import InputError
from netmodel.jobs.announcement import ModelSizes, Parallelism
from netmodel.jobs.layout import layout_groups, members
from tests.topo.forked import free_port, run_ranks
from tests.topo.live import eventually
from topo.workloads.lifecycle import Gate
from topo.workloads.parallel_sizes import rank_sizes

pytestmark = pytest.mark.xdist_group("torch")

STEPS = 14
SIZES = {"parameters": 400_000, "hidden": 96, "layers": 6, "sequence": 96, "microbatch": 2, "microbatches": 2}
JOBS = {
    "all four": (
        Parallelism(dp=2, pp=2, tp=2, ep=2),
        ModelSizes(**SIZES | {"layers": 2}, top_k=2, expert_parameters=200_000),
        3,
    ),
    "whole activations": (Parallelism(pp=2, tp=2), ModelSizes(**SIZES | {"layers": 2}), 1),
    "three stages": (Parallelism(pp=3), ModelSizes(**SIZES, bytes_per_value=4), 1),
    "rings and experts of three": (Parallelism(dp=3, ep=3), ModelSizes(**SIZES | {"layers": 1}), 2),
}


def received_bytes():
    """This process's connections, as their two ends and the payload that has arrived."""
    found = []
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        with contextlib.suppress(OSError):
            if os.readlink(f"/proc/self/fd/{descriptor}").startswith("socket:"):
                with socket.socket(fileno=os.dup(descriptor)) as link:
                    (size,) = struct.unpack_from("Q", link.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 136), 128)
                    found.append((str(link.getsockname()), str(link.getpeername()), size))
    return found


def worker(rank, arguments):
    """The real program, which also reports its connections and its weights."""
    from topo.workloads import parallel

    emit, step = parallel.emit, parallel.ModelShard.step
    weights = []

    def watched_step(shard, number):
        loss = step(shard, number)
        weights[:] = [zlib.crc32(shard.weights.numpy())]
        return loss

    parallel.ModelShard.step = watched_step
    parallel.emit = lambda event, **fields: emit(event, **fields, received=received_bytes(), weights=weights)
    sys.argv = ["parallel", *map(str, arguments), "--rank", str(rank)]
    parallel.main()


@pytest.fixture(scope="module", params=JOBS)
def job(request, tmp_path_factory):
    """A job's sizes, and its workers' reports by rank. The ranks move by one place while they wait at the gate."""
    parallel, model, connections = JOBS[request.param]
    folder = tmp_path_factory.mktemp("job")
    gate, peers = Gate(folder / "gate"), [f"127.0.0.{rank + 1}" for rank in range(parallel.ranks)]

    def reorder(outputs):
        eventually(lambda: all(output.read_text() for output in outputs))
        (gate.folder / "peers").write_text(" ".join([*peers[1:], peers[0]]) + "\n")
        gate.open()

    arguments = ["--peers", *peers, "--port", free_port(), "--gate", gate.folder, "--steps", STEPS]
    arguments += ["--parallel", parallel.model_dump_json(), "--model", model.model_dump_json()]
    reports = run_ranks(folder, len(peers), worker, [*arguments, "--connections", connections], meanwhile=reorder)
    gate.close()
    return parallel, model, connections, [*reports[1:], reports[0]]


def test_every_worker_takes_the_rank_that_the_gate_gives_it_and_does_every_step(job):
    for rank, reports in enumerate(job[-1]):
        assert [report["event"] for report in reports] == ["ready", "start", *["step"] * STEPS]
        assert reports[1]["rank"] == rank


def announced_bytes(parallel, model, connections):
    """For each sender and receiver, what each connection between them should carry in a step."""
    pairs = defaultdict(list)
    for group in layout_groups(parallel, model):
        ranks, size, count = group.ranks, group.megabytes * 1e6, len(group.ranks)
        for i, sender in enumerate(ranks):
            receivers, share = {
                "ring": ([ranks[i - 1]], 2 * (count - 1) / count),
                "pipeline": ([*ranks[:i][-1:], *ranks[i + 1 : i + 2]], 1),
                "all-to-all": (set(ranks) - {sender}, 1 / count),
            }[group.kind]
            for receiver in receivers:
                pairs[sender, receiver] += [size * share / connections] * connections
    return pairs


@pytest.mark.parametrize("step", [0, STEPS - 1])
def test_each_connection_carries_its_share_of_the_announced_bytes_from_the_first_step_on(job, step):
    *sizes, ranks = job
    owner = {(near, far): rank for rank, reports in enumerate(ranks) for near, far, _ in reports[1]["received"]}
    measured = defaultdict(list)
    for rank, reports in enumerate(ranks):
        before, after = (Counter({(far, near): n for near, far, n in r["received"]}) for r in reports[step + 1 :][:2])
        for ends, size in (after - before).items():
            if size > 2000:  # Less is only gloo's word that it is ready to receive.
                measured[owner[ends], rank].append(size)
    expected = announced_bytes(*sizes)
    assert measured.keys() == expected.keys()
    for pair, shares in expected.items():
        assert sorted(measured[pair]) == pytest.approx(sorted(shares), rel=0.04), pair


def test_the_last_stage_reports_a_falling_loss_once_the_pipeline_is_full(job):
    parallel, *_, ranks = job
    for *earlier, last in members(parallel, "pp"):
        losses = [report["loss"] for report in ranks[last][2:]]
        assert losses[: len(earlier)] == [None] * len(earlier)
        assert losses[-1] < 0.8 * losses[len(earlier)]
        assert {report["loss"] for rank in earlier for report in ranks[rank][2:]} <= {None}


def test_a_stage_learns_from_when_the_first_gradient_can_be_back_and_its_replicas_stay_alike(job):
    parallel, *_, ranks = job
    weights = [[report["weights"][0] for report in reports[2:]] for reports in ranks]
    for replicas in members(parallel, "dp"):
        assert all(weights[rank] == weights[replicas[0]] for rank in replicas)
    for stages in members(parallel, "pp"):
        for stage, rank in enumerate(stages):
            idle_steps = 2 * (len(stages) - 1) - stage
            assert len(set(weights[rank])) == STEPS - max(idle_steps - 1, 0)


@pytest.mark.parametrize(
    ("parallel", "model", "message"),
    [
        ({}, {"bytes_per_value": 1}, "must be 2 .* or 4"),
        ({"cp": 2}, {}, "no cp"),
        ({"pp": 4}, {}, "layers must be a multiple of pp"),
        ({"tp": 5}, {}, "384 tokens .* multiple of tp"),
        ({"dp": 5, "ep": 5}, {}, "multiple of tp x ep, which is 5"),
        ({"pp": 2}, {"parameters": 1000}, "at least 1,728 parameters"),
        ({}, {"parameters": 7e9}, "scale the model down"),
    ],
)
def test_sizes_that_cannot_be_realized_are_refused(parallel, model, message):
    with pytest.raises(InputError, match=message):
        rank_sizes(Parallelism(**parallel), ModelSizes(**SIZES | model))
