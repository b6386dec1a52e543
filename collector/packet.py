"""The flow keys of a sampled packet. They are kept as numbers and bytes, and formatted only when needed."""

import socket
import struct
from collections.abc import Callable
from functools import partial
from typing import Any

from collector.datagram import DISCARD, INTERNAL, MULTIPLE, Decoded, FlowSample

_SHORT = struct.Struct("!H").unpack_from
_PORTS = struct.Struct("!HH").unpack_from
_IPV4 = struct.Struct("!B5xHxB2x4s4s").unpack_from
_IPV6 = struct.Struct("!6xBx16s16s").unpack_from
_PLAIN = struct.Struct("!6s6sHB5xHxB2x4s4sHH")  # Ethernet, IPv4 with no options, and two ports.
_NO_PORTS = (None, None)


def _interface(index: int) -> str:
    return {DISCARD: "discard", MULTIPLE: "multiple", INTERNAL: "internal"}.get(index) or str(index)


def _mac(address: bytes) -> str:
    return address.hex().upper()


# Each key, in the order of `dissect`, with how sFlow-RT writes its values.
KEYS: dict[str, Callable[[Any], str]] = {
    "inputifindex": _interface,
    "outputifindex": _interface,
    "macsource": _mac,
    "macdestination": _mac,
    "ethernetprotocol": str,
    "vlan": str,
    "ipsource": socket.inet_ntoa,
    "ipdestination": socket.inet_ntoa,
    "ipprotocol": str,
    "ip6source": partial(socket.inet_ntop, socket.AF_INET6),
    "ip6destination": partial(socket.inet_ntop, socket.AF_INET6),
    "tcpsourceport": str,
    "tcpdestinationport": str,
    "udpsourceport": str,
    "udpdestinationport": str,
}
POSITIONS = {name: position for position, name in enumerate(KEYS)}

Packet = tuple[int | bytes | None, ...]


def dissect(sample: FlowSample) -> Packet:
    """A value for each of `KEYS`, or None where the packet has none or the sampled header ends before it."""
    _, _, _, in_port, out_port, _, header, vlan, decoded, bare = sample
    if bare:
        return in_port, out_port, None, None, *_by_layer(bytes(12) + bare.to_bytes(2) + header, vlan)[2:]
    if decoded and not header:
        return in_port, out_port, *_from_records(decoded, vlan)
    if len(header) >= _PLAIN.size:  # Fast path: plain TCP or UDP over IPv4 needs only one unpack.
        mac_dst, mac_src, ethertype, first, fragment, protocol, src, dst, one, two = _PLAIN.unpack_from(header)
        if ethertype == 0x0800 and first == 0x45 and not fragment & 0x1FFF and protocol in (6, 17):
            layers = in_port, out_port, mac_src, mac_dst, ethertype, vlan, src, dst, protocol, None, None
            return layers + ((one, two, None, None) if protocol == 6 else (None, None, one, two))
    return in_port, out_port, *_by_layer(header, vlan)


def _from_records(decoded: Decoded, vlan: int | None) -> Packet:
    mac_src, mac_dst, ethertype, protocol, src, dst, *ports = decoded
    network = (None, None, None, src, dst) if src and len(src) == 16 else (src, dst, protocol, None, None)
    tcp, udp = (ports if protocol == number else _NO_PORTS for number in (6, 17))
    return mac_src, mac_dst, ethertype, vlan, *network, *tcp, *udp


def _by_layer(header: bytes, vlan: int | None) -> Packet:
    mac_src = mac_dst = ethertype = src = dst = protocol = src6 = dst6 = None
    tcp = udp = _NO_PORTS
    try:
        (ethertype,) = _SHORT(header, 12)
        mac_dst, mac_src, at, transport = header[:6], header[6:12], 14, None
        while ethertype in (0x8100, 0x88A8):
            tag, ethertype = _PORTS(header, at)
            vlan, at = vlan or tag & 0xFFF, at + 4
        carried = ethertype
        if ethertype == 0x8847:
            while not header[at + 2] & 1:
                at += 4
            at += 4
            carried = {4: 0x0800, 6: 0x86DD}.get(header[at] >> 4)  # MPLS does not say what it carries.
        if carried == 0x0800:
            first, fragment, protocol, src, dst = _IPV4(header, at)
            transport, at = None if fragment & 0x1FFF else protocol, at + 4 * (first & 15)
        elif carried == 0x86DD:
            transport, src6, dst6 = _IPV6(header, at)
            at += 40
        if transport == 6:
            tcp = _PORTS(header, at)
        elif transport == 17:
            udp = _PORTS(header, at)
    except (struct.error, IndexError):
        pass
    return mac_src, mac_dst, ethertype, vlan, src, dst, protocol, src6, dst6, *tcp, *udp
