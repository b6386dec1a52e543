"""What every request must pass: the rules of HTTP access, and the limits on size, nesting and rate."""

import asyncio
import re
from itertools import accumulate
from typing import Any

from starlette.datastructures import MutableHeaders
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn.protocols.http.h11_impl import H11Protocol

from netmodel.formats.documents import MAX_DEPTH
from runtime.http_access import CROWDED, MAX_CONNECTIONS, HttpRefusal, RateLimiter, node_of, node_refusal, refusal

MAX_BODY_BYTES = 2 * 2**20
MAX_ENTRY_BYTES = 128 * 2**10
"""For `ofctl_rest`, whose bodies may be Python's literals. No other thread runs while those are read."""
PATIENCE_S = 10.0
"""For a request's head, and again for its body."""

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "X-Frame-Options": "DENY",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-cache",
}
_ALL_BUT_BRACKETS = re.compile(rb"""(?:"(?:[^"\\]++|\\.)*+"?|'(?:[^'\\]++|\\.)*+'?|[^][{}()"']++)++""", re.DOTALL)


def complaint(status: int, reason: object, headers: Any = None) -> JSONResponse:
    return JSONResponse({"error": str(reason).encode(errors="replace").decode()}, status, headers)


class Guard:
    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app = app
        self._token = token
        self._limiter = RateLimiter()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        request = Request(scope, receive)
        peer = request.client.host if request.client else ""
        request.state.node = node_of(request.headers, self._token)
        if request.state.node:
            refused = node_refusal(request.method, scope["path"])
        else:
            refused = refusal(request.method, peer, request.headers, self._token)
        refused = refused or self._limiter.refusal()
        body = refused or await _read(request)
        if isinstance(body, HttpRefusal):
            await complaint(body.status, body.reason, body.headers)(scope, receive, send_with_headers)
            return
        unread = [{"type": "http.request", "body": body}]

        async def receive_again() -> Message:
            return unread.pop() if unread else await receive()

        MutableHeaders(scope=scope)["Content-Type"] = "application/json"  # `curl -d` says that it sends a form.
        await self._app(scope, receive_again, send_with_headers)


async def _read(request: Request) -> bytes | HttpRefusal:
    limit = MAX_ENTRY_BYTES if request.scope["path"].startswith("/stats/") else MAX_BODY_BYTES
    too_large = HttpRefusal(413, f"the body is larger than the limit of {limit >> 10:,} KiB")
    if int(request.headers.get("content-length", 0)) > limit:
        return too_large
    body = bytearray()
    try:
        async with asyncio.timeout(PATIENCE_S):
            async for chunk in request.stream():
                body += chunk
                if len(body) > limit:
                    return too_large
    except (TimeoutError, ClientDisconnect):
        return HttpRefusal(408, f"the body did not arrive within {PATIENCE_S:g} s")
    depths = accumulate(1 if bracket in b"[{(" else -1 for bracket in _ALL_BUT_BRACKETS.sub(b"", body))
    if any(depth > MAX_DEPTH for depth in depths):
        return HttpRefusal(400, f"the body is nested deeper than the limit of {MAX_DEPTH} levels")
    return bytes(body)


class LimitedConnection(H11Protocol):
    """uvicorn would accept any number of connections, and wait for ever for a request's head."""

    _impatience: asyncio.TimerHandle | None = None

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        if len(self.connections) > MAX_CONNECTIONS:
            transport.write(CROWDED)
            transport.close()
        self._expect_request()

    def on_response_complete(self) -> None:
        self._expect_request()
        super().on_response_complete()

    def _expect_request(self) -> None:
        if self._impatience:
            self._impatience.cancel()
        self._impatience = self.loop.call_later(PATIENCE_S, self._hang_up_if_idle)

    def _hang_up_if_idle(self) -> None:
        if self.cycle is None or self.cycle.response_complete:
            self.transport.abort()
