"""Faults that Open vSwitch cannot be configured to have. The relay imitates them on the control channel.

Numbers and offsets are those of OpenFlow 1.3, the only version that the testbed's switches speak.
"""

import struct
from collections.abc import Collection
from typing import Literal

SwitchFault = Literal["refuses_flows", "refuses_groups", "stalled", "swallows_probes"]

_HEADER = struct.Struct("!BBHI")  # Version, type, length, xid.
_ERROR, _PACKET_IN, FLOW_MOD, GROUP_MOD, MULTIPART_REQUEST = 1, 10, 14, 15, 18
_GROUP_MULTIPARTS = (6, 7, 8)  # Statistics, descriptions and features.
_BAD_MULTIPART, _TABLE_FULL, _OUT_OF_GROUPS = (1, 2), (5, 1), (6, 3)  # Each an error's type and code.
_QUOTED_BYTES = 64
_PROBE_ETHERTYPE = 0x88B5


def take_messages(buffer: bytearray) -> list[bytes]:
    """Remove the complete messages from the start of the buffer, and return them."""
    messages, start = [], 0
    while start + _HEADER.size <= len(buffer):
        end = start + max(_HEADER.unpack_from(buffer, start)[2], _HEADER.size)
        if end > len(buffer):
            break
        messages.append(bytes(buffer[start:end]))
        start = end
    del buffer[:start]
    return messages


def error_for(request: bytes, faults: Collection[SwitchFault]) -> bytes | None:
    """The error with which a switch that has these faults refuses the request, or None if it accepts it."""
    kind = request[1]
    if "refuses_flows" in faults and kind == FLOW_MOD:
        return error(request, _TABLE_FULL)
    if "refuses_groups" in faults and kind == GROUP_MOD:
        return error(request, _OUT_OF_GROUPS)
    if "refuses_groups" in faults and kind == MULTIPART_REQUEST and short_at(request, 8) in _GROUP_MULTIPARTS:
        return error(request, _BAD_MULTIPART)
    return None


def error(request: bytes, fault: tuple[int, int]) -> bytes:
    return message(request, _ERROR, struct.pack("!HH", *fault) + request[:_QUOTED_BYTES])


def message(request: bytes, kind: int, body: bytes) -> bytes:
    """An answer to the request."""
    version, _, _, xid = _HEADER.unpack_from(request)
    return _HEADER.pack(version, kind, _HEADER.size + len(body), xid) + body


def is_swallowed(message: bytes, faults: Collection[SwitchFault]) -> bool:
    """Whether the message reports a probe that a switch with these faults would have discarded."""
    if "swallows_probes" not in faults or message[1] != _PACKET_IN:
        return False
    # 24 fixed bytes, a match that is padded to a multiple of 8, 2 bytes of padding, and then the frame.
    frame = 24 + (short_at(message, 26) + 7) // 8 * 8 + 2
    return short_at(message, frame + 12) == _PROBE_ETHERTYPE


def short_at(message: bytes, offset: int) -> int:
    return int.from_bytes(message[offset : offset + 2])
