import json
import os
import shutil
import socket
import sys
import time
from contextlib import ExitStack, suppress
from types import SimpleNamespace

import pytest
import requests
from typer.testing import CliRunner

from mirrorplane import Settings, run_experiment
from mirrorplane.cli import build
from mirrorplane.lab import Service
from tests.release.record import BIN, CHECKOUT, FILES


@pytest.fixture(scope="session")
def cli_json():
    """Runs `mirrorplane ... --json`, and returns the document."""
    app = build()

    def run(*words, status=0, env=None):
        result = CliRunner().invoke(app, [*map(str, words), "--json"], env=env, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return json.loads(result.stdout)

    return run


@pytest.fixture(scope="session")
def experiment(tmp_path_factory):
    """The experiment of `files/results.json`, run today."""
    out = tmp_path_factory.mktemp("experiment")
    return run_experiment("paper", out, simulate=True, arms=["reroute", "search"], steps=20, repeats=3)


@pytest.fixture(scope="session")
def running(tmp_path_factory):
    """A controller on a copy of the released journal, with its agent and collector, but no switch or OCS."""
    folder = tmp_path_factory.mktemp("running")
    commands = {
        "controller": [str(BIN / "ryu-manager"), str(CHECKOUT / "controller/app.py")],
        "agent": [sys.executable, "-m", "agents"],
        "collector": [sys.executable, "-m", "collector"],
    }
    with ExitStack() as stack:
        ports = {name: reserved_port(stack) for name in ("openflow", "http", "ocs", "collector", "agent")}
        ports["sflow"] = free_udp_port()
        journal = shutil.copy(FILES / "journal.sqlite", folder)
        addresses = {name: f"127.0.0.1:{port}" for name, port in ports.items()}
        variables = Settings(fabric="paper", planner="static", journal=journal, **addresses).environment()
        environment = os.environ | variables | {"XDG_STATE_HOME": str(folder)}
        services = [Service(name, argv, environment, folder / f"{name}.log") for name, argv in commands.items()]
        for service in services:
            stack.callback(service.stop)
            service.start()
        controller, collector = (client(stack, addresses[name]) for name in ("http", "collector"))

        def until(condition):
            deadline = time.monotonic() + 120
            while time.monotonic() < deadline:
                for service in services:
                    service.check()
                with suppress(requests.ConnectionError):
                    if condition():
                        return
                time.sleep(0.05)
            pytest.fail(f"the condition never came true; the logs are in {folder}")

        until(lambda: collector("GET /version").ok and "radrl" in controller("GET /api/status").json()["planners"])
        yield SimpleNamespace(controller=controller, collector=collector, ports=ports, variables=variables, until=until)


def reserved_port(stack):
    """A socket that is bound but not listening keeps its port from other tests, and lets a server have it."""
    holder = stack.enter_context(socket.socket())
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    return holder.getsockname()[1]


def free_udp_port():
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def client(stack, address):
    session = stack.enter_context(requests.Session())
    session.trust_env = False

    def ask(request, body=None):
        method, path = request.split()
        return session.request(method, f"http://{address}{path}", json=body, timeout=30)

    return ask
