"""Who can reach whom: ICMP echoes between the hosts' own stacks, many at a time, from one process."""

import itertools
import selectors
import socket
import struct
import time
from collections import deque
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, suppress

from netmodel.fabric.model import Fabric
from topo.system.isolation import NetworkNamespace

HostPair = tuple[str, str]

_IN_FLIGHT = 256  # Few enough for the links' short queues.
_RETRY_S = 0.2
_REQUEST, _REPLY = 8, 0
_sweeps = itertools.count(1)


def unreachable(
    fabric: Fabric, namespaces: Mapping[str, NetworkNamespace], pairs: Iterable[HostPair], timeout_s: float
) -> list[HostPair]:
    """The pairs that did not answer, each having been tried for `timeout_s`."""
    silent = dict.fromkeys(pairs)
    name_of = {socket.inet_aton(host.ip): host.name for host in fabric.hosts}
    sweep = next(_sweeps) % 0x7000
    # Type, code, checksum, identifier, sequence. The identifier keeps one sweep's replies from counting in
    # another.
    request = struct.pack("!BBHHH", _REQUEST, 0, 0xFFFF - (_REQUEST << 8) - sweep, sweep, 0)
    with ExitStack() as stack, selectors.DefaultSelector() as selector:
        sockets = {}
        for host in {source for source, _ in silent}:
            with namespaces[host].entered():
                sockets[host] = stack.enter_context(socket.socket(type=socket.SOCK_RAW, proto=socket.IPPROTO_ICMP))
            sockets[host].bind((fabric.host[host].ip, 0))
            sockets[host].setblocking(False)
            selector.register(sockets[host], selectors.EVENT_READ, host)

        waiting = deque(silent)
        first_sent: dict[HostPair, float] = {}
        last_sent: dict[HostPair, float] = {}
        in_flight: set[HostPair] = set()
        slowest_s = 0.0  # The longest recent round trip. Retrying sooner would overload a busy network.
        while silent and (waiting or in_flight):
            now = time.monotonic()
            patience_s = min(_RETRY_S + 2 * slowest_s, timeout_s)
            for pair in [pair for pair in in_flight if last_sent[pair] + patience_s <= now]:
                in_flight.remove(pair)
                if now - first_sent[pair] < timeout_s:
                    waiting.append(pair)
            while waiting and len(in_flight) < _IN_FLIGHT:
                if (pair := waiting.popleft()) in silent:
                    first_sent.setdefault(pair, now)
                    last_sent[pair] = now
                    in_flight.add(pair)
                    with suppress(OSError):  # The host's link is down, or its neighbour table is full.
                        sockets[pair[0]].sendto(request, (fabric.host[pair[1]].ip, 0))
            for key, _ in selector.select(0.01):
                for address in _repliers(sockets[key.data], sweep):
                    pair = key.data, name_of.get(address, "")
                    if pair in silent and pair in last_sent:
                        slowest_s = max(0.99 * slowest_s, time.monotonic() - last_sent[pair])
                        del silent[pair]
                        in_flight.discard(pair)
    return sorted(silent)


def _repliers(raw: socket.socket, sweep: int) -> list[bytes]:
    addresses = []
    with suppress(BlockingIOError):
        while packet := raw.recv(128):
            kind, identifier = struct.unpack_from("!B3xH", packet, 4 * (packet[0] & 15))
            if (kind, identifier) == (_REPLY, sweep):
                addresses.append(packet[12:16])
    return addresses
