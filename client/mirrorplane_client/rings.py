"""Reduce-scatters and all-gathers on several rings at once, made of plain sends and receives."""

from __future__ import annotations

import queue
import threading
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

import torch
import torch.distributed as dist

from mirrorplane_client.listener import unheard

_PIECES = 2  # Of each ring's part on a CPU. While one waits for its neighbour, the other keeps the link full.


class ChosenRing(NamedTuple):
    ranks: Sequence[int]
    """Global ranks. Each sends to the next."""
    share: float


class _Round(NamedTuple):
    sent: torch.Tensor
    received: torch.Tensor
    added_to: torch.Tensor | None


def run_on_rings(
    shards: Sequence[torch.Tensor],
    rings: Sequence[ChosenRing],
    groups: Sequence[dist.ProcessGroup],
    scatter: bool,
    gather: bool,
) -> None:
    """In place, on a flat tensor for each rank of the group. The kth ring has the kth of `groups` to itself.

    After `scatter`, a rank's own shard is the sum of all ranks'. After `gather`, every shard is its owner's.
    """
    on_cpu = shards[0].is_cpu
    pieces = _PIECES if on_cpu else 1
    cuts = [0.0, *accumulate(ring.share / pieces for ring in rings for _ in range(pieces))]
    runs = []
    for number, (begin, end) in enumerate(zip(cuts, cuts[1:])):
        ring, group = rings[number // pieces], groups[number // pieces]
        parts = {}
        for rank, shard in zip(dist.get_process_group_ranks(group), shards):
            parts[rank] = shard[round(begin / cuts[-1] * len(shard)) : round(end / cuts[-1] * len(shard))]
        rounds = _rounds([parts[rank] for rank in ring.ranks], ring.ranks.index(dist.get_rank()), scatter, gather)
        runs.append(_run(rounds, ring.ranks, group, len(rounds) * (number % pieces), receive_early=on_cpu))
    if on_cpu:
        _in_threads(runs)
    else:
        for _ in zip(*runs):  # Waiting only orders a GPU's streams, so one thread can take all rings in turn.
            pass


def _rounds(parts: Sequence[torch.Tensor], place: int, scatter: bool, gather: bool) -> list[_Round]:
    """`parts` are in the ring's order. Each travels once round it as a growing sum, and once more as the result."""
    rounds = []
    for turn in range(len(parts) - 1 if scatter else 0):
        summed = parts[place - turn - 2]
        rounds.append(_Round(parts[place - turn - 1], torch.empty_like(summed), summed))
    for turn in range(len(parts) - 1 if gather else 0):
        rounds.append(_Round(parts[place - turn], parts[place - turn - 1], None))
    return rounds


def _run(
    rounds: Sequence[_Round], ranks: Sequence[int], group: dist.ProcessGroup, first_tag: int, receive_early: bool
) -> Iterator[None]:
    """It yields once a round is under way.

    gloo sends only when the receiver has said that it is ready, which is slow through a full link, so there all
    receives begin at once. NCCL runs a group's calls in order, so there a round's send and receive are one batch.
    """
    place = ranks.index(dist.get_rank())
    before, after = ranks[place - 1], ranks[(place + 1) % len(ranks)]

    def posted(call: object, tensor: torch.Tensor, peer: int, turn: int) -> list[dist.P2POp]:
        return [dist.P2POp(call, tensor, peer, group, first_tag + turn)] if len(tensor) else []  # type: ignore[arg-type]

    receives = [posted(dist.irecv, each.received, before, turn) for turn, each in enumerate(rounds)]
    early = [_begun(receive) for receive in receives] if receive_early else []
    sending = []
    for turn, each in enumerate(rounds):
        send = posted(dist.isend, each.sent, after, turn)
        sending += _begun(send) if receive_early else []
        arriving = early[turn] if receive_early else _begun(send + receives[turn])
        yield
        for work in arriving:
            work.wait()
        if each.added_to is not None:
            each.added_to.add_(each.received)
    for work in sending:
        work.wait()
    yield


def _begun(operations: list[dist.P2POp]) -> list[dist.Work]:
    return dist.batch_isend_irecv(operations) if operations else []


def _in_threads(runs: Sequence[Iterator[None]]) -> None:
    """It raises the first failure at once. The other threads may be waiting for a rank that has died."""
    outcomes: queue.SimpleQueue[Exception | None] = queue.SimpleQueue()

    def finish(run: Iterator[None]) -> None:
        try:
            with unheard(), torch.no_grad():
                list(run)
            outcomes.put(None)
        except Exception as error:
            outcomes.put(error)

    for run in runs:
        threading.Thread(target=finish, args=(run,), daemon=True).start()
    for _ in runs:
        if error := outcomes.get():
            raise error
