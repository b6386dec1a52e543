"""Open vSwitch's sFlow, rewritten as hardware sends it (sflow.org/sflow_version_5.txt).

Each switch is an agent of its own. Samples are expanded, for ifIndexes of 32 bits. They have frame and IP records in
place of a packet's header, and counters come with no OpenFlow port record.
"""

import ipaddress
import socket
import struct
from collections.abc import Iterator

from netmodel.fabric.model import Fabric, SflowIdentity
from topo.system.devices import Devices

_IFINDEX_OFFSET = 1_258_293_248  # As on a Dell S4048.
_FIRST_AGENT = ipaddress.IPv4Address("198.18.0.1")  # Set aside for tests by RFC 2544. Nothing is sent to it.
_FLOW, _COUNTERS, _EXPANDED_FLOW, _EXPANDED_COUNTERS = 1, 2, 3, 4
_HEADER = _GENERIC = 1
_FRAME, _IPV4 = 2, 3


class HardwareSflow:
    def __init__(self, fabric: Fabric, devices: Devices) -> None:
        """Make it in the namespace of the switches' ports. A switch is named as the fabric says, if it does."""
        identities = {
            switch.name: switch.sflow or SflowIdentity(str(_FIRST_AGENT + i), _IFINDEX_OFFSET)
            for i, switch in enumerate(fabric.switches)
        }
        self._ports = {
            socket.if_nametoindex(name): (identities[port.node].agent, identities[port.node].ifindex(port.number))
            for port, name in devices.port.items()
        }
        self._sequences: dict[str, int] = {}

    def __call__(self, datagram: bytes) -> bytes:
        """One bridge's datagram, from an IPv4 agent. Empty if it tells of none of the fabric's ports."""
        converters = {_FLOW: self._flow_sample, _COUNTERS: self._counter_sample}
        samples = [found for tag, body in _parts(datagram[28:]) if (found := converters[tag](body))]
        if not samples:
            return b""
        agent = samples[0][0]
        sequence = self._sequences[agent] = self._sequences.get(agent, 0) + 1
        address = ipaddress.ip_address(agent)
        head = _words(5, 1 if address.version == 4 else 2) + address.packed + _words(0, sequence)
        return head + datagram[20:24] + _words(len(samples)) + b"".join(sample for _, sample in samples)

    def _flow_sample(self, body: bytes) -> tuple[str, bytes] | None:
        sequence, _, rate, pool, drops, entered, left = struct.unpack_from("!7I", body)
        header = dict(_parts(body[32:])).get(_HEADER)
        if entered not in self._ports or not header:
            return None
        (agent, index), records = self._ports[entered], _records(int.from_bytes(header[4:8]), header[16:])
        output = (
            (0, self._ports[left][1]) if left in self._ports else (left >> 30, left & 0x3FFFFFFF if left >> 30 else 0)
        )
        fields = _words(sequence, 0, index, rate, pool, drops, 0, index, *output, len(records))
        return agent, _tagged(_EXPANDED_FLOW, fields + b"".join(records))

    def _counter_sample(self, body: bytes) -> tuple[str, bytes] | None:
        generic = dict(_parts(body[12:])).get(_GENERIC, b"")
        if not (port := self._ports.get(int.from_bytes(generic[:4]))):
            return None
        agent, index = port
        record = _tagged(_GENERIC, _words(index) + generic[4:])
        return agent, _tagged(_EXPANDED_COUNTERS, body[:4] + _words(0, index, 1) + record)


def _records(frame_bytes: int, frame: bytes) -> list[bytes]:
    ethertype, padding = int.from_bytes(frame[12:14]), bytes(2)
    records = [_tagged(_FRAME, _words(frame_bytes) + frame[6:12] + padding + frame[:6] + padding + _words(ethertype))]
    if ethertype == 0x0800 and len(frame) >= 38:
        first, tos, length, protocol, addresses = struct.unpack_from("!BBH5xB2x8s", frame, 14)
        ports = frame[14 + 4 * (first & 15) :][:4] if protocol in (6, 17) else b""
        transport = _words(int.from_bytes(ports[:2]), int.from_bytes(ports[2:]), 0, tos)
        records.append(_tagged(_IPV4, _words(length, protocol) + addresses + transport))
    return records


def _parts(data: bytes) -> Iterator[tuple[int, bytes]]:
    while len(data) >= 8:
        tag, length = struct.unpack_from("!II", data)
        yield tag, data[8 : 8 + length]
        data = data[8 + length :]


def _tagged(tag: int, body: bytes) -> bytes:
    return _words(tag, len(body)) + body


def _words(*words: int) -> bytes:
    return struct.pack(f"!{len(words)}I", *words)
