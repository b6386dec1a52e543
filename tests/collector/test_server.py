import http.client
import json
import os
import re
import signal
import socket
import subprocess
import sys
from contextlib import closing

import pytest

from collector import server
from collector.server import Collector
from collector.synthetic import datagram
from controller.telemetry.sflow_client import SflowClient, SflowError
from mirrorplane.bench.collector import measure
from netmodel.errors import InputError
from runtime import http_access
from runtime.settings import Address
from tests.ocs_emulator.rig import eventually

ANY = Address("127.0.0.1", 0)
TOKEN = "0123456789abcdef"
TOTAL = '{"value": "bytes"}'


def call(address, method, target, body=None, headers=None):
    with closing(http.client.HTTPConnection(*address, timeout=20)) as connection:
        connection.request(method, target, body, headers or {})
        reply = connection.getresponse()
        return reply.status, reply.read()


@pytest.fixture(scope="module")
def collector():
    with Collector(ANY, ANY, TOKEN) as running:
        yield running


@pytest.mark.parametrize(
    ("body", "headers", "status"),
    [
        (TOTAL, {}, 204),
        (TOTAL, {"Origin": "http://other.example"}, 403),
        (TOTAL, {"Host": "rebound.example"}, 401),
        (TOTAL, {"Host": "lab.example", "Authorization": f"Bearer {TOKEN}"}, 204),
        ("[" * 60_000, {}, 400),
        (b"\xff", {}, 400),
        (None, {"Content-Length": "9" * 5000}, 413),
        (None, {"Content-Length": "-1"}, 411),
    ],
    ids=lambda value: str(value)[:30],
)
def test_only_a_sound_request_changes_anything(collector, body, headers, status):
    call(collector.http, "DELETE", "/flow/f/json")
    assert call(collector.http, "PUT", "/flow/f/json", body, headers)[0] == status
    assert ("f" in collector.store.tables) == (status == 204)


def test_the_rate_is_limited_and_others_do_not_use_up_an_open_connections(monkeypatch):
    monkeypatch.setattr(http_access, "BURST", 3)
    monkeypatch.setattr(http_access, "REQUESTS_PER_S", 0.001)
    with Collector(ANY, ANY) as own, closing(SflowClient(own.http, timeout_s=20)) as client:
        client.version()
        hosts = ["rebound.example"] * 3 + ["localhost"] * 3
        statuses = [call(own.http, "GET", "/version", None, {"Host": host})[0] for host in hosts]
        assert all(client.version() for _ in range(3))
        with pytest.raises(SflowError, match="429"):
            client.version()
    assert statuses == [403, 403, 403, 200, 200, 429]


def test_a_connection_past_the_limit_is_told_so(monkeypatch):
    monkeypatch.setattr(server, "MAX_CONNECTIONS", 1)
    with Collector(ANY, ANY) as own:
        with socket.create_connection(own.http), socket.create_connection(own.http, 20) as second:
            assert second.recv(12) == b"HTTP/1.1 503"
        monkeypatch.undo()
        assert call(own.http, "GET", "/version")[0] == 200


def test_a_request_that_trickles_in_loses_its_connection_and_a_long_poll_does_not(collector, monkeypatch):
    monkeypatch.setattr(server, "PATIENCE_S", 0.4)
    with socket.create_connection(collector.http) as slow, pytest.raises(ConnectionError):
        eventually(lambda: not slow.send(b"G"))
    assert call(collector.http, "GET", "/flows/json?timeout=0.6") == (200, b"[]")


def test_rubbish_is_counted_and_collection_goes_on(collector):
    with socket.socket(type=socket.SOCK_DGRAM) as udp:
        for data in (b"", b"rubbish", datagram([], 1)):
            udp.sendto(data, collector.sflow)
    eventually(lambda: json.loads(call(collector.http, "GET", "/agents/json")[1]))
    assert json.loads(call(collector.http, "GET", "/analyzer/json")[1])["sFlowParseErrors"] == 2


def test_a_port_in_use_is_named(collector):
    with pytest.raises(InputError, match=f"cannot listen on {collector.http}"), Collector(ANY, collector.http):
        pass


@pytest.mark.parametrize(
    ("arguments", "ending"),
    [(["collector"], signal.SIGTERM), (["mirrorplane", "collector", "--http-port", "0"], signal.SIGINT)],
)
def test_it_stops_on_a_signal_even_during_a_long_poll(arguments, ending):
    environment = os.environ | {"MIRRORPLANE_SFLOW": "0", "MIRRORPLANE_COLLECTOR": "0"}
    with subprocess.Popen([sys.executable, "-m", *arguments], env=environment, stdout=subprocess.PIPE) as process:
        try:
            address = Address.parse(re.search(r"http://(\S+)", process.stdout.readline().decode())[1])
            with socket.create_connection(address) as poll:
                poll.sendall(b"GET /flows/json?timeout=300 HTTP/1.1\r\n\r\n")
                assert call(address, "GET", "/version")[1].startswith(b"3.0")
                process.send_signal(ending)
                assert process.wait(20) == 0
        finally:
            process.kill()


def test_the_benchmark_counts_what_it_sent():
    load = measure(samples_per_s=600, seconds=0.2, flows=20)
    assert 0 < load.samples_received <= load.samples_sent == 120
