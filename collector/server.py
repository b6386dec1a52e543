"""The collector's sockets: sFlow over UDP, and the REST API over HTTP.

The HTTP side is the standard library's, as a restart must be quick and a web framework takes long to import.
"""

import json
import logging
import math
import select
import signal
import socket
import socketserver
import ssl
import struct
import sys
import threading
import time
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from http.server import BaseHTTPRequestHandler
from typing import Any, Self

from collector.api import Api
from collector.store import Store
from netmodel.errors import InputError
from runtime.http_access import CROWDED, MAX_CONNECTIONS, RateLimiter, check_listener, refusal
from runtime.settings import Address, Settings
from runtime.tls import server_context

MAX_BODY_BYTES = 65536
PATIENCE_S = 30.0
"""Time allowed for a whole request to arrive, counted from the end of the previous one."""
_SWEEP_S = 1.0
_POLL_S = 0.05
_GATHER_S = 0.002  # Waking for every datagram would cost more than decoding it.
_BATCH = 256
_SO_TIMESTAMP = 29  # From Linux's socket.h. Python has no name for it.
_RECEIVE_BUFFER_BYTES = 8 * 2**20

log = logging.getLogger(__name__)


class Collector:
    """Binds both sockets when entered, and serves from threads of its own until the context exits."""

    def __init__(
        self, sflow: Address, http: Address, token: str | None = None, tls: ssl.SSLContext | None = None
    ) -> None:
        check_listener(http, token)
        self.sflow = sflow  # Port 0 becomes a free port.
        self.http = http
        self.store = Store()
        self._token, self._tls = token, tls
        self._stopping = threading.Event()

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            address = self.sflow
            try:
                udp = stack.enter_context(socket.socket(_family(address), socket.SOCK_DGRAM))
                udp.bind(address)
                address = self.http
                web = stack.enter_context(_HttpServer(address, Api(self.store), self._token))
                if self._tls:  # A handshake is left to the thread of its request.
                    web.socket = stack.enter_context(
                        self._tls.wrap_socket(web.socket, True, do_handshake_on_connect=False)
                    )
            except OSError as error:
                raise InputError(f"the collector cannot listen on {address}: {error.strerror}") from None
            self.sflow = Address(self.sflow.host, udp.getsockname()[1])
            self.http = Address(self.http.host, web.socket.getsockname()[1])
            self._stopping.clear()
            for work, argument in ((self._receive, udp), (web.serve_forever, _POLL_S)):
                thread = threading.Thread(target=work, args=(argument,), name="collector", daemon=True)
                thread.start()
                stack.callback(thread.join)
            stack.callback(web.shutdown)
            stack.callback(self._stopping.set)
            self._running = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._running.close()

    def _receive(self, udp: socket.socket) -> None:
        with suppress(OSError):  # Linux caps the size; other systems refuse it.
            udp.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _RECEIVE_BUFFER_BYTES)
        if sys.platform == "linux":
            udp.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMP, 1)
        udp.setblocking(False)
        waiting = select.poll()
        waiting.register(udp, select.POLLIN)
        store = self.store
        swept_s = arrived_s = time.monotonic()
        while not self._stopping.is_set():
            waiting.poll(1000 * _POLL_S)
            batch: list[tuple[bytes, list[tuple[int, int, bytes]], int, Any]] = []
            with suppress(OSError):
                while len(batch) < _BATCH:
                    batch.append(udp.recvmsg(65535, 64))
            try:
                with store.lock:
                    now_s, epoch_s = time.monotonic(), time.time()
                    for data, stamps, _, sender in batch:
                        arrived_s = max(arrived_s, now_s - _waited_s(stamps, epoch_s))
                        store.receive(data, sender[0], arrived_s)
                    if now_s - swept_s >= _SWEEP_S:
                        store.sweep(swept_s := now_s)
            except Exception:  # An error in one datagram must not stop the receiver thread.
                log.exception("could not process a datagram")
            if len(batch) < _BATCH:
                time.sleep(_GATHER_S)


def _waited_s(stamps: list[tuple[int, int, bytes]], epoch_s: float) -> float:
    """In the socket's queue, by the kernel's stamp. A backlog would otherwise read as a burst of traffic."""
    if not stamps:
        return 0.0
    seconds, microseconds = struct.unpack("@ll", stamps[0][2])
    return max(0.0, float(epoch_s - seconds - microseconds / 1e6))


def serve(settings: Settings) -> None:
    """Run a collector until SIGINT or SIGTERM."""
    endings = {signal.SIGINT, signal.SIGTERM}
    signal.pthread_sigmask(signal.SIG_BLOCK, endings)
    tls = server_context(settings, "collector")
    with Collector(Address.parse(settings.sflow), Address.parse(settings.collector), settings.token, tls) as collector:
        url = f"{'https' if tls else 'http'}://{collector.http}"
        print(f"Collector: sFlow on {collector.sflow} (UDP), REST on {url}", flush=True)
        signal.sigwait(endings)


def _family(address: Address) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in address.host else socket.AF_INET


class _HttpServer(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = MAX_CONNECTIONS

    def __init__(self, address: Address, api: Api, token: str | None) -> None:
        self.address_family = _family(address)
        self.api, self.token, self.limiter = api, token, RateLimiter()
        self.deadlines_s: dict[socket.socket, float] = {}  # A socket timeout would restart with every byte.
        super().__init__(address, _Handler)

    def verify_request(self, request: Any, client_address: Any) -> bool:
        self.deadlines_s[request] = time.monotonic() + PATIENCE_S
        crowded = len(self.deadlines_s) > MAX_CONNECTIONS
        if crowded and not isinstance(request, ssl.SSLSocket):
            with suppress(OSError):
                request.send(CROWDED)
        return not crowded

    def service_actions(self) -> None:
        self._hang_up(time.monotonic())

    def close_request(self, request: Any) -> None:
        self.deadlines_s.pop(request, None)
        super().close_request(request)

    def server_close(self) -> None:
        self._hang_up(math.inf)
        super().server_close()

    def _hang_up(self, now_s: float) -> None:
        for client, deadline_s in self.deadlines_s.copy().items():
            if deadline_s <= now_s:
                with suppress(OSError):
                    client.shutdown(socket.SHUT_RDWR)

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), OSError):
            log.exception("could not answer %s", client_address[0])


class _Handler(BaseHTTPRequestHandler):
    server: _HttpServer
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    _limiter: RateLimiter | None = None

    def _answer(self) -> None:
        length = self.headers.get("Content-Length", "0").strip()
        closing = {"Connection": "close"}  # The body is left unread, so the next request could not be parsed.
        server, peer = self.server, self.client_address[0]
        # Only a connection's first request counts against the shared rate limit. Later ones have a limit of their
        # own, so a runaway script cannot lock out the controller's open connection.
        limiter, self._limiter = self._limiter or server.limiter, self._limiter or RateLimiter()
        if refused := refusal(self.command, peer, dict(self.headers), server.token) or limiter.refusal():
            self._send(refused.status, refused.reason, refused.headers | closing)
        elif "Transfer-Encoding" in self.headers or not length.isdecimal():
            self._send(411, "a body needs a Content-Length", closing)
        elif len(length) > 9 or int(length) > MAX_BODY_BYTES:
            self._send(413, f"the body is past the limit of {MAX_BODY_BYTES} bytes", closing)
        elif len(body := self.rfile.read(int(length))) == int(length):
            server.deadlines_s[self.request] = math.inf  # A long poll may outlast the request deadline.
            reply = server.api.answer(self.command, self.path, body)
            server.deadlines_s[self.request] = time.monotonic() + PATIENCE_S
            self._send(*reply, {})

    do_GET = do_PUT = do_POST = do_DELETE = _answer

    def _send(self, status: int, document: Any, headers: Mapping[str, str]) -> None:
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        body = b""
        if document is not None:
            text = isinstance(document, str)
            body = (document if text else json.dumps(document)).encode(errors="replace")
            self.send_header("Content-Type", "text/plain; charset=utf-8" if text else "application/json")
            self.send_header("X-Content-Type-Options", "nosniff")
            self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """No access log: the controller polls many times a second."""
