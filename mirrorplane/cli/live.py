"""What the commands that start the testbed share."""

import sys
from pathlib import Path
from typing import Annotated

import typer

Logs = Annotated[Path | None, typer.Option("--logs", file_okay=False, help="Keep the services' logs in this folder.")]


def note(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
