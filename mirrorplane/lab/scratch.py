"""Temporary folders, which are all that a killed run can leave behind: the kernel removes the rest."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_PREFIX = "mirrorplane-"
_CLAIM = ".in-use"
"""Locked for as long as the run lives. A folder without this file is not ours, whatever its name."""


@contextmanager
def scratch_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix=_PREFIX) as name, Path(name, "claiming").open("w") as claim:
        fcntl.flock(claim, fcntl.LOCK_EX)
        os.rename(claim.name, Path(name, _CLAIM))  # Never there unlocked, so it never looks abandoned.
        yield Path(name)


def abandoned() -> list[Path]:
    """This user's scratch folders whose runs have died."""
    found = []
    for folder in sorted(Path(tempfile.gettempdir()).glob(f"{_PREFIX}*")):
        with suppress(BlockingIOError, FileNotFoundError, NotADirectoryError):
            if folder.is_symlink() or folder.stat().st_uid != os.getuid():
                continue
            with (folder / _CLAIM).open() as claim:
                fcntl.flock(claim, fcntl.LOCK_SH | fcntl.LOCK_NB)
            found.append(folder)
    return found


def remove_abandoned() -> list[Path]:
    folders = abandoned()
    for folder in folders:
        with suppress(FileNotFoundError):  # Another `clean` came first.
            shutil.rmtree(folder)
    return folders
