"""`mirrorplane report`."""

from pathlib import Path
from typing import Annotated

import typer

from mirrorplane.cli.experiment import PriceList, summarise
from mirrorplane.cli.options import Out


def command(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="An experiment's folder, or its results.json.")],
    prices: PriceList = None,
    out: Out = None,
) -> None:
    """Draw an experiment's report and CSV files again, from its results.json alone."""
    from mirrorplane.experiments.stored import redraw

    summarise(redraw(folder, out, prices))
