"""An experiment's progress on standard error: bars on a terminal, and a line every few seconds elsewhere."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from mirrorplane.experiments.record import CHANGES, Record

QUIET_S = 10.0
"""The least time between two lines about simulated runs, or about a run that is under way."""

_REFRESH_S = 0.1
_LISTED_CHANGES = 2


class RunProgress:
    def __init__(self, bars: Progress, runs: int) -> None:
        self._bars, self._runs, self._done, self._title = bars, runs, 0, ""
        self._all, self._one = bars.add_task("all runs", total=runs), bars.add_task("", total=None)
        self._began_s = self._said_s = self._drawn_s = time.monotonic()

    def begin(self, name: str, live: bool = False) -> None:
        self._title = f"[{self._done + 1}/{self._runs}] {name}"
        self._bars.reset(self._one, description=self._title)
        if live and not self._bars.console.is_terminal:
            self.say(f"{self._title}: starting the lab")

    def advance(self, done: float, total: float) -> None:
        """How far the present run has come."""
        if (now_s := time.monotonic()) - self._drawn_s < _REFRESH_S:
            return  # The simulator calls at each of its events.
        self._drawn_s = now_s
        self._bars.update(self._one, completed=done, total=total)
        if now_s - self._said_s >= QUIET_S and not self._bars.console.is_terminal:
            part = min(done / total, 1) if total else 0
            self.say(f"{self._title}: {part:.0%} of this run, {now_s - self._began_s:.0f} s since the first began")

    def end(self, live: Record | None = None) -> None:
        """A live run is summed up, with its changes of circuits if they are few."""
        self._done += 1
        self._bars.advance(self._all)
        if live:
            changes = [event for event in live.events if event.kind in CHANGES]
            counts = Counter({"rewire": 0})
            counts.update(event.kind for event in changes)
            self.say(
                f"{self._title}: {live.seconds:.1f} s, " + ", ".join(f"{n} {kind}(s)" for kind, n in counts.items())
            )
            for event in changes if len(changes) <= _LISTED_CHANGES else ():
                self.say(f"  at {event.time_s:.1f} s: {event.text}")

    def say(self, line: str) -> None:
        self._said_s = time.monotonic()
        self._bars.console.print(line, soft_wrap=True)


@contextmanager
def run_progress(runs: int) -> Iterator[RunProgress]:
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    console = Console(stderr=True, markup=False, highlight=False, emoji=False)
    with Progress(
        *columns,
        console=console,
        refresh_per_second=2,
        transient=True,
        redirect_stdout=False,
        disable=not console.is_terminal,
    ) as bars:
        yield RunProgress(bars, runs)
