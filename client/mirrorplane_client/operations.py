"""What each of torch's operations is called in an announcement."""

from __future__ import annotations

from typing import Any


def as_group(operation: str, ranks: tuple[int, ...], root: int, nccl: bool) -> tuple[Any, tuple[int, ...], float]:
    """Its kind, its ranks in order, and the part of the whole tensor that counts. `root` is a place among the ranks.

    Each ring is counted as the all-reduce that sends as much, which is 2S(n-1)/n from each rank.
    """
    if operation in ("send", "all-to-all"):
        return operation, ranks, 1.0
    if operation == "broadcast":
        return "broadcast", ranks[root:] + ranks[:root], 1.0
    if operation == "reduce" and nccl:  # It passes along the ring, and ends at the root.
        return "broadcast", ranks[root + 1 :] + ranks[: root + 1], 1.0
    if operation == "all-gather" and not nccl:  # gloo's runs the other way round from its all-reduce.
        return "ring", ranks[::-1], 0.5
    if operation == "all-reduce" or (operation == "reduce-scatter" and not nccl):  # gloo's is a whole all-reduce.
        return "ring", ranks, 1.0
    return "ring", ranks, 0.5
