"""From what one rank sends in a step to the groups of the whole job."""

import math
from collections import defaultdict
from dataclasses import dataclass, field

from netmodel.errors import InputError
from netmodel.jobs.announcement import MAX_GROUPS, MAX_RANKS, Group, Parallelism, Pattern
from netmodel.jobs.layout import members, wrapped_around

MAX_AMOUNT = 1e18  # Of bytes, nanoseconds or repeats in one row.

# Each operation's pattern, and how much of its bytes count. A ring's size is that of an all-reduce, which is a
# reduce-scatter followed by an all-gather. A broadcast or a reduce moves as many bytes as either half.
COLLECTIVES: dict[str, tuple[Pattern, float]] = {
    "all_reduce": ("ring", 1),
    "all_gather": ("ring", 0.5),
    "reduce_scatter": ("ring", 0.5),
    "broadcast": ("ring", 0.5),
    "reduce": ("ring", 0.5),
    "all_to_all": ("all-to-all", 1),
}

AXES = ("tp", "ep", "ep_tp", "pp", "embedding", "dp", "ep_dp", "all")

Sent = dict[tuple[str, Pattern], float]
"""Bytes, by axis and pattern."""


@dataclass(frozen=True)
class WorkloadFile:
    ranks: int
    parallel: Parallelism
    compute_s: float
    groups: tuple[Group, ...]
    """Those of one step. Each axis is a phase."""


@dataclass
class RecordedStep:
    """What a file says, before it is known to fit together."""

    sizes: dict[str, int] = field(default_factory=dict)
    """Of the axes for which the file gives one. That of `all` is the job's."""
    sent: dict[int, Sent] = field(default_factory=lambda: defaultdict(lambda: defaultdict(float)))
    """By the first rank of each pipeline stage that is described."""
    compute_s: float = 0.0
    vpp: int = 1
    """The virtual stages of each rank. What `sent` has for the pipeline is that of one."""


def whole_job(step: RecordedStep, ranks: int | None) -> WorkloadFile:
    used = {key for sent in step.sent.values() for key, size in sent.items() if size}
    parallel = _layout(step.sizes, ranks, pipelined=("pp", "pipeline") in used)
    ep = (
        _expert_ranks(parallel, step.sizes)
        if any(axis.startswith("ep") for axis, _ in used)
        else step.sizes.get("ep", 1)
    )
    parallel = Parallelism(dp=parallel.dp, pp=parallel.pp, tp=parallel.tp, ep=ep)
    stage_ranks = parallel.stage_ranks
    stages = {first // stage_ranks: sent for first, sent in step.sent.items()}
    groups = []
    for key in sorted(used, key=lambda key: (AXES.index(key[0]), key[1])):
        axis, kind = key
        most = max(sent.get(key, 0) for sent in stages.values())
        for group in _communicators(parallel, axis):
            # The busiest stage stands for one that is not described, and for a group that spans several.
            stage, last = group[0] // stage_ranks, group[-1] // stage_ranks
            size = stages[stage].get(key, 0) if stage == last and stage in stages else most
            if size and len(group) > 1:
                vpp = step.vpp if kind == "pipeline" else 1
                groups.append(Group(kind=kind, ranks=group, megabytes=vpp * size / 1e6, phase=axis))
                groups += wrapped_around(groups[-1], vpp)
    if not groups:
        raise InputError("nothing is sent in a step: no operation has both bytes and a group of two ranks or more")
    if len(groups) > MAX_GROUPS:
        raise InputError(f"{len(groups):,} groups are past the limit of {MAX_GROUPS:,}")
    return WorkloadFile(parallel.ranks, parallel, step.compute_s, tuple(groups))


def _layout(sizes: dict[str, int], ranks: int | None, pipelined: bool) -> Parallelism:
    """At most one axis may be unknown, and is what the job's size leaves for it."""
    known = {"tp": 1} | ({} if pipelined else {"pp": 1}) | {a: sizes[a] for a in ("tp", "pp", "dp") if a in sizes}
    missing = [axis for axis in ("dp", "pp") if axis not in known]
    if not missing and "tp" not in sizes and "all" in sizes:  # Its ranks may well be split in a way that sends nothing.
        missing = ["tp"]
        del known["tp"]
    if len(missing) > 1:
        raise InputError("the file gives neither the number of pipeline stages nor that of data-parallel ranks")
    product, layout = math.prod(known.values()), " by ".join(f"{axis} {size}" for axis, size in known.items())
    stated = sizes.get("all", None if missing else product)
    if stated is not None and ranks not in (None, stated):
        raise InputError(f"the file is for {stated:,} ranks, not {ranks:,}; leave ranks out")
    if (world := stated or ranks) is None:
        advice = f", a multiple of {product}" if product > 1 else ""
        raise InputError(f"the file does not say how many ranks the job has; give ranks{advice}")
    if not 1 <= world <= MAX_RANKS:
        raise InputError(f"a job has 1 to {MAX_RANKS:,} ranks, not {world:,}")
    if world % product if missing else world != product:
        needed = f"{'a multiple of ' if missing else ''}{product:,}"
        raise InputError(f"{world:,} ranks do not fit the file's {layout}, which takes {needed}")
    return Parallelism.model_validate({**known, **dict.fromkeys(missing, world // product)})


def _expert_ranks(parallel: Parallelism, sizes: dict[str, int]) -> int:
    """Over how many ranks the experts are spread. AICB's CSV often leaves that out, but other groups may show it."""
    if "ep" in sizes:
        return sizes["ep"]
    if "ep_dp" in sizes:
        return max(1, parallel.dp // sizes["ep_dp"])
    if "ep_tp" in sizes:
        return max(1, sizes["ep_tp"] // parallel.tp)
    raise InputError("the file does not say over how many ranks its experts are spread; give ep")


def _communicators(parallel: Parallelism, axis: str) -> list[tuple[int, ...]]:
    match axis:
        case "tp" | "pp" | "dp" | "ep" | "ep_dp":
            return members(parallel, axis)
        case "embedding":  # The first stage and the last share the embedding's weights.
            return [tuple(sorted({ranks[0], ranks[-1]})) for ranks in members(parallel, "pp")]
    size = parallel.ep * parallel.expert_tp if axis == "ep_tp" else parallel.ranks
    return [tuple(range(start, start + size)) for start in range(0, parallel.ranks, size)]
