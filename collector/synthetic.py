"""Datagrams laid out as Open vSwitch sends them, for the benchmark and for trying a client with no switch."""

import socket
import struct
from collections.abc import Sequence

from collector.datagram import Counters


def frame(src_ip: str, dst_ip: str, protocol: int = 17, ports: tuple[int, int] = (40000, 5001)) -> bytes:
    """The first 128 bytes of an Ethernet frame that carries IPv4."""
    src, dst = socket.inet_aton(src_ip), socket.inet_aton(dst_ip)
    ethernet = b"\x02\x00" + dst + b"\x02\x00" + src + b"\x08\x00"
    ip = struct.pack("!BBHHHBBH4s4s", 0x45, 0, 1500, 0, 0x4000, 64, protocol, 0, src, dst)
    return (ethernet + ip + struct.pack("!HH", *ports)).ljust(128, b"\0")


def flow_sample(header: bytes, in_port: int, rate: int = 10, frame_bytes: int = 1518, out_port: int = 0) -> bytes:
    raw = tagged(1, _words(1, frame_bytes, 4) + _opaque(header))
    return tagged(1, _words(1, 2 << 24 | 1000, rate, rate, 0, in_port, out_port, 2) + tagged(1001, bytes(16)) + raw)


def counter_sample(ifindex: int, dpid: int, of_port: int, name: str, **counts: int) -> bytes:
    given = {"ifindex": ifindex, "iftype": 6, "ifspeed": 10**10, "ifdirection": 1, "ifstatus": 3} | counts
    generic = struct.pack("!IIQIIQIIIIIIQIIIIII", *Counters(**dict.fromkeys(Counters._fields, 0) | given))
    port = tagged(1004, struct.pack("!QI", dpid, of_port)) + tagged(1005, _opaque(name.encode()))
    return tagged(2, _words(1, ifindex, 4) + tagged(2, bytes(52)) + port + tagged(1, generic))


def datagram(
    samples: Sequence[bytes], sequence: int, sub_agent: int = 0, agent: str = "127.0.0.1", uptime_ms: int = 0
) -> bytes:
    head = _words(5, 1) + socket.inet_aton(agent) + _words(sub_agent, sequence, uptime_ms, len(samples))
    return head + b"".join(samples)


def tagged(tag: int, body: bytes) -> bytes:
    return _words(tag, len(body)) + body


def _words(*words: int) -> bytes:
    return struct.pack(f"!{len(words)}I", *words)


def _opaque(data: bytes) -> bytes:
    return _words(len(data)) + data + bytes(-len(data) % 4)
