"""CSV files that are safe to open in a spreadsheet."""

import csv
from collections.abc import Iterable, Sequence
from typing import TextIO


def write_csv(file: TextIO, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """The file must have been opened with `newline=""`."""
    csv.writer(file).writerows(map(_inert, row) for row in (header, *rows))


def _inert(cell: object) -> object:
    """A spreadsheet would take a user's text that starts like this for a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell
