"""A scenario's job as it describes itself to the controller. The simulator runs the same description."""

from mirrorplane.experiments.trial import PlacedJob
from netmodel.jobs.announcement import Announcement, Group

DML_BYTES = 4 * 108_048  # The gradients of the CNN in `topo.workloads.dml`.
DML_COMPUTE_S = 0.015


def announcement_of(placed: PlacedJob) -> Announcement:
    job, ranks = placed.job, range(len(placed.hosts))
    given = {"name": job.name, "hosts": len(ranks) if job.choose_hosts else placed.hosts, "reorder": job.reorder}
    if job.kind == "llm":
        layout = {"parallel": job.parallel, "model": job.model, "connections": job.connections}
        return Announcement.model_validate(given | layout | {"compute_s": job.compute_s})
    dml = job.kind == "dml"
    kind, megabytes, compute_s = (
        ("ring", DML_BYTES / 1e6, DML_COMPUTE_S) if dml else (job.kind, job.megabytes, job.compute_s)
    )
    group = Group.model_validate({"kind": kind, "ranks": ranks, "megabytes": megabytes, "connections": job.connections})
    return Announcement.model_validate(given | {"groups": [group], "compute_s": compute_s})
