"""Background threads that an exception does not end."""

import logging
import threading
from collections import deque
from collections.abc import Callable

log = logging.getLogger(__name__)


class Worker:
    """Calls `turn` again and again: when woken, or else after the number of seconds that it returned."""

    def __init__(self, name: str, turn: Callable[[], float]) -> None:
        self.name = name
        self.fault: str | None = None
        """Why the latest turn failed, if it did."""
        self._turn = turn
        self._woken = threading.Event()
        self._stopped = False

    def start(self) -> None:
        threading.Thread(target=self._run, name=self.name, daemon=True).start()

    def wake(self) -> None:
        self._woken.set()

    def stop(self) -> None:
        self._stopped = True
        self.wake()

    def _run(self) -> None:
        while not self._stopped:
            self._woken.clear()
            try:
                rest_s, self.fault = self._turn(), None
            except Exception as error:
                if repr(error) != self.fault and not self._stopped:
                    log.exception("%s failed, and will try again", self.name)
                rest_s, self.fault = 0.2, repr(error)
            self._woken.wait(rest_s)


class JobQueue(Worker):
    """Runs jobs one at a time, in the order in which they were put."""

    def __init__(self, name: str) -> None:
        super().__init__(name, self._next_job)
        self._jobs: deque[Callable[[], object]] = deque()

    def put(self, job: Callable[[], object]) -> None:
        self._jobs.append(job)
        self.wake()

    def _next_job(self) -> float:
        if self._jobs:
            self._jobs.popleft()()
        return 0.0 if self._jobs else 1.0
