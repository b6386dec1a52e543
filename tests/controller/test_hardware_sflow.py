"""sFlow as hardware sends it, through the real collector and its client."""

import json
import random
import socket
import struct

import pytest

from collector.api import Api
from collector.store import Store
from collector.synthetic import datagram, tagged
from controller.status import Status
from controller.telemetry.monitor import Telemetry
from controller.telemetry.pace import SMOOTHING_S, Sampling
from netmodel.fabric.topology import Topology
from netmodel.formats.fabric_file import load_fabric
from netmodel.routing.routes import Routes
from netmodel.traffic.tracker import Tracker
from runtime.settings import Settings

FABRIC = """
link_mbps: {mbps}
switches:
  - {{name: a, sflow: {{agent: 192.0.2.1, ifindex_offset: 4000000000}}}}
  - {{name: b, sflow: {{agent: 192.0.2.2, ifindexes: {{1: 4000000002, 2: 7}}}}}}
hosts: [{{name: h1, switch: a}}, {{name: h2, switch: b}}]
links: [[a, b]]
"""
ENTRY = 4_000_000_002
"""On a, the port of h1. On b, the link from a."""


def words(*numbers):
    return struct.pack(f"!{len(numbers)}I", *numbers)


FRAME = tagged(2, words(1250) + bytes.fromhex("02000000000100000200000000020000") + words(0x0800))
IP = tagged(3, words(1232, 17) + socket.inet_aton("10.0.0.1") + socket.inet_aton("10.0.0.2") + words(9, 5001, 0, 0))


def sample(records, output=(0, 7), rate=2000):
    return tagged(3, words(1, 0, ENTRY, rate, 0, 0, 0, ENTRY, *output, len(records)) + b"".join(records))


COUNTERS = tagged(4, words(1, 0, ENTRY, 1) + tagged(1, words(ENTRY) + bytes(84)))


def keys_of(samples, **definition):
    api = Api(store := Store(), lambda: 1.0)
    api.answer("PUT", "/flow/f/json", json.dumps(definition | {"value": "bytes"}).encode())
    store.receive(datagram(samples, 1), "", 1.0)
    return {flow["key"]: flow["value"] for flow in api.answer("GET", "/activeflows/ALL/f/json")[1]}


def test_frame_and_ip_records_stand_in_for_a_header():
    keys = "inputifindex,ipsource,udpdestinationport"
    both = keys_of([sample([FRAME, IP])], keys=keys)
    assert list(both) == [f"{ENTRY},10.0.0.1,5001"]
    assert both == keys_of([sample([IP])], keys=keys) == keys_of([sample([IP, FRAME])], keys=keys)
    assert list(keys_of([sample([FRAME]), sample([IP])], keys="macsource")) == ["020000000001"]


def test_discards_have_a_name_that_filters_can_use():
    samples = [sample([IP], output) for output in [(0, 7), (1, 256), (2, 3), (0, 2**32 - 1)]]
    assert keys_of(samples, keys="outputifindex").keys() == {"7", "discard", "multiple", "internal"}
    assert "discard" not in keys_of(samples, keys="outputifindex", filter="outputifindex!=discard")


class HardwareAgents:
    """Two agents that send counters every 30 s. h1 sends UDP to h2, of which a quarter reaches b."""

    def __init__(self, sflow, folder, mbps):
        (path := folder / "fabric.yaml").write_text(FABRIC.format(mbps=mbps))
        self.sflow, self.fabric, self.status, self.rng = sflow, load_fabric(path), Status(), random.Random(0)
        self.telemetry = Telemetry(self.fabric, Settings(collector=str(sflow.collector.http)), self.status)
        self.tracker = Tracker(self.fabric)
        self.telemetry.client._clock, self.telemetry.client.timeout_s = lambda: sflow.now_s, 20

    def run(self, seconds, mbps=0, agents=(1, 2)):
        sflow = self.sflow
        for _ in range(seconds):
            sflow.now_s, sflow.sequence = sflow.now_s + 1, sflow.sequence + 1
            for agent in agents:
                count = int(mbps / (1 if agent == 1 else 4) / 20 + self.rng.random())
                if samples := [sample([FRAME, IP])] * count + [COUNTERS] * (sflow.sequence % 30 == agent):
                    with sflow.collector.store.lock:
                        sent = datagram(samples, sflow.sequence, agent=f"192.0.2.{agent}")
                        sflow.collector.store.receive(sent, "", sflow.now_s)
            if rates := self.telemetry.measure(sflow.now_s):
                self.tracker = self.tracker.after(sflow.now_s, rates, Topology.initial(self.fabric), Routes())
        return rates and self.tracker.traffic


def test_freshness_follows_each_agents_own_period(sflow, tmp_path):
    switches = HardwareAgents(sflow, tmp_path, 10_000)
    assert switches.run(59).silent == () and switches.status.health["collector"] is None
    assert switches.run(35, agents=[2]).silent == ("a",)


def test_ports_are_known_by_agent_and_ifindex(sflow, tmp_path):
    traffic = HardwareAgents(sflow, tmp_path, 10_000).run(8, mbps=8000)
    rates = [*traffic.sent_mbps.values(), *traffic.carried_mbps.values()]
    assert rates == pytest.approx([8000, 2000], rel=0.01) and traffic.slowness == 1


def test_sparse_samples_are_smoothed_for_longer(sflow, tmp_path):
    traffic = HardwareAgents(sflow, tmp_path, 40).run(40, mbps=30)
    assert traffic.slowness > 4 and [*traffic.sent_mbps.values()] == pytest.approx([30], rel=0.25)


def test_traffic_that_has_just_ended_is_not_taken_for_sparse_samples():
    sampling, samples, rate = Sampling(20), 0.0, 0.0
    for tick in range(200):
        frames = 160 if tick % 40 < 10 else 0  # In a tenth of a second. One in ten is sampled.
        samples, rate = samples + frames / 10, rate + (frames / 0.1 - rate) * 0.1 / SMOOTHING_S
        assert sampling.smoothing_s(SMOOTHING_S, tick / 10, samples, rate) == SMOOTHING_S


@pytest.mark.parametrize("fraction", ["refused", "cut"])
def test_a_collector_that_takes_only_whole_seconds_gets_them(sflow, tmp_path, fraction):
    def whole(target, reply):
        tables = sflow.collector.store.tables
        for name in [name for name, table in tables.items() if table.definition.t % 1]:
            tables[name].definition = tables[name].definition.model_copy(update={"t": 2})
            return (400, "t is an integer") if fraction == "refused" else reply
        return reply

    sflow.alter = whole
    assert [*HardwareAgents(sflow, tmp_path, 10_000).run(8, mbps=8000).sent_mbps.values()] == pytest.approx(
        [8000], rel=0.05
    )
