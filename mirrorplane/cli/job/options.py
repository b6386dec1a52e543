"""What the `job` commands share."""

import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from netmodel.jobs.announcement import Announcement

SOURCES = (
    "A job's YAML file, a trace of torch.profiler or a folder of them, or a workload of AICB (.csv) or SimAI (.txt)."
)
JobFile = Annotated[Path, typer.Argument(help=SOURCES)]
JobHosts = Annotated[str | None, typer.Option("--hosts", help="By rank, as h1,h3 or h[1-4], or how many to choose.")]
Scale = Annotated[float | None, typer.Option(help="Multiply a workload's or a trace's bytes and compute time.")]
Ranks = Annotated[int | None, typer.Option(help="The job's size, if a workload file does not give it.")]
Experts = Annotated[int | None, typer.Option("--ep", help="Ranks that share the experts, if a workload file omits it.")]
Replicas = Annotated[int | None, typer.Option("--dp", help="Scale a traced job to this many data-parallel replicas.")]


def read_announcement(file: Path, **keys: Any) -> "Announcement":
    from netmodel.formats.job_file import read_source

    source = read_source(file, **keys)
    print_notes(source.notes)
    return source.announcement


def print_notes(notes: Iterable[str]) -> None:
    for note in notes:
        print(note, file=sys.stderr)


def print_ready(ready: Mapping[str, Any]) -> None:
    print(f"Hosts by rank: {' '.join(ready['hosts'])}")
    for ring in ready.get("rings", ()):
        print(f"Group {ring['group']} sends {ring['share']:.0%} round the ranks {' '.join(map(str, ring['ranks']))}")
    print(f"Predicted step: {ready['predicted_step_s']:.4g} s")
    print(f"The circuits {'change' if ready['rewired'] else 'stay'}" + f": {ready['remark']}" * bool(ready["remark"]))
