import socket

import pytest

from mirrorplane.cluster import private_environment, run_all
from mirrorplane.experiments.planning.training import train_seeds
from netmodel.errors import InputError
from netmodel.fabric_file import load_fabric
from tests.ray_cluster import ray_address  # noqa: F401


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


def test_jobs_spread_over_both_nodes_and_their_input_errors_come_back(ray_address):  # noqa: F811
    def node(_):
        import time

        import ray

        time.sleep(0.2)
        return ray.get_runtime_context().get_node_id(), ray.util.get_node_ip_address()

    nodes = set(run_all(node, range(8), ray_address))
    assert len(nodes) == 2
    assert {address for _, address in nodes} == {"127.0.0.1"}
    with pytest.raises(InputError, match=r"^optical:1x1: give"):
        run_all(load_fabric, ["optical:1x1"], ray_address)


def test_training_on_a_cluster_gives_the_same_weights_as_here(ray_address, tmp_path):  # noqa: F811
    from agents.weights import load_weights

    def weights(address, folder):
        paths = train_seeds("optical:4x3", 12, range(2), True, tmp_path / folder, address, lambda *_: None)
        return [{name: tensor.tolist() for name, tensor in load_weights(path)[0].items()} for path in paths]

    here = weights(None, "here")
    assert weights(ray_address, "there") == here
    assert here[0] != here[1]
