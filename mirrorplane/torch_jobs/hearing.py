"""Hearing what a rank sends during one step.

Every collective, whether from Python, DistributedDataParallel or DTensor, passes through one of torch's `c10d`
operators. For the length of the step, each of those gets a kernel that takes a note and passes the call on. Unlike
a dispatch mode, this hears every thread, and leaves the model's own operators and its compilation alone.
"""

import contextlib
import math
import time
from collections import Counter
from functools import partial
from typing import Any

import torch
import torch.distributed as dist

from mirrorplane.torch_jobs.reports import RankTraffic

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
    "reduce_": ("broadcast", 0),
    "alltoall_": ("all-to-all", 1),
    "alltoall_base_": ("all-to-all", 1),
    "send": ("send", 0),
    "recv_": ("wait", 0),
    "recv_any_source_": ("wait", 0),
    "barrier": ("wait", 0),
}
_KEY = torch.DispatchKey.BackendSelect  # Every call passes it, just before the backend's own kernel.


class StepListener:
    """A context manager. A fault of its own is kept for `transfers` to raise, so the step never feels it."""

    def __init__(self) -> None:
        self.compute_s = 0.0
        self._bytes = Counter[tuple[str, tuple[int, ...]]]()
        self._spans: list[list[float]] = []  # When each operation began and ended.
        self._all_timed = True
        self._fault: Exception | None = None
        self._kernels = contextlib.ExitStack()

    def __enter__(self) -> None:
        try:
            library = self._kernels.enter_context(torch.library._scoped_library("c10d", "IMPL"))
            for name in _OPERATORS:
                library.impl(name, partial(self._pass_on, name), _KEY.name, with_keyset=True)
        except Exception as error:
            self._fault = error
        self._began_s, self._began_cpu_s = time.monotonic(), time.thread_time()

    def __exit__(self, *_: object) -> None:
        ended_s, cpu_s = time.monotonic(), time.thread_time() - self._began_cpu_s
        self._kernels.close()
        busy_until_s = self._began_s
        for begin_s, end_s in [*sorted(self._spans), [ended_s, ended_s]]:
            self.compute_s += max(0, begin_s - busy_until_s)
            busy_until_s = max(busy_until_s, end_s)
        if not self._all_timed:  # Waiting for those would count as computing, but it uses no processor time.
            self.compute_s = min(self.compute_s, cpu_s)

    def transfers(self) -> list[RankTraffic]:
        if self._fault:
            raise self._fault
        return [RankTraffic(kind, ranks, size / 1e6) for (kind, ranks), size in self._bytes.items()]

    def _pass_on(self, name: str, keys: Any, *arguments: Any, **named: Any) -> Any:
        began_s = time.monotonic()
        result = getattr(torch.ops.c10d, name).default.redispatch(keys.remove(_KEY), *arguments, **named)
        try:
            self._time(began_s, result[-1] if isinstance(result, tuple) else result)
            self._count(*_OPERATORS[name], arguments)
        except Exception as error:
            self._fault = error
        return result

    def _time(self, began_s: float, work: Any) -> None:
        span = [began_s, math.inf]
        self._spans.append(span)

        def end(_: object = None) -> None:
            span[1] = time.monotonic()

        try:
            dist.Work.unbox(work).get_future().add_done_callback(end)
        except Exception:  # Some operations, such as gloo's sends and receives, do not say when they end.
            self._all_timed = False
            end()

    def _count(self, operation: str, position: int, arguments: tuple[Any, ...]) -> None:
        boxed = next(argument for argument in arguments if isinstance(argument, torch.ScriptObject))
        group = dist.ProcessGroup.unbox(boxed)
        if operation == "wait" or group.size() < 2:
            return
        ranks, tensors = tuple(dist.get_process_group_ranks(group)), _flattened(arguments[position])
        size = sum(tensor._values().nbytes if tensor.is_sparse else tensor.nbytes for tensor in tensors)
        gloo = all(tensor.is_cpu for tensor in tensors)
        # Each ring is counted as the all-reduce that sends as much, which is 2S(n-1)/n from each rank.
        if operation == "send":
            self._bytes["pipeline", tuple(sorted((ranks[group.rank()], ranks[arguments[2]])))] += size
        elif operation == "all-to-all":
            self._bytes["all-to-all", ranks] += size
        elif operation == "all-gather":  # gloo's runs the other way round from its all-reduce.
            self._bytes["ring", ranks[::-1] if gloo else ranks] += size // 2
        elif operation == "reduce-scatter":  # gloo's is a whole all-reduce.
            self._bytes["ring", ranks] += size if gloo else size // 2
        elif operation == "broadcast":  # Really a tree, none of whose branches carries more than S.
            self._bytes["ring", ranks] += size * len(ranks) // (2 * len(ranks) - 2)
        else:
            self._bytes["ring", ranks] += size


def _flattened(tensors: Any) -> list[torch.Tensor]:
    return [tensors] if isinstance(tensors, torch.Tensor) else [each for part in tensors for each in _flattened(part)]
