"""Readers for public traffic traces: series of matrices (`.hist`), and the coflow benchmark's format."""

import math
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from netmodel.errors import InputError
from netmodel.fabric.model import Fabric
from netmodel.formats.documents import read_text
from netmodel.traffic.workloads import on_switches

MAX_RACKS = 1_000_000


@dataclass(frozen=True)
class Coflow:
    """One shuffle. Each reducer fetches its megabytes from all mappers in equal parts."""

    arrival_s: float
    mappers: tuple[int, ...]
    reducers: tuple[tuple[int, float], ...]
    """Each reducer's rack and megabytes."""


@dataclass(frozen=True)
class CoflowTrace:
    racks: int
    coflows: tuple[Coflow, ...]
    """In order of arrival."""

    def megabits(self, coflow: Coflow, tors: int) -> np.ndarray:
        """What the coflow moves between ToRs, when neighbouring racks are folded onto one."""
        senders = np.bincount(np.array(coflow.mappers) * tors // self.racks, minlength=tors) / len(coflow.mappers)
        racks, megabytes = zip(*coflow.reducers, strict=True)
        fetched = np.bincount(np.array(racks) * tors // self.racks, megabytes, tors)
        return 8 * np.outer(senders, fetched) * (1 - np.eye(tors))


def read_matrices(path: Path) -> np.ndarray:
    """An array [interval, from, to] from a file with one row-major square matrix a line."""
    rows = _rows(path)
    size = math.isqrt(len(rows[0][1]))
    if size < 2 or size * size != len(rows[0][1]):
        raise InputError(f"{path}, line {rows[0][0]}: {len(rows[0][1])} values are no square matrix of 2x2 or more")
    matrices = []
    for line, words in rows:
        try:
            if len(words) != size * size:
                raise InputError(f"{len(words)} values, where the first matrix has {size * size}")
            matrices.append([_amount(word) for word in words])
        except InputError as error:
            raise InputError(f"{path}, line {line}: {error}") from None
    return np.array(matrices).reshape(-1, size, size)


def read_history(path: Path, fabric: Fabric) -> np.ndarray:
    """Matrices over the fabric's switches, from a file whose own are over its switches or over its ToRs."""
    matrices = read_matrices(path)
    if (size := matrices.shape[-1]) == len(fabric.switches):
        return matrices
    if size != len(fabric.tors):
        raise InputError(f"{path}: its matrices are {size} x {size}, but {fabric.name} has {len(fabric.tors)} ToRs")
    return np.array([on_switches(fabric, matrix) for matrix in matrices])


def fold(matrices: np.ndarray, tors: int) -> np.ndarray:
    """The matrices with neighbouring racks folded onto each of `tors`. Traffic inside a ToR is left out."""
    racks = matrices.shape[-1]
    member = np.eye(tors)[np.arange(racks) * tors // racks]
    return member.T @ matrices @ member * (1 - np.eye(tors))


def read_coflows(path: Path) -> CoflowTrace:
    """After `racks coflows`, a line each: id, arrival in ms, count and racks of mappers, count and rack:MB."""
    (line, header), *rows = _rows(path)
    try:
        if len(header) != 2:
            raise InputError("a coflow trace starts with two numbers: racks and coflows")
        racks, count = (_whole(word) for word in header)
        if not 1 <= racks <= MAX_RACKS:
            raise InputError(f"a trace has 1 to {MAX_RACKS:,} racks, not {racks}")
        if count != len(rows):
            raise InputError(f"announces {count} coflows, but {len(rows)} follow")
        coflows = []
        for line, words in rows:  # noqa: B007
            coflows.append(_coflow(words, racks))
    except InputError as error:
        raise InputError(f"{path}, line {line}: {error}") from None
    return CoflowTrace(racks, tuple(sorted(coflows, key=lambda coflow: coflow.arrival_s)))


def read_trace(path: Path) -> np.ndarray | CoflowTrace:
    """Either kind of trace. Only a coflow trace starts with two numbers."""
    return read_coflows(path) if len(_rows(path)[0][1]) == 2 else read_matrices(path)


def _coflow(words: list[str], racks: int) -> Coflow:
    def rack(word: str) -> int:
        if (number := _whole(word)) >= racks:
            raise InputError(f"rack {number} is not among the trace's 0 to {racks - 1}")
        return number

    end = 3 + (_whole(words[2]) if len(words) > 2 else 0)
    mappers, reducers = words[3:end], [word.split(":") for word in words[end + 1 :]]
    if not mappers or not reducers or _whole(words[end]) != len(reducers) or {len(r) for r in reducers} != {2}:
        raise InputError("expected an id, the arrival in ms, a count of mappers and their racks, then a count "
                         "of reducers and rack:megabytes for each")  # fmt: skip
    fetches = tuple((rack(where), _amount(megabytes)) for where, megabytes in reducers)
    return Coflow(_amount(words[1]) / 1000, tuple(map(rack, mappers)), fetches)


def _rows(path: Path) -> list[tuple[int, list[str]]]:
    """The numbered lines that hold data: no empty ones, no comments, and no titles above the first."""
    rows: list[tuple[int, list[str]]] = []
    for number, text in enumerate(read_text(path).splitlines(), 1):
        text = text.partition("#")[0]
        # Beside another separator, a comma between digits is a decimal one.
        decimal_comma = re.search(r";|\d\s+\d", text)
        words = re.findall(r"[^\s;,]+", re.sub(r"(?<=\d),(?=\d)", ".", text) if decimal_comma else text)
        if words and (rows or 2 * sum(bool(re.fullmatch(r"[-+\d.eE:]+", word)) for word in words) > len(words)):
            rows.append((number, words))
    if not rows:
        raise InputError(f"{path}: holds no traffic")
    return rows


def _amount(word: str) -> float:
    try:
        if 0 <= (value := float(word)) < 1e30:
            return value
    except ValueError:
        pass
    raise InputError(f"{word!r:.40} is not an amount of zero or more")


def _whole(word: str) -> int:
    if not (value := _amount(word)).is_integer():
        raise InputError(f"{word!r:.40} is not a whole number")
    return int(value)
