"""A process group's collectives, on whichever rings all its ranks have agreed on."""

from __future__ import annotations

import contextlib
import json
import weakref
from collections.abc import Callable, Iterable, Sequence

import torch
import torch.distributed as dist

from mirrorplane_client.listener import count_flexible, unheard
from mirrorplane_client.node import TcpEnds, tcp_connections
from mirrorplane_client.rings import ChosenRing, run_on_rings

MAX_RINGS = 12
SMALL_BYTES = 64 * 1024
"""Below this, a tensor takes the library's own path, since latency matters more than the links."""

_MAX_RANKS_WITH_PORTS = 16  # The ports of all pairs of a larger group would make too long an announcement.

_reducers: weakref.WeakKeyDictionary[dist.ProcessGroup, Reducer] = weakref.WeakKeyDictionary()


def reducer_of(group: dist.ProcessGroup | None) -> Reducer | None:
    return _reducers.get(group or dist.distributed_c10d._get_default_group())


def reducers_for(groups: Iterable[dist.ProcessGroup]) -> list[Reducer]:
    """Every rank of the job calls this, with the groups that it is in. One that a member leaves out gets none.

    Each set of ranks gets its further process groups once. Rings are only orders of sends, so they can change freely.
    """
    own = {tuple(dist.get_process_group_ranks(group)): group for group in groups if group.size() > 1}
    made = {reducer.ranks: reducer for reducer in _reducers.values()}
    wanted: list[dict[tuple[int, ...], tuple[str, bool]]] = [{}] * dist.get_world_size()
    with unheard():
        dist.all_gather_object(wanted, {ranks: (dist.get_backend(own[ranks]), ranks in made) for ranks in own})
    for ranks in sorted(set().union(*wanted)):
        if not all(ranks in wanted[rank] for rank in ranks):
            own.pop(ranks, None)
            continue
        backend, exists = wanted[ranks[0]][ranks]
        if not exists:
            made[ranks] = Reducer(ranks, backend)
    for ranks, group in own.items():
        _reducers[group] = made[ranks]
    return [made[ranks] for ranks in own]


class Reducer:
    def __init__(self, ranks: tuple[int, ...], backend: str) -> None:
        self.ranks = ranks
        self.rings: list[ChosenRing] = []
        """Those in force. With none, the library's own collectives run."""
        self.offered: Callable[[], Sequence[ChosenRing]] = list
        """Asked on the group's first rank alone."""
        self.connections: list[list[TcpEnds]] = []
        """Of each further group, if its library opens them at once."""
        self._groups: list[weakref.ref[dist.ProcessGroup]] = []
        self._stepping = self._step_began = False
        member = dist.get_rank() in ranks
        open_now = tcp_connections if member and len(ranks) <= _MAX_RANKS_WITH_PORTS else set[TcpEnds]
        for _ in range(MAX_RINGS):
            before = open_now()
            group = dist.new_group(list(ranks), backend=backend)
            if member:
                self._groups.append(weakref.ref(group))  # So that `destroy_process_group` frees it.
                self.connections.append(sorted(open_now() - before))

    def begin_step(self) -> None:
        self._stepping = self._step_began = True

    def first_of_step(self) -> bool:
        """Outside a loop with `announcing`, each call is a step."""
        first, self._step_began = self._step_began or not self._stepping, False
        return first

    def all_reduce(self, tensor: torch.Tensor, first_of_step: bool) -> None:
        flat = tensor.detach().contiguous().view(-1)
        if self._ready(flat, first_of_step, flat.nbytes):
            self._run(flat.tensor_split(len(self.ranks)), scatter=True, gather=True)
        else:
            with unheard():
                dist.all_reduce(flat, group=self._groups[0]())
        if not tensor.is_contiguous():
            tensor.detach().copy_(flat.view_as(tensor))

    def on_shards(self, whole: torch.Tensor, scatter: bool, first_of_step: bool) -> bool:
        """A reduce-scatter or else an all-gather, in place. Returns False, with nothing done, if there are no rings."""
        if ready := self._ready(whole, first_of_step, whole.nbytes // 2):
            self._run(whole.view(len(self.ranks), -1).unbind(), scatter=scatter, gather=not scatter)
        return ready

    def _ready(self, tensor: torch.Tensor, first_of_step: bool, counted_bytes: int) -> bool:
        large = tensor.nbytes >= SMALL_BYTES
        count_flexible(self.ranks, counted_bytes, large)
        if first_of_step:
            with unheard():
                self._agree(tensor.device)
        return large and bool(self.rings)

    def _run(self, shards: Sequence[torch.Tensor], scatter: bool, gather: bool) -> None:
        groups = [group for group in (ref() for ref in self._groups) if group is not None]
        with unheard():
            run_on_rings(shards, self.rings, groups, scatter, gather)

    def _agree(self, device: torch.device) -> None:
        """The first rank decides, and tells the others by a collective. So all change rings here, or none does."""
        first, group, text = self.ranks[0], self._groups[0](), b""
        if dist.get_rank() == first:
            with contextlib.suppress(Exception):  # The rings in force are as right as ever.
                rings = list(self.offered())
                text = json.dumps(rings).encode() if rings != self.rings and self._sound(rings) else b""
        length = torch.tensor([len(text)], device=device)
        dist.broadcast(length, first, group)
        if size := int(length):
            letters = torch.tensor(list(text.ljust(size)), dtype=torch.uint8, device=device)
            dist.broadcast(letters, first, group)
            self.rings = [ChosenRing(*ring) for ring in json.loads(bytes(letters.tolist()))]

    def _sound(self, rings: Sequence[ChosenRing]) -> bool:
        whole = all(sorted(ring.ranks) == sorted(self.ranks) and 0 < ring.share <= 1 for ring in rings)
        return whole and len(rings) <= MAX_RINGS
