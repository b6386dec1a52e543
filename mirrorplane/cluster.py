"""Running independent jobs, here or on a Ray cluster, with the same results."""

import logging
import os
import socket
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from netmodel.errors import InputError
from netmodel.settings import Address

Job = TypeVar("Job")
Result = TypeVar("Result")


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
def connected(address: str) -> Iterator[Any]:
    """The `ray` module, connected to the cluster whose head is at `host:port`."""
    head = Address.parse(address)
    try:
        # Ray itself would retry a wrong address for minutes.
        socket.create_connection(head, timeout=5).close()
    except OSError as error:
        raise InputError(f"no Ray cluster answers at {head}: {error.strerror or error}") from None
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    if head.loopback:
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # Keeps Ray's own ports on loopback.
    try:
        import ray
    except ImportError:
        raise InputError("a cluster needs Ray: pip install 'mirrorplane[ray]'") from None
    ray.init(address=str(head), logging_level=logging.ERROR, log_to_driver=False)
    try:
        yield ray
    finally:
        ray.shutdown()
