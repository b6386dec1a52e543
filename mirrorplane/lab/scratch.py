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
        os.rename(claim.name, Path(name, _CLAIM))  # Never there unlocked, so `remove_abandoned` cannot slip in.
        yield Path(name)


def remove_abandoned() -> list[Path]:
    """Remove this user's scratch folders whose runs have died, and return them."""
    removed = []
    for folder in sorted(Path(tempfile.gettempdir()).glob(f"{_PREFIX}*")):
        with suppress(BlockingIOError, FileNotFoundError, NotADirectoryError):
            if folder.is_symlink() or folder.stat().st_uid != os.getuid():
                continue
            with (folder / _CLAIM).open() as claim:
                fcntl.flock(claim, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(folder)
            removed.append(folder)
    return removed
