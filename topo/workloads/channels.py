"""A group of ranks whose every transfer is divided evenly over several TCP connections, as NCCL's channels do."""

from collections.abc import Iterable, Mapping
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor


class Channels:
    """A gloo group for each connection. Values are float32 to the caller, and travel as the type `wire`."""

    def __init__(
        self, store: dist.Store, rank: int, size: int, connections: int, wire: torch.dtype, options: Any
    ) -> None:
        self.rank, self.size, self._wire = rank, size, wire
        self._groups: list[Any] = [
            dist.ProcessGroupGloo(dist.PrefixStore(str(number), store), rank, size, options)
            for number in range(connections if size > 1 else 0)
        ]

    def barrier(self) -> None:
        _finish(group.barrier() for group in self._groups[:1])

    def all_reduce(self, values: Tensor, wire: torch.dtype | None = None) -> Tensor:
        """The sum over the ranks."""
        if self.size == 1:
            return values
        total = self._packed(values, wire)
        _finish(group.allreduce([part]) for group, part in self._divided(total))
        return total.float()

    def swap(self, outgoing: Mapping[int, Tensor]) -> dict[int, Tensor]:
        """Send each of those ranks its tensor and receive one of the same shape, all at once."""
        sent = {peer: self._packed(values) for peer, values in outgoing.items()}
        received = {peer: torch.empty_like(values) for peer, values in sent.items()}
        # gloo sends only once the receiver has said that it is ready. Said after a send, that word would queue
        # behind the data on the same connection, and the two directions would take turns.
        work = [group.recv([part], peer, 0) for peer in sent for group, part in self._divided(received[peer])]
        work += [group.send([part], peer, 0) for peer in sent for group, part in self._divided(sent[peer])]
        _finish(work)
        return {peer: values.float() for peer, values in received.items()}

    def all_to_all(self, values: Tensor) -> Tensor:
        """Deal the rows out evenly. Made of sends, as NCCL's is, since gloo's own sends before it receives."""
        parts = dict(enumerate(values.chunk(self.size)))
        parts |= self.swap({peer: part for peer, part in parts.items() if peer != self.rank})
        return torch.cat(list(parts.values()))

    def _packed(self, values: Tensor, wire: torch.dtype | None = None) -> Tensor:
        return values.detach().to(wire or self._wire, copy=True, memory_format=torch.contiguous_format)

    def _divided(self, values: Tensor) -> list[tuple[Any, Tensor]]:
        parts = values.view(-1).tensor_split(len(self._groups))
        return [(group, part) for group, part in zip(self._groups, parts, strict=True) if len(part)]


def _finish(work: Iterable[dist.Work]) -> None:
    for started in list(work):
        started.wait()
