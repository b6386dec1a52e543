"""AICB's CSV: the operations of one rank, in order.

A pipelined job's file has a section for each stage, under a title that lists the stage's ranks. In a section, the
set-up and each step end with a row `epoch_end`.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from netmodel.errors import InputError, unknown
from netmodel.formats.tables.numbers import Numbers, is_number
from netmodel.formats.tables.sheet import Row, Sheet, Table, find_table, is_comment
from netmodel.formats.workload_files.step import AXES, COLLECTIVES, MAX_AMOUNT, RecordedStep

_REQUIRED = ("comm_type", "comm_group", "comm_group_size", "msg_size")
_OPTIONAL = ("stage", "additional", "elapsed_time", "count")

_POINT_TO_POINT = ("isend", "irecv")
_SILENT = ("computation", "barrier", "epoch_end")
_KINDS = {kind: kind for kind in (*COLLECTIVES, *_POINT_TO_POINT, *_SILENT)}
_KINDS |= {"all_gather_into_tensor": "all_gather", "reduce_scatter_tensor": "reduce_scatter"}
_GROUPS = {axis if axis == "all" else f"{axis}_group": axis for axis in AXES} | {"all_nodes": "all"}
_MICRO_TEST_STAGES = ("warmup", "test_step")
_UNSET = ("", "none", "nan", "-1", "-1.0")

_TITLE = re.compile(r"\[?\s*(pp_stage|rank)\d+\s*(?:$|[]~:,])", re.IGNORECASE)
# A computation's matrices, such as ((8, 4), (4, 2)). Some versions leave its commas unquoted.
_SHAPES = re.compile(r"\((?:\([\d, ]*\)[, ]*)+\)")


class _Operation(NamedTuple):
    kind: str
    axis: str = ""
    size: float = 0.0
    """Bytes, or a computation's nanoseconds."""
    elapsed: float = 0.0
    direction: str = ""
    in_setup: bool | None = None
    """None if the row names no stage."""


@dataclass
class _Section:
    first_rank: int = 0
    epochs: list[Counter[_Operation]] = field(default_factory=lambda: [Counter()])
    """The last has not ended."""


def read_aicb(sheets: Sequence[Sheet]) -> RecordedStep | None:
    """None if the file has no header of this format."""
    table = find_table([replace(sheet, text=_SHAPES.sub("None", sheet.text)) for sheet in sheets], _REQUIRED, _OPTIONAL)
    return _AicbReader(table).read() if table else None


class _AicbReader:
    def __init__(self, table: Table) -> None:
        self._table = table
        self._numbers = Numbers(table.sheet, (cell for row in table.sheet.rows() for cell in self._cells(row)[2:]))
        self._step = RecordedStep()
        self._sections = [_Section()]
        self._listed_ranks = 0
        self._stage_ranks = 0
        self._is_log = False

    def read(self) -> RecordedStep:
        sheet = self._table.sheet
        # Real files repeat a few dozen rows a hundred thousand times.
        parsed: dict[tuple[str, ...], _Operation] = {}
        for row in sheet.rows():
            try:
                if _TITLE.match(row.cells[0]) or row.cells[0] == "[":
                    self._begin_section(" ".join(row.cells).lower())
                elif row.number > self._table.header.number and not self._is_aside(row):
                    if (key := tuple(row.cells)) not in parsed:
                        parsed[key] = self._operation(row)
                    self._record(parsed[key])
            except InputError as error:
                raise sheet.fault(row, error) from None
        for section in self._sections:
            if any(section.epochs):
                self._add_step(section)
        sizes = self._step.sizes
        if self._listed_ranks:
            sizes["all"] = max(self._listed_ranks, self._stage_ranks * sizes.get("pp", 1))
        if self._stage_ranks:
            sizes.setdefault("pp", sizes["all"] // self._stage_ranks)
        return self._step

    def _is_aside(self, row: Row) -> bool:
        return row.cells == self._table.header.cells or is_comment(row)

    def _begin_section(self, title: str) -> None:
        """The title is `[rank0 ~ rank127]`, or `[ pp_stage1: [rank2, rank3] ]`."""
        if not (ranks := [int(digits) for digits in re.findall(r"rank(\d{1,18})", title)]):
            raise InputError("this title lists no ranks")
        self._sections.append(_Section(min(ranks)))
        self._listed_ranks = max(self._listed_ranks, max(ranks) + 1)
        if "pp_stage" in title:
            self._stage_ranks = max(ranks) - min(ranks) + 1

    def _record(self, operation: _Operation) -> None:
        epochs = self._sections[-1].epochs
        if operation.kind != "epoch_end":
            epochs[-1][operation] += 1
        elif epochs[-1]:
            epochs.append(Counter())

    def _cells(self, row: Row) -> list[str]:
        return ["" if i is None or i >= len(row.cells) else row.cells[i].lower() for i in self._table.columns]

    def _operation(self, row: Row) -> _Operation:
        if len(row.cells) > len(self._table.header.cells):
            raise InputError(f"{len(row.cells)} cells under a header of {len(self._table.header.cells)}")
        kind, group, group_size, size, stage, direction, elapsed, count = self._cells(row)
        kind = _choose("comm_type", kind.removeprefix("commtype."), _KINDS)
        if kind in ("epoch_end", "barrier"):
            return _Operation(kind)
        times = 1 if self._table.columns[-1] is None else self._amount("count", count)
        operation = _Operation(kind, in_setup=stage.startswith(("init", "warmup")) if stage else None)
        if kind == "computation":
            nanoseconds = 0 if size in _UNSET or size.startswith("(") else self._amount("msg_size", size)
            taken = 0 if elapsed in _UNSET else self._amount("_elapsed_time", elapsed)
            return operation._replace(size=times * nanoseconds, elapsed=times * taken)
        self._is_log |= elapsed not in _UNSET and is_number(elapsed)
        operation = operation._replace(size=times * self._amount("msg_size", size))
        if kind in _POINT_TO_POINT:  # Its group's size is written as 1, whatever the number of stages.
            return operation._replace(axis="pp", direction=stage if direction in _UNSET else direction)
        axis = _choose("comm_group", group.removeprefix("commgroup."), _GROUPS)
        ranks = None if group_size in _UNSET else self._amount("comm_group_size", group_size)
        if stage in _MICRO_TEST_STAGES and ranks in (None, 0, 1):  # It was generated for whatever ranks run it.
            return operation._replace(axis="dp")
        if ranks is not None:
            self._note_size(axis, ranks)
        return operation._replace(axis=axis)

    def _amount(self, name: str, text: str) -> float:
        return self._numbers.read(name, text, MAX_AMOUNT)

    def _note_size(self, axis: str, size: float) -> None:
        if size < 1 or not size.is_integer():
            raise InputError(f"comm_group_size {size:g} is not a whole number of 1 or more")
        if (earlier := self._step.sizes.setdefault(axis, int(size))) != size:
            raise InputError(f"this group has {size:.0f} ranks here, and {earlier} in an earlier row")

    def _add_step(self, section: _Section) -> None:
        """The mean of the section's steps."""
        steps = self._steps(section)
        if section.first_rank in self._step.sent:
            raise InputError(f"{self._table.sheet.path}: two sections describe rank {section.first_rank}")
        sent, compute_s = self._step.sent[section.first_rank], 0.0
        passed: dict[tuple[str, str], float] = defaultdict(float)
        for operation, repeats in (item for step in steps for item in step.items() if not item[0].in_setup):
            weight = repeats / len(steps)
            if operation.kind == "computation":
                # The log of a run has milliseconds in every row. A generated file has nanoseconds, and only here.
                elapsed_s = operation.elapsed / (1e3 if self._is_log else 1e9)
                compute_s += weight * (elapsed_s or operation.size / 1e9)
            elif operation.kind in _POINT_TO_POINT:
                passed[operation.kind, operation.direction] += weight * operation.size
            elif operation.kind in COLLECTIVES:
                pattern, share = COLLECTIVES[operation.kind]
                sent[operation.axis, pattern] += weight * share * operation.size
        # A stage sends and receives the same bytes on either side, so adding them up would count a boundary four times.
        sent["pp", "pipeline"] = max(passed.values(), default=0)
        self._step.compute_s = max(self._step.compute_s, compute_s)

    def _steps(self, section: _Section) -> list[Counter[_Operation]]:
        *ended, rest = section.epochs
        if not ended:
            return [rest]
        # AICB always begins with the set-up. Only the names of its rows' stages can show that it was taken out.
        named = {operation.in_setup for operation in ended[0]} - {None}
        if (len(ended) > 1 or rest) and named != {False}:
            del ended[0]
        if not ended:
            raise InputError(f"{self._table.sheet.path}: no row epoch_end ends the first step; is the file cut short?")
        return ended


def _choose(column: str, name: str, meanings: dict[str, str]) -> str:
    if name not in meanings:
        raise unknown(column, name[:80], meanings)
    return meanings[name]
