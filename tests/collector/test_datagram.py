import struct

import pytest

from collector.datagram import DISCARD, Malformed, decode
from collector.packet import KEYS, dissect
from collector.synthetic import counter_sample, datagram, flow_sample, frame, tagged
from tests.collector.captures import payloads

TCP = frame("10.0.0.1", "10.0.0.2", 6, (80, 5001))


def keys(sample):
    return {name: KEYS[name](v) for name, v in zip(KEYS, dissect(sample), strict=True) if v is not None}


def test_public_flow_samples(public_data):
    one = decode((public_data / "sflow/flow_sample.dump").read_bytes())
    (sample,) = one.flows
    assert (one.agent, one.sub_agent, one.sequence) == ("208.85.240.52", 1, 1260270)
    assert (sample.rate, sample.input, sample.frame_bytes, len(sample.header)) == (4096, 4, 318, 128)
    assert (keys(sample)["ipsource"], keys(sample)["ipdestination"]) == ("199.58.161.150", "197.161.57.246")
    two = decode((public_data / "sflow/flow_samples_2.dump").read_bytes())
    assert two.sequence == 6234811
    assert [(s.rate, s.input, s.frame_bytes, len(s.header)) for s in two.flows] == [(512, 3, 64, 60), (512, 5, 90, 86)]


def test_public_counter_sample(public_data):
    found = decode((public_data / "sflow/counter_sample.dump").read_bytes())
    c = found.counters[0].counters
    assert (found.sequence, c.ifindex, c.ifspeed) == (1086077, 9, 100000000)
    assert (c.ifinoctets, c.ifoutoctets) == (79282473, 764247430)


def test_public_expanded_sample(public_data):
    (found,) = map(decode, payloads(public_data / "sflow/sflow_expanded.pcap"))
    (sample,) = found.flows
    assert (found.agent, found.sequence) == ("49.49.49.49", 115694180)
    assert (sample.rate, sample.frame_bytes, len(sample.header)) == (1000, 126, 122)
    assert (keys(sample)["ipsource"], keys(sample)["ipdestination"]) == ("52.52.52.52", "53.53.53.53")


def test_public_ipv6_agent(public_data):
    found = list(map(decode, payloads(public_data / "sflow/sflow-print-v6.pcap")))
    assert [d.agent for d in found] == ["30::1:1:1"] * 25
    assert [sample.rate for d in found for sample in d.flows] == [1] * 13


def test_public_mixed_capture(public_data):
    for number, payload in enumerate(payloads(public_data / "sflow/sflow_multiple_counter_30_pdus.pcap"), 1):
        if number in (13, 19, 20, 21, 22):
            with pytest.raises(Malformed, match="version"):
                decode(payload)
        else:
            samples = decode(payload).counters
            assert samples and all((s.counters is None) == (number in (12, 18)) for s in samples)
    assert number == 30


def test_open_vswitch_records_and_unknown_ones():
    samples = [
        tagged(4413 << 12 | 1, b"else"),
        counter_sample(7, 2**63, 3, "s1-eth3"),
        flow_sample(TCP, 7, out_port=0x40000100),
    ]
    found = decode(datagram(samples, 9))
    assert (found.counters[0].openflow, found.counters[0].name) == ((2**63, 3), "s1-eth3")
    assert (found.flows[0].source, found.flows[0].output) == (7, DISCARD)


def test_every_truncation_is_refused():
    data = datagram([flow_sample(TCP, 7), counter_sample(7, 1, 1, "s1-eth1")], 1)
    for cut in (*(data[:size] for size in range(len(data))), data[:24] + struct.pack("!I", 2**32 - 1)):
        with pytest.raises(Malformed):
            decode(cut)


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        (TCP, {"tcpsourceport": "80", "ipprotocol": "6", "macsource": "02000A000001", "udpsourceport": None}),
        (TCP[:12] + b"\x81\x00\x20\x05" + TCP[12:], {"vlan": "5", "tcpdestinationport": "5001"}),
        (TCP[:12] + b"\x88\x47\0\1\0\x40\0\2\1\x40" + TCP[14:], {"ipdestination": "10.0.0.2"}),
        (TCP[:14] + b"\x46" + TCP[15:34] + bytes(4) + TCP[34:], {"tcpsourceport": "80"}),
        (TCP[:20] + b"\x00\xb9" + TCP[22:], {"ipsource": "10.0.0.1", "tcpsourceport": None}),
        (TCP[:35], {"ipsource": "10.0.0.1", "tcpsourceport": None}),
        (TCP[:12] + b"\x08\x06" + TCP[14:], {"ethernetprotocol": "2054", "ipsource": None}),
    ],
    ids=["plain", "vlan", "mpls", "ip options", "later fragment", "cut short", "arp"],
)
def test_flow_keys(header, expected):
    found = keys(decode(datagram([flow_sample(header, 1)], 1)).flows[0])
    assert {name: found.get(name) for name in expected} == expected
