"""The driver for a Polatis switch's SCPI socket.

It sends only what public drivers are known to send: short headers, ports spelt out, one query a line, and an
ADD only on free ports. It does not count on `*OPC?`, or on any error's code.
"""

import re
import socket
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from controller.ocs.driver import OcsDriver, OcsError

_MAX_REPLY_BYTES = 2**20
_PORTS = r"\(@((?:\d{1,6}(?:,\d{1,6})*)?)\)"


class ScpiDriver(OcsDriver):
    """Keeps one connection, which the next call makes anew after any failure."""

    _socket: socket.socket | None = None

    def identity(self) -> str:
        return self._ask("*idn?", r"[^,]*(,[^,]*){3,}")[0]

    def size(self) -> tuple[int, int]:
        found = self._ask(":oxc:swit:size?", r"(\d{1,6}),(\d{1,6})")
        return int(found[1]), int(found[2])

    def connections(self) -> dict[int, int]:
        with self._exchange():
            found = self._ask(":oxc:swit:conn:stat?", f"{_PORTS},{_PORTS}")
            return self.paired(*([int(port) for port in ports.split(",") if port] for ports in found.groups()))

    def unusable_ports(self) -> set[int]:
        states = self._ask(":oxc:swit:port:stat?", r"\(([DEF](?:,[DEF])*)\)")[1].split(",")
        return {port for port, state in enumerate(states, start=1) if state != "E"}

    def apply(self, breaking: Mapping[int, int], making: Mapping[int, int]) -> None:
        steps = [_command(verb, pairs) for verb, pairs in (("sub", breaking), ("add", making)) if pairs]
        with self._exchange():
            # In one write, so that no round trip is added to the dark time.
            self._send("*cls", *steps, ":system:error?")
            error = self._reply(":system:error?", r"([+-]?\d{1,6}),.*")
            if int(error[1]):
                raise OcsError(f"the OCS refused to break {breaking} and make {making}: {error[0]:.120}")

    def close(self) -> None:
        if self._socket:
            self._socket.close()
            self._socket = None

    @contextmanager
    def _exchange(self) -> Iterator[None]:
        """Hang up after any failure, or a late reply would be taken for the answer to the next question."""
        try:
            yield
        except BaseException as error:
            self.close()
            if isinstance(error, OSError | UnicodeError):
                raise OcsError(f"no answer from the OCS at {self.address}: {error}") from None
            raise

    def _ask(self, query: str, pattern: str) -> re.Match[str]:
        with self._exchange():
            reused = self._socket is not None
            try:
                self._send(query)
                return self._reply(query, pattern)
            except ConnectionError:
                if not reused:
                    raise
            self.close()  # The switch hung up while we were idle. A query is safe to repeat.
            return self._ask(query, pattern)

    def _connected(self) -> socket.socket:
        if not self._socket:
            self._socket = socket.create_connection(self.address, self.timeout_s)
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return self._socket

    def _send(self, *lines: str) -> None:
        self._connected().settimeout(self.timeout_s)
        self._connected().sendall("".join(f"{line}\n" for line in lines).encode())

    def _reply(self, query: str, pattern: str) -> re.Match[str]:
        deadline, data = time.monotonic() + self.timeout_s, bytearray()
        while not data.endswith(b"\n"):
            if len(data) > _MAX_REPLY_BYTES or (left_s := deadline - time.monotonic()) <= 0:
                raise TimeoutError(f"the reply to {query} does not end")
            self._connected().settimeout(left_s)
            if not (chunk := self._connected().recv(65536)):
                raise ConnectionError("it closed the connection")
            data += chunk
        text = re.sub(r", +", ",", data.decode("ascii", "replace").strip())
        if not (found := re.fullmatch(pattern, text)):
            raise OcsError(f"the OCS at {self.address} answered {query} with {text!r:.80}")
        return found


def _command(verb: str, pairs: Mapping[int, int]) -> str:
    return f":oxc:swit:conn:{verb} (@{','.join(map(str, pairs))}),(@{','.join(map(str, pairs.values()))})"
