"""The client side of the testbed's socket: the child process, calls to it, and the jobs on its hosts."""

import itertools
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Literal

from mirrorplane.lab.scratch import scratch_folder
from mirrorplane.lab.service import tail
from netmodel.errors import InputError
from topo.errors import TestbedError
from topo.remote.wire import Wire
from topo.system.priority import raise_session_priority


class Job:
    """A command on a host. Its standard output and error arrive in `lines` as they are written."""

    def __init__(self, driver: "Driver", number: int) -> None:
        self.lines: list[str] = []
        self.returncode: int | None = None
        self._driver, self._number = driver, number
        self._changed = threading.Condition()

    @property
    def text(self) -> str:
        return "\n".join(self.lines)

    def follow(self, timeout_s: float | None = None) -> Iterator[str]:
        """Each line from the first, until the job ends. TimeoutError if that takes over `timeout_s`."""
        deadline = None if timeout_s is None else time.monotonic() + timeout_s
        for seen in itertools.count():
            with self._changed:
                while len(self.lines) <= seen and self.returncode is None:
                    if not self._changed.wait(deadline and deadline - time.monotonic()):
                        raise TimeoutError(f"still running after {timeout_s:g} s; last output: {self.lines[-3:]}")
            if len(self.lines) <= seen:
                return
            yield self.lines[seen]

    def wait(self, timeout_s: float | None = None) -> int:
        for _ in self.follow(timeout_s):
            pass
        assert self.returncode is not None
        return self.returncode

    def stop(self, grace_s: float = 2.0) -> None:
        """Interrupt it as Ctrl-C would, and kill it if it is still there after `grace_s`."""
        for number in (signal.SIGINT, signal.SIGKILL):
            if self.returncode is None:
                with suppress(TimeoutError, TestbedError):
                    self._driver.call("signal", job=self._number, number=number)
                    self.wait(grace_s)

    def _receive(self, message: Mapping[str, Any]) -> None:
        with self._changed:
            if "line" in message:
                self.lines.append(message["line"])
            else:
                self.returncode = message["status"]
            self._changed.notify_all()


class Driver:
    def __init__(self, stack: ExitStack, log: Path, terminal: bool) -> None:
        """Start the testbed's process, which ends when the stack closes. With `terminal`, it shares ours."""
        self._log = log
        self._numbers = itertools.count()
        self._lock = threading.Lock()
        self._replies: dict[int, Future[Any]] | None = {}
        self._jobs: dict[int, Job] = {}
        command = [*_as_root(), sys.executable, "-B", "-P", "-m", "topo.command", "--driver"]
        with (
            scratch_folder() as private,
            socket.socket(socket.AF_UNIX) as listener,
            log.open("ab") as file,
        ):
            # By way of a descriptor, since a socket's path may have only 107 bytes.
            folder = os.open(private, os.O_PATH)
            stack.callback(os.close, folder)
            path = f"/proc/{os.getpid()}/fd/{folder}/driver"
            listener.bind(path)
            listener.listen()
            apart: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": file, "stderr": file}
            own_session = not terminal and not os.geteuid()  # sudo knows its user by the session's terminal.
            apart |= {"start_new_session": True} if own_session else {"process_group": 0}
            self._process = subprocess.Popen([*command, path], **({} if terminal else apart))
            if own_session:
                raise_session_priority(self._process.pid)  # It holds the emulated optical switches.
            stack.callback(self._process.wait)
            self._wire = Wire(self._accept(listener))
        stack.callback(self._wire.close)
        threading.Thread(target=self._listen, daemon=True).start()

    @property
    def pid(self) -> int:
        return int(self._process.pid)

    def call(self, call: str, /, **arguments: Any) -> Any:
        number, reply = next(self._numbers), Future[Any]()
        with self._lock:
            if self._replies is None:
                raise self._ended()
            self._replies[number] = reply
        with suppress(OSError):  # The listener will notice, and fail the reply.
            self._wire.send({"id": number, "call": call, "arguments": arguments})
        return reply.result()

    def start(
        self, call: Literal["start", "fork"], host: str, argv: Sequence[object], environment: Mapping[str, str]
    ) -> Job:
        number = next(self._numbers)
        job = self._jobs[number] = Job(self, number)
        user = os.getuid(), os.getgid()
        self.call(
            call,
            job=number,
            host=host,
            argv=[str(word) for word in argv],
            environment={**os.environ, **environment},
            folder=os.getcwd(),
            user=user,
        )
        return job

    def _accept(self, listener: socket.socket) -> socket.socket:
        listener.settimeout(0.1)
        while self._process.poll() is None:
            with suppress(TimeoutError):
                return listener.accept()[0]
        raise self._ended()

    def _listen(self) -> None:
        assert self._replies is not None
        for message in self._wire:
            if "job" in message:
                job = self._jobs[message["job"]] if "line" in message else self._jobs.pop(message["job"])
                job._receive(message)
            elif "error" in message:
                kind = InputError if message["input"] else TestbedError
                self._replies.pop(message["id"]).set_exception(kind(message["error"]))
            else:
                self._replies.pop(message["id"]).set_result(message["result"])
        error = self._ended()
        with self._lock:
            unanswered, self._replies = self._replies, None
        for reply in unanswered.values():
            reply.set_exception(error)
        for job in list(self._jobs.values()):
            job._receive({"status": -signal.SIGKILL})

    def _ended(self) -> TestbedError:
        output = ""
        with suppress(OSError):  # The lab's folder has gone too.
            output = tail(self._log)
        return TestbedError(f"the testbed has ended\n{output}".strip())


def _as_root() -> list[str]:
    """sudo asks for its password here, in the foreground, and remembers it for the testbed."""
    if os.geteuid() == 0:
        return []
    asking = ["sudo", "-p", "The testbed needs root. Password for %p: ", "true"]
    if not shutil.which("sudo") or subprocess.run(asking).returncode:
        raise TestbedError("the testbed needs root, and sudo did not give it")
    return ["sudo", "-n"]
