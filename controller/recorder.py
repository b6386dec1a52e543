"""Writes the recording that the setting `record` asks for."""

import logging
from collections.abc import Sequence
from pathlib import Path

from netmodel.control.actions import Action
from netmodel.control.core import Setup
from netmodel.control.observations import Observation
from netmodel.control.recording import first_line, step_line
from netmodel.errors import InputError

log = logging.getLogger(__name__)

MAX_BYTES = 2**30


class Recorder:
    def __init__(self, path: Path, setup: Setup) -> None:
        self._path, self._fabric, self._stopped = path, setup.fabric, False
        try:
            with path.open("a+b") as file:
                file.seek(0)
                if not b'\n{"format": '.startswith(file.read(12)):
                    raise InputError(f"record: {path} exists, and is not a recording")
                file.write(f"\n{first_line(setup)}\n".encode())  # On a new line, in case a kill cut the last one short.
        except OSError as error:
            raise InputError(f"record: cannot write {path}: {error.strerror}") from None

    def write(self, now_s: float, observations: Sequence[Observation], actions: Sequence[Action]) -> None:
        """A full disk ends the recording, and nothing else."""
        if self._stopped:
            return
        try:
            with self._path.open("a") as file:
                if file.tell() > MAX_BYTES:
                    raise OSError(f"it has reached {MAX_BYTES >> 30} GiB")
                print(step_line(self._fabric, now_s, observations, actions), file=file)
        except OSError as error:
            self._stopped = True
            log.warning("the recording %s ends here: %s", self._path, error)
