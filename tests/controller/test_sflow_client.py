import json
import math
import socket
from contextlib import closing

import pytest

from collector.api import Api
from collector.server import Collector
from collector.synthetic import counter_sample, datagram, flow_sample, frame
from controller.sflow_client import WARM_S, Measured, SflowClient, SflowError
from netmodel.settings import Address

ANY = Address("127.0.0.1", 0)


class Rig:
    """A real collector and its HTTP side, on a clock that the test moves."""

    def __init__(self, collector, monkeypatch):
        self.collector, self.now_s, self.sequence, self.requests = collector, 0.0, 0, []
        self.alter = lambda target, reply: reply
        answer = Api.answer

        def altered(_, method, target, body):
            self.requests.append(method)
            return self.alter(target, answer(Api(collector.store, lambda: self.now_s), method, target, body))

        monkeypatch.setattr(Api, "answer", altered)
        monkeypatch.setattr(collector.store, "sweep", lambda now_s: None)
        monkeypatch.setenv("http_proxy", "http://proxy.invalid")

    def client(self, **options):
        return SflowClient(self.collector.http, timeout_s=20, clock=lambda: self.now_s, **options)

    def send(self, samples, seconds=10):
        for _ in range(seconds):
            self.now_s, self.sequence = self.now_s + 1, self.sequence + 1
            ports = [counter_sample(40 + p, 16, p, "", ifoutoctets=125_000 * p * self.sequence) for p in (1, 2)]
            with self.collector.store.lock:
                self.collector.store.receive(datagram([*samples, *ports], self.sequence), "", self.now_s)


@pytest.fixture
def rig(monkeypatch):
    with Collector(ANY, ANY) as collector:
        yield Rig(collector, monkeypatch)


def samples(count, port=41, dst="10.0.0.2"):
    return [flow_sample(frame("10.0.0.1", dst), port, rate=100, frame_bytes=1250)] * count


def other_reading(target, reply):
    """Only what sFlow-RT is known to send, and the other answer wherever that is open."""
    status, document = reply
    if target.startswith("/activeflows"):
        return status, [{"key": flow["key"], "value": flow["value"]} for flow in document]
    if target == "/flow/json":
        fields = ("keys", "value", "t", "n", "fs")
        return status, {name: {f: str(found[f]) for f in fields} for name, found in document.items()}
    if target.startswith("/table"):
        document = json.loads(json.dumps(document).replace('"41"', "41").replace('"1"', "1"))
        return status, [*document, [{"metricName": "of_dpid"}] * 3]
    return reply


@pytest.mark.parametrize("sparse", [False, True])
def test_a_flow_is_counted_once_and_where_it_enters(rig, sparse):
    if sparse:
        rig.alter = other_reading
    plain, placed = rig.client(), rig.client(host_ports={"10.0.0.1": (16, 1)})
    first = plain.read()
    assert (first.flows, first.age_s, first.warm, first.truncated) == ([], math.inf, False, False)
    rig.send(samples(10) + samples(11, port=42))
    rig.now_s += 0.5
    reading, size = plain.read(), pytest.approx(1250)
    assert reading.flows == [Measured("10.0.0.1", "10.0.0.2", 17, pytest.approx(11, rel=1e-3), size)]
    assert (reading.age_s, reading.warm, reading.truncated) == (0.5, True, False)
    assert placed.read().flows[0].mbps == pytest.approx(10, rel=1e-3)
    assert plain.port_rates() == pytest.approx({(16, 1): 1, (16, 2): 2})
    assert rig.requests.count("PUT") == 2, "definitions that exist are not reset"


def test_definitions_come_back_after_a_restart(rig):
    client = rig.client()
    client.read()
    rig.send(samples(10))
    assert client.read().warm
    rig.collector.__exit__()
    with pytest.raises(SflowError, match="no connection"):
        client.read()
    rig.collector.store.tables.clear()
    rig.collector.__enter__()
    assert not client.read().warm
    rig.send(samples(10), seconds=math.ceil(WARM_S))
    reading = client.read()
    assert reading.warm and reading.flows[0].mbps == pytest.approx(10, rel=0.05)


@pytest.mark.parametrize(("ports", "each", "truncated"), [(10, 19, False), (1, 25, True)])
def test_more_than_a_hundred_flows_are_read_and_a_crowded_port_is_flagged(rig, ports, each, truncated):
    client = rig.client()
    client.read()
    rig.send([s for p in range(ports) for i in range(each) for s in samples(1, p + 1, f"10.1.{p}.{i}")], 1)
    reading = client.read()
    assert (len(reading.flows), reading.truncated) == (ports * min(each, 20), truncated)


def test_asking_about_agents_defines_nothing(rig):
    rig.send([])
    assert rig.client().version() and list(rig.client().agents()) == ["127.0.0.1"]
    assert set(rig.requests) == {"GET"}


@pytest.mark.parametrize(
    "nonsense",
    [
        (500, "broken"),
        (302, "elsewhere"),
        (200, "<html>"),
        (200, {"flows": []}),
        (200, [{"key": "a,b", "value": 1}]),
        (200, [{"key": "a,b,6,1", "value": math.nan}]),
    ],
)
def test_nonsense_is_an_error(rig, nonsense):
    rig.alter = lambda target, reply: nonsense if target.startswith("/activeflows") else reply
    with pytest.raises(SflowError):
        rig.client().read()


def test_a_silent_collector_times_out():
    with socket.create_server(ANY) as silent:
        client = SflowClient(Address(*silent.getsockname()), timeout_s=0.05)
        with closing(client), pytest.raises(SflowError, match="no answer"):
            client.read()
