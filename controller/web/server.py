"""The listening socket, and the thread that serves it."""

import logging
import socket
import threading
from collections.abc import Callable

from controller.loop import Controller
from netmodel.doors import check_listener
from netmodel.errors import InputError
from netmodel.settings import Address, Settings

log = logging.getLogger(__name__)


class WebServer:
    def __init__(self, settings: Settings, current: Callable[[], Controller]) -> None:
        """Takes the address at once, so that a clash stops the start. `current` gives the controller of the moment."""
        wanted = Address.parse(settings.http)
        check_listener(wanted, settings.token)
        try:
            family, _, _, _, where = socket.getaddrinfo(*wanted, type=socket.SOCK_STREAM)[0]
            self._socket = socket.create_server(where, family=family)
        except OSError as error:
            raise InputError(f"cannot serve HTTP on {wanted}: {error}; choose another address with --http") from None
        self.address = Address(wanted.host, self._socket.getsockname()[1])
        self._current = current
        log.info("the dashboard is at http://%s/", self.address)

    def start(self) -> None:
        threading.Thread(target=self._serve, name="http", daemon=True).start()

    def _serve(self) -> None:
        # Imported here, so that switches need not wait for it.
        import uvicorn

        from controller.web.api import build

        config = uvicorn.Config(build(self._current), log_config=None, log_level="error", proxy_headers=False)
        uvicorn.Server(config).run([self._socket])
