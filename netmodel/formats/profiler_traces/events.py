"""What matters in one rank's trace: its steps, its calls to the communication library, and when it computed."""

import math
import re
from array import array
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal, NamedTuple

from netmodel.errors import InputError
from netmodel.formats.profiler_traces.stream import TraceStream
from netmodel.jobs.announcement import MAX_RANKS

MAX_CALLS = 1_000_000
"""Events of the communication library, and marks of steps, in one trace."""

_MAX_VALUES = 1e15
_SPELLINGS = {
    "allreduce": "all-reduce",
    "allgather": "all-gather",
    "reducescatter": "reduce-scatter",
    "alltoall": "all-to-all",
    **{name: name for name in ("broadcast", "reduce", "gather", "scatter", "send", "recv", "barrier")},
}
_VALUE_BYTES = {
    **dict.fromkeys(("bool", "byte", "char", "signed char", "unsigned char"), 1),
    **dict.fromkeys(("half", "short", "short int"), 2),
    **dict.fromkeys(("float", "int", "unsigned int", "complexhalf"), 4),
    **dict.fromkeys(("double", "long", "long int", "long long", "complexfloat", "complex<float>"), 8),
    **dict.fromkeys(("complexdouble", "complex<double>"), 16),
}
_PEER_ARGUMENT = {"send": 2, "recv": 2, "broadcast": 2, "reduce": 3}  # Of the c10d operator.

Layer = Literal["c10d", "record", "backend", "kernel"]
"""One collective is an operator, a `record_param_comms` inside that, the backend's event inside that, and a kernel."""


class Call(NamedTuple):
    """What an event says of a collective. Whatever it does not say is None."""

    layer: Layer
    operation: str
    values: int | None
    """In its input."""
    size_bytes: int | None = None
    ranks: tuple[int, ...] | None = None
    group_size: int | None = None
    peer: int | None = None
    """The other end or the root, as a place in the group."""
    label: str = ""
    """The job's own word for the group."""
    gloo: bool = False


class CallEvent(NamedTuple):
    start_us: float
    end_us: float
    thread: int
    call: Call


class KernelEvent(NamedTuple):
    start_us: float
    end_us: float
    stream: int


@dataclass
class RankEvents:
    rank: int = 0
    world: int | None = None
    gpus: int = 0
    process_groups: list[tuple[int, ...]] = field(default_factory=list)
    """Those that the rank is in, in the order in which they were made."""
    steps: list[tuple[float, float]] = field(default_factory=list)
    optimizer_ends_us: dict[str, list[float]] = field(default_factory=dict)
    calls: list[CallEvent] = field(default_factory=list)
    nccl_kernels: dict[int, KernelEvent] = field(default_factory=dict)
    """By the number that they share with their launch."""
    launches: array = field(default_factory=lambda: array("d"))
    """Times and those numbers, in turn."""
    operators_us: array = field(default_factory=lambda: array("d"))
    kernels_us: array = field(default_factory=lambda: array("d"))
    """Both have starts and ends in turn, of what computes on the CPU and on the GPU."""


def read_events(path: Path) -> RankEvents:
    stream, trace = TraceStream(path), RankEvents()
    taken = 0
    try:
        for event in stream:
            if event.get("ph") == "X":
                _take(trace, event)
            taken += 1
        _take_header(trace, stream.header)
    except InputError:
        raise
    except (TypeError, ValueError, LookupError, AttributeError, ArithmeticError) as error:
        where = "distributedInfo" if stream.header else f"event {taken + 1:,}"
        raise InputError(f"{where} is not as torch.profiler writes it: {error!r:.120}") from None
    return trace


def _take(trace: RankEvents, event: dict[str, Any]) -> None:
    name, category = event["name"], event.get("cat", "").lower()
    start_us = float(event["ts"])
    end_us = start_us + max(float(event.get("dur", 0)), 0.0)
    if not abs(start_us) + abs(end_us) < 1e20:
        raise ValueError("its time is out of range")
    if category == "kernel":
        _take_kernel(trace, event, start_us, end_us)
    elif category in ("cuda_runtime", "cuda_driver", "runtime"):
        if "Launch" in name:
            trace.launches.extend((start_us, event.get("args", {}).get("correlation", -1)))
    elif category.startswith("gpu_") or category == "python_function":
        return
    elif name.startswith(("c10d::", "nccl:", "gloo:", "record_param_comms")):
        call = _call(name, event.get("args", {}))
        if call:
            trace.calls.append(CallEvent(start_us, end_us, _thread(event), call))
            _check_count(trace.calls)
    elif name.startswith("ProfilerStep#"):
        trace.steps.append((start_us, end_us))
        _check_count(trace.steps)
    elif name.startswith("Optimizer.step#"):
        trace.optimizer_ends_us.setdefault(name, []).append(end_us)
        _check_count(trace.optimizer_ends_us)
    elif category in ("cpu_op", "operator") and "wait" not in name.lower():
        trace.operators_us.extend((start_us, end_us))


def _take_kernel(trace: RankEvents, event: dict[str, Any], start_us: float, end_us: float) -> None:
    if not event["name"].removeprefix("void ").lower().startswith(("nccl", "rccl")):
        trace.kernels_us.extend((start_us, end_us))
        return
    arguments = event.get("args", {})
    trace.nccl_kernels[_whole(arguments.get("correlation", -1))] = KernelEvent(start_us, end_us, _thread(event))
    _check_count(trace.nccl_kernels)
    call = _recorded(arguments)
    if call:
        trace.calls.append(CallEvent(start_us, end_us, _thread(event), _shared(call._replace(layer="kernel"))))
        _check_count(trace.calls)


def _check_count(kept: Any) -> None:
    if len(kept) > MAX_CALLS:
        raise InputError(f"past the limit of {MAX_CALLS:,} events of communication; profile fewer steps")


def _whole(number: Any) -> int:
    """By way of a float, since a decimal such as 1e999999999 would take for ever to become an int."""
    return int(float(number))


def _thread(event: dict[str, Any]) -> int:
    """Old versions write "stream 7"."""
    return int(re.sub(r"\D", "", str(event.get("tid"))) or 0)


def _call(name: str, arguments: dict[str, Any]) -> Call | None:
    if name == "record_param_comms":
        call = _recorded(arguments)
    elif not (operation := _operation(name.rpartition(":")[2])):
        return None
    elif name.startswith("c10d::"):
        call = _operator(operation, arguments)
    else:
        call = _backend_call(name, operation, arguments)
    return call and _shared(call)


@lru_cache(4096)
def _shared(call: Call) -> Call:
    """Steps repeat themselves, so equal calls are kept once."""
    return call


@lru_cache(256)
def _operation(name: str) -> str | None:
    plain = name.lower().replace("_", "")
    return next((operation for start, operation in _SPELLINGS.items() if plain.startswith(start)), None)


def _recorded(arguments: dict[str, Any]) -> Call | None:
    """From the keys that newer versions give. Rows that only wait name no operation."""
    operation = _operation(arguments.get("Collective name", ""))
    if not operation:
        return None
    values = _count([arguments["In msg nelems"]])
    size = _whole(arguments.get("Group size", 0))
    first, stride = arguments.get("Global rank start"), arguments.get("Global rank stride")
    ranks = _listed_ranks(str(arguments.get("Process Group Ranks", "")), first, stride, size)
    other_end = arguments.get("Dst Rank", arguments.get("Src Rank"))
    peer = ranks.index(other_end) if ranks and other_end in ranks else None
    label = str(arguments.get("Process Group Description", ""))[:32]
    label = "" if label in ("default_pg", "undefined") else label
    size_bytes = values and values * _value_bytes(arguments["dtype"])
    return Call("record", operation, values, size_bytes, ranks, size if size > 0 else None, peer, label)


@lru_cache(256)
def _listed_ranks(text: str, first: int | None, stride: int | None, size: int) -> tuple[int, ...] | None:
    """A long list is cut short with three dots, and some versions leave the list of the whole job empty."""
    listed = tuple(map(int, re.findall(r"\d+", text)))
    if listed and "..." not in text:
        return listed
    if first is not None and stride and first >= 0 and stride > 0 and 0 < size <= MAX_RANKS:
        return tuple(range(first, first + size * stride, stride))
    return None


def _operator(operation: str, arguments: dict[str, Any]) -> Call:
    """Its arguments may show the size of the group, and the rank at the other end."""
    shapes, given = arguments.get("Input Dims") or [[], []], arguments.get("Concrete Inputs") or []
    has_output_first = operation in ("all-gather", "reduce-scatter", "all-to-all")
    values = _count(shapes[1 if has_output_first else 0])
    group_size = None
    if operation in ("all-gather", "reduce-scatter") and shapes[0] and shapes[1]:
        shard, whole = sorted((_count(shapes[0]), values))
        group_size = whole // shard if shard and whole % shard == 0 and whole > shard else None
    elif operation == "all-to-all" and len(given) > 4 and re.fullmatch(r"\[[\d, ]+\]", given[4]):
        group_size = given[4].count(",") + 1
    peer = "".join(given[_PEER_ARGUMENT[operation] :][:1]) if operation in _PEER_ARGUMENT else ""
    return Call("c10d", operation, values, group_size=group_size, peer=int(peer) if peer.isdecimal() else None)


def _backend_call(name: str, operation: str, arguments: dict[str, Any]) -> Call:
    ends = re.search(r"(?:->|<-)(\d+)$", name)  # As in "nccl:send 0->1".
    call = Call("backend", operation, None, peer=int(ends[1]) if ends else None, gloo=name.startswith("gloo"))
    if "Input Dims" not in arguments:
        return call
    tensors = list(zip(map(_count, arguments["Input Dims"]), arguments["Input type"], strict=True))
    size_bytes = sum(values * _value_bytes(kind) for values, kind in tensors if kind)
    return call._replace(values=sum(values for values, _ in tensors), size_bytes=size_bytes)


def _count(shape: list[Any]) -> int:
    """The values in a tensor of that shape, or in a list of such."""
    if shape and isinstance(shape[0], list):
        return sum(_count([float(size) for size in each]) for each in shape)
    values = math.prod(map(float, shape))
    if not 0 <= values <= _MAX_VALUES:
        raise ValueError("a tensor's size is out of range")
    return int(values)


@lru_cache(64)
def _value_bytes(kind: str) -> int:
    plain = kind.lower().removeprefix("c10::")
    if bits := re.match(r"(?:b?float|q?u?int|__int)(\d\d?)", plain):
        return math.ceil(int(bits[1]) / 8)
    if plain not in _VALUE_BYTES:
        raise InputError(f"a collective has values of the type {kind!r:.40}, whose size is not known")
    return _VALUE_BYTES[plain]


def _take_header(trace: RankEvents, header: dict[str, Any]) -> None:
    info, trace.gpus = header["distributedInfo"], len(header["deviceProperties"])
    if "world_size" not in info:
        return
    trace.rank, trace.world = _whole(info["rank"]), _whole(info["world_size"])
    if not 1 <= trace.world <= MAX_RANKS:
        raise InputError(f"a job has 1 to {MAX_RANKS:,} ranks, not {trace.world:,}")
    if not 0 <= trace.rank < trace.world:
        raise InputError(f"there is no rank {trace.rank} in a job of {trace.world}")
    groups = info.get("pg_config") or []
    for group in groups.values() if isinstance(groups, dict) else groups:
        ranks = tuple(map(_whole, group.get("ranks") or range(trace.world)))
        if trace.rank in ranks:
            trace.process_groups.append(ranks)
