"""A job that only communicates: steps of a ring all-reduce, a pipeline or an all-to-all, over plain TCP."""

import selectors
import socket
import time
from collections.abc import Sequence

from topo.workloads.lifecycle import begin, emit, job_parser

PATTERNS = ("ring", "pipeline", "all-to-all")
_CHUNK = bytes(1 << 16)


def receivers(pattern: str, rank: int, workers: int) -> list[int]:
    """The ranks that a worker sends to. A ring runs downwards, as gloo's does."""
    if pattern == "ring":
        return [(rank - 1) % workers]
    if pattern == "pipeline":  # Activations go forward, and gradients back.
        return [other for other in (rank - 1, rank + 1) if 0 <= other < workers]
    return [other for other in range(workers) if other != rank]


def rounds(pattern: str, workers: int, size_bytes: int) -> tuple[int, int]:
    """How many rounds make a step, and the bytes that each connection carries in one."""
    count = 2 * (workers - 1) if pattern == "ring" else 1  # Reduce-scatter, then all-gather.
    return count, max(1, size_bytes if pattern == "pipeline" else size_bytes // workers)


def _connect(ip: str, source_port: int, peer: str, port: int) -> socket.socket:
    # A fixed source port makes switches that hash connections treat every run alike.
    link = socket.socket()
    link.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    link.bind((ip, source_port))
    while link.connect_ex((peer, port)):
        time.sleep(0.05)
    return link


def _exchange(outgoing: Sequence[socket.socket], incoming: Sequence[socket.socket], size_bytes: int) -> None:
    """Send that much on each outgoing connection, and receive as much on each incoming one."""
    left = dict.fromkeys((*outgoing, *incoming), size_bytes)
    with selectors.DefaultSelector() as selector:
        for links, event in ((outgoing, selectors.EVENT_WRITE), (incoming, selectors.EVENT_READ)):
            for link in links:
                selector.register(link, event, link)
        while selector.get_map():
            for key, _ in selector.select():
                link = key.data
                if key.events == selectors.EVENT_WRITE:
                    left[link] -= link.send(_CHUNK[: left[link]])
                elif data := link.recv(min(left[link], len(_CHUNK))):
                    left[link] -= len(data)
                else:
                    raise ConnectionError("a worker left in the middle of a step")
                if not left[link]:
                    selector.unregister(link)


def main() -> None:
    options = job_parser(__doc__)
    options.add_argument("--pattern", choices=PATTERNS, default="ring")
    options.add_argument("--bytes", type=int, default=500_000, help="the size of each worker's tensor")
    options.add_argument("--compute-s", type=float, default=0.0, help="pause before each step's exchange")
    options.add_argument("--connections", type=int, default=1, help="divide each transfer over this many")
    given = options.parse_args()
    ip, workers = given.peers[given.rank], len(given.peers)

    server = socket.create_server((ip, given.port), backlog=workers * given.connections)
    begin(given)
    targets = receivers(given.pattern, given.rank, workers)
    ports = [given.port + 1, *[0] * (given.connections - 1)]
    outgoing = [_connect(ip, port, given.peers[rank], given.port) for rank in targets for port in ports]
    senders = sum(given.rank in receivers(given.pattern, rank, workers) for rank in range(workers))
    incoming = [server.accept()[0] for _ in range(senders * given.connections)]
    for link in (*outgoing, *incoming):
        link.setblocking(False)

    count, size_bytes = rounds(given.pattern, workers, given.bytes)
    emit("start")
    for _ in range(given.steps):
        time.sleep(given.compute_s)
        for _ in range(count):
            _exchange(outgoing, incoming, max(1, size_bytes // given.connections))
        emit("step")


if __name__ == "__main__":
    main()
