"""Announcing a job from its own `torch.distributed` script.

Whatever goes wrong costs a warning and a bounded wait, never the job.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
import torch.distributed as dist

from mirrorplane_client.accumulation import Accumulation
from mirrorplane_client.api import JobsClient
from mirrorplane_client.changes import Changes, HeardStep
from mirrorplane_client.hooks import attach
from mirrorplane_client.lease import LEASE_S, Lease, log
from mirrorplane_client.listener import FLEXIBLE, Listener, library
from mirrorplane_client.meeting import Meeting, Reply
from mirrorplane_client.node import this_node
from mirrorplane_client.reducer import MAX_RINGS, Reducer, reducers_for
from mirrorplane_client.reports import RankReport, RankTraffic, joined
from mirrorplane_client.rings import ChosenRing
from mirrorplane_client.timing import Computing

_jobs: dict[str, _Job] = {}
_loops: dict[str, _TrainingLoop] = {}


def announce(
    name: str,
    groups: Iterable[Sequence[Any]],
    *,
    flexible: bool = False,
    host: str | None = None,
    controller: str | None = None,
    timeout_s: float = 10.0,
    **keys: Any,
) -> Reply | None:
    """Call on every rank. Returns the controller's reply once the circuits are ready, or None after a warning.

    Each of `groups` is `(group, kind, megabytes)`, with a process group, one dimension of a DeviceMesh, or a list of
    ranks. They take turns, unless a fourth item gives several the same phase. `keys` are those of a job file.
    If `flexible`, what `all_reduce` sums in its ring groups takes the controller's rings.
    """
    job = _Job(name, host, controller, keys)
    if flexible:
        groups = list(groups)
        job.make_flexible(None, [group for group, kind, *_ in groups if kind == "ring"])

    def transfers() -> list[RankTraffic]:
        found = []
        for position, (group, kind, megabytes, *phase) in enumerate(groups):
            ranks, named = _ranks_of(group), str(phase[0] if phase else position)
            found.append(RankTraffic(job.kind_of(kind, ranks), ranks, float(megabytes), named))
        return found

    return job.announce(lambda: job.report(transfers(), Computing()), timeout_s)


@contextlib.contextmanager
def announcing(
    name: str,
    *,
    model: Any = None,
    flexible: Iterable[Any] | bool = False,
    skip: int = 0,
    host: str | None = None,
    controller: str | None = None,
    timeout_s: float = 10.0,
    **keys: Any,
) -> Iterator[None]:
    """Put around the body of the training loop, on every rank. After `skip` passes it announces what one step sends.

    The gradients of `model`, and what `all_reduce` sums in the `flexible` groups, then take the controller's rings.
    """
    if name not in _loops:
        job = _Job(name, host, controller, keys)
        if model is not None or flexible:
            job.make_flexible(model, [dist.group.WORLD] if flexible is True else flexible or ())
        _loops[name] = _TrainingLoop(job, skip, timeout_s)
    with _loops[name].one_pass():
        yield


def withdraw(name: str) -> None:
    """Call on every rank, to withdraw the job now and not at exit. `announcing` then begins anew."""
    if name in _loops:
        _loops.pop(name).stop()
    if name in _jobs:
        _jobs.pop(name).withdraw()


class _Job:
    def __init__(self, name: str, host: str | None, controller: str | None, keys: dict[str, Any]) -> None:
        self._name, self._host, self._controller = name, host, controller
        self._keys = {"lease_s": LEASE_S, **{key: value for key, value in keys.items() if value is not None}}
        self._meeting: Meeting | None = None
        self._lease: Lease | None = None
        self._reducers: dict[tuple[int, ...], Reducer] = {}
        self._rank_of: dict[int, int] = {}
        """For each rank in the announcement, the real one."""

    def make_flexible(self, model: Any, groups: Iterable[Any]) -> None:
        """Every rank takes part, even one that has nothing to add."""
        if not dist.is_initialized():
            return
        groups = [group for group in map(_process_group, groups) if isinstance(group, dist.ProcessGroup)]
        try:
            groups += attach(model) if model is not None else []
        except Exception as error:
            log.warning("mirrorplane: job %r reduces its model's gradients as before: %s", self._name, error)
        self._reducers = {reducer.ranks: reducer for reducer in reducers_for(groups)}

    def kind_of(self, kind: str, ranks: tuple[int, ...]) -> str:
        return FLEXIBLE if kind == "ring" and ranks in self._reducers else kind

    def begin_step(self) -> None:
        for reducer in self._reducers.values():
            reducer.begin_step()

    def report(self, transfers: list[RankTraffic], computing: Computing) -> RankReport:
        used = self._keys.get("library") or library()
        gpus = torch.cuda.device_count() if used == "nccl" else 0
        compute_s = float(self._keys.get("compute_s", computing.compute_s))
        overlap_s = float(self._keys.get("overlap_s", 0 if "compute_s" in self._keys else computing.overlap_s))
        for place, each in enumerate(transfers):
            if each.kind == FLEXIBLE and tuple(each.ranks) in self._reducers:
                transfers[place] = each._replace(connections=self._reducers[tuple(each.ranks)].connections)
        return RankReport(this_node(used, self._host), used, gpus, compute_s, overlap_s, transfers)

    def announce(self, report: Callable[[], RankReport], timeout_s: float) -> Reply | None:
        def ask(reports: list[RankReport]) -> Reply:
            client, body = JobsClient.from_environment(self._controller), self._body(reports)
            self._lease = Lease(client, self._name, body, self._offer_rings if "max_rings" in body else None)
            if self._name in _jobs:
                _jobs[self._name].withdraw()
            _jobs[self._name] = self
            return self._lease.begin(timeout_s)

        try:
            self._meeting = Meeting(self._name)
            for ranks, reducer in self._reducers.items():
                reducer.offered = partial(self._meeting.offered_rings, ranks)
            return self._meeting.hold(report, ask, timeout_s)
        except Exception as error:
            self.warn("runs unannounced", error)
            return None

    def follow(self, changed: RankReport | None) -> None:
        """Once a step, with this rank's new report if it has one."""
        assert self._meeting
        if changed:
            self._meeting.report_change(changed)
        reports = self._meeting.changed_reports() if self._lease else None
        if self._lease and reports:
            self._lease.replace(self._body(reports))

    def _offer_rings(self, reply: Reply) -> None:
        """Where one set of ranks is several groups of the announcement, the first one's rings serve for all."""
        with contextlib.suppress(Exception):  # A reply that makes no sense, or a job that has ended, changes nothing.
            assert self._meeting
            rings = []
            first_group: dict[frozenset[int], int] = {}
            for ring in reply["rings"]:
                ranks = [self._rank_of[rank] for rank in ring["ranks"]]
                if first_group.setdefault(frozenset(ranks), ring["group"]) == ring["group"]:
                    rings.append(ChosenRing(ranks, float(ring["share"])))
            self._meeting.offer_rings(rings)

    def withdraw(self) -> None:
        if self._lease:
            self._lease.end()

    def warn(self, what: str, error: Exception) -> None:
        if not self._meeting or self._meeting.rank == 0:
            log.warning("mirrorplane: job %r %s: %s", self._name, what, error)

    def _body(self, reports: list[RankReport]) -> dict[str, Any]:
        """Times that were stated are in the reports, since each rank may state its own."""
        stated = {key: value for key, value in self._keys.items() if key not in Computing._fields}
        keys, renumbered = joined(reports)
        self._rank_of = {number: rank for rank, number in enumerate(renumbered)}
        if any(group.get("flexible") for group in keys["groups"]):
            stated["max_rings"] = min(stated.get("max_rings", MAX_RINGS), MAX_RINGS)
        return {**keys, **stated}


class _TrainingLoop:
    """A training loop. A step is one pass through it, or all that accumulate gradients for one update."""

    def __init__(self, job: _Job, skip: int, timeout_s: float) -> None:
        self._job, self._skip, self._timeout_s = job, skip, timeout_s
        self._listener, self._accumulation = Listener(), Accumulation()
        self._changes: Changes | None = None
        self._passes = 0
        """Those of the present step that were heard."""
        self._stopped = False

    @contextlib.contextmanager
    def one_pass(self) -> Iterator[None]:
        self._job.begin_step()
        if self._stopped:
            yield
            return
        skipped = not self._passes and (self._skip > 0 or self._accumulation.under_way)
        self._skip -= 1
        timed = not self._changes or self._changes.suspected
        try:
            with (
                self._accumulation.watching(),
                contextlib.nullcontext() if skipped else self._listener.listening(timed),
            ):
                yield
        except BaseException:
            if not self._changes and not skipped:  # So that the other ranks need not wait for this one.
                self._job.announce(_failure, 0)
                self.stop()
            raise
        self._passes += not skipped
        if self._passes and not self._accumulation.under_way and not self._stopped:
            self._end_step()

    def stop(self) -> None:
        self._stopped = True
        self._listener.close()

    def _end_step(self) -> None:
        if self._changes:
            self._follow(self._changes)
        else:
            self._announce()

    def _announce(self) -> None:
        def report() -> RankReport:
            step = self._heard()
            self._changes = Changes(step)
            return self._report(step)

        if self._job.announce(report, self._timeout_s) is None:
            self.stop()

    def _follow(self, changes: Changes) -> None:
        try:
            changed = changes.after(self._heard())
            self._job.follow(self._report(changed) if changed else None)
        except Exception as error:
            self._job.warn("stays announced as it was", error)
            self.stop()

    def _heard(self) -> HeardStep:
        sent, stopwatches = self._listener.take()
        passes, self._passes = self._passes, 0
        seconds = zip(*(stopwatch.computing() for stopwatch in stopwatches))
        return HeardStep(sent, passes, Computing(*map(sum, seconds)))

    def _report(self, step: HeardStep) -> RankReport:
        transfers = [RankTraffic(kind, ranks, size / 1e6) for (kind, ranks), size in step.sent.items()]
        return self._job.report(transfers, step.computing)


def _failure() -> RankReport:
    raise RuntimeError("its step raised an exception")


def _process_group(group: Any) -> Any:
    return group.get_group() if hasattr(group, "get_group") else group


def _ranks_of(group: Any) -> tuple[int, ...]:
    if group is dist.GroupMember.NON_GROUP_MEMBER:
        return ()
    group = _process_group(group)
    return tuple(dist.get_process_group_ranks(group) if isinstance(group, dist.ProcessGroup) else map(int, group))
