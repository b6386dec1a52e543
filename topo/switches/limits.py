"""The limits of ordinary switches, which Open vSwitch does not have. The relay enforces them on the control channel.

Numbers and offsets are those of OpenFlow 1.3.
"""

import math
import struct
import time
from collections.abc import Iterator

from topo.options import Options
from topo.switches.faults import FLOW_MOD, GROUP_MOD, MULTIPART_REQUEST, error, message, short_at

_FEATURES_REPLY, _MULTIPART_REPLY = 6, 19
_PORT_STATS, _GROUP_FEATURES, _TABLE_FEATURES = 4, 8, 12
_BAD_TABLE, _BAD_GOTO, _BAD_FIELD, _BAD_GROUP_TYPE = (5, 2), (3, 2), (4, 6), (6, 10)
_TABLE_COUNT_AT, _TABLE_AT, _MATCH_AT = 20, 24, 48
_ALL_TABLES = 0xFF
_GOTO_TABLE, _APPLY_ACTIONS = 1, 4
_INSTRUCTIONS, _NEXT_TABLES, _MATCH = 0, 2, 8  # Properties of a table.
_ARP_ADDRESSES = (22, 23)
# Each field's length: the port, Ethernet's addresses and type, IP's protocol and addresses, transport ports, and ARP.
_FIELDS = {0: 4, 3: 6, 4: 6, 5: 2, 10: 1, 11: 4, 12: 4, 13: 2, 14: 2, 15: 2, 16: 2, 21: 2, 22: 4, 23: 4}


class SwitchLimits:
    """For one connection."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._counters: dict[int, tuple[float, bytes]] = {}

    def answer(self, request: bytes) -> bytes | None:
        """The switch's answer to a request that Open vSwitch must not see."""
        kind, options = request[1], self._options
        if kind == FLOW_MOD and (fault := self._fault(request)):
            return error(request, fault)
        if kind == GROUP_MOD and not options.groups:
            return error(request, _BAD_GROUP_TYPE)
        asked = short_at(request, 8) if kind == MULTIPART_REQUEST else None
        if asked == _GROUP_FEATURES and not options.groups:
            return message(request, _MULTIPART_REPLY, request[8:10] + bytes(6 + 40))
        if asked == _TABLE_FEATURES and options.tables:
            return message(request, _MULTIPART_REPLY, request[8:10] + bytes(6) + self._table_features())
        return None

    def passed(self, reply: bytes) -> bytes:
        """Open vSwitch's reply as the switch would give it."""
        if reply[1] == _FEATURES_REPLY and (tables := self._options.tables):
            return reply[:_TABLE_COUNT_AT] + bytes([len({0, *tables})]) + reply[_TABLE_COUNT_AT + 1 :]
        if reply[1] == _MULTIPART_REPLY and short_at(reply, 8) == _PORT_STATS and self._options.counter_cache_s:
            read_s, body = self._counters.get(len(reply), (-math.inf, b""))
            if time.monotonic() < read_s + self._options.counter_cache_s:
                return reply[:8] + body
            self._counters[len(reply)] = time.monotonic(), reply[8:]
        return reply

    def _fault(self, change: bytes) -> tuple[int, int] | None:
        tables, match_end = self._options.tables, _MATCH_AT + short_at(change, _MATCH_AT + 2)
        if tables and change[_TABLE_AT : _TABLE_AT + 1] not in [bytes([n]) for n in (*tables, _ALL_TABLES)]:
            return _BAD_TABLE
        if tables and any(table not in tables for table in _gotos(change, match_end + -match_end % 8)):
            return _BAD_GOTO
        if not self._options.arp_match and any(field in _ARP_ADDRESSES for field in _fields(change[:match_end])):
            return _BAD_FIELD
        return None

    def _table_features(self) -> bytes:
        """A table 0 that is not among ours is read-only, and leads to the first that is."""
        options, described = self._options, b""
        fields = (field for field in _FIELDS if options.arp_match or field not in _ARP_ADDRESSES)
        matches = _property(
            _MATCH, b"".join(struct.pack("!HBB", 0x8000, field << 1, _FIELDS[field]) for field in fields)
        )
        for table in sorted({0, *options.tables}):
            later = bytes(number for number in options.tables if number > table)
            steps = b"".join(struct.pack("!HH", step, 4) for step in [_GOTO_TABLE] * bool(later) + [_APPLY_ACTIONS])
            properties = _property(_INSTRUCTIONS, steps) + _property(_NEXT_TABLES, later) + matches
            entries = (options.flow_limit or 1_000_000) if table in options.tables else 0
            described += struct.pack("!HB5x32sQQII", 64 + len(properties), table, b"", 0, 0, 0, entries) + properties
        return described


def _property(kind: int, body: bytes) -> bytes:
    return struct.pack("!HH", kind, 4 + len(body)) + body + bytes(-(4 + len(body)) % 8)


def _fields(change: bytes) -> Iterator[int]:
    at = _MATCH_AT + 4
    while at + 4 <= len(change):
        yield change[at + 2] >> 1
        at += 4 + change[at + 3]


def _gotos(change: bytes, at: int) -> Iterator[int]:
    while at + 8 <= len(change):
        if short_at(change, at) == _GOTO_TABLE:
            yield change[at + 4]
        at += max(short_at(change, at + 2), 8)
