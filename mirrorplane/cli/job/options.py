"""What the `job` commands share."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from netmodel.jobs.announcement import Announcement

JobFile = Annotated[Path, typer.Argument(help="A job's YAML file, or a workload file of AICB (.csv) or SimAI (.txt).")]
JobHosts = Annotated[str | None, typer.Option("--hosts", help="By rank, as h1,h3 or h[1-4], or how many to choose.")]
Scale = Annotated[float | None, typer.Option(help="Multiply a workload file's bytes and compute time.")]
Ranks = Annotated[int | None, typer.Option(help="The job's size, if a workload file does not give it.")]
Experts = Annotated[int | None, typer.Option("--ep", help="Ranks that share the experts, if a workload file omits it.")]


def read_announcement(file: Path, **keys: Any) -> "Announcement":
    from netmodel.errors import InputError
    from netmodel.formats.job_file import read_job, workload_job

    if file.suffix.lower() not in (".csv", ".tsv", ".txt"):
        return read_job(file, **keys)
    if keys.get("hosts") is None:
        raise InputError(f"{file}: a workload file names no hosts; give them, or how many, with --hosts")
    return workload_job(file, **keys)


def print_ready(ready: Mapping[str, Any]) -> None:
    print(f"Hosts by rank: {' '.join(ready['hosts'])}")
    for ring in ready.get("rings", ()):
        print(f"Group {ring['group']} sends {ring['share']:.0%} round the ranks {' '.join(map(str, ring['ranks']))}")
    print(f"Predicted step: {ready['predicted_step_s']:.4g} s")
    print(f"The circuits {'change' if ready['rewired'] else 'stay'}" + f": {ready['remark']}" * bool(ready["remark"]))
