"""The testbed's own PID, mount and network namespaces.

Nothing is ever cleaned up by name. When the first process of a PID namespace ends, the kernel kills all the
others, and with the last of them go the interfaces, bridges and files. That holds for `kill -9` too.
"""

import ctypes
import os
import select
import signal
import sys
import termios
import time
import traceback
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NoReturn

from topo.errors import TestbedError
from topo.system.programs import run

_CLONE_NEWNS, _CLONE_NEWPID, _CLONE_NEWNET = 0x20000, 0x20000000, 0x40000000
_PR_SET_PDEATHSIG = 1
_SI_KERNEL = 0x80
_STOP_SIGNALS = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}
_LINGER_S = 1.0  # The kernel can take far longer to free a large fabric's sockets; nobody need wait for that.
_libc = ctypes.CDLL(None, use_errno=True)


def system_call(name: str, *arguments: int) -> int:
    """A function of the C library that `os` lacks in Python 3.11."""
    result: int = getattr(_libc, name)(*map(ctypes.c_long, arguments))
    if result < 0:
        raise OSError(ctypes.get_errno(), f"{name}: {os.strerror(ctypes.get_errno())}")
    return result


class NetworkNamespace:
    """The network namespace that a process, or by default this thread, is in now."""

    def __init__(self, pid: int | str = "thread-self") -> None:
        self._descriptor = os.open(f"/proc/{pid}/ns/net", os.O_RDONLY)
        weakref.finalize(self, os.close, self._descriptor)

    @contextmanager
    def entered(self) -> Iterator[None]:
        """Sockets, threads and processes that this thread makes meanwhile stay in the namespace."""
        with open("/proc/thread-self/ns/net") as home:
            system_call("setns", self._descriptor, _CLONE_NEWNET)
            try:
                yield
            finally:
                system_call("setns", home.fileno(), _CLONE_NEWNET)


def run_isolated(work: Callable[[NetworkNamespace], int]) -> int:
    """Run `work` in new namespaces, giving it the machine's network, and return its exit status.

    Three processes take part: this one, which stays outside; the namespace's init; and the worker.
    """
    machine = NetworkNamespace()
    if Path(f"/proc/{os.getppid()}/comm").read_text() == "sudo\n":
        _die_with_parent()  # sudo cannot pass on a SIGKILL.
    try:
        system_call("unshare", _CLONE_NEWPID)
    except OSError as error:
        raise TestbedError(f"cannot make namespaces ({error.strerror}); a container must be privileged") from None
    signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
    status_in, status_out = os.pipe()
    if (init := os.fork()) == 0:
        os.close(status_in)
        _init(lambda: work(machine), status_out)
    os.close(status_out)
    with _terminal_restored():
        status = _await_status(init, status_in)
    deadline = time.monotonic() + _LINGER_S
    while not os.waitpid(init, os.WNOHANG)[0] and time.monotonic() < deadline:
        time.sleep(0.005)
    return status


def _await_status(init: int, status_in: int) -> int:
    """Any request to stop ends the testbed, except Ctrl-C, which the terminal gives to the worker as well."""
    while not select.select([status_in], [], [], 0)[0]:
        caught = signal.sigtimedwait(_STOP_SIGNALS, 0.05)
        if caught and (caught.si_signo, caught.si_code) != (signal.SIGINT, _SI_KERNEL):
            os.kill(init, signal.SIGKILL)
            return 128 + caught.si_signo
    return (os.read(status_in, 1) or [128 + signal.SIGKILL])[0]


def _init(work: Callable[[], int], status_out: int) -> NoReturn:
    """Reap orphans until the worker ends, and report how it did."""
    _die_with_parent()
    if (worker := os.fork()) == 0:
        os.close(status_out)
        _work(work)
    while (child := os.wait())[0] != worker:
        pass
    os.write(status_out, bytes([os.waitstatus_to_exitcode(child[1]) % 256]))
    os._exit(0)


def _work(work: Callable[[], int]) -> NoReturn:
    status = 1
    try:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOP_SIGNALS)
        system_call("unshare", _CLONE_NEWNS | _CLONE_NEWNET)
        run("mount", "--make-rprivate", "/")
        run("mount", "-t", "proc", "proc", "/proc")
        run("mount", "-t", "sysfs", "sysfs", "/sys")
        status = work()
    except KeyboardInterrupt:
        status = 128 + signal.SIGINT
    except Exception:
        traceback.print_exc()
    finally:
        with suppress(OSError):
            sys.stdout.flush()
        os._exit(status)


def _die_with_parent() -> None:
    system_call("prctl", _PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)


@contextmanager
def _terminal_restored() -> Iterator[None]:
    """The prompt may be killed while it has the terminal's echo off."""
    modes = termios.tcgetattr(0) if os.isatty(0) else None
    yield
    if modes:
        with suppress(termios.error):  # The terminal was closed.
            termios.tcsetattr(0, termios.TCSANOW, modes)
