"""The controller's API on a Unix socket, which the testbed's hosts can reach from their network namespaces."""

import select
import socket
import socketserver
import ssl
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from runtime.settings import Address, Settings

VARIABLE = "JOBS_API_SOCKET"


@contextmanager
def api_socket(path: Path, settings: Settings) -> Iterator[None]:
    address = Address.parse(settings.http)
    tls = ssl.create_default_context(cafile=settings.http_ca) if settings.needs_tls("http", address) else None

    def connected() -> socket.socket:
        link = socket.create_connection(address.dialled)
        return tls.wrap_socket(link, server_hostname=address.dialled.host) if tls else link

    class Forwarder(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            with suppress(OSError), connected() as controller:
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
