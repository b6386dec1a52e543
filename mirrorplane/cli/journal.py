"""`mirrorplane journal`"""

from pathlib import Path
from typing import Annotated

import typer

from mirrorplane.cli.options import Config, Json, print_json

FORMAT = 1
"""Of the JSON output."""


def command(
    file: Annotated[Path | None, typer.Argument(help="The journal. Unset: the controller's.")] = None,
    last: Annotated[int | None, typer.Option(min=1, max=10**9, help="Only the newest N entries.")] = None,
    kind: Annotated[list[str] | None, typer.Option(help="Only entries of this kind, such as rewire.")] = None,
    csv: Annotated[Path | None, typer.Option(dir_okay=False, help="Export to this new CSV file.")] = None,
    config: Config = None,
    as_json: Json = False,
) -> None:
    """List or export the controller's decisions and rewires, whether it is running or not."""
    import json
    from dataclasses import asdict
    from datetime import datetime
    from itertools import groupby

    from controller.journal import KINDS, default_path, read_entries
    from mirrorplane.spreadsheet import write_csv
    from netmodel.errors import InputError, unknown
    from runtime.settings import load_settings

    kinds = {word.lower() for words in kind or KINDS for word in words.replace(",", " ").split()}
    for name in sorted(kinds.difference(KINDS)):
        raise unknown("kind", name, KINDS)
    path = file or load_settings(config).journal or default_path()
    entries = [entry for entry in read_entries(path) if entry.kind in kinds][-(last or 0) :]
    times = [datetime.fromtimestamp(entry.time).astimezone().isoformat(" ", "milliseconds") for entry in entries]
    dated = list(zip(entries, times, strict=True))
    if csv:
        rows = ((e.id, at, e.fabric, e.kind, e.summary, json.dumps(e.details)) for e, at in dated)
        try:
            with csv.open("x", newline="", encoding="utf-8") as out:
                write_csv(out, ("id", "time", "fabric", "kind", "summary", "details"), rows)
        except OSError as error:
            raise InputError(f"{csv}: {error.strerror}") from None
    if as_json:
        print_json({"format": FORMAT, "entries": [asdict(entry) for entry in entries]})
    elif csv or not entries:
        print(f"Wrote {len(entries)} entries to {csv}" if csv else f"No such entries in {path}")
    else:
        for run, group in groupby(dated, lambda pair: pair[0].run):
            title = [f"Run begun {datetime.fromtimestamp(run):%Y-%m-%d %H:%M:%S}"] if run else []
            print(*title, *(f"{at[:23]} {e.fabric} {e.kind}: {e.summary}" for e, at in group), sep="\n")
