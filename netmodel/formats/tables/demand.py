"""Files of demand: a list of `src,dst,mbps`, or a matrix."""

from pathlib import Path
from tokenize import TokenError

import numpy as np

from netmodel.errors import InputError
from netmodel.fabric.model import Fabric
from netmodel.formats.tables.files import nodes_of
from netmodel.formats.tables.matrix import MAX_MBPS, read_matrix
from netmodel.formats.tables.numbers import Numbers
from netmodel.formats.tables.sheet import Table, find_table, open_sheets


def read_demand(path: Path | str, fabric: Fabric) -> np.ndarray:
    """Mbit/s from switch to switch, in the order of `fabric.switches`. Traffic inside a rack is left out."""
    if Path(path).suffix.lower() == ".npy":
        demand = _array(Path(path), fabric)
    else:
        sheets = open_sheets(Path(path))
        table = find_table(sheets, ("src", "dst", "mbps"))
        demand = _listed(table, fabric) if table else read_matrix(sheets, fabric)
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


def _array(path: Path, fabric: Fabric) -> np.ndarray:
    size = len(fabric.switches)
    try:
        array = np.lib.format.open_memmap(path, mode="r")
    except (OSError, ValueError, TypeError, OverflowError, SyntaxError, TokenError) as error:
        raise InputError(f"{path}: not an array of numbers that numpy.save wrote: {error}") from None
    if array.shape != (size, size) or array.dtype.kind not in "iuf":
        raise InputError(f"{path}: {array.shape} of {array.dtype}, but {fabric.name} needs ({size}, {size}) of numbers")
    demand = np.array(array, float)
    np.fill_diagonal(demand, 0)
    if not ((demand >= 0) & (demand <= MAX_MBPS)).all():
        raise InputError(f"{path}: some demand is not from 0 to {MAX_MBPS:g}")
    return demand
