"""Numbered UDP packets to every peer, and an account of those that arrive from them.

A gap is a run of missing numbers. It is timed by when the packets on either side of it were sent, so a
receiver that is slow to read adds nothing to it, and can sleep between its own sends.
"""

import contextlib
import socket
import struct
import threading
import time
from dataclasses import asdict, dataclass, field

from topo.workloads.lifecycle import begin, emit, parser

SETTLE_S = 0.5
"""How long a missing packet may still turn up, overtaken on a change of route."""

REPORT_S = 0.1
_PACKET = struct.Struct("!Qd")  # Its number, and when it was sent.


@dataclass(frozen=True)
class Loss:
    first: int
    lost: int
    since: float
    until: float


@dataclass
class Arrivals:
    """What has arrived from one peer."""

    heard: float
    """When the newest packet was sent."""
    expected: int = 0
    late: int = 0
    """Packets that came after a later one."""
    gaps: list[Loss] = field(default_factory=list)

    def take(self, number: int, sent: float) -> None:
        if number >= self.expected:
            if number > self.expected:
                self.gaps.append(Loss(self.expected, number - self.expected, self.heard, sent))
            self.expected, self.heard = number + 1, sent
            return
        for i, gap in enumerate(self.gaps):
            if 0 <= (before := number - gap.first) < gap.lost:
                halves = (
                    Loss(gap.first, before, gap.since, sent),
                    Loss(number + 1, gap.lost - before - 1, sent, gap.until),
                )
                self.late += 1
                self.gaps[i : i + 1] = [half for half in halves if half.lost]
                return

    def settled(self, before: float) -> list[Loss]:
        """Hand over the gaps that closed before that time."""
        old = [gap for gap in self.gaps if gap.until < before]
        del self.gaps[: len(old)]
        return old


def _receive(link: socket.socket, streams: dict[str, Arrivals]) -> None:
    with contextlib.suppress(BlockingIOError):
        while True:
            packet, (peer, _) = link.recvfrom(64)
            if peer in streams and len(packet) == _PACKET.size:
                streams[peer].take(*_PACKET.unpack(packet))


def _report(streams: dict[str, Arrivals], before: float) -> None:
    for peer, stream in streams.items():
        for gap in stream.settled(before):
            emit("gap", peer=peer, **asdict(gap))
    emit("heard", peers={peer: stream.heard for peer, stream in streams.items() if stream.expected})


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--ip", required=True, help="this host's address")
    options.add_argument("--to", nargs="*", default=[], metavar="IP", help="peers to send to")
    options.add_argument("--sources", nargs="*", default=[], metavar="IP", help="peers that send here")
    options.add_argument("--interval-ms", type=float, default=5.0)
    given = options.parse_args()

    link = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    # As root, go past the machine's limit: a full buffer here would be taken for loss in the network.
    link.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4 << 20)
    with contextlib.suppress(PermissionError):
        link.setsockopt(socket.SOL_SOCKET, 33, 4 << 20)  # SO_RCVBUFFORCE
    link.bind((given.ip, given.port))
    link.setblocking(False)
    stopping = threading.Event()
    begin(given, stopping.set)

    streams = {peer: Arrivals(time.time()) for peer in given.sources}
    sent, due, report_due = 0, time.monotonic(), 0.0
    while not stopping.is_set():
        packet = _PACKET.pack(sent, time.time())
        for peer in given.to:
            with contextlib.suppress(OSError):  # With no carrier or neighbour, the packet is simply lost.
                link.sendto(packet, (peer, given.port))
        sent += 1
        _receive(link, streams)
        if (now := time.monotonic()) >= report_due:
            _report(streams, time.time() - SETTLE_S)
            report_due = now + REPORT_S
        due = max(due + given.interval_ms / 1000, now)
        time.sleep(due - now)
    stopped = time.time()
    time.sleep(SETTLE_S)
    _receive(link, streams)
    _report(streams, float("inf"))
    last = {peer: {"expected": stream.expected, "heard": stream.heard} for peer, stream in streams.items()}
    emit("done", sent=sent, stopped=stopped, late=sum(stream.late for stream in streams.values()), peers=last)


if __name__ == "__main__":
    main()
