"""The folder for an experiment's results: one experiment at a time, and no results lost to a full disk."""

import contextlib
import fcntl
import itertools
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from mirrorplane.experiments.results.experiment import Results
from mirrorplane.experiments.results.sweep import SweepResults
from netmodel.errors import InputError

RESERVED_BYTES = 4 * 2**20
"""Held from the start and given back before the last write. Most experiments' files fit in it."""

_FILES = ("results.json", "report.html", "timeline.png", "points", *(f"{table}.csv" for table in Results.TABLES))
_ADVICE = "give another folder with --out"


def fresh_folder(name: str) -> Path:
    """The first of results/NAME-1, results/NAME-2 and so on that no other run has made."""
    for number in itertools.count(1):
        folder = Path("results", f"{file_name(name)}-{number}")
        try:
            folder.mkdir(parents=True)
        except FileExistsError:
            continue
        except OSError as error:
            raise InputError(f"{folder}: {error.strerror}; {_ADVICE}") from None
        break
    return folder


def file_name(name: str) -> str:
    return re.sub(r"[^\w-]", "_", name)[:60] or "experiment"


def check_unused(folder: Path) -> None:
    for name in _FILES:
        if (folder / name).exists():
            raise InputError(f"{folder / name} exists already; {_ADVICE}")


@contextlib.contextmanager
def reserved(folder: Path) -> Iterator[Callable[[], object]]:
    """Hold the folder, and room on its disk. The function gives back the room. A killed process holds nothing."""
    with contextlib.ExitStack() as stack:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            lock = stack.enter_context((folder / ".running").open("ab"))
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            stack.callback((folder / ".running").unlink, missing_ok=True)
            check_unused(folder)
            Path(lock.name).write_bytes(bytes(RESERVED_BYTES))
        except BlockingIOError:
            raise InputError(f"another experiment is writing to {folder}; {_ADVICE}") from None
        except OSError as error:
            raise InputError(f"{folder}: {error.strerror}; {_ADVICE}") from None
        yield lambda: lock.truncate(0)


def checkpoint(results: Results | SweepResults) -> None:
    """Write `results.json`. If the disk is full, the room that is held serves the last write."""
    assert results.folder
    with contextlib.suppress(OSError):
        results.write_json(results.folder)


def keep(results: Results | SweepResults) -> None:
    """Write all files. If that fails, the results have no folder, and are the caller's to keep."""
    assert results.folder
    try:
        write_files(results, results.folder)
    except OSError as error:
        results.warnings.append(f"{results.folder} could not be written ({error.strerror}).")
        results.folder = None


def write_files(results: Results | SweepResults, folder: Path, with_json: bool = True) -> None:
    """`results.json` comes first, since all else can be drawn from it. No file is ever left half written."""
    folder.mkdir(parents=True, exist_ok=True)
    if with_json:
        results.write_json(folder)
    from mirrorplane.experiments.report import write_report  # Bad input is refused without waiting for matplotlib.

    draft = Path(tempfile.mkdtemp(prefix=".draft-", dir=folder))
    try:
        results.write_csv(draft)
        write_report(results, draft)
        for file in draft.iterdir():
            file.replace(folder / file.name)
    finally:
        shutil.rmtree(draft)
    for number, point in enumerate(results.begun if isinstance(results, SweepResults) else (), 1):
        write_files(point.results, folder / "points" / str(number), with_json)
