"""The ways on to the rings: a plain function, and torch's own hooks of DistributedDataParallel and FSDP2."""

# With `from __future__ import annotations`, DistributedDataParallel would refuse the hook for its annotations.

import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Optional

import torch
import torch.distributed as dist

from mirrorplane_client.listener import unheard
from mirrorplane_client.reducer import SMALL_BYTES, reducer_of

_HOOKED = "_mirrorplane_hooked"


def all_reduce(tensor: torch.Tensor, group: Optional[dist.ProcessGroup] = None) -> None:
    """The sum over the group, in place: on the controller's rings if the group is flexible, and otherwise as usual."""
    reducer = reducer_of(group)
    if reducer is None or tensor.is_sparse or tensor.nbytes < SMALL_BYTES:
        dist.all_reduce(tensor, group=group)
    else:
        reducer.all_reduce(tensor, reducer.first_of_step())


def attach(model: Any) -> list[dist.ProcessGroup]:
    """Hook the model's collectives, and return their groups. It raises rather than replace a hook of the user's."""
    model = getattr(model, "_orig_mod", model)  # torch.compile wraps it.
    if isinstance(model, torch.nn.parallel.DistributedDataParallel):
        if not getattr(model, _HOOKED, False):
            model.register_comm_hook(_Buckets(model.process_group), _reduce_bucket)
            setattr(model, _HOOKED, True)
        return [model.process_group]
    sharded = [module for module in model.modules() if hasattr(module, "set_custom_reduce_scatter")]
    if not sharded:
        raise TypeError(
            "the model is neither a DistributedDataParallel nor sharded by an FSDP2 with custom collectives"
        )
    shardings = [each for module in sharded for each in _shardings(module._get_fsdp_state())]
    for comm in (comm for each in shardings for comm in (each._all_gather_comm, each._reduce_scatter_comm)):
        if not type(comm).__name__.startswith("Default") and not isinstance(comm, _ShardedComm):
            raise RuntimeError(f"it has a collective of its own, {type(comm).__name__}")
    for module in sharded:
        module.set_custom_all_gather(_RingAllGather())
        module.set_custom_reduce_scatter(_RingReduceScatter())
    return [each.mesh_info.shard_process_group for each in shardings]


def _shardings(state: Any) -> list[Any]:
    return list(getattr(state, "_fsdp_param_groups", None) or filter(None, [state._fsdp_param_group]))


class _Buckets:
    """Runs a model's reductions one after another, beside its backward pass."""

    def __init__(self, group: dist.ProcessGroup) -> None:
        self.group = group
        self._stream: Any = None
        self._last: Optional[threading.Thread] = None

    def later(self, work: Callable[[], None], tensor: torch.Tensor) -> torch.futures.Future[torch.Tensor]:
        future: torch.futures.Future[torch.Tensor] = torch.futures.Future(devices=[tensor.device] * tensor.is_cuda)
        if tensor.is_cuda:
            self._stream = self._stream or torch.cuda.Stream(tensor.device)
            self._stream.wait_stream(torch.cuda.current_stream(tensor.device))
            with torch.cuda.stream(self._stream):
                work()
                future.set_result(tensor)
            return future
        earlier = self._last

        def run() -> None:
            if earlier:
                earlier.join()
            try:
                work()
                future.set_result(tensor)
            except Exception as error:
                future.set_exception(error)  # type: ignore[arg-type]

        self._last = threading.Thread(target=run, daemon=True)
        self._last.start()
        return future.then(lambda done: done.value())  # Only so does a failure reach the backward pass as one.


def _reduce_bucket(buckets: _Buckets, bucket: dist.GradBucket) -> torch.futures.Future[torch.Tensor]:
    """The mean, as DistributedDataParallel's own. Ranks that have run out of data under `join` come here too."""
    gradients, reducer = bucket.buffer().div_(buckets.group.size()), reducer_of(buckets.group)
    if reducer is None or gradients.is_sparse:
        work = dist.all_reduce(gradients, group=buckets.group, async_op=True)
        return work.get_future().then(lambda done: done.value()[0])
    return buckets.later(partial(reducer.all_reduce, gradients, bucket.index() == 0), gradients)


class _ShardedComm:
    def allocate(self, size: Sequence[int], *, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
        return torch.empty(*size, dtype=dtype, device=device)


class _RingAllGather(_ShardedComm):
    def __call__(
        self, output_tensor: torch.Tensor, input_tensor: torch.Tensor, group: Any, async_op: bool = False
    ) -> None:
        shards, reducer = output_tensor.view(group.size(), -1), reducer_of(group)
        shards[group.rank()].copy_(input_tensor)
        if not (reducer and reducer.on_shards(output_tensor, False, reducer.first_of_step())):
            with unheard(reducer is not None):
                dist.all_gather(list(shards), input_tensor, group)


class _RingReduceScatter(_ShardedComm):
    def __call__(
        self, output_tensor: torch.Tensor, input_tensor: torch.Tensor, group: Any, op: Any, async_op: bool = False
    ) -> None:
        shards = input_tensor.view(group.size(), -1)
        reducer = reducer_of(group) if op in (dist.ReduceOp.SUM, dist.ReduceOp.AVG) else None
        if reducer and reducer.on_shards(input_tensor, True, reducer.first_of_step()):
            torch.div(shards[group.rank()], group.size() if op == dist.ReduceOp.AVG else 1, out=output_tensor)
        else:
            with unheard(reducer is not None):
                dist.reduce_scatter(output_tensor, list(shards), op, group)
