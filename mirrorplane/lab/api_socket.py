"""The controller's API on a Unix socket, which the testbed's hosts can reach from their network namespaces."""

import select
import socket
import socketserver
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from runtime.settings import Address

VARIABLE = "JOBS_API_SOCKET"


@contextmanager
def api_socket(path: Path, http: Address) -> Iterator[None]:
    class Forwarder(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            with suppress(OSError), socket.create_connection(http) as controller:
                other = {self.request: controller, controller: self.request}
                while data := (source := select.select(list(other), [], [])[0][0]).recv(1 << 16):
                    other[source].sendall(data)

    with socketserver.ThreadingUnixStreamServer(str(path), Forwarder) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.1,), name="API socket", daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()
