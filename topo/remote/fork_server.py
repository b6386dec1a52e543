"""Starts many copies of a Python program on the hosts, for the price of importing it once.

torch takes five seconds of processor time to import. A fork server imports a module, and then forks a process for
each order, which moves to its host and calls the module's `main`.
"""

import gc
import importlib
import json
import os
import pwd
import signal
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence
from typing import IO, Any

from topo.errors import TestbedError
from topo.system.isolation import system_call

_MAX_ORDER_BYTES = 1 << 18
_PR_SET_DUMPABLE = 4


class ForkedProcess:
    """The part of `subprocess.Popen` that the testbed uses. `report` gives its pid, and later its status."""

    def __init__(self, output: int, report: int) -> None:
        self.stdout: IO[str] = os.fdopen(output, errors="replace")
        self._report = os.fdopen(report)
        if not (pid := self._report.readline()):
            raise TestbedError(f"a process could not be forked: {self.stdout.read()[-1000:]}")
        self.pid = int(pid)

    def wait(self) -> int:
        with self._report:
            return int(self._report.read() or -signal.SIGKILL)


class ForkServer:
    def __init__(self, module: str, environment: Mapping[str, str], user: Sequence[int]) -> None:
        """Returns when the module has been imported. `user` is the uid and gid that imports it and runs it."""
        self._orders, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            server = subprocess.Popen(
                [sys.executable, "-P", "-B", "-m", __name__, module, *map(str, user)],
                env={**environment, "OMP_NUM_THREADS": "1"},  # Threads do not survive a fork.
                stdin=theirs.fileno(),
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                start_new_session=True,
            )
        assert server.stdout
        with server.stdout:
            output = server.stdout.read()
        if not self._orders.recv(1):
            raise TestbedError(f"cannot import {module}:\n{output[-1000:]}")

    def start(
        self, host_pid: int, arguments: Sequence[str], environment: Mapping[str, str], folder: str
    ) -> ForkedProcess:
        order = {"host_pid": host_pid, "arguments": arguments, "environment": environment, "folder": folder}
        (output, output_end), (report, report_end) = os.pipe(), os.pipe()
        socket.send_fds(self._orders, [json.dumps(order).encode()], [output_end, report_end])
        os.close(output_end)
        os.close(report_end)
        return ForkedProcess(output, report)


def _serve(orders: socket.socket) -> dict[str, Any]:
    """Returns only in a forked process, with its order. Each has a parent of its own, which reports how it ended."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        order, descriptors, _, _ = socket.recv_fds(orders, _MAX_ORDER_BYTES, 2)
        if not order:
            os._exit(0)
        output, report = descriptors
        if os.fork() == 0:
            break
        os.close(output)
        os.close(report)
    orders.close()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    if worker := os.fork():
        os.close(output)
        os.write(report, b"%d" % os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1]))
        os._exit(0)
    os.setsid()
    os.write(report, b"%d\n" % os.getpid())
    os.close(report)
    _write_to(output)
    return dict(json.loads(order))


def _write_to(descriptor: int) -> None:
    for stream in (sys.stdout, sys.stderr):
        os.dup2(descriptor, stream.fileno())
    os.close(descriptor)


def _move_to_host(host_pid: int, uid: int, gid: int) -> None:
    """As `mnexec -a` does, and then give up root for good."""
    os.seteuid(0)
    for kind in ("net", "mnt"):
        with open(f"/proc/{host_pid}/ns/{kind}") as namespace:
            system_call("setns", namespace.fileno(), 0)
    os.setgid(gid)
    os.setuid(uid)
    system_call("prctl", _PR_SET_DUMPABLE, 1, 0, 0, 0)  # Or its files in /proc would stay root's.


def _main() -> None:
    name, uid, gid = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
    orders = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    if uid:  # An import may make cache folders, which must be the user's.
        os.initgroups(pwd.getpwuid(uid).pw_name, gid)
        os.setegid(gid)
        os.seteuid(uid)
    gc.disable()
    module = importlib.import_module(name)
    gc.freeze()  # A collection would make each forked process copy all of the module's memory.
    gc.enable()
    _write_to(os.open(os.devnull, os.O_WRONLY))
    orders.send(b".")

    order = _serve(orders)
    _move_to_host(order["host_pid"], uid, gid)
    os.chdir(order["folder"])
    os.environ.update(order["environment"])
    sys.argv = [name, *order["arguments"]]
    module.main()


if __name__ == "__main__":
    _main()
