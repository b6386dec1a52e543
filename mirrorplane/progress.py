"""Progress on standard error: a bar on a terminal, and a line every few seconds elsewhere."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress

QUIET_S = 10.0
"""The least time between two lines about progress."""


class ProgressBar:
    """Call it with how much is done and how much there is."""

    def __init__(self, shown: "Progress", title: str) -> None:
        self.title = title
        self._shown, self._task = shown, shown.add_task(title)
        self._began_s = self._said_s = time.monotonic()

    def __call__(self, done: float, total: float) -> None:
        self._shown.update(self._task, description=self.title, completed=done, total=total)
        now_s = time.monotonic()
        if self._shown.disable and now_s - self._said_s >= QUIET_S:
            part = min(done / total, 1) if total else 0
            self.say(f"{self.title}: {part:.0%} after {now_s - self._began_s:.0f} s")

    def say(self, line: str) -> None:
        self._said_s = time.monotonic()
        self._shown.console.print(line, soft_wrap=True)


@contextmanager
def progress_bar(title: str) -> Iterator[ProgressBar]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    console = Console(stderr=True, markup=False, highlight=False, emoji=False)
    with Progress(
        *columns,
        console=console,
        refresh_per_second=2,
        transient=True,
        redirect_stdout=False,
        disable=not console.is_terminal,
    ) as shown:
        yield ProgressBar(shown, title)
