"""What a node says of itself, by NCCL's and gloo's variables, and how a GPU's work is timed."""

import pytest

from mirrorplane_client import node
from mirrorplane_client.changes import Changes, HeardStep
from mirrorplane_client.reports import RankReport, RankTraffic, joined
from mirrorplane_client.timing import Computing, CudaClock, Stopwatch

ADDRESSES = {"lo": "127.0.0.1", "docker0": "172.17.0.1", "eno1": "192.168.0.5"}
ADDRESSES.update({f"rdma{i}": f"10.{i}.0.5" for i in range(4)})


@pytest.fixture
def machine(monkeypatch, tmp_path):
    """One with four RoCE devices, whose names run against their order on the bus, and one for InfiniBand."""
    for i, layer in enumerate(["Ethernet"] * 4 + ["InfiniBand"]):
        device, on_bus = tmp_path / "infiniband" / f"mlx5_{(3 - i) % 5}", tmp_path / f"0000:{i}"
        (device / "ports/1").mkdir(parents=True)
        (device / "ports/1/link_layer").write_text(layer + "\n")
        (on_bus / "net" / f"rdma{i}").mkdir(parents=True)
        (device / "device").symlink_to(on_bus)
    monkeypatch.setattr(node, "RDMA_DEVICES", tmp_path / "infiniband")
    monkeypatch.setattr(node, "_addresses", lambda: ADDRESSES)

    def described(library, **variables):
        monkeypatch.setattr(node.os, "environ", variables)
        return node.this_node(library, None)

    return described


@pytest.mark.parametrize(
    ("library", "variables", "host"),
    [
        ("gloo", {"GLOO_SOCKET_IFNAME": "eno1,rdma0", "NCCL_SOCKET_IFNAME": "rdma1"}, "192.168.0.5"),
        ("gloo", {"NCCL_SOCKET_IFNAME": "rdma"}, "10.0.0.5"),
        ("nccl", {"NCCL_SOCKET_IFNAME": "eno1"}, "10.0.0.5"),
        ("nccl", {"NCCL_SOCKET_IFNAME": "^docker", "NCCL_IB_DISABLE": "1"}, "192.168.0.5"),
        ("nccl", {"NCCL_SOCKET_IFNAME": "=rdma,rdma2", "NCCL_NET": "Socket"}, "10.2.0.5"),
        ("nccl", {"NCCL_IB_HCA": "=mlx5_0:1,mlx5_1:1"}, "10.2.0.5"),
    ],
)
def test_a_node_finds_its_address_as_its_library_does(machine, library, variables, host):
    assert machine(library, **variables).host == host


def test_a_node_whose_own_name_is_a_loopback_address_gives_all_its_others(machine):
    found = machine("gloo", MASTER_ADDR="127.0.1.1")
    assert {found.host, *found.aliases} >= set(ADDRESSES.values()) - {"127.0.0.1"}
    assert not any(name.startswith("127.") for name in (found.host, *found.aliases))


@pytest.mark.parametrize(
    ("variables", "connections"),
    [
        ({}, 2),
        ({"NCCL_IB_QPS_PER_CONNECTION": "4"}, 8),
        ({"NCCL_MIN_NCHANNELS": "32"}, 8),
        ({"NCCL_MAX_NCHANNELS": "2"}, 1),
    ],
)
def test_channels_and_queue_pairs_make_the_connections(machine, variables, connections):
    assert machine("nccl", **variables).connections == connections


def test_each_rank_of_a_gpu_job_is_announced_on_its_own_nic(machine):
    first = machine("nccl", NCCL_IB_HCA="^mlx5_0,mlx5_1")
    others = [address.replace(".5", ".6") for address in first.roce_addresses]
    nodes = [first] * 4 + [first._replace(host=others[0], roce_addresses=others)] * 4
    keys, _ = joined([RankReport(each, "nccl", 4, 0, 0, [RankTraffic("ring", range(8), 1)]) for each in nodes])
    assert keys["hosts"] == ["10.0.0.5", "10.1.0.5", "10.0.0.6", "10.1.0.6"]
    assert [keys[key] for key in ("ranks_per_host", "nics", "library", "transport")] == [2, 1, "nccl", "roce"]


def test_a_gpus_work_is_timed_by_its_events_and_not_by_the_host(monkeypatch):
    """The events are made up here: a blocking operation runs from 100 to 400 ms of a step of 450."""
    times_ms = iter([0, 100, 400, 450])

    class Event:
        def __init__(self, enable_timing):
            self.finished = False

        def record(self):
            self.ms = next(times_ms)

        def synchronize(self):
            self.finished = True

        def elapsed_time(self, other):
            assert self.finished and other.finished
            return other.ms - self.ms

    monkeypatch.setattr("torch.cuda.Event", Event)
    stopwatch = Stopwatch(CudaClock())
    stopwatch.time_operation(stopwatch.clock.mark(), None)
    stopwatch.stop()
    assert stopwatch.computing() == pytest.approx((0.15, 0))


@pytest.mark.parametrize("period", [3, 4, 8])
def test_traffic_that_comes_every_few_steps_is_announced_as_its_mean_and_then_left_alone(period):
    steps = [HeardStep({("ring", (0, 1)): 1 + 999 * (i % period == period - 1)}, 1, Computing()) for i in range(1000)]
    changes = Changes(steps[0])
    announced = [mean for mean in map(changes.after, steps[1:]) if mean]
    assert [sum(mean.sent.values()) for mean in announced] == pytest.approx([1000 / period], rel=0.3)
