"""JSON lines on a socket, between the testbed and the program that drives it."""

import json
import socket
import threading
from collections.abc import Iterator
from contextlib import suppress
from typing import Any


class Wire:
    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._lines = connection.makefile("rb")
        self._sending = threading.Lock()

    def send(self, message: dict[str, Any]) -> None:
        data = json.dumps(message).encode() + b"\n"
        with self._sending:
            self._connection.sendall(data)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        """Whole messages, until either side closes."""
        with suppress(OSError, ValueError):  # Reset, or closed by another thread.
            yield from (json.loads(line) for line in self._lines if line.endswith(b"\n"))

    def close(self) -> None:
        with suppress(OSError):
            self._connection.shutdown(socket.SHUT_RDWR)
        self._lines.close()
        self._connection.close()
