"""How a workload starts, reports and ends.

Given a gate, it gets ready, says so, and then works from the gate's opening to its closing. So slow imports
stay out of the measurement, and workers on many hosts start as one. A gate is two file locks, which the
kernel lets go if their holder dies, so no workload outlives the program that started it.
"""

import argparse
import fcntl
import json
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any


class Gate:
    """The controlling side of a gate. Workloads are given `--gate FOLDER`."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True)
        self.folder = folder
        self._start, self._stop = (folder / "start").open("w"), (folder / "stop").open("w")
        for lock in (self._start, self._stop):
            fcntl.flock(lock, fcntl.LOCK_EX)

    def open(self) -> None:
        self._start.close()

    def close(self) -> None:
        self._stop.close()
        self._start.close()


def _pass(lock: Path) -> None:
    with lock.open() as file:
        fcntl.flock(file, fcntl.LOCK_SH)


def emit(event: str, **fields: Any) -> None:
    """Print one line of JSON, stamped with the wall clock, which all of a testbed's hosts share."""
    sys.stdout.write(json.dumps({"event": event, "time": time.time(), **fields}) + "\n")
    sys.stdout.flush()


def parser(description: str | None) -> argparse.ArgumentParser:
    options = argparse.ArgumentParser(description=description)
    options.add_argument("--port", type=int, default=20000, help="listen here; send from the next")
    options.add_argument("--limit-s", type=float, default=3600, help="stop after this long, whatever happens")
    options.add_argument("--gate", type=Path, help="start and stop with the locks in this folder")
    return options


def job_parser(description: str | None) -> argparse.ArgumentParser:
    """The options of a job that has one worker on each of several hosts."""
    options = parser(description)
    options.add_argument("--peers", nargs="+", required=True, metavar="IP", help="all workers, by rank")
    options.add_argument("--rank", type=int, required=True)
    options.add_argument("--steps", type=int, default=10)
    return options


def begin(options: argparse.Namespace, stop: Callable[[], object] = lambda: os._exit(1)) -> None:
    """Return when work is to start. `stop` is called at the limit, on a signal, or when the gate closes."""
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop())
    emit("ready")
    if options.gate:
        _pass(options.gate / "start")
        _after(lambda: _pass(options.gate / "stop"), stop)
    _after(lambda: time.sleep(options.limit_s), stop)


def _after(wait: Callable[[], None], stop: Callable[[], object]) -> None:
    def watch() -> None:
        wait()
        stop()

    threading.Thread(target=watch, daemon=True).start()
