"""Requests to the controller from inside a training job, where only the standard library can be counted on."""

import contextlib
import http.client
import json
import os
import queue
import socket
import threading
from typing import Any

_MAX_REPLY_BYTES = 4 << 20


class NoReplyError(RuntimeError):
    """The time ran out, so the request may or may not take effect."""


class JobsClient:
    """`address` is host:port, a port on loopback, or the path of a Unix socket, told apart by having a slash."""

    def __init__(self, address: str | None = None) -> None:
        path = os.environ.get("JOBS_API_SOCKET")
        address = address or (path and os.path.abspath(path)) or os.environ.get("MIRRORPLANE_HTTP") or "8080"
        address = address.removeprefix("http://").rstrip("/")
        self.address = f"127.0.0.1:{address}" if address.isdecimal() else address
        self._headers = {"Content-Type": "application/json"}
        if token := os.environ.get("MIRRORPLANE_TOKEN"):
            if not (token.isascii() and token.isprintable()):  # http.client's complaint would quote it.
                raise ValueError("MIRRORPLANE_TOKEN must be printable ASCII")
            self._headers["Authorization"] = f"Bearer {token}"

    def ask(self, method: str, path: str, body: object, timeout_s: float) -> dict[str, Any]:
        """The reply's JSON. A thread does the asking, since a socket's timeout bounds neither DNS nor a trickle."""
        outcomes = queue.SimpleQueue[tuple[int, bytes] | Exception]()

        def run() -> None:
            try:
                outcomes.put(self._exchange(method, path, body, timeout_s + 1))
            except Exception as error:
                outcomes.put(error)

        try:
            threading.Thread(target=run, daemon=True).start()
        except RuntimeError:  # Python 3.12 starts no thread once the program is exiting.
            run()
        try:
            outcome = outcomes.get(timeout=timeout_s)
        except queue.Empty:
            raise NoReplyError(f"no reply from {self.address} within {timeout_s:g} s") from None
        if isinstance(outcome, Exception):
            raise RuntimeError(f"no controller answers at {self.address} ({outcome!r:.200})")
        status, reply = outcome[0], None
        with contextlib.suppress(ValueError, RecursionError):
            reply = json.loads(outcome[1])
        if status == 404 and method == "DELETE":  # Someone else has withdrawn it.
            return {}
        if status in (401, 403):
            raise RuntimeError(f"the controller at {self.address} needs its token: set MIRRORPLANE_TOKEN")
        if status != 200:
            reason = f": {reply['error']!r:.300}" if isinstance(reply, dict) and "error" in reply else ""
            raise RuntimeError(f"{self.address} refused with status {status}{reason}")
        return reply if isinstance(reply, dict) else {}

    def _exchange(self, method: str, path: str, body: object, timeout_s: float) -> tuple[int, bytes]:
        local = "/" in self.address
        link = http.client.HTTPConnection("localhost" if local else self.address, timeout=timeout_s)
        with contextlib.closing(link):
            if local:
                link.sock = socket.socket(socket.AF_UNIX)
                link.sock.settimeout(timeout_s)
                link.sock.connect(self.address)
            link.request(method, path, None if body is None else json.dumps(body).encode(), self._headers)
            response = link.getresponse()
            return response.status, response.read(_MAX_REPLY_BYTES)
