"""ARP that switches hand to the controller: who sent it, and where it must still go.

Switches pass ARP for a known host on by themselves, and send us a copy. We carry what they cannot: at a switch with
no ARP address match, and towards a learned host whose rules may not be in place. A request for an unlisted address
also goes to the ports that the fabric does not mention, since its host may be there.
"""

import math
import socket
import struct
import time
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from controller.openflow.channel import Channel
from controller.openflow.framework import ofp
from netmodel.fabric.model import Fabric, Port

# Destination; ethertype, then hardware and protocol types and lengths; operation; sender's and target's addresses.
_ARP = struct.Struct("!6s6x8sH6x4s6x4s")
_IPV4_OVER_ETHERNET = bytes.fromhex("0806000108000604")
_BROADCAST, _REQUEST = b"\xff" * 6, 1
_SEARCHES_PER_S, _SIGHTINGS_PER_S = 20, 200


class Arp(NamedTuple):
    sender: str
    target: str
    asks_all: bool

    @classmethod
    def of(cls, frame: bytes) -> "Arp | None":
        if len(frame) < _ARP.size:
            return None
        destination, kind, operation, sender, target = _ARP.unpack_from(frame)
        asks_all = destination == _BROADCAST and operation == _REQUEST and sender != target
        return (
            cls(socket.inet_ntoa(sender), socket.inet_ntoa(target), asks_all) if kind == _IPV4_OVER_ETHERNET else None
        )


class ArpRelay:
    """It counts by the second, so that a host that floods us with ARP costs the core and other hosts little."""

    def __init__(self, learning: bool, clock: Callable[[], float] = time.monotonic) -> None:
        self._learning, self._clock = learning, clock
        self._second = -math.inf
        self._searched: dict[str, Port] = {}
        self._searched_before: dict[str, Port] = {}
        self._sighted: set[tuple[str, Port]] = set()

    def is_echo(self, arp: Arp, port: Port) -> bool:
        """Whether this may be our own search, come back over a cable that the fabric does not mention."""
        self._tick()
        key = f"{arp.sender} {arp.target}"
        return arp.asks_all and (self._searched.get(key) or self._searched_before.get(key, port)) != port

    def is_news(self, fabric: Fabric, arp: Arp, port: Port) -> bool:
        host = fabric.host_at.get(arp.sender)
        unplaced = host is None or (host.learned and host.port.physical != port)
        if not (self._learning and unplaced) or port in fabric.trunks or port.number > ofp.OFPP_MAX:
            return False
        if (arp.sender, port) in self._sighted or len(self._sighted) >= _SIGHTINGS_PER_S:
            return False
        self._sighted.add((arp.sender, port))
        return True

    def exits(
        self, fabric: Fabric, channels: Mapping[str, Channel], arp: Arp, port: Port, forwarded: bool
    ) -> Iterable[Port]:
        """Where to send it. `forwarded` is whether its switch passes ARP on to the hosts that it has rules for."""
        target, at_edge = fabric.host_at.get(arp.target), port not in fabric.trunks
        exits = {target.port.physical} if target and (not forwarded or (target.learned and at_edge)) else set()
        key, unlisted = f"{arp.sender} {arp.target}", target is None or target.learned
        searching = self._learning and arp.asks_all and unlisted and at_edge
        if searching and key not in self._searched and len(self._searched) < _SEARCHES_PER_S:
            self._searched[key] = port
            lit = (Port(name, n) for name, c in channels.items() for n, up in list(c.ports_up.items()) if up)
            exits.update(other for other in lit if other not in fabric.rate_mbps and other.number <= ofp.OFPP_MAX)
        return sorted(exits - {port})

    def _tick(self) -> None:
        if (second := self._clock() // 1) != self._second:
            self._searched_before = self._searched if second == self._second + 1 else {}
            self._second, self._searched, self._sighted = second, {}, set()
