import socket
import sys
import tempfile
from pathlib import Path

import pytest

from mirrorplane.cluster import private_environment, run_all
from mirrorplane.experiments.runner import run_experiment
from mirrorplane.training.radrl import train_seeds
from netmodel.errors import InputError
from netmodel.formats.fabric_file import load_fabric
from tests.mirrorplane.test_mistill_commands import TINY, run, same_weights

pytestmark = pytest.mark.xdist_group("ray")  # One cluster serves them all.


@pytest.fixture(scope="module")
def ray_address():
    """Two nodes with a CPU each, on loopback."""
    # pytest's own folders are too long for the path of a socket.
    with tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as folder:  # noqa: SIM117
        with pytest.MonkeyPatch.context() as patch:
            for name, value in private_environment(Path(folder)).items():
                patch.setenv(name, value)
            patch.setenv("RAY_worker_niceness", "0")  # At Ray's default of 15, the other tests starve its workers.
            nodes = pytest.importorskip("ray.cluster_utils", reason="needs the ray extra")
            patch.setattr("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False)
            cluster = nodes.Cluster()
            try:
                for _ in range(2):
                    cluster.add_node(
                        node_ip_address="127.0.0.1",
                        num_cpus=1,
                        object_store_memory=80_000_000,
                        include_dashboard=False,
                        dashboard_agent_listen_port=0,
                    )
                yield cluster.address
            finally:
                cluster.shutdown()  # Ends the processes that it started, by their ids.


def test_without_an_address_jobs_run_here_in_order():
    seen = []
    assert run_all(lambda n: n * n, [3, 1, 2], done=seen.append) == seen == [9, 1, 4]


def test_an_address_where_nothing_listens_is_refused():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(InputError, match="no Ray cluster answers"):
            run_all(abs, [1], f"127.0.0.1:{unused.getsockname()[1]}")


def test_a_private_node_asks_no_cloud_where_it_runs(tmp_path, monkeypatch):
    usage = pytest.importorskip("ray._common.usage.usage_lib")
    monkeypatch.setattr(usage, "get_cloud_from_metadata_requests", lambda: pytest.fail("it asked"))
    home = private_environment(tmp_path)["HOME"]
    assert usage.get_cluster_config_to_report(f"{home}/ray_bootstrap_config.yaml").cloud_provider == "local"


def test_jobs_spread_over_both_nodes_and_their_input_errors_come_back(ray_address, tmp_path):
    def node(_):
        import time

        import ray

        # Wait for the other node, or the first to start a worker could finish every job alone.
        node_id, deadline = ray.get_runtime_context().get_node_id(), time.monotonic() + 20
        (tmp_path / node_id).touch()
        while len(list(tmp_path.iterdir())) < 2 and time.monotonic() < deadline:
            time.sleep(0.02)
        return node_id, ray.util.get_node_ip_address()

    nodes = set(run_all(node, range(8), ray_address))
    assert len(nodes) == 2
    assert {address for _, address in nodes} == {"127.0.0.1"}
    with pytest.raises(InputError, match=r"^optical:1x1: give"):
        run_all(load_fabric, ["optical:1x1"], ray_address)


def test_training_on_a_cluster_gives_the_same_weights_as_here(ray_address, tmp_path):
    from agents.weights import load_weights

    def weights(address, folder):
        paths = train_seeds("optical:4x3", 12, range(2), True, tmp_path / folder, address, lambda *_: None)
        return [{name: tensor.tolist() for name, tensor in load_weights(path)[0].items()} for path in paths]

    here = weights(None, "here")
    assert weights(ray_address, "there") == here
    assert here[0] != here[1]


def test_a_cluster_gives_the_same_results_for_the_same_seed(tmp_path, ray_address):
    sweep = {"simulate": True, "arms": ["ecmp", "ksp"], "repeats": 2, "seed": 7}
    here = run_experiment("routing", tmp_path / "here", **sweep)
    there = run_experiment("routing", tmp_path / "there", ray=ray_address, **sweep)
    assert there.document() | {"started": None} == here.document() | {"started": None}
    assert here.records[0].megabits != here.records[2].megabits
    value, low, high = here.figures("ksp")["tcp_mbps"]
    assert low < value < high


def test_a_cluster_trains_and_tunes_as_this_machine_does(ray_address, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    tuning = "tune mistill --fabric paper --trials 2 --steps 9 --json"
    run(f"{TINY} --seeds 2 --out there.safetensors --ray-address {ray_address}")
    tuned_there = run(f"{tuning} --ray-address {ray_address}")
    monkeypatch.setitem(sys.modules, "ray", None)  # As if it were not installed.
    run(f"{TINY} --seeds 2 --out here.safetensors")
    assert all(same_weights(f"here-seed{seed}.safetensors", f"there-seed{seed}.safetensors") for seed in (0, 1))
    assert not same_weights("here-seed0.safetensors", "here-seed1.safetensors")
    assert run(tuning) == tuned_there and tuned_there["trials"][0]["steps"] == 9
