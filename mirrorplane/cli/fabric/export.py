"""`mirrorplane fabric export`"""

from pathlib import Path
from typing import Annotated

import typer

from mirrorplane.cli.options import Config, FabricArgument


def command(
    fabric: FabricArgument = None,
    out: Annotated[Path | None, typer.Option(help="A new .graphml file. Unset: standard output.")] = None,
    config: Config = None,
) -> None:
    """Write a fabric as GraphML, which reads back as the same fabric."""
    from netmodel.errors import InputError
    from netmodel.formats.fabric_file import load_fabric
    from netmodel.formats.graphs.export import to_graphml
    from runtime.settings import load_settings

    if out and out.suffix.lower() not in (".graphml", ".xml"):
        raise InputError(f"{out}: a fabric is exported as GraphML, so end the name in .graphml")
    text = to_graphml(load_fabric(load_settings(config, fabric=fabric).fabric or "paper"))
    if out is None:
        print(text, end="")
        return
    try:
        with out.open("x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise InputError(f"{out}: {error.strerror}") from None
