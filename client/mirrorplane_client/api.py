"""Requests to the controller's `/api/jobs`."""

from __future__ import annotations

import contextlib
import http.client
import json
import os
import queue
import re
import socket
import ssl
import threading
from typing import Any
from urllib.parse import quote

_MAX_REPLY_BYTES = 4 << 20


class NoReplyError(RuntimeError):
    """The time ran out, so the request may or may not take effect."""


class RefusedError(RuntimeError):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class JobsClient:
    """`address` is host:port, a port on loopback, or the path of a Unix socket, told apart by having a slash.

    Beyond loopback it speaks TLS, and checks the controller against the authority in the file `ca`, or the system's.
    An address that begins with http:// or https:// says otherwise.
    """

    def __init__(self, address: str, token: str = "", ca: str = "", plain_text: bool = False) -> None:
        scheme, _, address = address.rstrip("/").rpartition("://")
        self.address = f"127.0.0.1:{address}" if address.isdecimal() else address
        local = "/" in address or re.fullmatch(r"(localhost|127(\.\d+){3}|\[::1\])(:\d+)?", self.address)
        self._tls, self._ca = scheme != "http" if scheme else not (local or plain_text), ca
        self._headers = {"Content-Type": "application/json"}
        if not (token.isascii() and token.isprintable()):  # http.client's complaint would quote it.
            raise ValueError("the token must be printable ASCII")
        if token:
            self._headers["Authorization"] = f"Bearer {token}"

    @classmethod
    def from_environment(cls, address: str | None = None) -> JobsClient:
        path = os.environ.get("JOBS_API_SOCKET")
        address = address or (path and os.path.abspath(path)) or os.environ.get("MIRRORPLANE_HTTP") or "8080"
        token, ca, plain = (os.environ.get(f"MIRRORPLANE_{name}", "") for name in ("TOKEN", "HTTP_CA", "PLAIN_TEXT"))
        return cls(address, token, ca, "http" in plain.replace(",", " ").split())

    def put(self, name: str, body: dict[str, Any] | None, timeout_s: float, digest: str = "") -> dict[str, Any]:
        """Announce the job or replace it. With no body, renew its lease."""
        reply = self._ask("PUT", name, body, timeout_s, digest)
        if not isinstance(reply, dict) or not isinstance(reply.get("hosts"), list):
            raise RuntimeError(f"the reply from {self.address} is not a controller's")
        return reply

    def delete(self, name: str, timeout_s: float, digest: str = "") -> bool:
        """Returns whether the job was there. One that has taken its name is left alone."""
        try:
            self._ask("DELETE", name, None, timeout_s, digest)
        except RefusedError as error:
            if error.status not in (404, 412):
                raise
            return False
        return True

    def _ask(self, method: str, name: str, body: object, timeout_s: float, digest: str) -> Any:
        """The reply's JSON. A thread does the asking, since a socket's timeout bounds neither DNS nor a trickle."""
        outcomes: queue.SimpleQueue[tuple[int, bytes] | Exception] = queue.SimpleQueue()
        headers = {**self._headers, "If-Match": f'"{digest}"'} if digest else self._headers

        def run() -> None:
            try:
                outcomes.put(self._exchange(method, f"/api/jobs/{quote(name, safe='')}", body, headers, timeout_s + 1))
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
        if isinstance(outcome, ssl.SSLError):
            raise RuntimeError(
                f"{self.address} has no certificate that is trusted for that name ({outcome.reason}): "
                "set MIRRORPLANE_HTTP_CA to the controller's ca.pem"
            )
        if isinstance(outcome, Exception):
            raise RuntimeError(f"no controller answers at {self.address} ({outcome!r:.200})")
        status, text = outcome
        reply = None
        with contextlib.suppress(ValueError, RecursionError):
            reply = json.loads(text)
        if status in (401, 403) and "Authorization" not in headers:
            raise RefusedError(status, f"the controller at {self.address} needs a token: set MIRRORPLANE_TOKEN")
        if status != 200:
            reason = f": {reply['error']!r:.300}" if isinstance(reply, dict) and "error" in reply else ""
            raise RefusedError(status, f"{self.address} refused with status {status}{reason}")
        return reply

    def _exchange(
        self, method: str, path: str, body: object, headers: dict[str, str], timeout_s: float
    ) -> tuple[int, bytes]:
        local = "/" in self.address
        link = http.client.HTTPConnection("localhost" if local else self.address, timeout=timeout_s)
        if self._tls:
            context = ssl.create_default_context(cafile=self._ca or None)
            link = http.client.HTTPSConnection(self.address, timeout=timeout_s, context=context)
        with contextlib.closing(link):
            if local:
                link.sock = socket.socket(socket.AF_UNIX)
                link.sock.settimeout(timeout_s)
                link.sock.connect(self.address)
            link.request(method, path, None if body is None else json.dumps(body).encode(), headers)
            response = link.getresponse()
            return response.status, response.read(_MAX_REPLY_BYTES)
