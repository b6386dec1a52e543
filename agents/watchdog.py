"""Starts the agent anew when a router or a planner hangs. Python cannot end one thread, so the process is replaced."""

import logging
import math
import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

log = logging.getLogger(__name__)

_ANSWERING, _LOADING = 3, 20  # The times `agent_timeout_s` after which each has hung. Loading includes torch.

_work: dict[int, tuple[float, float, str]] = {}
"""For each busy thread: since when, its patience, and what it does."""


@contextmanager
def watched(what: str, loading: bool = False) -> Iterator[None]:
    _work[threading.get_ident()] = time.monotonic(), _LOADING if loading else _ANSWERING, what
    try:
        yield
    finally:
        del _work[threading.get_ident()]


def planning_s() -> float:
    """For how long the plan that is being made has been under way."""
    return max([0.0, *(time.monotonic() - since_s for since_s, _, what in _work.copy().values() if what == "plan")])


def keep_watch(timeout_s: float) -> None:
    woken_s, asleep_until_s = time.monotonic(), -math.inf
    while True:
        time.sleep(0.2)
        before_s, woken_s = woken_s, time.monotonic()
        if woken_s - before_s > timeout_s:  # The whole process stood still, which is no model's fault.
            asleep_until_s = woken_s
        for since_s, patience, what in _work.copy().values():
            if woken_s > max(since_s, asleep_until_s) + patience * timeout_s:
                log.error("no answer to the question %r in %.0f s; the agent starts anew", what, woken_s - since_s)
                os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])
