"""The doors and the limits."""

import asyncio
import re
import socket
import time
from contextlib import ExitStack
from types import SimpleNamespace

import httpx
import pytest
from starlette.responses import PlainTextResponse

from controller.web import guard
from controller.web.server import WebServer
from netmodel.errors import InputError
from runtime import http_access
from runtime.settings import Settings
from tests.controller.rig import until
from tests.controller.web.site import refused

TOKEN = "a token of some length"


def guarded(token=None, peer="127.0.0.1"):
    """In this process, with no socket, so that the caller can be anywhere."""
    transport = httpx.ASGITransport(guard.Guard(PlainTextResponse("in"), token), client=(peer, 1))
    client = httpx.AsyncClient(transport=transport, trust_env=False)
    return lambda **options: asyncio.run(client.post("http://localhost/", **options))


async def chunked(chunks):
    for chunk in chunks:
        yield chunk


def every_route(web):
    paths = web.get("/openapi.json")["paths"]
    routes = [(method.upper(), re.sub(r"{\w+}", "1", path)) for path in paths for method in paths[path]]
    return [*routes, ("GET", "/"), ("GET", "/static/dashboard.js"), ("GET", "/openapi.json")]


def test_no_route_serves_a_rebound_name_or_lets_another_origin_write(idle):
    for method, path in every_route(idle):
        assert refused(idle.request(method, path, headers={"Host": "rebound.example"}))[0] == 403
        if method != "GET":
            answer = idle.request(method, path, headers={"Origin": "http://elsewhere.example"})
            assert refused(answer) == (403, "a page from another origin cannot change anything")
    assert not idle.rig.kinds()


@pytest.mark.parametrize("path", ["/", "/api/status", "/static/vendor/cytoscape.min.js", "/missing"])
def test_every_answer_forbids_framing_and_foreign_or_inline_code(idle, path):
    headers = idle.request("GET", path).headers
    policy = headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy
    assert headers["X-Content-Type-Options"] == "nosniff" and "Access-Control-Allow-Origin" not in headers


def test_beyond_loopback_the_token_is_needed_whatever_the_request_claims():
    ask = guarded(TOKEN, "192.0.2.1")
    answer = ask(headers={"X-Forwarded-For": "127.0.0.1"})
    assert answer.status_code == 401 and answer.headers["WWW-Authenticate"].startswith("Basic")
    assert ask(headers={"Authorization": f"Bearer {TOKEN}"}).text == "in"
    assert ask(auth=("anyone", TOKEN)).text == "in"


def test_an_open_or_a_taken_address_stops_the_start(idle):
    with pytest.raises(InputError, match="needs a token"):
        WebServer(Settings(http="0.0.0.0:0"), None)
    with pytest.raises(InputError, match=r"cannot serve HTTP on .* set MIRRORPLANE_HTTP"):
        WebServer(Settings(http=str(idle.address)), None)


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (b" " * guard.MAX_BODY_BYTES, 200),
        (b" " * (guard.MAX_BODY_BYTES + 1), 413),
        ([b" " * guard.MAX_BODY_BYTES, b" "], 413),
        (b"[" * 32 + b"]" * 32, 200),
        (b"[" * 33 + b"]" * 33, 400),
        (b"({" * 500_000, 400),
        (b'["' + b"[" * 99 + b'\\"[", \'' + b"{" * 99 + b"']", 200),
        (b'["]]]]", ' * 40, 400),
        (b'"\\' * 500_000, 200),
    ],
    ids=lambda value: str(value)[:12],
)
def test_size_and_nesting_are_limited(body, status):
    assert guarded()(content=chunked(body) if isinstance(body, list) else body).status_code == status


def test_the_rate_is_limited_and_strangers_do_not_use_it_up(monkeypatch):
    monkeypatch.setattr(http_access, "BURST", 5)
    monkeypatch.setattr(http_access, "REQUESTS_PER_S", 0.001)
    ask = guarded(TOKEN, "192.0.2.1")
    assert {ask().status_code for _ in range(8)} == {401}
    assert [ask(auth=("", TOKEN)).status_code for _ in range(7)] == [200] * 5 + [429] * 2
    monkeypatch.setattr(http_access, "time", SimpleNamespace(monotonic=lambda: time.monotonic() + 1000))
    assert ask(auth=("", TOKEN)).status_code == 200


def test_a_huge_body_is_refused_before_it_is_sent(idle):
    with socket.create_connection(idle.address, 30) as connection:
        connection.sendall(b"POST /api/rewire HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9999999999\r\n\r\n")
        assert connection.recv(12) == b"HTTP/1.1 413"


def test_connections_are_limited(idle, monkeypatch):
    idle.get("/api/status")
    monkeypatch.setattr(guard, "MAX_CONNECTIONS", 4)
    with ExitStack() as stack:
        connections = [stack.enter_context(socket.create_connection(idle.address, 30)) for _ in range(5)]
        assert connections[-1].recv(12) == b"HTTP/1.1 503"
    until(lambda: idle.request("GET", "/api/status").ok)


@pytest.mark.parametrize(
    ("sent", "answer"),
    [
        (b"GET / HT", b""),
        (b"GET /stats/switches HTTP/1.1\r\nHost: localhost\r\n\r\nGET / HT", b"HTTP/1.1 200"),
        (b"POST /api/pause HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n{", b"HTTP/1.1 408"),
    ],
)
def test_a_request_that_never_ends_loses_its_connection(idle, monkeypatch, sent, answer):
    idle.get("/api/status")
    monkeypatch.setattr(guard, "PATIENCE_S", 0.5)
    with socket.create_connection(idle.address, 30) as connection, connection.makefile("rb") as heard:
        connection.sendall(sent)
        assert heard.read()[:12] == answer
