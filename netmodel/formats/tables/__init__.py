"""The CSV files that users write: pairs, links, circuits and demand.

`sheet` finds the rows in a file as people save it, `numbers` reads their numbers, and `files` and `demand`
give them meaning on a fabric. A fault is reported with its file, row and text.
"""

from netmodel.formats.tables.demand import read_demand
from netmodel.formats.tables.files import read_circuits, read_links, read_pairs

__all__ = ["read_circuits", "read_demand", "read_links", "read_pairs"]
