"""Files of demand: a list of `src,dst,mbps`, or a square matrix."""

from collections.abc import Sequence
from itertools import dropwhile, islice
from pathlib import Path

import numpy as np

from netmodel.errors import InputError
from netmodel.fabric.model import Fabric
from netmodel.formats.tables.files import nodes_of
from netmodel.formats.tables.numbers import Numbers, is_number
from netmodel.formats.tables.sheet import MAX_TITLE_ROWS, Names, Row, Sheet, Table, find_table, is_comment, open_sheets

MAX_MBPS = 1e12


def read_demand(path: Path | str, fabric: Fabric) -> np.ndarray:
    """Mbit/s from switch to switch, in the order of `fabric.switches`. Traffic inside a rack is left out."""
    sheets = open_sheets(Path(path))
    table = find_table(sheets, ("src", "dst", "mbps"))
    demand = _listed(table, fabric) if table else _square(sheets, fabric)
    np.fill_diagonal(demand, 0)
    return demand


def _listed(table: Table, fabric: Fabric) -> np.ndarray:
    """A host stands for its ToR, and rows for the same pair add up."""
    nodes = nodes_of(fabric)
    index = fabric.index | {host.name: fabric.index[host.switch] for host in fabric.hosts}
    numbers = Numbers(table.sheet, (cells[2] for _, cells in table.records()))
    demand = np.zeros((len(fabric.switches),) * 2)
    for row, (src, dst, mbps) in table.records():
        try:
            demand[index[nodes[src]], index[nodes[dst]]] += numbers.read("mbps", mbps, MAX_MBPS)
        except InputError as error:
            raise table.sheet.fault(row, error) from None
    return demand


def _square(sheets: Sequence[Sheet], fabric: Fabric) -> np.ndarray:
    """Rows send and columns receive. Either may be labelled with the switches' names, in any order."""
    size, switches = len(fabric.switches), Names("switch", fabric.index)

    def numeric(row: Row) -> bool:
        return not is_comment(row) and sum(map(is_number, row.cells[:8])) >= min(2, size - 1)

    def labels(row: Row) -> bool:
        return sum(cell in switches for cell in row.cells) > max(len(row.cells) / 2, 1)

    sheet = max(sheets, key=lambda sheet: sum(map(numeric, islice(sheet.rows(), MAX_TITLE_ROWS + 1))))
    below_title = dropwhile(lambda row: not (numeric(row) or labels(row)), sheet.rows())
    rows = list(islice((row for row in below_title if not is_comment(row)), size + 2))
    shape = f"a matrix for {fabric.name} has {size} rows of {size} numbers, and a list has the header src,dst,mbps"
    if not rows:
        raise InputError(f"{sheet.path}: no demand was found; {shape}")
    # Where switches are named by numbers, only the shape tells labels from demand.
    by_shape = any(map(is_number, fabric.index))
    header = rows.pop(0) if labels(rows[0]) and (len(rows) > size or not by_shape) else None
    numbers = Numbers(sheet, (cell for row in rows for cell in row.cells))
    labelled = sum(row.cells[0] in switches for row in rows) > len(rows) / 2
    labelled &= not by_shape or any(len(row.cells) > size for row in rows)
    demand, senders = np.zeros((size, size)), set()
    order = _order(sheet, header, switches, fabric) if header else range(size)
    for position, row in enumerate(rows):
        try:
            if position == size:
                raise InputError(f"one row too many: {shape}")
            sender = fabric.index[switches[row.cells[0]]] if labelled else order[position]
            if sender in senders:
                raise InputError(f"{row.cells[0]} has a row already")
            senders.add(sender)
            cells = row.cells[labelled:]
            if len(cells) == size - 1 and order[-1] == sender:  # The diagonal may be left empty.
                cells.append("")
            if len(cells) != size:
                raise InputError(f"{len(cells)} cells, but {shape}")
            for receiver, cell in zip(order, cells, strict=True):
                if receiver != sender or cell not in ("", "-"):
                    name = f"the demand for {fabric.switches[receiver].name}"
                    demand[sender, receiver] = numbers.read(name, cell, MAX_MBPS)
        except InputError as error:
            raise sheet.fault(row, error) from None
    if len(rows) < size:
        raise InputError(f"{sheet.path}: {len(rows)} rows of numbers, but {shape}")
    return demand


def _order(sheet: Sheet, header: Row, switches: Names, fabric: Fabric) -> list[int]:
    size = len(fabric.switches)
    names = header.cells[len(header.cells) > size or not header.cells[0] :]  # Less the corner cell.
    try:
        order = [fabric.index[switches[name]] for name in names]
        if sorted(order) != list(range(size)):
            raise InputError(f"the header must name each of the {size} switches once")
    except InputError as error:
        raise sheet.fault(header, error) from None
    return order
