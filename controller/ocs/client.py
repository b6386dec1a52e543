"""The controller's SCPI client for a Polatis-style OCS.

It sends only what public drivers are known to send: short headers, ports spelt out, one query a line, and an
ADD only on free ports. It does not count on `*OPC?`, or on any error's code.
"""

import re
import socket
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from runtime.settings import Address

_MAX_REPLY_BYTES = 2**20
_READ_BACK_S = 0.01
_PORTS = r"\(@((?:\d{1,6}(?:,\d{1,6})*)?)\)"


class OcsError(Exception):
    """The OCS could not be reached, refused a change, or answered with something else than was asked."""


class OcsClient:
    """Keeps one connection, which the next call makes anew after any failure. Threads may share it."""

    def __init__(self, address: Address, timeout_s: float = 1.0) -> None:
        self.address = address
        self.timeout_s = timeout_s
        self._socket: socket.socket | None = None
        self._lock = threading.RLock()

    def identity(self) -> str:
        """Maker, product code, serial number and firmware."""
        return self._ask("*idn?", r"[^,]*(,[^,]*){3,}")[0]

    def size(self) -> tuple[int, int]:
        """How many ingress and egress ports there are. Egress numbers follow on from the ingress ones."""
        found = self._ask(":oxc:swit:size?", r"(\d{1,6}),(\d{1,6})")
        return int(found[1]), int(found[2])

    def connections(self) -> dict[int, int]:
        """From ingress to egress, as the switch believes them to be."""
        with self._exchange():
            found = self._ask(":oxc:swit:conn:stat?", f"{_PORTS},{_PORTS}")
            ins, outs = ([int(port) for port in ports.split(",") if port] for ports in found.groups())
            if not len(ins) == len(outs) == len({*ins, *outs}) / 2:
                raise OcsError(f"the OCS at {self.address} reports impossible connections: {found[0]:.80}")
            return dict(zip(ins, outs, strict=True))

    def unusable_ports(self) -> set[int]:
        """Those that have failed or are disabled."""
        states = self._ask(":oxc:swit:port:stat?", r"\(([DEF](?:,[DEF])*)\)")[1].split(",")
        return {port for port, state in enumerate(states, start=1) if state != "E"}

    def change(self, remove: Mapping[int, int], add: Mapping[int, int]) -> None:
        """Break, then make, these connections, and return once the switch reports them. Light may come later.

        What is already done is left alone, so a change can be repeated after a failure. If another connection
        holds a port that `add` needs, nothing is sent: it may be somebody else's.
        """
        with self._exchange():
            present = self.connections()
            breaking = {i: e for i, e in remove.items() if present.get(i) == e}
            kept = {i: e for i, e in present.items() if i not in breaking}
            making = {i: e for i, e in add.items() if kept.get(i) != e}
            if taken := sorted({*kept, *kept.values()} & {*making, *making.values()}):
                raise OcsError(f"OCS ports {taken} are held by other connections")
            if len({*making, *making.values()}) < 2 * len(making):
                raise OcsError(f"the connections {making} use a port twice")
            steps = [_command(verb, pairs) for verb, pairs in (("sub", breaking), ("add", making)) if pairs]
            if not steps:
                return
            # In one write, so that no round trip is added to the dark time.
            self._send("*cls", *steps, ":system:error?")
            error = self._reply(":system:error?", r"([+-]?\d{1,6}),.*")
            if int(error[1]):
                raise OcsError(f"the OCS refused to break {breaking} and make {making}: {error[0]:.120}")
            self._read_back(breaking.items() - add.items(), add)

    def close(self) -> None:
        with self._lock:
            if self._socket:
                self._socket.close()
                self._socket = None

    def _read_back(self, gone: set[tuple[int, int]], made: Mapping[int, int]) -> None:
        """A switch may report a connection only once it has settled, so keep asking for a while."""
        deadline = time.monotonic() + self.timeout_s
        while True:
            present = self.connections().items()
            left, missing = gone & present, made.items() - present
            if not left and not missing:
                return
            if time.monotonic() > deadline:
                raise OcsError(f"after the change, the OCS lacks {sorted(missing)} and still has {sorted(left)}")
            time.sleep(_READ_BACK_S)

    @contextmanager
    def _exchange(self) -> Iterator[None]:
        """Hang up after any failure, or a late reply would be taken for the answer to the next question."""
        with self._lock:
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
