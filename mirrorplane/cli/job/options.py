"""What the `job` commands share."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from netmodel.jobs.announcement import Announcement

JobFile = Annotated[Path, typer.Argument(help="A job's YAML file, or a workload file of AICB (.csv) or SimAI (.txt).")]
JobHosts = Annotated[str | None, typer.Option("--hosts", help="Names with commas, by rank, or how many to choose.")]
Scale = Annotated[float | None, typer.Option(help="Multiply a workload file's bytes and compute time.")]
Ranks = Annotated[int | None, typer.Option(help="The job's size, if a workload file does not give it.")]


def read_announcement(file: Path, hosts: str | None, scale: float | None, ranks: int | None) -> "Announcement":
    from netmodel.errors import InputError
    from netmodel.formats.job_file import read_job, workload_job

    if file.suffix.lower() not in (".csv", ".tsv", ".txt"):
        return read_job(file, hosts=hosts, scale=scale, ranks=ranks)
    if hosts is None:
        raise InputError(f"{file}: a workload file names no hosts; give them, or how many, with --hosts")
    return workload_job(file, hosts, 1.0 if scale is None else scale, ranks)


def print_ready(ready: Mapping[str, Any]) -> None:
    print(f"Hosts by rank: {' '.join(ready['hosts'])}")
    print(f"Predicted step: {ready['predicted_step_s']:.4g} s")
    print(f"The circuits {'change' if ready['rewired'] else 'stay'}" + f": {ready['remark']}" * bool(ready["remark"]))
