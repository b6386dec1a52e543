"""Processor time for the parts that would have a machine of their own in a real network."""

import os
from contextlib import suppress
from pathlib import Path

_NICENESS = -10  # As in Open vSwitch's start-up script.


def raise_priority(pid: int) -> None:
    """For a process that leads a session, since the kernel may schedule by session. Without root it does nothing."""
    with suppress(OSError):
        os.setpriority(os.PRIO_PROCESS, pid, _NICENESS)
    raise_session_priority(pid)


def raise_session_priority(pid: int) -> None:
    """Unlike a process's own priority, this does not pass to children in other sessions, such as hosts."""
    with suppress(OSError):
        Path(f"/proc/{pid}/autogroup").write_text(str(_NICENESS))
