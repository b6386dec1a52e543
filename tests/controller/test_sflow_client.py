import json
import math
import re
import socket
from contextlib import closing, suppress
from functools import reduce

import pytest

from collector.api import Api
from collector.server import Collector
from collector.synthetic import counter_sample, datagram, flow_sample, frame
from controller.status import Status
from controller.telemetry.monitor import Telemetry
from controller.telemetry.sflow_client import SMOOTHING_S, STALE_S, WARM_S, SflowClient, SflowError
from netmodel.fabric.topology import Topology
from netmodel.formats.fabric_file import load_fabric
from netmodel.routing.routes import Routes
from netmodel.traffic.heavy import Measured
from runtime.settings import Address, Settings

ANY = Address("127.0.0.1", 0)


class ClientRig:
    """A real collector and its HTTP side, on a clock that the test moves."""

    def __init__(self, collector, monkeypatch):
        self.collector, self.now_s, self.sequence, self.requests = collector, 0.0, 0, []
        self.alter = lambda target, reply: reply
        answer = Api.answer

        def altered(_, method, target, body):
            self.requests.append((method, target))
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
        yield ClientRig(collector, monkeypatch)


def samples(count, port=41, dst="10.0.0.2"):
    return [flow_sample(frame("10.0.0.1", dst), port, rate=100, frame_bytes=1250)] * count


def only_key_and_value(target, status, document):
    active = target.startswith("/activeflows")
    return status, [{"key": flow["key"], "value": flow["value"]} for flow in document] if active else document


def definitions_as_text(target, status, document):
    if target != "/flow/json":
        return status, document
    fields = ("keys", "value", "t", "n", "fs")
    return status, {name: {f: str(found[f]) for f in fields} for name, found in document.items()}


def no_agents_as_a_list(target, status, document):
    return status, (document or []) if target == "/agents/json" else document


def ports_as_numbers_and_metrics_with_no_value(target, status, document):
    if not target.startswith("/table"):
        return status, document
    document = json.loads(json.dumps(document).replace('"41"', "41").replace('"1"', "1"))
    return status, [*document, [{"metricName": "of_dpid"}] * 3]


# The other reading of points that sFlow-RT's documents leave open. The collector gives the first.
READINGS = [only_key_and_value, definitions_as_text, no_agents_as_a_list, ports_as_numbers_and_metrics_with_no_value]


@pytest.mark.parametrize(
    "readings", [[], *([r] for r in READINGS), READINGS], ids=lambda rs: "+".join(r.__name__[:20] for r in rs)
)
def test_a_flow_is_counted_once_and_where_it_enters_under_either_reading(rig, readings):
    rig.alter = lambda target, reply: reduce(lambda so_far, reading: reading(target, *so_far), readings, reply)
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
    assert plain.ports_up() == {(16, 1): True, (16, 2): True}
    assert [method for method, _ in rig.requests].count("PUT") == 4, "definitions that exist are not reset"
    # The flow log, events, the other modes of merging and the counts of discards are all open to doubt.
    known = r"/(agents|flow(/\w+)?|table/ALL/of_dpid,of_port,if(index|outoctets|operstatus))/json|/activeflows.*=max"
    assert all(re.fullmatch(known, target) for _, target in rig.requests)


@pytest.mark.parametrize("undefined", [(200, []), (400, "no such flow"), (404, "not found")])
def test_a_definition_lost_during_a_reading_is_never_taken_for_an_idle_network(rig, undefined):
    client, tables = rig.client(), rig.collector.store.tables
    client.read()
    rig.send(samples(10))

    def lose(target, reply):
        if target == "/agents/json":
            tables.clear()
        return undefined if target.startswith("/activeflows") else reply

    rig.alter = lose
    with suppress(SflowError):
        assert not client.read().warm
    rig.alter = lambda target, reply: reply
    assert not client.read().warm and len(tables) == 4


@pytest.mark.parametrize("formula", ["exponential", "window"])
def test_rates_are_trusted_only_once_either_formula_of_smoothing_has_risen(rig, formula):
    def smoothed(target, reply):
        times = max(rig.now_s - 1, 0) / SMOOTHING_S  # The first samples come a second late.
        risen = 1 - math.exp(-times) if formula == "exponential" else min(times, 1)
        flow = {"key": "10.0.0.1,10.0.0.2,17,41", "value": 1.25e6 * risen}
        return (200, [flow]) if re.match(r"/activeflows/ALL/mirrorplane_(bytes|frames)", target) else reply

    rig.alter, client, trusted = smoothed, rig.client(), []
    client.read()
    for _ in range(6):
        rig.send([], seconds=1)
        trusted += [reading.flows[0].mbps for reading in [client.read()] if reading.warm]
    assert trusted == pytest.approx([10, 10], rel=0.05)


@pytest.mark.parametrize(("count", "frame_bytes"), [(50, 1250), (1, 62_500)])
def test_frames_that_offload_has_joined_give_the_same_rate(rig, count, frame_bytes):
    client = rig.client()
    client.read()
    rig.send([flow_sample(frame("10.0.0.1", "10.0.0.2", 6), 41, rate=20, frame_bytes=frame_bytes)] * count)
    assert client.read().flows[0].mbps == pytest.approx(10, rel=1e-3)


def test_times_given_as_dates_never_pass_for_fresh(rig):
    dates = {"127.0.0.1": {"firstSeen": 1.7e12, "lastSeen": 1.7e12}}
    rig.alter = lambda target, reply: (200, dates) if target == "/agents/json" else reply
    assert rig.client().read().age_s > STALE_S


def test_switches_that_number_their_ports_alike_are_not_one_crowded_port(rig):
    client = rig.client()
    client.read()
    with rig.collector.store.lock:
        for i in range(30):
            rig.collector.store.receive(datagram(samples(1, 1, f"10.1.0.{i}"), 1, agent=f"192.0.2.{i}"), "", 0.0)
    reading = client.read()
    assert (len(reading.flows), reading.truncated) == (30, False)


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
    assert {method for method, _ in rig.requests} == {"GET"}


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


def test_a_switch_that_stops_sending_is_named_and_its_flows_are_taken_from_other_hops(rig):
    fabric, status = load_fabric("paper"), Status()
    telemetry, topology = Telemetry(fabric, Settings(), status), Topology.initial(fabric)
    telemetry.client = rig.client(host_ports={h.ip: (int(h.switch[1:]), h.port.number) for h in fabric.hosts})

    def measure(*dpids):
        """h1 sends 15 Mbit/s of UDP to h3, of which 4 reach s3. An ifIndex is the datapath id and the port."""
        ports = [counter_sample(10 * dpid + port, dpid, port, "") for dpid in dpids for port in (1, 2, 3, 4)]
        hops = samples(15 * (1 in dpids), 13, "10.0.0.3") + samples(4 * (3 in dpids), 31, "10.0.0.3")
        telemetry.measure(rig.now_s, topology, Routes())
        for _ in range(10):
            rig.now_s, rig.sequence = rig.now_s + 1, rig.sequence + 1
            with rig.collector.store.lock:
                rig.collector.store.receive(datagram([*hops, *ports], rig.sequence), "", rig.now_s)
        traffic = telemetry.measure(rig.now_s, topology, Routes())
        rates = [round(mbps) for rates in (traffic.sent_mbps, traffic.carried_mbps) for mbps in rates.values()]
        return rates, traffic.silent, status.health["collector"]

    assert measure(1, 2, 3, 4) == ([15, 4], (), None)
    assert measure(2, 3, 4) == ([4, 4], ("s1",), "no sFlow from s1, whose traffic is not known")
    assert measure(1, 2, 4)[:2] == ([15, 15], ("s3",))
