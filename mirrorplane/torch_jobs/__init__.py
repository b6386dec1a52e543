"""Announcing a job from its own `torch.distributed` script.

Each rank leaves a report in the job's key-value store. Rank 0 joins them, asks the controller, and leaves the reply
there. The store is used since a wait on it can be given up, whereas an unfinished collective breaks its group.
Whatever goes wrong costs a warning and a bounded wait, never the job.
"""

import contextlib
import json
import logging
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from multiprocessing.util import Finalize
from typing import Any
from urllib.parse import quote

import torch.distributed as dist

from mirrorplane.torch_jobs.client import JobsClient, NoReplyError
from mirrorplane.torch_jobs.hearing import StepListener
from mirrorplane.torch_jobs.reports import RankReport, RankTraffic, joined, own_address

WITHDRAWAL_S = 2.0

_log = logging.getLogger("mirrorplane")  # A filter could turn `warnings.warn` into an exception.
_steps_begun = Counter[str]()
_withdrawals: dict[str, Callable[[], object]] = {}


def announce(
    name: str,
    groups: Iterable[Sequence[Any]],
    *,
    compute_s: float = 0.0,
    host: str | None = None,
    controller: str | None = None,
    timeout_s: float = 10.0,
) -> dict[str, Any] | None:
    """Call on every rank. Returns the controller's reply once the circuits are ready, or None after a warning.

    Each of `groups` is `(group, kind, megabytes)`, with a process group, one dimension of a DeviceMesh, or a list of
    ranks. They take turns, unless a fourth item gives several the same phase.
    """

    def report() -> RankReport:
        transfers = [
            RankTraffic(kind, _ranks_of(group), float(megabytes), str(phase[0] if phase else position))
            for position, (group, kind, megabytes, *phase) in enumerate(groups)
        ]
        return RankReport(host or own_address(), float(compute_s), transfers)

    return _announce(name, report, controller, timeout_s)


@contextlib.contextmanager
def announcing(
    name: str,
    *,
    skip: int = 0,
    compute_s: float | None = None,
    host: str | None = None,
    controller: str | None = None,
    timeout_s: float = 10.0,
) -> Iterator[None]:
    """Put around each step, on every rank. After `skip` steps it listens to one, and announces what that one sent."""
    _steps_begun[name] += 1
    if _steps_begun[name] != skip + 1:
        yield
        return
    listener = StepListener()

    def report() -> RankReport:
        transfers = listener.transfers()
        return RankReport(
            host or own_address(), float(listener.compute_s if compute_s is None else compute_s), transfers
        )

    def failure() -> RankReport:
        raise RuntimeError("its step raised an exception")

    try:
        with listener:
            yield
    except BaseException:
        _announce(name, failure, controller, 0)  # So that the other ranks need not wait for this one.
        raise
    _announce(name, report, controller, timeout_s)


def withdraw(name: str) -> None:
    """Withdraw the job now, and not at exit. It does nothing on a rank that did not send the announcement."""
    if withdrawal := _withdrawals.pop(name, None):
        withdrawal()


def _ranks_of(group: Any) -> tuple[int, ...]:
    if group is dist.GroupMember.NON_GROUP_MEMBER:
        return ()
    if hasattr(group, "get_group"):
        group = group.get_group()
    return tuple(dist.get_process_group_ranks(group) if isinstance(group, dist.ProcessGroup) else map(int, group))


def _announce(
    name: str, report: Callable[[], RankReport], controller: str | None, timeout_s: float
) -> dict[str, Any] | None:
    rank = 0
    try:
        if not (world := dist.group.WORLD):
            raise RuntimeError("call init_process_group first")
        rank, store = world.rank(), world.get_group_store()
        turn = store.add(f"mirrorplane/{name}/turns/{rank}", 1)
        store = dist.PrefixStore(f"mirrorplane/{name}/{turn}", store)
        try:
            store.set(str(rank), json.dumps(report()))
        except Exception as error:
            store.set(str(rank), json.dumps(f"rank {rank}: {error}"))
        if rank:
            return json.loads(store.get("reply")) if _arrive(store, ["reply"], 2 * timeout_s) else None
        reply = None
        try:
            reply = _post(name, joined(_reports(store, world.size(), timeout_s)), JobsClient(controller), timeout_s)
        finally:
            store.set("reply", json.dumps(reply))
        return reply
    except Exception as error:
        if rank == 0:
            _log.warning("mirrorplane: job %r runs unannounced: %s", name, error)
        return None


def _arrive(store: dist.Store, keys: list[str], timeout_s: float) -> bool:
    """The store's own wait would print errors of its own when it gives up."""
    started = time.monotonic()
    while not store.check(keys):
        if (waited_s := time.monotonic() - started) >= timeout_s:
            return False
        time.sleep(min(0.01 + waited_s / 10, 0.2))
    return True


def _reports(store: dist.Store, ranks: int, timeout_s: float) -> list[RankReport]:
    keys = [str(rank) for rank in range(ranks)]
    complete = _arrive(store, keys, timeout_s)
    found = [json.loads(text) for text in store.multi_get(keys if complete else keys[:1])]
    if failures := [report for report in found if isinstance(report, str)]:
        raise RuntimeError(failures[0])
    if not complete:
        raise RuntimeError(f"not every rank reported within {timeout_s:g} s; make the same call on all of them")
    return [RankReport(host, compute_s, [RankTraffic(*item) for item in sent]) for host, compute_s, sent in found]


def _post(name: str, body: dict[str, Any], client: JobsClient, timeout_s: float) -> dict[str, Any]:
    try:
        reply = client.ask("POST", "/api/jobs", {"name": name, **body}, timeout_s)
    except NoReplyError:
        # A slow controller may yet accept the job. After a refusal, though, the name may be another job's.
        _withdraw_at_exit(name, client, warned=True)
        raise
    if not isinstance(reply.get("hosts"), list):
        raise RuntimeError(f"the reply from {client.address} is not a controller's")
    _withdraw_at_exit(name, client, warned=False)
    return reply


def _withdraw_at_exit(name: str, client: JobsClient, warned: bool) -> None:
    def delete() -> None:
        try:
            client.ask("DELETE", f"/api/jobs/{quote(name, safe='')}", None, WITHDRAWAL_S)
        except Exception as error:
            if not warned:
                _log.warning("mirrorplane: job %r may still be announced: %s", name, error)

    # Unlike atexit, this also runs in a rank that multiprocessing forked, and never in the rank's own children.
    _withdrawals[name] = Finalize(None, delete, exitpriority=0)
