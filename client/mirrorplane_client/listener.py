"""Counting what a rank sends.

Every collective, whether from Python, DistributedDataParallel or DTensor, passes through one of torch's `c10d`
operators. While a job is followed, each of those has a kernel that takes a note and passes the call on. Unlike
a dispatch mode, this hears every thread, and leaves the model's own operators and its compilation alone.
"""

from __future__ import annotations

import contextlib
import threading
from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
import torch.distributed as dist

from mirrorplane_client.node import reduces_on_trees
from mirrorplane_client.operations import as_group
from mirrorplane_client.timing import CudaClock, HostClock, Stopwatch

# What each operator does, and which of its arguments holds the whole tensor. Receiving only counts as time.
_OPERATORS = {
    "allreduce_": ("all-reduce", 0),
    "allreduce_coalesced_": ("all-reduce", 0),
    "allgather_": ("all-gather", 0),
    "_allgather_base_": ("all-gather", 0),
    "allgather_coalesced_": ("all-gather", 0),
    "allgather_into_tensor_coalesced_": ("all-gather", 0),
    "reduce_scatter_": ("reduce-scatter", 1),
    "_reduce_scatter_base_": ("reduce-scatter", 1),
    "reduce_scatter_tensor_coalesced_": ("reduce-scatter", 1),
    "broadcast_": ("broadcast", 0),
    "reduce_": ("reduce", 0),
    "alltoall_": ("all-to-all", 1),
    "alltoall_base_": ("all-to-all", 1),
    "send": ("send", 0),
    "recv_": ("wait", 0),
    "recv_any_source_": ("wait", 0),
    "barrier": ("wait", 0),
}
_ROOT_ARGUMENT = {"broadcast": 2, "reduce": 3}
_KEY = torch._C.DispatchKey.BackendSelect  # Every call passes it, just before the backend's own kernel.

_kernels = contextlib.ExitStack()
_listeners: list[Listener] = []
_thread = threading.local()

FLEXIBLE = "flexible"
"""The kind under which the bytes that can take the controller's rings are counted."""


@contextlib.contextmanager
def unheard(really: bool = True) -> Iterator[None]:
    """What this thread sends meanwhile is not counted."""
    before = getattr(_thread, "unheard", False)
    _thread.unheard = before or really
    try:
        yield
    finally:
        _thread.unheard = before


def count_flexible(ranks: tuple[int, ...], size: int, on_rings: bool) -> None:
    """As the all-reduce that it stands for, whatever it is made of."""
    for listener in _listeners:
        if listener._listening:
            listener._bytes[FLEXIBLE if on_rings else "ring", ranks] += size


def library() -> str:
    """A GPU job may have gloo beside NCCL, but only for small messages, and on another network."""
    return "nccl" if "nccl" in str(dist.get_backend_config()).lower() and torch.cuda.is_initialized() else "gloo"


class Listener:
    """A fault of its own is kept for `take` to raise, so the step never feels it."""

    def __init__(self) -> None:
        self._bytes: Counter[tuple[str, tuple[int, ...]]] = Counter()
        self._stopwatches: list[Stopwatch] = []
        self._ranks: dict[str, tuple[int, ...]] = {}
        self._listening = self._timing = self._nccl = False
        self._fault: Exception | None = None

    @contextlib.contextmanager
    def listening(self, timed: bool) -> Iterator[None]:
        with self._keeping_faults():
            self._open()
            self._nccl = library() == "nccl"
            if timed:
                self._stopwatches.append(Stopwatch(CudaClock() if self._nccl else HostClock()))
            self._listening, self._timing = True, timed
        try:
            yield
        finally:
            with self._keeping_faults():
                timing, self._listening, self._timing = self._timing, False, False
                if timing:
                    self._stopwatches[-1].stop()

    def take(self) -> tuple[Counter[tuple[str, tuple[int, ...]]], list[Stopwatch]]:
        """The bytes of each kind and group since the last call, and the timing of each pass."""
        if self._fault:
            raise self._fault
        taken = self._bytes, self._stopwatches
        self._bytes, self._stopwatches, self._ranks = Counter(), [], {}
        return taken

    def close(self) -> None:
        if self in _listeners:
            _listeners.remove(self)
        if not _listeners:
            _kernels.close()

    def _open(self) -> None:
        if not _listeners:
            kernels = _kernels.enter_context(torch.library._scoped_library("c10d", "IMPL"))
            for name in _OPERATORS:
                kernels.impl(name, partial(_pass_on, name), _KEY.name, with_keyset=True)
        if self not in _listeners:
            _listeners.append(self)

    @contextlib.contextmanager
    def _keeping_faults(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._fault = error

    def _before(self) -> Any:
        with self._keeping_faults():
            return self._stopwatches[-1].clock.mark() if self._timing else None

    def _after(self, name: str, arguments: tuple[Any, ...], began: Any, work: Any) -> None:
        with self._keeping_faults():
            if self._timing and began is not None:
                self._stopwatches[-1].time_operation(began, work)
            if not getattr(_thread, "unheard", False):
                self._count(*_OPERATORS[name], arguments)

    def _count(self, operation: str, position: int, arguments: tuple[Any, ...]) -> None:
        boxed = next(argument for argument in arguments if isinstance(argument, torch.ScriptObject))
        group = dist.ProcessGroup.unbox(boxed)
        if operation == "wait" or group.size() < 2:
            return
        tensors, nccl = _flattened(arguments[position]), self._nccl
        if nccl and all(tensor.is_cpu for tensor in tensors):
            return
        if group.group_name not in self._ranks:
            self._ranks[group.group_name] = tuple(dist.get_process_group_ranks(group))
        ranks = self._ranks[group.group_name]
        size = sum(tensor._values().nbytes if tensor.is_sparse else tensor.nbytes for tensor in tensors)
        if operation == "send":
            ranks = ranks[group.rank()], ranks[arguments[2]]
        root = arguments[_ROOT_ARGUMENT[operation]] if operation in _ROOT_ARGUMENT else 0
        kind, ranks, counted = as_group(operation, ranks, root, nccl)
        if operation == "all-reduce" and nccl and reduces_on_trees():
            kind = "tree"
        self._bytes[kind, ranks] += int(counted * size)


def _pass_on(name: str, keys: Any, *arguments: Any, **named: Any) -> Any:
    marks = [(listener, listener._before()) for listener in _listeners if listener._listening]
    result = getattr(torch.ops.c10d, name).default.redispatch(keys.remove(_KEY), *arguments, **named)
    for listener, began in marks:
        listener._after(name, arguments, began, result[-1] if isinstance(result, tuple) else result)
    return result


def _flattened(tensors: Any) -> list[torch.Tensor]:
    return [tensors] if isinstance(tensors, torch.Tensor) else [each for part in tensors for each in _flattened(part)]
