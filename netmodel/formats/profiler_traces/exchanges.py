"""What the whole job sends in a step: from the traced ranks to their peers, and to more data-parallel replicas."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from netmodel.errors import InputError
from netmodel.formats.profiler_traces.operations import Operation, RankSteps
from netmodel.jobs.announcement import MAX_GROUPS, MAX_RANKS

_REDUCING = ("all-reduce", "reduce-scatter")

Ranks = tuple[int, ...]


class Exchange(NamedTuple):
    """All operations of one kind among the same ranks."""

    operation: str
    ranks: Ranks
    """A send's has its sender first."""
    root: int = 0
    label: str = ""
    gloo: bool = False

    @property
    def stride(self) -> int:
        return abs(self.ranks[1] - self.ranks[0])

    @property
    def family(self) -> tuple[str, int, int, str]:
        """The same for the exchanges along one axis of the job's layout."""
        if self.operation == "send":
            return "send", 2, 0, ""
        return self.operation, len(self.ranks), self.stride, self.label


def exchange_of(operation: Operation) -> Exchange:
    call = operation.call
    if call.operation in ("send", "recv"):
        return Exchange("send", operation.ranks, gloo=call.gloo)
    return Exchange(call.operation, operation.ranks, (call.peer or 0) % len(operation.ranks), call.label, call.gloo)


def sent_bytes(operation: Operation) -> float:
    """Of the whole tensor. An all-gather's input is one rank's part of it."""
    call = operation.call
    return (call.size_bytes or 0) * (len(operation.ranks) if call.operation == "all-gather" else 1)


def traced_bytes(traces: Iterable[RankSteps]) -> dict[Exchange, float]:
    """In a step. Where the members of an all-to-all differ, it is their mean."""
    reports = defaultdict(list)
    for trace in traces:
        sums: dict[Exchange, float] = defaultdict(float)
        for operation in trace.operations:
            if len(operation.ranks) > 1:
                sums[exchange_of(operation)] += sent_bytes(operation)
        for exchange, size in sums.items():
            reports[exchange].append(size / len(trace.steps))
    return {exchange: sum(sizes) / len(sizes) for exchange, sizes in reports.items() if any(sizes)}


class PipelineLinks(NamedTuple):
    stride: int
    """From a rank to the next stage's."""
    extent: int
    """The consecutive ranks within which it lies."""

    @classmethod
    def of(cls, exchanges: Iterable[Exchange], world: int) -> "PipelineLinks":
        exchanges = list(exchanges)
        hops = [each.stride for each in exchanges if each.operation == "send"] or [world]
        outer = [each.stride for each in exchanges if each.operation in _REDUCING and each.stride > max(hops)]
        return cls(min(hops), min([world, *(stride for stride in outer if world % stride == 0)]))

    def stage(self, rank: int) -> int:
        return rank % self.extent // self.stride


def with_peers(traced: Mapping[Exchange, float], traced_ranks: Sequence[int], world: int) -> dict[Exchange, float]:
    """Ranks without a trace do as the nearest traced rank does, in groups of the same shape."""
    found, pipeline = dict(traced), PipelineLinks.of(traced, world)
    shapes = defaultdict(list)
    for exchange in traced:
        offsets = tuple(rank - min(exchange.ranks) for rank in exchange.ranks)
        shapes[exchange._replace(ranks=offsets)].append(exchange)
    for shape, models in shapes.items():
        models.sort(key=lambda model: min(model.ranks))
        firsts = [min(model.ranks) for model in models]
        taken = set(traced_ranks)
        if shape.operation != "send":
            taken.update(rank for model in models for rank in model.ranks)
        for shift in range(world - max(shape.ranks)):
            if any(rank + shift in taken for rank in shape.ranks):
                continue
            ranks = tuple(rank + shift for rank in shape.ranks)
            if shape.operation != "send":
                taken.update(ranks)
            elif ranks[0] // pipeline.extent != ranks[1] // pipeline.extent:
                continue
            found[shape._replace(ranks=ranks)] = traced[models[_nearest(firsts, shift)]]
        _check_count(len(found))
    return found


def _nearest(ordered: Sequence[int], value: int) -> int:
    after = bisect_left(ordered, value)
    return min({max(after - 1, 0), min(after, len(ordered) - 1)}, key=lambda place: abs(ordered[place] - value))


def _check_count(groups: int) -> None:
    if groups > MAX_GROUPS:
        raise InputError(f"the job is past the limit of {MAX_GROUPS:,} groups")


class Replicas(NamedTuple):
    """The job's data-parallel axis, and how many times it is to grow."""

    size: int
    stride: int
    times: int = 1

    @classmethod
    def of(cls, exchanges: Iterable[Exchange], world: int, wanted: int | None) -> "Replicas":
        """Gradients are reduced by the widest groups inside a pipeline's stage."""
        exchanges = list(exchanges)
        pipeline = PipelineLinks.of(exchanges, world)
        axes = [cls(1, world)] if not wanted else []
        for each in (each for each in exchanges if each.operation in _REDUCING and wanted):
            regular = each.ranks == tuple(range(each.ranks[0], each.ranks[-1] + 1, each.stride))
            in_one_stage = pipeline.stage(each.ranks[0]) == pipeline.stage(each.ranks[-1])
            if regular and in_one_stage and world % (each.stride * len(each.ranks)) == 0:
                axes.append(cls(len(each.ranks), each.stride))
        if not axes:
            raise InputError("no group of the trace reduces gradients, so it has no data-parallel replicas to add to")
        # A group of all ranks, beside one that strides over them, only reduces such things as the loss.
        axis = max(axes, key=lambda axis: (axis.size * axis.stride, axis.stride))
        if wanted and wanted % axis.size:
            raise InputError(f"the traced job has {axis.size} replicas, so dp must be a multiple of that, not {wanted}")
        axis = axis._replace(times=wanted // axis.size if wanted else 1)
        if world * axis.times > MAX_RANKS:
            raise InputError(f"{world * axis.times:,} ranks are past the limit of {MAX_RANKS:,}")
        return axis

    def copies(self, ranks: Sequence[int]) -> Iterator[Ranks]:
        """A group that has all replicas takes in the new ones. Any other is repeated for them."""
        block = self.size * self.stride
        moved = [rank // block * block * self.times + rank % block for rank in ranks]
        if self.times > 1 and len({rank % block // self.stride for rank in ranks}) == self.size:
            yield tuple(sorted(rank + copy * block for copy in range(self.times) for rank in moved))
        else:
            yield from (tuple(rank + copy * block for rank in moved) for copy in range(self.times))
