import json
import math
import re
import socket
from contextlib import closing, suppress
from functools import reduce

import pytest

from collector.synthetic import counter_sample, datagram, flow_sample, frame
from controller.status import Status
from controller.telemetry.monitor import Telemetry
from controller.telemetry.pace import STALE_S
from controller.telemetry.sflow_client import SMOOTHING_S, WARM_S, SflowClient, SflowError
from netmodel.fabric.topology import Topology
from netmodel.formats.fabric_file import load_fabric
from netmodel.routing.routes import Routes
from netmodel.traffic.heavy import Measured
from netmodel.traffic.tracker import Tracker
from runtime.settings import Address, Settings

ANY = Address("127.0.0.1", 0)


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
def test_a_flow_is_counted_once_and_where_it_enters_under_either_reading(sflow, readings):
    sflow.alter = lambda target, reply: reduce(lambda so_far, reading: reading(target, *so_far), readings, reply)
    plain, placed = sflow.client(), sflow.client(host_ports={"10.0.0.1": (16, 1)})
    first = plain.read()
    assert (first.flows, first.age_s, first.warm, first.truncated) == ([], math.inf, False, False)
    sflow.send(samples(10) + samples(11, port=42))
    sflow.now_s += 0.5
    reading, size = plain.read(), pytest.approx(1250)
    assert reading.flows == [Measured("10.0.0.1", "10.0.0.2", 17, pytest.approx(11, rel=1e-3), size)]
    assert (reading.age_s, reading.warm, reading.truncated) == (0.5, True, False)
    assert placed.read().flows[0].mbps == pytest.approx(10, rel=1e-3)
    assert plain.port_rates() == pytest.approx({(16, 1): 1, (16, 2): 2})
    assert plain.ports_up() == {(16, 1): True, (16, 2): True}
    assert [method for method, _ in sflow.requests].count("PUT") == 4, "definitions that exist are not reset"
    # The flow log, events, the other modes of merging and the counts of discards are all open to doubt.
    known = r"/(agents|flow(/\w+)?|table/ALL/of_dpid,of_port,if(index|outoctets|operstatus))/json|/activeflows.*=max"
    assert all(re.fullmatch(known, target) for _, target in sflow.requests)


@pytest.mark.parametrize("undefined", [(200, []), (400, "no such flow"), (404, "not found")])
def test_a_definition_lost_during_a_reading_is_never_taken_for_an_idle_network(sflow, undefined):
    client, tables = sflow.client(), sflow.collector.store.tables
    client.read()
    sflow.send(samples(10))

    def lose(target, reply):
        if target == "/agents/json":
            tables.clear()
        return undefined if target.startswith("/activeflows") else reply

    sflow.alter = lose
    with suppress(SflowError):
        assert not client.read().warm
    sflow.alter = lambda target, reply: reply
    assert not client.read().warm and len(tables) == 4


@pytest.mark.parametrize("formula", ["exponential", "window"])
def test_rates_are_trusted_only_once_either_formula_of_smoothing_has_risen(sflow, formula):
    def smoothed(target, reply):
        times = max(sflow.now_s - 1, 0) / SMOOTHING_S  # The first samples come a second late.
        risen = 1 - math.exp(-times) if formula == "exponential" else min(times, 1)
        flow = {"key": "10.0.0.1,10.0.0.2,17,41", "value": 1.25e6 * risen}
        return (200, [flow]) if re.match(r"/activeflows/ALL/mirrorplane_(bytes|frames)", target) else reply

    sflow.alter, client, trusted = smoothed, sflow.client(), []
    client.read()
    for _ in range(6):
        sflow.send([], seconds=1)
        trusted += [reading.flows[0].mbps for reading in [client.read()] if reading.warm]
    assert trusted == pytest.approx([10, 10], rel=0.05)


@pytest.mark.parametrize(("count", "frame_bytes"), [(50, 1250), (1, 62_500)])
def test_frames_that_offload_has_joined_give_the_same_rate(sflow, count, frame_bytes):
    client = sflow.client()
    client.read()
    sflow.send([flow_sample(frame("10.0.0.1", "10.0.0.2", 6), 41, rate=20, frame_bytes=frame_bytes)] * count)
    assert client.read().flows[0].mbps == pytest.approx(10, rel=1e-3)


def test_times_given_as_dates_never_pass_for_fresh(sflow):
    dates = {"127.0.0.1": {"firstSeen": 1.7e12, "lastSeen": 1.7e12}}
    sflow.alter = lambda target, reply: (200, dates) if target == "/agents/json" else reply
    assert sflow.client().read().age_s > STALE_S


def test_switches_that_number_their_ports_alike_are_not_one_crowded_port(sflow):
    client = sflow.client()
    client.read()
    with sflow.collector.store.lock:
        for i in range(30):
            sflow.collector.store.receive(datagram(samples(1, 1, f"10.1.0.{i}"), 1, agent=f"192.0.2.{i}"), "", 0.0)
    reading = client.read()
    assert (len(reading.flows), reading.truncated) == (30, False)


def test_definitions_come_back_after_a_restart(sflow):
    client = sflow.client()
    client.read()
    sflow.send(samples(10))
    assert client.read().warm
    sflow.collector.__exit__()
    with pytest.raises(SflowError, match="no connection"):
        client.read()
    sflow.collector.store.tables.clear()
    sflow.collector.__enter__()
    assert not client.read().warm
    sflow.send(samples(10), seconds=math.ceil(WARM_S))
    reading = client.read()
    assert reading.warm and reading.flows[0].mbps == pytest.approx(10, rel=0.05)


@pytest.mark.parametrize(("ports", "each", "truncated"), [(10, 19, False), (1, 25, True)])
def test_more_than_a_hundred_flows_are_read_and_a_crowded_port_is_flagged(sflow, ports, each, truncated):
    client = sflow.client()
    client.read()
    sflow.send([s for p in range(ports) for i in range(each) for s in samples(1, p + 1, f"10.1.{p}.{i}")], 1)
    reading = client.read()
    assert (len(reading.flows), reading.truncated) == (ports * min(each, 20), truncated)


def test_asking_about_agents_defines_nothing(sflow):
    sflow.send([])
    assert sflow.client().version() and list(sflow.client().agents()) == ["127.0.0.1"]
    assert {method for method, _ in sflow.requests} == {"GET"}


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
def test_nonsense_is_an_error(sflow, nonsense):
    sflow.alter = lambda target, reply: nonsense if target.startswith("/activeflows") else reply
    with pytest.raises(SflowError):
        sflow.client().read()


def test_a_silent_collector_times_out():
    with socket.create_server(ANY) as silent:
        client = SflowClient(Address(*silent.getsockname()), timeout_s=0.05)
        with closing(client), pytest.raises(SflowError, match="no answer"):
            client.read()


def test_a_switch_that_stops_sending_is_named_and_its_flows_are_taken_from_other_hops(sflow):
    fabric, status = load_fabric("paper"), Status()
    telemetry, topology = Telemetry(fabric, Settings(), status), Topology.initial(fabric)
    telemetry.client = sflow.client(host_ports={h.ip: (int(h.switch[1:]), h.port.number) for h in fabric.hosts})

    def measure(*dpids):
        """h1 sends 15 Mbit/s of UDP to h3, of which 4 reach s3. An ifIndex is the datapath id and the port."""
        ports = [counter_sample(10 * dpid + port, dpid, port, "") for dpid in dpids for port in (1, 2, 3, 4)]
        hops = samples(15 * (1 in dpids), 13, "10.0.0.3") + samples(4 * (3 in dpids), 31, "10.0.0.3")
        telemetry.measure(sflow.now_s)
        for _ in range(10):
            sflow.now_s, sflow.sequence = sflow.now_s + 1, sflow.sequence + 1
            with sflow.collector.store.lock:
                sflow.collector.store.receive(datagram([*hops, *ports], sflow.sequence), "", sflow.now_s)
        traffic = Tracker(fabric).after(sflow.now_s, telemetry.measure(sflow.now_s), topology, Routes()).traffic
        rates = [round(mbps) for rates in (traffic.sent_mbps, traffic.carried_mbps) for mbps in rates.values()]
        return rates, traffic.silent, status.health["collector"]

    assert measure(1, 2, 3, 4) == ([15, 4], (), None)
    assert measure(2, 3, 4) == ([4, 4], ("s1",), "no sFlow from s1, whose traffic is not known")
    assert measure(1, 2, 4)[:2] == ([15, 15], ("s3",))


@pytest.mark.parametrize("interval_s", [0.2, 0.6, 1.1])
@pytest.mark.parametrize("polling_s", [1, 2, 5])
def test_a_flow_stays_in_sight_until_its_silent_switch_is_named(sflow, interval_s, polling_s):
    fabric = load_fabric("paper")
    telemetry, topology = Telemetry(fabric, Settings(), Status()), Topology.initial(fabric)
    telemetry.client = sflow.client(host_ports={h.ip: (int(h.switch[1:]), h.port.number) for h in fabric.hosts})
    tracker, seen = Tracker(fabric), []
    for tenth in range(1, 300):
        sflow.now_s = tenth / 10
        reporting = (1, 2, 3, 4) if sflow.now_s <= 15 else (2, 3, 4)
        for dpid in reporting if tenth % 10 == 0 else ():
            polled = (1, 2, 3, 4) if tenth % (10 * polling_s) == 0 else ()
            ports = [counter_sample(10 * dpid + port, dpid, port, "") for port in polled]
            hops = {1: samples(15, 13, "10.0.0.3"), 3: samples(15, 31, "10.0.0.3")}.get(dpid, [])
            with sflow.collector.store.lock:
                sflow.collector.store.receive(datagram([*hops, *ports], tenth // 10, sub_agent=dpid), "", sflow.now_s)
        if tenth % round(10 * interval_s) == 0:
            rates = telemetry.measure(sflow.now_s)
            tracker = tracker.after(sflow.now_s, rates, topology, Routes()) if rates else tracker
            seen.append((sflow.now_s, rates and tracker.traffic))
    assert all(traffic.flows for time_s, traffic in seen if time_s > 10)
    assert seen[-1][1].silent == ("s1",)
