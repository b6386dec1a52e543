"""Options and output that several commands share."""

import json
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

_FABRICS = (
    "paper, optical:NxD, leafspine:NxS, fattree:K, a YAML, GraphML or JSON file, or a Mininet topology as "
    "file.py:NAME; each with an optional @MBPS."
)
FabricName = Annotated[str | None, typer.Option("--fabric", help=_FABRICS)]
FabricArgument = Annotated[str | None, typer.Argument(metavar="FABRIC", help=_FABRICS)]
RouterName = Annotated[str | None, typer.Option("--router", help="Routing policy: a name, or file.py:Class.")]
PlannerName = Annotated[str | None, typer.Option("--planner", help="Chooser of circuits: a name, or file.py:Class.")]
Config = Annotated[Path | None, typer.Option("--config", help="A YAML file of settings.")]
Circuits = Annotated[Path | None, typer.Option("--circuits", help="CSV of a,b, in place of the initial circuits.")]
Http = Annotated[str | None, typer.Option("--http", help="The controller's dashboard: host:port, a port or its URL.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON document and nothing else.")]
Seed = Annotated[int, typer.Option("--seed", min=0, help="Seed of every random choice.")]
Out = Annotated[Path | None, typer.Option("--out", file_okay=False, help="Folder for the results.")]
Logs = Annotated[Path | None, typer.Option("--logs", file_okay=False, help="Keep the services' logs in this folder.")]


def note(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def print_json(document: Any) -> None:
    print(json.dumps(document, allow_nan=False))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], title: str = "") -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table

    table = Table(*(Column(name, overflow="fold") for name in header), title=title, box=box.SIMPLE_HEAD)
    for row in rows:
        table.add_row(*(f"{cell:.4g}" if isinstance(cell, float) else str(cell) for cell in row))
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 240
    console.print(table)
