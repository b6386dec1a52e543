"""The connections of a `collective` worker, over TCP."""

import selectors
import socket
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

_CHUNK = bytes(1 << 16)
_NUMBER_BYTES = 4


class WorkerConnection(NamedTuple):
    """One connection, as the worker at one of its ends sees it."""

    src: str
    dst: str
    number: int
    """Among all that join these two addresses, either way."""
    outgoing: bool


class TcpTransport:
    def __init__(self, connections: Sequence[WorkerConnection], port: int) -> None:
        self._connections, self._port = connections, port
        self._links: dict[WorkerConnection, socket.socket] = {}
        self._expected = Counter(connection.dst for connection in connections if not connection.outgoing)
        self._servers = {ip: socket.create_server((ip, port), backlog=count) for ip, count in self._expected.items()}

    def connect(self) -> None:
        joined = set()
        for connection in (connection for connection in self._connections if connection.outgoing):
            link = self._links[connection] = socket.socket()
            link.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            # A fixed source port makes switches that hash connections treat every run alike.
            link.bind((connection.src, 0 if connection[:2] in joined else self._port + 1))
            joined.add(connection[:2])
            while link.connect_ex((connection.dst, self._port)):
                time.sleep(0.05)
            link.sendall(connection.number.to_bytes(_NUMBER_BYTES))
        for ip in self._expected.elements():
            link, (peer, _) = self._servers[ip].accept()
            number = int.from_bytes(link.recv(_NUMBER_BYTES, socket.MSG_WAITALL))
            self._links[WorkerConnection(peer, ip, number, outgoing=False)] = link
        for link in self._links.values():
            link.setblocking(False)

    def exchange(self, sizes: Mapping[WorkerConnection, int]) -> None:
        """Send, or receive, that many bytes on each connection."""
        left = dict(sizes)
        with selectors.DefaultSelector() as selector:
            for connection in left:
                selector.register(
                    self._links[connection],
                    selectors.EVENT_WRITE if connection.outgoing else selectors.EVENT_READ,
                    connection,
                )
            while selector.get_map():
                for key, _ in selector.select():
                    connection, link = key.data, self._links[key.data]
                    if connection.outgoing:
                        left[connection] -= link.send(_CHUNK[: left[connection]])
                    elif data := link.recv(min(left[connection], len(_CHUNK))):
                        left[connection] -= len(data)
                    else:
                        raise ConnectionError("a worker left in the middle of a step")
                    if not left[connection]:
                        selector.unregister(link)

    def pause(self, seconds: float) -> None:
        time.sleep(seconds)

    def close(self) -> None:
        for link in self._links.values():
            link.close()
