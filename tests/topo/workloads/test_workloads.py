"""The workloads as programs, on loopback addresses."""

import json
import socket
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from netmodel.errors import InputError
from netmodel.fabric.builtin import builtin
from netmodel.jobs.announcement import Announcement
from topo.workloads import cifar
from topo.workloads.lifecycle import Gate
from topo.workloads.plan import write_plan
from topo.workloads.probes import Arrivals

PEERS = ["127.0.0.1", "127.0.0.2", "127.0.0.3"]


@pytest.fixture
def start():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    started = []

    def launch(workload, *arguments):
        argv = [sys.executable, "-m", f"topo.workloads.{workload}", "--port", port, *arguments]
        started.append(subprocess.Popen(list(map(str, argv)), stdout=subprocess.PIPE, text=True))
        return started[-1]

    yield launch
    for program in started:
        program.terminate()
        program.communicate()


def until(program, event, condition=lambda report: True):
    reports = (json.loads(line) for line in program.stdout if line.startswith("{"))
    return next(report for report in reports if report["event"] == event and condition(report))


@pytest.mark.parametrize("transport", ["tcp", "roce"])
def test_every_worker_of_a_collective_does_every_step(start, tmp_path, transport):
    fabric = builtin("optical:3x2+1x2")
    fabric = replace(fabric, hosts=tuple(replace(h, ip=f"127.0.47.{i}") for i, h in enumerate(fabric.hosts, 1)))
    kinds = ("ring", "tree", "broadcast", "pipeline", "all-to-all")
    groups = [{"kind": kind, "ranks": range(6), "megabytes": 0.3, "phase": kind} for kind in kinds]
    keys = {"hosts": "h[1-3]", "ranks_per_host": 2, "connections": 2, "transport": transport}
    write_plan(tmp_path / "plan", fabric, Announcement(name="j", groups=groups, **keys))
    options = ["--plan", tmp_path / "plan", "--steps", 3, "--nics"]
    for worker in [start("collective", *options, *(nic.ip for nic in nics)) for nics in fabric.servers.values()]:
        assert [json.loads(line)["event"] for line in worker.stdout] == ["ready", "start", "step", "step", "step"]
        assert worker.wait() == 0


def test_probes_account_for_every_packet_between_the_opening_and_the_closing_of_their_gate(start, tmp_path):
    gate = Gate(tmp_path / "gate")
    sender = start("probes", "--gate", gate.folder, "--ip", PEERS[0], "--to", PEERS[1])
    receiver = start("probes", "--gate", gate.folder, "--ip", PEERS[1], "--sources", PEERS[0])
    ready = max(until(program, "ready")["time"] for program in (sender, receiver))
    gate.open()
    assert until(receiver, "heard", lambda report: report["peers"])["peers"][PEERS[0]] > ready
    gate.close()
    assert until(receiver, "done")["peers"][PEERS[0]]["expected"] == until(sender, "done")["sent"] > 0


@given(st.lists(st.integers(0, 40), min_size=1))
def test_the_gaps_are_exactly_the_missing_numbers_whatever_the_order_or_the_repeats(numbers):
    stream = Arrivals(heard=-1.0)
    for number in numbers:
        stream.take(number, float(number))
    gaps = stream.settled(float("inf"))
    missing = [number for gap in gaps for number in range(gap.first, gap.first + gap.lost)]
    assert missing == sorted(set(range(max(numbers))) - set(numbers))
    assert all((gap.since, gap.until) == (gap.first - 1, gap.first + gap.lost) for gap in gaps)


def test_a_command_learns_its_place_and_is_ended_at_the_limit_with_its_children(start):
    script = 'echo "$RANK of $WORLD_SIZE, led by $MASTER_ADDR"; sleep 600 & wait'
    worker = start("command", "--peers", *PEERS, "--rank", 2, "--limit-s", 1, "--", "sh", "-c", script)
    assert "2 of 3, led by 127.0.0.1\n" in worker.stdout.read()  # Returns only once `sleep` has gone too.
    assert worker.wait() == 1


def test_cifar_is_read_from_the_unpacked_archive_and_shared_among_workers(tmp_path):
    records = np.random.default_rng(0).integers(0, 10, (6, 3073), np.uint8)
    (tmp_path / "cifar-10-batches-bin").mkdir()
    records.tofile(tmp_path / "cifar-10-batches-bin" / "data_batch_1.bin")
    images, labels = cifar.read(tmp_path, rank=1, workers=2)
    assert labels.tolist() == records[1::2, 0].tolist()
    assert images[0, 1, 0, 0] == records[1, 1 + 1024]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("data_batch_1", b"\x80\x02}", "Python version"),
        ("data_batch_1.bin", bytes(3000), "not CIFAR-10"),
        ("data_batch_1.bin", b"\xff" * 3073, "not CIFAR-10"),
        ("notes.txt", b"", "no data_batch"),
    ],
    ids=["pickled", "cut short", "bad label", "absent"],
)
def test_other_data_is_refused_by_name(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        cifar.batch_files(tmp_path)
