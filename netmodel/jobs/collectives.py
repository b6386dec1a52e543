"""How a library turns a collective into transfers between NICs. What stays inside a server is left out.

NCCL (`graph/connect.cc`, `graph/trees.cc`) joins a group's servers in the order of their first ranks. It has a channel
for each NIC that the group has on a server, and each channel carries an equal part. gloo joins the ranks themselves,
and sends from one NIC.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise, permutations
from typing import NamedTuple

from netmodel.jobs.announcement import Group, Library


class Nic(NamedTuple):
    server: int
    rail: int
    """Its number on its server."""


class Seating(NamedTuple):
    """Where a job's ranks are. Its NICs are numbered host by host."""

    nics: tuple[Nic, ...]
    nics_per_host: int
    ranks_per_host: int
    gpus_per_host: int
    """A host's NICs are dealt out to its GPUs, of which the ranks take the first."""

    def server_of(self, rank: int) -> int:
        return self.nics[rank // self.ranks_per_host * self.nics_per_host].server

    def nics_of(self, rank: int, library: Library) -> range:
        host, gpu = divmod(rank, self.ranks_per_host)
        base = host * self.nics_per_host
        if library == "gloo":
            return range(base, base + 1)
        first = gpu * self.nics_per_host // self.gpus_per_host
        beyond = (gpu + 1) * self.nics_per_host // self.gpus_per_host
        return range(base + first, base + max(beyond, first + 1))


class Send(NamedTuple):
    src: int
    dst: int
    rank_pairs: int
    """How many pairs of ranks send from that NIC to this. Each has connections of its own."""
    megabytes: float
    """Of them all."""


class _Ranks:
    """Some ranks of one server, with the NICs that they use."""

    def __init__(self, seating: Seating, seats: Sequence[range]) -> None:
        self.count = len(seats)
        self.server = seating.nics[seats[0].start].server
        self.parts: dict[int, list[float]] = defaultdict(list)
        """For each NIC, the part of each rank's traffic that it carries."""
        for nics in seats:
            for nic in nics:
                self.parts[nic].append(1 / len(nics))
        self.on_rail = {seating.nics[nic].rail: nic for nic in self.parts}


def _seated(ranks: Sequence[int], library: Library, seating: Seating) -> tuple[list[_Ranks], dict[int, _Ranks]]:
    """Each rank alone, and those of each server together."""
    seats = [seating.nics_of(rank, library) for rank in ranks]
    by_server = defaultdict(list)
    for nics in seats:
        by_server[seating.nics[nics.start].server].append(nics)
    servers = {server: _Ranks(seating, own) for server, own in by_server.items()}
    return [_Ranks(seating, [nics]) for nics in seats], servers


def ring_sends(order: Sequence[int], megabytes: float, library: Library, seating: Seating) -> Iterator[Send]:
    """An all-reduce that is made of plain sends, each to the next rank, as a flexible job's is."""
    ranks, servers = _seated(order, library, seating)
    size = 2 * megabytes * (len(ranks) - 1) / len(ranks)
    return _point_to_point(pairwise([*ranks, ranks[0]]), size, servers if library == "nccl" else {}, seating)


def sends_of(group: Group, library: Library, seating: Seating) -> Iterator[Send]:
    ranks, servers = _seated(group.ranks, library, seating)
    nodes = list(servers.values()) if library == "nccl" else ranks
    relays = servers if library == "nccl" else {}
    size, count = group.megabytes, len(ranks)
    match group.kind:
        case "ring":  # A reduce-scatter, then an all-gather. NCCL sends to the next, and gloo to the one before.
            way = 1 if library == "nccl" else -1
            edges = [(i, (i + way) % len(nodes)) for i in range(len(nodes))]
            return _on_channels(nodes, edges, 2 * size * (count - 1) / count)
        case "tree":  # Each tree takes half of the tensor up to its root, and down again.
            upwards = list(_two_trees(len(nodes)))
            return _on_channels(nodes, upwards + [(parent, child) for child, parent in upwards], size / 2)
        case "broadcast" if library == "nccl":
            return _on_channels(nodes, pairwise(range(len(nodes))), size)
        case "broadcast":  # Those that have the tensor double in each round.
            return _on_channels(nodes, [(i - (1 << i.bit_length() - 1), i) for i in range(1, count)], size)
        case "all-to-all":
            return _point_to_point(permutations(servers.values(), 2), size / count, relays, seating)
        case "pipeline":
            return _point_to_point([*pairwise(ranks), *pairwise(reversed(ranks))], size, relays, seating)
        case "send":
            return _point_to_point(pairwise(ranks), size, relays, seating)


def _on_channels(nodes: Sequence[_Ranks], edges: Iterable[tuple[int, int]], megabytes: float) -> Iterator[Send]:
    """A channel enters and leaves each node by the same NIC."""
    channels = min(len(node.parts) for node in nodes)
    nics = [sorted(node.on_rail.items())[:channels] for node in nodes]
    for sender, receiver in edges:
        if nodes[sender].server != nodes[receiver].server:
            for (_, src), (_, dst) in zip(nics[sender], nics[receiver], strict=True):
                yield Send(src, dst, 1, megabytes / channels)


def _point_to_point(
    pairs: Iterable[tuple[_Ranks, _Ranks]], megabytes: float, relays: Mapping[int, _Ranks], seating: Seating
) -> Iterator[Send]:
    """Each sender sends each receiver that much.

    NCCL first passes it inside the server to the group's GPU on the receiver's rail, if there is one (PXN).
    """
    for senders, receivers in pairs:
        if senders.server == receivers.server:
            continue
        on_rail = relays[senders.server].on_rail if relays else {}
        for dst, received in receivers.parts.items():
            relay = on_rail.get(seating.nics[dst].rail)
            sources = senders.parts if relay is None else {relay: [1.0] * senders.count}
            for src, sent in sources.items():
                yield Send(src, dst, len(sent) * len(received), megabytes * sum(sent) * sum(received))


def _two_trees(count: int) -> Iterator[tuple[int, int]]:
    """Each node with its parent. The second tree mirrors the first or, for an odd count, is shifted by one."""
    for node in range(1, count):
        lowest_bit = node & -node
        parent = (node - lowest_bit) | 2 * lowest_bit
        if parent >= count:
            parent = node - lowest_bit
        yield node, parent
        if count % 2:
            yield (node + 1) % count, (parent + 1) % count
        else:
            yield count - 1 - node, count - 1 - parent
