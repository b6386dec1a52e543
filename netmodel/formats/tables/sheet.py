"""The rows of a table, whatever its separator and whatever stands above its header."""

import csv
import difflib
import io
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from netmodel.errors import InputError, unknown
from netmodel.formats.documents import read_text
from netmodel.formats.names import plain_name

MAX_ROWS = 1_000_000
MAX_TITLE_ROWS = 100
SEPARATORS = "\t;|, "  # Commas and spaces come last, as they also occur inside numbers.

_ERROR_VALUE = re.compile(r"#(N/A|[A-Z/0]+[!?])")
_SYNONYMS = {
    "source": "src",
    "from": "src",
    "destination": "dst",
    "dest": "dst",
    "to": "dst",
    "utilisation": "utilization",
    "source_port": "src_port",
    "mbit_s": "mbps",
}


class Row(NamedTuple):
    number: int  # As an editor counts lines.
    cells: list[str]


@dataclass(frozen=True)
class Sheet:
    path: Path
    text: str
    separator: str = ","

    def rows(self) -> Iterator[Row]:
        """Those that have anything in them, with no empty cells at their ends."""
        lines = io.StringIO(self.text, newline=None)
        reader = csv.reader(lines, delimiter=self.separator, skipinitialspace=self.separator != "\t")
        number = 1
        try:
            for cells in reader:
                cells = [cell.strip() for cell in cells]
                while cells and not cells[-1]:
                    cells.pop()
                if cells:
                    yield Row(number, cells)
                number = reader.line_num + 1
        except csv.Error as error:
            raise InputError(f"{self.path}, row {number}: {error}; is a quote left open?") from None

    def fault(self, row: Row, cause: object) -> InputError:
        return InputError(f"{self.path}, row {row.number}: {cause} (in {self.separator.join(row.cells)!r:.120})")


@dataclass(frozen=True)
class Table:
    """A sheet with a header."""

    sheet: Sheet
    header: Row
    columns: Sequence[int | None]  # Where each of the columns that were asked for is.

    def records(self) -> Iterator[tuple[Row, list[str]]]:
        """Each row below the header, with its cells in the order asked for. A missing cell is empty."""
        for row in self.sheet.rows():
            if row.number <= self.header.number or row.cells == self.header.cells or is_comment(row):
                continue
            if len(row.cells) > len(self.header.cells):
                raise self.sheet.fault(row, f"{len(row.cells)} cells under a header of {len(self.header.cells)}")
            yield row, ["" if i is None or i >= len(row.cells) else row.cells[i] for i in self.columns]


class Names:
    """The names that a column may hold, in any letter case, and as an imported graph had them: `São Paulo`."""

    def __init__(self, kind: str, names: Iterable[str]) -> None:
        self._kind = kind
        self._names = {name.lower(): name for name in names}

    def __contains__(self, text: str) -> bool:
        return text.lower() in self._names or self._spelt(text) is not None

    def __getitem__(self, text: str) -> str:
        if not text:
            raise InputError(f"a {self._kind} is missing")
        if name := self._names.get(text.lower()) or self._spelt(text):
            return name
        raise unknown(self._kind, text[:80], self._names.values())

    def _spelt(self, text: str) -> str | None:
        return self._names.get(plain_name(text).lower()) if text[:1].isalpha() else None


def is_comment(row: Row) -> bool:
    """A remark or a Markdown fence, but not a spreadsheet's error value, such as `#REF!`."""
    return row.cells[0].startswith(("#", "```")) and not _ERROR_VALUE.fullmatch(row.cells[0])


def open_sheets(path: Path) -> list[Sheet]:
    """The file, cut at each of the separators that it might use."""
    text = read_text(path)
    if max(text.count("\n"), text.count("\r")) > MAX_ROWS + MAX_TITLE_ROWS:
        raise InputError(f"{path}: past the limit of {MAX_ROWS:,} rows")
    if not text.strip():
        raise InputError(f"{path}: the file is empty")
    return [Sheet(path, text, separator) for separator in SEPARATORS if separator in text or separator == ","]


def find_table(sheets: Sequence[Sheet], required: Sequence[str], optional: Sequence[str] = ()) -> Table | None:
    """The table under the row that is most like the header. None if no row names two of the columns."""
    tops = [(sheet, row) for sheet in sheets for row in islice(sheet.rows(), MAX_TITLE_ROWS)]

    def likeness(top: tuple[Sheet, Row]) -> tuple[int, bool]:
        named, spaced = len({*map(_column, top[1].cells)}.intersection(required)), top[0].separator == " "
        # A title such as "src to dst" names columns too, if it is cut at its spaces.
        return 0 if spaced and named < len(required) else named, not spaced

    if not tops or likeness(best := max(tops, key=likeness))[0] < 2:
        return None
    sheet, header = best
    names, wanted = [_column(cell) for cell in header.cells], [*required, *optional]
    if sheet.separator == " " and names[0] == "":  # The `#` that numpy puts before a header.
        del names[0]
    for name in wanted:
        if names.count(name) > 1:
            raise sheet.fault(header, f"the column {name} is there twice")
        if name in required and name not in names:
            raise sheet.fault(header, f"the column {name} is missing; the header is {','.join(required)}")
    _refuse_typos(sheet, header, set(names) - set(wanted), set(optional) - set(names))
    return Table(sheet, header, [names.index(name) if name in names else None for name in wanted])


def read_table(path: Path, required: Sequence[str], optional: Sequence[str] = ()) -> Table:
    sheets = open_sheets(path)
    if table := find_table(sheets, required, optional):
        return table
    first = sheets[0].text.strip().splitlines()[0]
    raise InputError(f"{path}: no header {','.join(required)} was found; the file begins {first!r:.80}")


def _column(cell: str) -> str:
    name = "_".join(re.findall(r"[^\W_]+", cell.lower()))
    return _SYNONYMS.get(name, name)


def _refuse_typos(sheet: Sheet, header: Row, others: Collection[str], absent: Collection[str]) -> None:
    """Other columns, such as notes, are passed over, unless one looks like an attempt at one of ours."""
    for name in sorted(others):
        if close := difflib.get_close_matches(name, absent, n=1, cutoff=0.65):
            raise sheet.fault(header, f"unknown column {name!r}; did you mean {close[0]}?")
