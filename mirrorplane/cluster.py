"""Running independent jobs, here or on a Ray cluster, with the same results."""

import logging
import os
import secrets
import socket
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, TypeVar

from netmodel.errors import InputError
from runtime.settings import Address

Job = TypeVar("Job")
Result = TypeVar("Result")

LOOPBACK = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
"""Without the second, on any system, Ray swaps the loopback address for the machine's own."""

PRIVATE_TOKEN = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
"""Keeps the machine's other users off the nodes that this process starts. Ray reads it once in a process."""


def run_all(
    function: Callable[[Job], Result],
    jobs: Iterable[Job],
    ray_address: str | None = None,
    done: Callable[[Result], object] = lambda result: None,
) -> list[Result]:
    """`function(job)` for each job, in order. `done` is told each result as it is collected.

    A job carries its own seed and returns all that it makes: on a cluster it shares no files with the caller.
    """
    results = []
    for result in map(function, jobs) if ray_address is None else _on_cluster(function, jobs, ray_address):
        done(result)
        results.append(result)
    return results


def _on_cluster(function: Callable[[Job], Result], jobs: Iterable[Job], address: str) -> Iterator[Result]:
    with connected(address) as ray:
        task = ray.remote(num_cpus=1, scheduling_strategy="SPREAD")(lambda job: function(job))
        for pending in [task.remote(job) for job in jobs]:
            try:
                yield ray.get(pending)
            except ray.exceptions.RayTaskError as error:
                if isinstance(error.cause, InputError):
                    raise error.cause from None
                raise


@contextmanager
def connected(address: str | None) -> Iterator[Any]:
    """The `ray` module, connected to the head at `host:port` or, with None, to a private node on loopback."""
    head = None if address is None else Address.parse(address)
    if head:
        try:
            # Ray itself would retry a wrong address for minutes.
            socket.create_connection(head, timeout=5).close()
        except OSError as error:
            raise InputError(f"no Ray cluster answers at {head}: {error.strerror or error}") from None
    with ExitStack() as stack:
        if head is None:
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True))
            stack.enter_context(_environment(private_environment(Path(folder))))
        elif head.loopback:
            stack.enter_context(_environment(LOOPBACK))
        try:
            import ray
        except ImportError:
            raise InputError("this needs Ray: pip install 'ray[tune]'") from None
        if head is None or head.loopback:
            # The variable comes too late if Ray was imported before.
            constants = ray._private.ray_constants
            stack.callback(setattr, constants, "ENABLE_RAY_CLUSTER", constants.ENABLE_RAY_CLUSTER)
            constants.ENABLE_RAY_CLUSTER = False
        own = {} if head else {"include_dashboard": False, "object_store_memory": 80_000_000}
        stack.callback(ray.shutdown)
        try:
            ray.init(str(head or "local"), logging_level=logging.ERROR, log_to_driver=False, **own)
        except (ConnectionError, ray.exceptions.AuthenticationError) as error:
            raise InputError(f"cannot join the Ray cluster: {' '.join(str(error).split())}") from None
        yield ray


def private_environment(folder: Path) -> dict[str, str]:
    """The variables for a Ray node that keeps its files in the folder and talks to nothing beyond loopback."""
    # Even with usage reports off, a head asks the clouds' metadata services where it runs, unless it finds this.
    (folder / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    return LOOPBACK | PRIVATE_TOKEN | {"HOME": str(folder), "RAY_TMPDIR": str(folder)}


@contextmanager
def _environment(variables: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            del os.environ[name]
        os.environ.update(before)
