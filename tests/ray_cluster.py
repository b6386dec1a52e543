"""A Ray cluster of two nodes with one CPU each, on loopback. Use it with `from tests.ray_cluster import ray_address`."""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

from mirrorplane.cluster import LOOPBACK, private_environment


def start_node(folder, name, *flags):
    command = [sys.executable, "-m", "ray.scripts.scripts", "start", "--block", "--disable-usage-stats"]
    command += ["--node-ip-address=127.0.0.1", "--num-cpus=1", "--object-store-memory=80000000"]
    command += ["--dashboard-agent-listen-port=0", "--min-worker-port=0", "--max-worker-port=0", *flags]
    environment = os.environ | private_environment(folder) | {"PYTHONUNBUFFERED": "1"}
    with (folder / f"{name}.log").open("w") as log:
        return subprocess.Popen(command, env=environment, stdout=log, stderr=log, start_new_session=True)


def wait_until_up(node, log):
    deadline = time.monotonic() + 180
    while "Ray runtime started" not in log.read_text():
        assert node.poll() is None and time.monotonic() < deadline, log.read_text()
        time.sleep(0.1)


def end(node):
    node.terminate()
    with contextlib.suppress(subprocess.TimeoutExpired):
        node.wait(10)
    with contextlib.suppress(ProcessLookupError):
        os.killpg(node.pid, signal.SIGKILL)
    node.wait()


@pytest.fixture(scope="module")
def ray_address():
    with pytest.MonkeyPatch.context() as patch, contextlib.ExitStack() as stack:
        for name, value in LOOPBACK.items():
            patch.setenv(name, value)
        pytest.importorskip("ray", reason="needs the ray extra")
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        folder = Path(tempfile.mkdtemp(prefix="ray"))  # pytest's own folders are too long for a socket's path.
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
        nodes = {
            "head": ["--head", f"--port={port}", "--include-dashboard=false"],
            "worker": [f"--address=127.0.0.1:{port}"],
        }
        for name, flags in nodes.items():
            node = start_node(folder, name, *flags)
            stack.callback(end, node)
            wait_until_up(node, folder / f"{name}.log")
        yield f"127.0.0.1:{port}"
