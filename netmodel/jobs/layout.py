"""From a layout of parallelism and a model's sizes to the groups that communicate."""

from typing import Literal

import numpy as np

from netmodel.jobs.announcement import Group, ModelSizes, Parallelism, Pattern

Axis = Literal["dp", "pp", "tp", "ep"]


def members(parallel: Parallelism, axis: Axis) -> list[tuple[int, ...]]:
    """The ranks of each group along one axis. In Megatron's order, rank = tp + TP * (dp + DP * pp)."""
    grid = np.arange(parallel.ranks).reshape(parallel.pp, parallel.dp, parallel.tp)
    along = np.moveaxis(grid, {"pp": 0, "dp": 1, "ep": 1, "tp": 2}[axis], -1)
    return [tuple(ranks) for ranks in along.reshape(-1, getattr(parallel, axis)).tolist()]


def layout_groups(parallel: Parallelism, model: ModelSizes, connections: int = 1) -> list[Group]:
    """One step's traffic. Each kind of parallelism is a phase of its own, named after it."""
    activations = model.microbatches * model.microbatch * model.sequence * model.hidden * model.bytes_per_value
    layers = model.layers / parallel.pp
    # A layer has two all-reduces, or all-to-alls, going forward and two going back.
    sizes: dict[Axis, tuple[Pattern, float]] = {
        "tp": ("ring", 4 * layers * activations),
        "ep": ("all-to-all", 4 * layers * model.top_k * activations / parallel.tp),
        "pp": ("pipeline", activations / parallel.tp),
        "dp": ("ring", model.parameters * model.bytes_per_value / (parallel.tp * parallel.pp)),
    }
    return [
        Group.model_construct(kind=kind, ranks=ranks, megabytes=size / 1e6, phase=axis, connections=connections)
        for axis, (kind, size) in sizes.items()
        for ranks in members(parallel, axis)
        if len(ranks) > 1
    ]
