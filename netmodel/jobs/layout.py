"""From a layout of parallelism and a model's sizes to the groups that communicate, as in Megatron."""

from typing import Literal

import numpy as np

from netmodel.jobs.announcement import Group, JobKeys, ModelSizes, Parallelism, Pattern

Axis = Literal["tp", "cp", "ep", "pp", "dp", "ep_dp"]
"""`dp` has the ranks that hold the same dense weights, and `ep_dp` those that hold the same experts."""


def members(parallel: Parallelism, axis: Axis) -> list[tuple[int, ...]]:
    """The ranks of each group along one axis. Experts number a stage's ranks anew: etp fastest, then ep."""
    strides_and_sizes = {
        "tp": (1, parallel.tp),
        "cp": (parallel.tp, parallel.cp),
        "dp": (parallel.tp, parallel.cp * parallel.dp),
        "pp": (parallel.stage_ranks, parallel.pp),
        "ep": (parallel.expert_tp, parallel.ep),
        "ep_dp": (parallel.expert_tp * parallel.ep, parallel.stage_ranks // (parallel.expert_tp * parallel.ep)),
    }
    stride, size = strides_and_sizes[axis]
    along = np.arange(parallel.ranks).reshape(-1, size, stride).swapaxes(1, 2)
    return [tuple(ranks) for ranks in along.reshape(-1, size).tolist()]


def groups_of(job: JobKeys) -> list[Group]:
    """Each says whether it is flexible. Context parallelism passes values on in order, so its rings never are."""
    groups = layout_groups(job.parallel, job.model) if job.parallel and job.model else list(job.groups)
    for number, group in enumerate(groups):
        if (
            job.flexible
            and group.flexible is None
            and group.kind == "ring"
            and not (job.parallel and group.phase == "cp")
        ):
            groups[number] = group.model_copy(update={"flexible": True})
    return groups


def layout_groups(parallel: Parallelism, model: ModelSizes) -> list[Group]:
    """One step's traffic. Each kind of parallelism is a phase of its own, named after it."""
    groups = []
    for axis, (kind, size) in _sizes(parallel, model).items():
        for ranks in members(parallel, axis):
            if size and len(ranks) > 1:
                groups.append(Group.model_construct(kind=kind, ranks=ranks, megabytes=size / 1e6, phase=axis))
                if axis == "pp":
                    groups += wrapped_around(groups[-1], parallel.vpp)
    return groups


def wrapped_around(pipeline: Group, vpp: int) -> list[Group]:
    """In an interleaved schedule, the last stage hands all but its last virtual stage's output to the first."""
    ends, megabytes = (pipeline.ranks[-1], pipeline.ranks[0]), pipeline.megabytes * (vpp - 1) / vpp
    return [pipeline.model_copy(update={"ranks": ends, "megabytes": megabytes})] if vpp > 1 else []


def _sizes(parallel: Parallelism, model: ModelSizes) -> dict[Axis, tuple[Pattern, float]]:
    """Of each group along each axis, in bytes."""
    tokens = model.microbatches * model.microbatch * model.sequence / parallel.cp
    activations = tokens * model.hidden * model.bytes_per_value
    keys_and_values = 2 * tokens * (model.kv_hidden or model.hidden) * model.bytes_per_value / parallel.tp
    layers = model.layers / parallel.pp
    held = activations / parallel.tp if parallel.splits_sequences else activations
    experts = expert_parameters(parallel, model)
    stage_bytes = reduced_bytes(parallel, model) / parallel.pp
    return {
        # A layer has two all-reduces, or all-to-alls, going forward and two going back.
        "tp": ("ring", 4 * layers * activations),
        # Keys and values go round the ring once going forward, and again with their gradients going back.
        "cp": ("ring", 3 / 2 * layers * parallel.cp * keys_and_values),
        "ep": ("all-to-all", 4 * layers * model.top_k * held),
        "pp": ("pipeline", parallel.vpp * held),
        "dp": ("ring", (model.parameters - experts) * stage_bytes / parallel.tp),
        "ep_dp": ("ring", experts * stage_bytes / (parallel.expert_tp * parallel.ep)),
    }


def reduced_bytes(parallel: Parallelism, model: ModelSizes) -> float:
    """For each parameter. A reduce-scatter of gradients and an all-gather of weights are half an all-reduce each."""
    gathered_bytes = model.bytes_per_value if parallel.distributed_optimizer else model.gradient_bytes
    return (model.gradient_bytes + gathered_bytes) / 2


def expert_parameters(parallel: Parallelism, model: ModelSizes) -> float:
    """Attention has four square matrices a layer, and is a third of the parameters even of a dense model."""
    if parallel.ep == 1:
        return 0.0
    if model.expert_parameters is not None:
        return model.expert_parameters
    return model.parameters - min(4 * model.layers * model.hidden**2, model.parameters / 3)
