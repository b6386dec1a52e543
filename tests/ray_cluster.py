"""A Ray cluster of two nodes with a CPU each, on loopback: `from tests.ray_cluster import ray_address`."""

import tempfile
from pathlib import Path

import pytest

from mirrorplane.cluster import private_environment


@pytest.fixture(scope="module")
def ray_address():
    # pytest's own folders are too long for the path of a socket.
    with tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as folder:  # noqa: SIM117
        with pytest.MonkeyPatch.context() as patch:
            for name, value in private_environment(Path(folder)).items():
                patch.setenv(name, value)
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
