"""The traces that `torch.profiler` writes: one rank's, or a folder of them.

`stream` and `events` read a file, and `operations` finds each collective of its steps once. `membership` settles who
took part, `exchanges` fills in the ranks that have no trace, `replay` tells computing from waiting, and `phases`
makes the job's groups.
"""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import median_low
from typing import NamedTuple

from pydantic import ValidationError

from netmodel.errors import InputError, explain
from netmodel.formats.profiler_traces.events import read_events
from netmodel.formats.profiler_traces.exchanges import Exchange, PipelineLinks, Replicas, traced_bytes, with_peers
from netmodel.formats.profiler_traces.membership import Membership, listed
from netmodel.formats.profiler_traces.operations import RankSteps, rank_steps
from netmodel.formats.profiler_traces.phases import phased_groups
from netmodel.formats.profiler_traces.replay import replay
from netmodel.jobs.announcement import Group, Library

__all__ = ["Profile", "ProfiledJob", "is_profile"]

MAX_OPERATIONS = 500_000
"""In the steps of all ranks together."""

_LEFT_OUT = ("gather", "scatter", "barrier")


class ProfiledJob(NamedTuple):
    groups: tuple[Group, ...]
    compute_s: float
    overlap_s: float


def is_profile(path: Path) -> bool:
    """A job file may be JSON too, as `job show --json` prints it."""
    if path.suffix.lower() != ".json" or not path.is_file():
        return path.is_dir() or path.suffix.lower() == ".gz"
    with path.open("rb") as file:
        start = file.read(2**16).lower()
    return b'"traceevents"' in start or not re.search(rb"\b(hosts|groups|workload)\W?\s*:", start)


class Profile:
    def __init__(self, path: Path, ranks: int | None = None, dp: int | None = None) -> None:
        """`ranks` is for a trace that does not give the job's size, and `dp` is the replicas that it should have."""
        self._path = path
        traces, self.notes = _read_ranks(path)
        try:
            self._take(traces, ranks, dp)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None

    def _take(self, traces: list[RankSteps], ranks: int | None, dp: int | None) -> None:
        world = _world(traces, ranks)
        self._traces = _on_the_same_steps(traces)
        membership = Membership({trace.rank: trace for trace in self._traces}, world)
        membership.settle()
        traced = traced_bytes(self._traces)
        self.notes += [*membership.notes, *_notes_on(traced, [trace.rank for trace in traces], world)]
        traced = {exchange: size for exchange, size in traced.items() if exchange.operation not in _LEFT_OUT}
        if not traced:
            raise InputError("nothing is sent in a step: no operation has both bytes and a group of two ranks or more")
        self._sizes = with_peers(traced, [trace.rank for trace in traces], world)
        self._pipeline = PipelineLinks.of(traced, world)
        self._replicas = Replicas.of(traced, world, dp)
        if self._replicas.times > 1:
            self.notes.append(
                f"Scaled from {self._replicas.size} replicas to {dp}, each with its traced work and bytes."
            )
        self.ranks = world * self._replicas.times
        self.library: Library = "gloo" if all(exchange.gloo for exchange in traced) else "nccl"
        self.usual_ranks_per_host = 1 if self.library == "gloo" else min(traces[0].gpus or 1, world)
        # Ranks keep time with each other, but one whose profiler starts early waits for the others in its first step.
        self.measured_step_s = median_low(trace.step_us for trace in self._traces) / 1e6

    def job(self, ranks_per_host: int) -> ProfiledJob:
        def is_local(ranks: Sequence[int]) -> bool:
            return len({rank // ranks_per_host for rank in next(self._replicas.copies(ranks))}) == 1

        timing = replay(self._traces, 1e6 * self.measured_step_s, is_local)
        # Beside NCCL, gloo only carries small messages, and on another network.
        sizes = {each: size for each, size in self._sizes.items() if each.gloo == (self.library == "gloo")}
        try:
            groups = tuple(phased_groups(sizes, timing.chain_bytes, self._pipeline, self._replicas))
        except ValidationError as error:
            raise InputError(f"{self._path}: {explain(error)}") from None
        return ProfiledJob(groups, round(timing.compute_s, 6), round(timing.overlap_s, 6))


def _read_ranks(path: Path) -> tuple[list[RankSteps], list[str]]:
    files = sorted(path.iterdir()) if path.is_dir() else [path]
    if path.is_dir():
        files = [file for file in files if re.fullmatch(r"[^.].*\.json(\.gz)?", file.name.lower()) and is_profile(file)]
    if not files:
        raise InputError(f"{path}: the folder has no traces, which end in .json or .json.gz")
    traces: dict[int, RankSteps] = {}
    notes: dict[str, None] = {}
    operations = 0
    for file in files:
        try:
            trace = rank_steps(read_events(file))
        except InputError as error:
            raise InputError(f"{file}: {error}") from None
        if traces and trace.world != next(iter(traces.values())).world:
            raise InputError(f"{file}: its job has another size than that of {files[0].name}; give each job a folder")
        if trace.rank in traces:
            notes["Some ranks have several traces, of which the last by name is used."] = None
        operations += len(trace.operations)
        if operations > MAX_OPERATIONS:
            raise InputError(f"{path}: past the limit of {MAX_OPERATIONS:,} operations; give fewer ranks or steps")
        traces[trace.rank] = trace
        notes |= dict.fromkeys(trace.notes)
    return [traces[rank] for rank in sorted(traces)], list(notes)


def _world(traces: Sequence[RankSteps], ranks: int | None) -> int:
    world = traces[0].world
    if world and ranks not in (None, world):
        raise InputError(f"the trace is of {world:,} ranks, not {ranks:,}; leave ranks out, and scale it with dp")
    world = world or ranks
    if not world:
        raise InputError("the trace has no distributedInfo, so the job's size is unknown; give ranks")
    return world


def _on_the_same_steps(traces: Sequence[RankSteps]) -> list[RankSteps]:
    """A slow first step may have been left out for some ranks only."""
    count, cut = min(len(trace.steps) for trace in traces), []
    for trace in traces:
        first = len(trace.steps) - count
        operations = [replace(each, step=each.step - first) for each in trace.operations if each.step >= first]
        cut.append(trace._replace(steps=trace.steps[first:], operations=operations))
    return cut


def _notes_on(traced: dict[Exchange, float], ranks: Sequence[int], world: int) -> Iterator[str]:
    if len(ranks) < world:
        yield f"Of {world:,} ranks, only {listed(ranks)} had a trace. The others are taken to do the same."
        if any(exchange.operation == "send" for exchange in traced):
            yield "A pipeline's stages wait for each other. Its step is surer with a trace from each of them."
    left_out = math.fsum(size for exchange, size in traced.items() if exchange.operation in _LEFT_OUT[:2])
    if left_out:
        yield f"Gathers to one rank and scatters from it are left out: {left_out:,.0f} bytes a step."
