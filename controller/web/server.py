"""The listening socket, and the thread that serves it."""

import asyncio
import logging
import socket
import threading

from controller.driver import Current
from netmodel.errors import InputError
from runtime.http_access import MAX_CONNECTIONS
from runtime.settings import Address, Settings
from runtime.tls import server_context

log = logging.getLogger(__name__)


class WebServer:
    def __init__(self, settings: Settings, current: Current) -> None:
        """Takes the address at once, so that a clash stops the start."""
        wanted = Address.parse(settings.http)
        self._tls = server_context(settings, "http")
        try:
            family, _, _, _, where = socket.getaddrinfo(*wanted, type=socket.SOCK_STREAM)[0]
            self._socket = socket.create_server(where, family=family)
        except OSError as error:
            raise InputError(f"cannot serve HTTP on {wanted}: {error}; set MIRRORPLANE_HTTP to another port") from None
        # Without this, a reply's body waits 40 ms for its head to be acknowledged.
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.address = Address(wanted.host, self._socket.getsockname()[1])
        self._current = current
        self._stopping = threading.Event()
        log.info("the dashboard is at %s://%s/", "https" if self._tls else "http", self.address)

    def start(self) -> None:
        threading.Thread(target=lambda: asyncio.run(self._serve()), name="http", daemon=True).start()

    def stop(self) -> None:
        self._stopping.set()

    async def _serve(self) -> None:
        # Imported here, so that the switches need not wait for it.
        import uvicorn
        from anyio import to_thread

        from controller.web.application import application
        from controller.web.guard import LimitedConnection
        from controller.web.history import INTERVAL_S, History

        to_thread.current_default_thread_limiter().total_tokens = MAX_CONNECTIONS  # No request waits for a thread.
        history = History()
        config = uvicorn.Config(
            application(self._current, history),
            http=LimitedConnection,
            ws="none",
            lifespan="off",
            log_config=None,
            log_level="error",
            proxy_headers=False,
            server_header=False,
        )
        config.load()
        config.ssl = self._tls
        server = uvicorn.Server(config)
        serving = asyncio.create_task(server.serve([self._socket]))
        while not serving.done():
            server.should_exit = self._stopping.is_set()
            history.sample(self._current())
            await asyncio.sleep(INTERVAL_S)
        await serving
