"""The one way from our threads to the switches.

Ryu's connections belong to eventlet's green threads, and os-ken's to real ones. Under either, only a thread
that the framework spawned touches them, and ours hand it their work.
"""

import os
import select
from collections import deque
from collections.abc import Callable
from contextlib import suppress


class Outbox:
    def __init__(self) -> None:
        self._jobs: deque[Callable[[], object]] = deque()
        self._urgent: deque[Callable[[], object]] = deque()
        self._bell = os.eventfd(0)

    def put(self, job: Callable[[], object], urgent: bool = False) -> None:
        (self._urgent if urgent else self._jobs).append(job)
        os.eventfd_write(self._bell, 1)

    def deliver(self, timeout_s: float, allowed: Callable[[], bool]) -> None:
        """Wait for jobs, and do the urgent ones and, while that is `allowed`, the others.

        Ryu has patched `select` to let its other threads run meanwhile.
        """
        if select.select([self._bell], [], [], timeout_s)[0]:
            os.eventfd_read(self._bell)
        while self._urgent or (self._jobs and allowed()):
            # A connection that closes at this moment fails in many ways, and is reported by its own event.
            with suppress(OSError, AttributeError, ValueError):
                (self._urgent or self._jobs).popleft()()
