"""The collector and its client on what a real Open vSwitch sends."""

import re
import shutil
import subprocess
import sys
import time
from statistics import fmean
from types import SimpleNamespace

import pytest

from collector.datagram import decode
from collector.server import Collector
from controller.telemetry.sflow_client import SflowClient
from mirrorplane.lab import Lab
from runtime.settings import Address, Settings
from tests.collector.captures import write_pcap
from tests.topo.live import eventually

pytestmark = pytest.mark.mininet

FRAME_BYTES = 1000 + 8 + 20 + 14 + 4  # UDP, IP, Ethernet and its checksum.
MBPS = 1000 * FRAME_BYTES * 8e-6
SENDER = """
import socket, time
udp, began = socket.socket(type=socket.SOCK_DGRAM), time.monotonic()
for number in range(120_000):
    time.sleep(max(began + number / 1000 - time.monotonic(), 0))
    udp.sendto(bytes(1000), ("10.0.0.5", 9))
"""


@pytest.fixture(scope="module")
def seen():
    """h1 sends 1000 packets a second to h5, which is on port 4 of the same switch."""
    datagrams, flows, ports = [], [], []
    with Collector(Address("127.0.0.1", 0), Address("127.0.0.1", 0)) as collector:
        receive = collector.store.receive
        collector.store.receive = lambda data, *rest: (datagrams.append(data), receive(data, *rest))
        client = SflowClient(collector.http, timeout_s=20, host_ports={"10.0.0.1": (1, 3)})
        with Lab(Settings(sflow=str(collector.sflow)), controller=None, services=False) as lab:
            lab.ofctl("s1", "add-flow", "in_port=3,actions=output:4")
            lab.ofctl("s1", "add-flow", "in_port=4,actions=output:3")
            lab.start("h1", [sys.executable, "-c", SENDER])
            eventually(lambda: (reading := client.read()).warm and reading.flows)
            for _ in range(20):
                time.sleep(0.2)
                flows.append(client.read().flows[0])
                ports.append(client.port_rates()[1, 4])
    return SimpleNamespace(datagrams=datagrams, flows=flows, ports=ports, malformed=collector.store.malformed)


def test_a_known_flow_is_measured(seen):
    assert {(flow.src_ip, flow.dst_ip, flow.ip_protocol) for flow in seen.flows} == {("10.0.0.1", "10.0.0.5", 17)}
    assert fmean(flow.mbps for flow in seen.flows) == pytest.approx(MBPS, rel=0.3)  # Six standard deviations.
    assert fmean(flow.mean_frame_bytes for flow in seen.flows) == pytest.approx(FRAME_BYTES, rel=0.1)
    assert fmean(seen.ports) == pytest.approx(MBPS, rel=0.3) and not seen.malformed


@pytest.mark.skipif(not shutil.which("tcpdump"), reason="needs tcpdump")
def test_tcpdump_decodes_the_same(seen, tmp_path):
    write_pcap(tmp_path / "sflow.pcap", seen.datagrams)
    with (tmp_path / "sflow.pcap").open("rb") as capture:
        text = subprocess.check_output(["tcpdump", "-nn", "-v", "-r", "-"], stdin=capture, text=True)

    def theirs(pattern):
        return [tuple(map(int, found.groups())) for found in re.finditer(pattern, text)]

    ours = [decode(data) for data in seen.datagrams]
    flows = [sample for datagram in ours for sample in datagram.flows]
    ports = [sample.counters for datagram in ours for sample in datagram.counters if sample.counters]
    assert len(flows) > 100 and len(ports) > 20
    assert theirs(r"agent-id (\d+), seqnum (\d+), uptime (\d+)") == [d[1:4] for d in ours]
    assert theirs(r"seqnum (\d+), type 2, idx \d+, rate (\d+), .* input (\d+)") == [
        (s.sequence, s.rate, s.input) for s in flows
    ]
    assert theirs(r"length (\d+), stripped bytes 4, header_size (\d+)") == [
        (s.frame_bytes, len(s.header)) for s in flows
    ]
    assert theirs(r"ifindex (\d+), iftype (\d+), ifspeed (\d+)") == [c[:3] for c in ports]
    assert theirs(r"In octets (\d+), unicast pkts (\d+)") == [(c.ifinoctets, c.ifinucastpkts) for c in ports]
    assert theirs(r"Out octets (\d+), unicast pkts (\d+)") == [(c.ifoutoctets, c.ifoutucastpkts) for c in ports]
