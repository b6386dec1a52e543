"""A hidden node state advertisement (HNSA) on the wire, and the paper's bound on their cost."""

import struct
from typing import NamedTuple

ETHERTYPE = 0x88B6  # IEEE 802's second local experimental type.
ETHERNET_MINIMUM = 60
"""Shorter frames are padded to this on a real link."""

_ADDRESSES = bytes.fromhex("034d50000000024d50000001")
_FRAME = struct.Struct("!12sHBBHIIQ")
_VERSION = 1


class HnsaFrame(NamedTuple):
    urgent: bool
    """Whether a change caused it, and not the clock."""
    origin: int
    """The switch's place in the fabric."""
    sequence: int
    pods: int
    """A bit for each pod that is to get it."""
    content: int

    def frame(self) -> bytes:
        return _FRAME.pack(_ADDRESSES, ETHERTYPE, _VERSION, *self)

    @classmethod
    def of(cls, frame: bytes) -> "HnsaFrame | None":
        """None if it is malformed."""
        if not _FRAME.size <= len(frame) <= ETHERNET_MINIMUM:
            return None
        _, ethertype, version, urgent, *rest = _FRAME.unpack_from(frame)
        return cls(bool(urgent), *rest) if (ethertype, version) == (ETHERTYPE, _VERSION) and urgent < 2 else None


def bound_mbps(arity: int, period_s: float) -> float:
    """The paper's equation 1: a message from every switch crosses the link in each period."""
    return 5 * arity**2 / 4 * (54 * 8 + arity) / period_s / 1e6
