"""The processes beside the testbed, and the ports that they listen on."""

import os
import signal
import socket
import subprocess
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

from runtime.settings import Address
from topo.errors import TestbedError
from topo.system.priority import raise_priority

# The kernel's parent-death signal follows the thread that started the child, so one lasting thread starts
# them all.
_starter = ThreadPoolExecutor(1, "service-starter")


def reserve_port(stack: ExitStack, preferred: int = 0) -> Address:
    """A free loopback port, kept from others until the stack closes, even while its service is down.

    A socket that is bound but not listening keeps the kernel from handing its port out, and lets a server
    bind it.
    """
    holder = stack.enter_context(socket.socket())
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        holder.bind(("127.0.0.1", preferred))
    except OSError:
        holder.bind(("127.0.0.1", 0))
    return Address(*holder.getsockname())


def free_udp_port() -> Address:
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.bind(("127.0.0.1", 0))
        return Address(*probe.getsockname())


class Service:
    """A process that dies with this one, and that can be killed, paused and started again."""

    def __init__(self, name: str, argv: Sequence[str], environment: Mapping[str, str], log: Path) -> None:
        self.name, self.argv, self.environment, self.log = name, list(argv), dict(environment), log
        self._process: subprocess.Popen[bytes] | None = None

    @property
    def running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    @property
    def pid(self) -> int:
        if self._process is None:
            raise TestbedError(f"the {self.name} is not running")
        return self._process.pid

    def start(self) -> None:
        if self.running:
            return
        with self.log.open("ab") as log:
            self._process = _starter.submit(
                subprocess.Popen,
                ["setpriv", "--pdeathsig=KILL", *self.argv],
                env=self.environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,  # Ctrl-C is for the program that owns the lab.
            ).result()
        raise_priority(self._process.pid)  # Or each of a large testbed's hosts would get as much time as all services.

    def kill(self) -> None:
        self._signal(signal.SIGKILL)
        self._reap()

    def stop(self, timeout_s: float = 1.0) -> None:
        """Ask it to end, and kill it if it does not."""
        self._signal(signal.SIGTERM)
        self.resume()
        with suppress(subprocess.TimeoutExpired):
            self._reap(timeout_s)
        self.kill()

    def restart(self) -> None:
        self.kill()
        self.start()

    def pause(self) -> None:
        """Freeze it with SIGSTOP: its sockets stay open, and it answers nothing."""
        self._signal(signal.SIGSTOP)

    def resume(self) -> None:
        self._signal(signal.SIGCONT)

    def check(self) -> None:
        """Raise, with the end of its log, if it has exited by itself."""
        if self._process is not None and not self.running:
            raise TestbedError(f"the {self.name} ended with status {self._process.returncode}:\n{tail(self.log)}")

    def wait_listening(self, address: Address, timeout_s: float = 120) -> None:
        """Wait until it accepts TCP connections at this address."""
        deadline = time.monotonic() + timeout_s
        while time.monotonic() < deadline:
            self.check()
            with suppress(OSError), socket.create_connection(address.dialled, timeout_s):
                return
            time.sleep(0.02)
        raise TestbedError(f"the {self.name} does not listen on {address} after {timeout_s:g} s")

    def _signal(self, number: int) -> None:
        if self.running:
            os.killpg(self.pid, number)

    def _reap(self, timeout_s: float | None = None) -> None:
        if self._process is not None:
            self._process.wait(timeout_s)
            self._process = None


def tail(log: Path) -> str:
    return "\n".join(log.read_text(errors="replace").splitlines()[-20:])
