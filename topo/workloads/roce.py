"""A stand-in for NCCL's connections: what a switch sees of RoCE, from plain UDP sockets.

Each queue pair sends to port 4791 from a source port of its own, and its acknowledgements come back likewise. As in
NCCL, it sends only what its receiver has asked for. After a loss it goes back to the first missing byte, as a NIC does.
The testbed's switches pause nobody, so a small window stands in for flow control.
"""

import contextlib
import math
import selectors
import socket
import struct
import time
from collections import defaultdict, deque
from collections.abc import Callable, Mapping, Sequence

from topo.workloads.tcp import WorkerConnection

PORT = 4791

_DATA = struct.Struct("!Q?15x")  # Its offset, and whether to acknowledge it. A full frame then holds as much as TCP's.
_ACK = struct.Struct("!QQ?")  # The bytes that have arrived, those that are asked for, and whether there was a gap.
_PAYLOAD = bytes(1448)
_SOURCE_PORTS = range(49152, 65536)
_PORTS_PER_JOB = 128
_BURST_BYTES = 2 * len(_PAYLOAD)  # For each acknowledgement.
_LEAST_WINDOW, _MOST_WINDOW = 2.0, 4.0  # Of a NIC, in bursts.
_GROWTH = 0.05  # Of the window, for each acknowledgement.
_TIMEOUT_S = 0.3
_TICK_S = 0.02


class _QueuePair:
    """One end of a connection. Bytes are counted from the first step."""

    def __init__(self, ip: str, peer: str, source_port: int) -> None:
        self.inbox = _socket((ip, PORT), (peer, source_port))
        self._outbox = _socket((ip, source_port), (peer, PORT))
        self.due = self.arrived = 0
        self._active_s = 0.0

    def expect(self, size: int) -> None:
        self.due += size

    def read(self) -> None:
        with contextlib.suppress(BlockingIOError):
            while packet := self.inbox.recv(2048):
                self._active_s = time.monotonic()
                self._take(packet)

    def check_timeout(self) -> None:
        if self.arrived < self.due and time.monotonic() > self._active_s + _TIMEOUT_S:
            self._active_s = time.monotonic()
            self._repeat()

    def _put(self, packet: bytes) -> None:
        with contextlib.suppress(ConnectionRefusedError, BlockingIOError):  # It is lost, like any other.
            self._outbox.send(packet)

    def _take(self, packet: bytes) -> None:
        raise NotImplementedError

    def _repeat(self) -> None:
        raise NotImplementedError


class _Requester(_QueuePair):
    def __init__(self, nic: "_SendingNic", ip: str, peer: str, source_port: int) -> None:
        super().__init__(ip, peer, source_port)
        self._nic = nic
        self._sent = self._asked_for = 0

    @property
    def unsent(self) -> int:
        return min(self.due, self._asked_for) - self._sent

    @property
    def bursts_in_flight(self) -> int:
        return math.ceil((self._sent - self.arrived) / _BURST_BYTES)

    def send_burst(self) -> None:
        if not self.bursts_in_flight:
            self._active_s = time.monotonic()
        end = self._sent + min(self.unsent, _BURST_BYTES)
        while self._sent < end:
            size = min(len(_PAYLOAD), end - self._sent)
            self._put(_DATA.pack(self._sent, self._sent + size == end) + _PAYLOAD[:size])
            self._sent += size

    def _take(self, packet: bytes) -> None:
        arrived, asked_for, gap = _ACK.unpack(packet)
        self.arrived, self._asked_for = max(self.arrived, arrived), max(self._asked_for, asked_for)
        self._sent = max(self._sent, self.arrived)
        self._nic.window = min(self._nic.window + _GROWTH, _MOST_WINDOW)
        if gap:
            self._repeat()
        self._nic.push()

    def _repeat(self) -> None:
        if self.bursts_in_flight:
            self._sent, self._nic.window = self.arrived, _LEAST_WINDOW


class _SendingNic:
    """Its queue pairs take turns, and share one window."""

    def __init__(self) -> None:
        self.window = _MOST_WINDOW
        self.requesters = deque[_Requester]()

    def push(self) -> None:
        for _ in range(int(self.window) - sum(requester.bursts_in_flight for requester in self.requesters)):
            if requester := next((each for each in self.requesters if each.unsent > 0), None):
                requester.send_burst()
                self.requesters.remove(requester)
                self.requesters.append(requester)


class _Responder(_QueuePair):
    _in_gap = False

    def expect(self, size: int) -> None:
        super().expect(size)
        self._repeat()

    def _take(self, packet: bytes) -> None:
        offset, last_of_burst = _DATA.unpack_from(packet)
        was_in_gap, self._in_gap = self._in_gap, offset > self.arrived
        if self._in_gap and not was_in_gap:
            self._put(_ACK.pack(self.arrived, self.due, True))
        elif not self._in_gap:
            self.arrived = max(self.arrived, offset + len(packet) - _DATA.size)
            if last_of_burst:
                self._repeat()

    def _repeat(self) -> None:
        self._put(_ACK.pack(self.arrived, self.due, False))


def _socket(near: tuple[str, int], far: tuple[str, int]) -> socket.socket:
    """Many share one address and port. The kernel tells them apart by the far end."""
    link = socket.socket(type=socket.SOCK_DGRAM)
    link.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    link.bind(near)
    link.connect(far)
    link.setblocking(False)
    return link


class RoceTransport:
    def __init__(self, connections: Sequence[WorkerConnection], port: int) -> None:
        """`port` keeps the source ports of jobs on the same servers apart."""
        self._ends: dict[WorkerConnection, _QueuePair] = {}
        self._nics: dict[str, _SendingNic] = defaultdict(_SendingNic)
        self._selector = selectors.DefaultSelector()
        for connection in connections:
            source_port = _SOURCE_PORTS[(port * _PORTS_PER_JOB + connection.number) % len(_SOURCE_PORTS)]
            if connection.outgoing:
                nic = self._nics[connection.src]
                nic.requesters.append(_Requester(nic, connection.src, connection.dst, source_port))
                self._ends[connection] = nic.requesters[-1]
            else:
                self._ends[connection] = _Responder(connection.dst, connection.src, source_port)
            self._selector.register(self._ends[connection].inbox, selectors.EVENT_READ, self._ends[connection])

    def connect(self) -> None:
        """There is no handshake: a receiver asks again until its sender is there."""

    def exchange(self, sizes: Mapping[WorkerConnection, int]) -> None:
        ends = [self._ends[connection] for connection in sizes]
        for end, size in zip(ends, sizes.values(), strict=True):
            end.expect(size)
        self._serve(lambda: _TICK_S if any(end.arrived < end.due for end in ends) else 0)

    def pause(self, seconds: float) -> None:
        until_s = time.monotonic() + seconds
        self._serve(lambda: until_s - time.monotonic())

    def close(self) -> None:
        """Its last acknowledgements may have been lost."""
        self.pause(3 * _TIMEOUT_S)

    def _serve(self, left_s: Callable[[], float]) -> None:
        ticked_s = 0.0
        while (wait_s := left_s()) > 0:
            if time.monotonic() >= ticked_s + _TICK_S:
                ticked_s = time.monotonic()
                for end in self._ends.values():
                    end.check_timeout()
                for nic in self._nics.values():
                    nic.push()
            for key, _ in self._selector.select(min(wait_s, _TICK_S)):
                key.data.read()
