"""Decoding sFlow version 5 (sflow.org/sflow_version_5.txt). Unknown samples and records are skipped."""

import socket
import struct
from typing import NamedTuple

_WORD = struct.Struct("!I").unpack_from
_TWO = struct.Struct("!2I").unpack_from
_FOUR = struct.Struct("!4I").unpack_from
_FLOW = struct.Struct("!8I").unpack_from
_EXPANDED_FLOW = struct.Struct("!11I").unpack_from
_GENERIC = struct.Struct("!IIQIIQIIIIIIQIIIIII")
_OPENFLOW_PORT = struct.Struct("!QI")
_FAMILIES = {1: (socket.AF_INET, 4), 2: (socket.AF_INET6, 16)}
_FRAME = struct.Struct("!I6s2x6s2xI")
_IP_RECORDS = {3: (0x0800, struct.Struct("!II4s4sII")), 4: (0x86DD, struct.Struct("!II16s16sII"))}
_BARE_HEADERS = {11: 0x0800, 12: 0x86DD}
_FRAMING_BYTES = 18  # Ethernet's header and checksum.
_MAX_NAME_BYTES = 255

DISCARD, MULTIPLE, INTERNAL = -1, -2, -3
"""In place of an ifIndex: the packet was dropped, left by several ports, or began or ended in the switch."""


class Malformed(ValueError):
    """The datagram is not sFlow version 5, or its length fields are inconsistent."""


# These are named tuples, not dataclasses, because one is made for every sample.
class Decoded(NamedTuple):
    """What the frame and IP records say, which some switches send in place of a header."""

    mac_src: bytes | None = None
    mac_dst: bytes | None = None
    ethertype: int | None = None
    protocol: int | None = None
    src: bytes | None = None
    dst: bytes | None = None
    src_port: int | None = None
    dst_port: int | None = None


class FlowSample(NamedTuple):
    sequence: int
    source: int  # The ifIndex that the sample is credited to.
    rate: int  # One packet in this many is sampled.
    input: int  # An ifIndex, one of the three codes above, or 0 if it is not known.
    output: int
    frame_bytes: int  # With the checksum. 0 if the sample does not say.
    header: bytes  # The start of the frame. Empty unless it is Ethernet or IP.
    vlan: int | None
    decoded: Decoded | None = None
    bare: int | None = None  # The ethertype of a header that begins with IP.


class Counters(NamedTuple):
    """The generic interface record. Counts are running totals."""

    ifindex: int
    iftype: int
    ifspeed: int
    ifdirection: int
    ifstatus: int
    ifinoctets: int
    ifinucastpkts: int
    ifinmulticastpkts: int
    ifinbroadcastpkts: int
    ifindiscards: int
    ifinerrors: int
    ifinunknownprotos: int
    ifoutoctets: int
    ifoutucastpkts: int
    ifoutmulticastpkts: int
    ifoutbroadcastpkts: int
    ifoutdiscards: int
    ifouterrors: int
    ifpromiscuousmode: int


class CounterSample(NamedTuple):
    sequence: int
    counters: Counters | None
    openflow: tuple[int, int] | None  # Datapath id and port number.
    name: str | None


class Datagram(NamedTuple):
    agent: str
    sub_agent: int
    sequence: int
    uptime_ms: int
    flows: list[FlowSample]
    counters: list[CounterSample]


def decode(data: bytes) -> Datagram:
    """Decode a datagram or raise `Malformed`. The work is bounded by its length, not by its count fields."""
    try:
        version, kind = _TWO(data, 0)
        if version != 5:
            raise Malformed(f"version {version}, not sFlow 5")
        if kind not in _FAMILIES:
            raise Malformed(f"unknown type {kind} of agent address")
        family, width = _FAMILIES[kind]
        sub_agent, sequence, uptime_ms, count = _FOUR(data, 8 + width)
        flows, counters, end = [], [], 24 + width
        for _ in range(count):
            tag, length = _TWO(data, end)
            start, end = end + 8, end + 8 + length
            if end > len(data):
                raise Malformed("a sample runs past the end of the datagram")
            # Decode each sample from its own slice, so that a bad length cannot read into the next sample.
            if tag in (1, 3):
                flows.append(_flow_sample(data[start:end], expanded=tag == 3))
            elif tag in (2, 4):
                counters.append(_counter_sample(data[start:end], expanded=tag == 4))
    except struct.error:
        raise Malformed("the datagram, or a part of it, is cut short") from None
    return Datagram(socket.inet_ntop(family, data[8 : 8 + width]), sub_agent, sequence, uptime_ms, flows, counters)


def _flow_sample(body: bytes, expanded: bool) -> FlowSample:
    if expanded:
        sequence, kind, index, rate, _, _, in_format, in_port, out_format, out_port, count = _EXPANDED_FLOW(body)
        in_port, out_port, end = _interface(in_format, in_port, 32), _interface(out_format, out_port, 32), 44
    else:
        sequence, source, rate, _, _, in_port, out_port, count = _FLOW(body)
        kind, index, end = source >> 24, source & 0xFFFFFF, 32
        in_port, out_port = (_interface(port >> 30, port % 2**30, 30) for port in (in_port, out_port))
    frame_bytes, header, vlan, decoded, bare = 0, b"", None, None, None
    for _ in range(count):
        tag, length = _TWO(body, end)
        start, end = end + 8, end + 8 + length
        if tag == 1:
            protocol, frame_bytes, _, size = _FOUR(body, start)
            if 16 + size > length:
                raise Malformed("a packet header runs past the end of its record")
            bare = _BARE_HEADERS.get(protocol)
            header = body[start + 16 : start + 16 + size] if protocol == 1 or bare else b""
            frame_bytes += _FRAMING_BYTES if bare else 0
        elif tag == 1001 and length >= 16:
            (vlan,) = _WORD(body, start)
        elif tag == 2 and length >= _FRAME.size:
            size, mac_src, mac_dst, ethertype = _FRAME.unpack_from(body, start)
            frame_bytes = frame_bytes if header else size
            decoded = (decoded or Decoded())._replace(mac_src=mac_src, mac_dst=mac_dst, ethertype=ethertype)
        elif tag in _IP_RECORDS and length >= _IP_RECORDS[tag][1].size:
            ethertype, record = _IP_RECORDS[tag]
            size, *fields = record.unpack_from(body, start)
            frame_bytes = frame_bytes or size + _FRAMING_BYTES
            decoded = Decoded(*(decoded or Decoded())[:2], ethertype, *fields)
    if end > len(body):
        raise Malformed("a record runs past the end of its sample")
    # Open vSwitch has one sampler for a whole bridge (class 2), so the input port serves as the data source.
    source = index if kind == 0 and index else max(in_port, 0)
    return FlowSample(sequence, source, rate, in_port, out_port, frame_bytes, header, vlan, decoded, bare)


def _interface(form: int, value: int, bits: int) -> int:
    if form:
        return {1: DISCARD, 2: MULTIPLE}.get(form, 0)
    return INTERNAL if value == (1 << bits) - 1 else value


def _counter_sample(body: bytes, expanded: bool) -> CounterSample:
    end = 16 if expanded else 12
    (sequence,), (count,) = _WORD(body), _WORD(body, end - 4)
    counters = openflow = name = None
    for _ in range(count):
        tag, length = _TWO(body, end)
        record, end = body[end + 8 : end + 8 + length], end + 8 + length
        if end > len(body):
            raise Malformed("a record runs past the end of its sample")
        if tag == 1:
            counters = Counters._make(_GENERIC.unpack_from(record))
        elif tag == 1004:
            openflow = _OPENFLOW_PORT.unpack_from(record)
        elif tag == 1005:
            name = record[4 : 4 + min(_WORD(record)[0], _MAX_NAME_BYTES)].decode(errors="replace")
    return CounterSample(sequence, counters, openflow, name)
