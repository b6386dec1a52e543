"""A scenario's job as it describes itself to the controller. The simulator and the testbed run that description."""

from collections.abc import Sequence

from pydantic import ValidationError

from mirrorplane.experiments.scenarios.scenario import JobSpec
from netmodel.errors import InputError, explain
from netmodel.jobs.announcement import Announcement, JobKeys

DML_BYTES = 4 * 108_048  # The gradients of the CNN in `topo.workloads.dml`.
DML_COMPUTE_S = 0.015


def announcement_of(job: JobSpec, hosts: Sequence[str] | int) -> Announcement:
    """The run withdraws its jobs itself, so they need no lease."""
    keys = {key: getattr(job, key) for key in JobKeys.model_fields}
    keys |= {"name": job.name, "hosts": hosts, "lease_s": None}
    everyone = range(job.size * job.local_ranks)
    if job.kind == "dml":
        keys["groups"] = [{"kind": "ring", "ranks": everyone, "megabytes": DML_BYTES / 1e6}]
        keys["compute_s"] = DML_COMPUTE_S
    elif job.kind not in (None, "llm"):
        keys["groups"] = [{"kind": job.kind, "ranks": everyone, "megabytes": job.megabytes}]
    if job.trains:
        keys["library"] = "gloo"
    try:
        return Announcement.model_validate(keys)
    except ValidationError as error:
        raise InputError(explain(error)) from None
