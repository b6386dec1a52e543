"""A matrix of demand, as spreadsheets, NumPy and pandas write it.

Rows send and columns receive, unless the corner cell says otherwise. Either may be labelled, in any order.
"""

import re
from collections.abc import Callable, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from netmodel.errors import InputError
from netmodel.fabric.model import Fabric
from netmodel.formats.tables.numbers import Numbers, is_number
from netmodel.formats.tables.sheet import MAX_TITLE_ROWS, Names, Row, Sheet, is_comment

MAX_MBPS = 1e12

_RECEIVING = re.compile(r"\W*(dst|dest|destination|to|receiver|target|rx)(?![a-z])", re.IGNORECASE)


class _Columns(NamedTuple):
    order: Sequence[int]
    corner: str = ""
    """A pivot table has the name of its rows here, and leaves out what has no traffic."""


def read_matrix(sheets: Sequence[Sheet], fabric: Fabric) -> np.ndarray:
    return _Matrix(sheets, fabric).read()


class _Matrix:
    def __init__(self, sheets: Sequence[Sheet], fabric: Fabric) -> None:
        self._fabric, self._size, self._switches = fabric, len(fabric.switches), Names("switch", fabric.index)
        self._shape = (
            f"a matrix for {fabric.name} has {self._size} rows of {self._size} numbers, "
            "and a list has the header src,dst,mbps"
        )
        self._sheet = max(sheets, key=self._likeness)
        self._titles: list[Row] = []
        self._rows: list[Row] = []
        for row in self._sheet.rows():
            if not self._rows and not (self._is_numeric(row) or self._is_header(row)):
                self._titles = [*self._titles[-MAX_TITLE_ROWS:], row]
            elif not is_comment(row):
                self._rows.append(row)
            if len(self._rows) > self._size + 2:
                break
        self._numbers = Numbers(self._sheet, (cell for row in self._rows for cell in row.cells))

    def read(self) -> np.ndarray:
        if not self._rows:
            raise InputError(f"{self._sheet.path}: no demand was found; {self._shape}")
        columns, size = self._take_header(), self._size
        senders = self._row_labels(columns)
        demand, seen = np.zeros((size, size)), set[int]()
        for position, row in enumerate(self._rows):
            try:
                if position == size:
                    raise InputError(f"one row too many: {self._shape}")
                sender = senders(row.cells[0]) if senders else columns.order[position]
                if sender in seen:
                    raise InputError(f"{row.cells[0]} has a row already")
                seen.add(sender)
                self._fill(demand[sender], sender, row.cells[bool(senders) :], columns)
            except InputError as error:
                raise self._sheet.fault(row, error) from None
        if len(self._rows) < size and not (columns.corner and self._rows):
            raise InputError(f"{self._sheet.path}: {len(self._rows)} rows of numbers, but {self._shape}")
        return demand.T.copy() if _RECEIVING.match(columns.corner) else demand

    def _likeness(self, sheet: Sheet) -> int:
        return sum(self._is_numeric(row) or self._is_header(row) for row in islice(sheet.rows(), MAX_TITLE_ROWS + 1))

    def _is_numeric(self, row: Row) -> bool:
        return not is_comment(row) and sum(map(is_number, row.cells[:8])) >= min(2, self._size - 1)

    def _is_header(self, row: Row) -> bool:
        named = sum(cell in self._switches for cell in row.cells)
        return not is_comment(row) and named > max(len(row.cells) / 2, 1)

    def _take_header(self) -> _Columns:
        """Where labels are numbers, only the shape tells them from demand."""
        first, size = self._rows[0], self._size
        spare_row = len(self._rows) > size or not first.cells[0]
        if self._is_header(first) and (spare_row or not self._is_numeric(first) or not is_number(first.cells[0])):
            del self._rows[0]
            return self._named_columns(first)
        numbered = _numbered(first.cells[len(first.cells) > size :], size) if spare_row else None
        if numbered:
            del self._rows[0]
            return _Columns(list(numbered.values()))
        return _Columns(self._order_in_title() or range(size))

    def _named_columns(self, header: Row) -> _Columns:
        has_corner = header.cells[0] not in self._switches or len(header.cells) > self._size
        corner = header.cells[0] if has_corner and header.cells[0] not in self._switches else ""
        if self._rows and len(self._rows[0].cells) == 1 and self._rows[0].cells[0] not in self._switches:
            corner = self._rows.pop(0).cells[0]  # As pandas prints it: the columns' name, and below it the rows'.
        elif corner and not any(row.cells[0] in self._switches for row in self._rows):
            has_corner, corner = len(header.cells) > self._size, ""
        try:
            order = [self._place(name) for name in header.cells[has_corner:]]
            if len(set(order)) < len(order) or (len(order) < self._size and not corner):
                raise InputError(f"the header must name each of the {self._size} switches once")
        except InputError as error:
            raise self._sheet.fault(header, error) from None
        return _Columns(order, corner)

    def _order_in_title(self) -> list[int]:
        """numpy.savetxt puts a header behind a #, with whatever separator it was given."""
        for row in reversed(self._titles):
            words = [word for word in re.split(r"""[\s,;|#\[\]()'"]+""", " ".join(row.cells)) if word]
            order = [self._place(word) for word in words if word in self._switches]
            if sorted(order) == list(range(self._size)):
                return order
            if len(order) > max(len(words) / 2, 1):
                raise self._sheet.fault(row, f"the header must name each of the {self._size} switches once")
        return []

    def _row_labels(self, columns: _Columns) -> Callable[[str], int] | None:
        """What gives the place of a row's label, if rows have labels."""
        firsts = [row.cells[0] for row in self._rows]
        spare_cell = bool(columns.corner) or any(len(row.cells) > self._size for row in self._rows)
        named = [cell for cell in firsts if cell in self._switches]
        numbered = _numbered(firsts, self._size) if spare_cell and named != firsts else None
        if numbered:
            return numbered.__getitem__
        if len(named) > len(firsts) / 2 and (spare_cell or not any(map(is_number, named))):
            return self._place
        return None

    def _place(self, name: str) -> int:
        return self._fabric.index[self._switches[name]]

    def _fill(self, demand: np.ndarray, sender: int, cells: list[str], columns: _Columns) -> None:
        """The diagonal may be left empty, and so may any cell of a pivot table."""
        missing = len(columns.order) - len(cells)
        if missing < 0 or (missing and not columns.corner and (missing > 1 or columns.order[-1] != sender)):
            raise InputError(f"{len(cells)} cells, but {self._shape}")
        for receiver, cell in zip(columns.order, cells, strict=False):
            if cell not in ("", "-", "NaN") or not (receiver == sender or columns.corner):
                name = f"the demand for {self._fabric.switches[receiver].name}"
                demand[receiver] = self._numbers.read(name, cell, MAX_MBPS)


def _numbered(cells: Sequence[str], size: int) -> dict[str, int] | None:
    """The place of each, if they count the switches from 0, as pandas does, or from 1."""
    for first in (0, 1):
        if sorted(cells) == sorted(str(first + place) for place in range(size)):
            return {cell: int(cell) - first for cell in cells}
    return None
