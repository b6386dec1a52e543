"""The SCPI socket: a thread for each client, all on one switch."""

import re
import select
import socket
import threading
from collections.abc import Collection
from contextlib import suppress
from typing import Self

from netmodel.errors import InputError
from ocs_emulator.dialect import Quirk
from ocs_emulator.scpi import Framer
from ocs_emulator.session import Session
from ocs_emulator.status import StatusRegisters
from ocs_emulator.switch import OpticalSwitch
from runtime.settings import Address

MAX_CLIENTS = 64
_UNREAD_MS = 1000  # How long a client may leave a full buffer of replies unread before further ones are dropped.

# Any web page can make a browser post text to this port, and the lines of its body would be run as commands.
_HTTP = re.compile(rb"[A-Z]+ /\S* HTTP/|Host: ", re.IGNORECASE)


class Server:
    """Serves a switch from threads of its own. Stopping it leaves the mirrors as they are."""

    def __init__(self, switch: OpticalSwitch, address: Address, quirks: Collection[Quirk] = ()) -> None:
        self.switch = switch
        self.address = Address(*address)  # Port 0 becomes a free port at the first start, and is kept on restart.
        self._quirks = frozenset(quirks)
        self._shared_status = StatusRegisters() if Quirk.SHARED_ERRORS in quirks else None
        self._max_clients = 1 if Quirk.ONE_CLIENT in quirks else MAX_CLIENTS
        self._running: tuple[socket.socket, threading.Thread] | None = None
        self._clients: dict[socket.socket, Session] = {}
        self._left = threading.Condition()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> None:
        """Listen, in the network namespace of the calling thread."""
        if self._running:
            return
        family = socket.AF_INET6 if ":" in self.address.host else socket.AF_INET
        try:
            listener = socket.create_server(self.address, family=family)
        except OSError as error:
            raise InputError(f"the OCS cannot listen on {self.address}: {error.strerror}") from None
        self.address = Address(self.address.host, listener.getsockname()[1])
        stop, stopped = socket.socketpair()
        thread = threading.Thread(target=self._accept, args=(listener, stopped), name="ocs-accept", daemon=True)
        self._running = stop, thread
        thread.start()

    def stop(self) -> None:
        if self._running:
            (stop, thread), self._running = self._running, None
            stop.send(b".")
            thread.join()
            stop.close()
        self.drop_clients()

    def drop_clients(self) -> None:
        """Close every client connection. Commands that have not started are discarded."""
        with self._left:
            dropped = set(self._clients)
            for client, session in self._clients.items():
                session.closed = True
                with suppress(OSError):
                    client.shutdown(socket.SHUT_RDWR)
            self._left.wait_for(lambda: dropped.isdisjoint(self._clients), timeout=1.0)

    def _accept(self, listener: socket.socket, stopped: socket.socket) -> None:
        listener.setblocking(False)
        waiting = select.poll()
        waiting.register(listener, select.POLLIN)
        waiting.register(stopped, select.POLLIN)
        with listener, stopped:
            while stopped.fileno() not in dict(waiting.poll()):
                with suppress(OSError):
                    self._admit(listener.accept()[0])

    def _admit(self, client: socket.socket) -> None:
        with self._left:
            # A client that reconnects can arrive before its old connection has been seen to close.
            if not self._left.wait_for(lambda: len(self._clients) < self._max_clients, timeout=0.1):
                client.close()
                return
            session = self._clients[client] = Session(self.switch, self._quirks, self._shared_status, self.address)
        threading.Thread(target=self._serve, args=(client, session), name="ocs-client", daemon=True).start()

    def _serve(self, client: socket.socket, session: Session) -> None:
        try:
            with suppress(OSError):
                client.setblocking(True)
                client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                client.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
                self.converse(client, session)
        finally:
            with self._left:
                del self._clients[client]
                client.close()
                self._left.notify_all()

    def converse(self, client: socket.socket, session: Session) -> None:
        writable = select.poll()
        writable.register(client, select.POLLOUT)
        framer, reading = Framer(), True
        while not session.closed and (data := client.recv(65536)):
            for message in framer.feed(data):
                if _HTTP.match(message):
                    return
                if not (reply := session.answer(message)):
                    continue
                # Some scripts never read, or hang up without reading. Their commands must run all the same.
                if reading := bool(writable.poll(_UNREAD_MS if reading else 0)):
                    with suppress(OSError):
                        client.sendall(reply)
                else:
                    session.status.report(-410)
