"""An announced job on a fabric: what each of its hosts sends to each other in a step."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from netmodel.errors import InputError, unknown
from netmodel.fabric.model import Fabric
from netmodel.jobs.announcement import Announcement, Group
from netmodel.jobs.layout import layout_groups
from netmodel.traffic.demand import estimate_demand
from netmodel.traffic.flows import Flow, FlowKey, Ports, Sending
from netmodel.traffic.heavy import FEW_CONNECTIONS

MAX_PAIRS = 4096
"""Of hosts that send to each other, in one job. Each may need a rule on every switch of its path."""

MAX_PHASES = 64

LABEL = "job "

PAYLOAD = 1448 / 1514
"""The part of a full frame that is the job's own data."""


class Transfer(NamedTuple):
    src: int
    dst: int
    """Positions in the job's list of hosts."""
    connections: tuple[int, ...]
    megabits: tuple[float, ...]
    """Both are by phase, and headers are included."""


@dataclass(frozen=True)
class AnnouncedJob:
    name: str
    size: int
    hosts: tuple[str, ...]
    """By rank. Empty until they are chosen."""
    reorder: bool
    compute_s: float
    transfers: tuple[Transfer, ...]
    roce: bool = False

    @property
    def label(self) -> str:
        """Its name among the simulator's jobs, which include those that are only watched."""
        return LABEL + self.name

    def megabits(self) -> dict[FlowKey, float]:
        """What each pair sends in a step."""
        return {self._key(transfer): sum(transfer.megabits) for transfer in self.transfers}

    def flows(self, fabric: Fabric, multipath: bool = True, seen: Mapping[FlowKey, Sequence[Flow]] = {}) -> list[Flow]:
        """With their demand. Where a pair's connections have been `seen`, they share what was announced for it."""
        flows, few = [], max(1, min(FEW_CONNECTIONS, MAX_PAIRS // max(len(self.transfers), 1)))
        for transfer in self.transfers:
            key, sending = self._key(transfer), Sending(self.label, transfer.megabits, self.compute_s)
            whole = Flow(key.src, key.dst, 0.0, key.protocol, roce=self.roce, sending=sending)
            flows.append(
                _in_lanes(whole, sending, transfer.connections, seen.get(key, ()), few) if multipath else whole
            )
        return estimate_demand(fabric, flows)

    def _key(self, transfer: Transfer) -> FlowKey:
        return FlowKey(self.hosts[transfer.src], self.hosts[transfer.dst], "udp" if self.roce else "tcp")


def _in_lanes(whole: Flow, sending: Sending, announced: tuple[int, ...], seen: Sequence[Flow], few: int) -> Flow:
    """A pair's traffic with its connections. They are taken to appear in the order of their phases."""
    ports = [flow.ports for flow in seen if flow.ports]
    shown = max([len(ports) * (len(ports) > sum(announced)), *(flow.connections for flow in seen)])
    counts = tuple(count and max(count, shown) for count in announced)
    flow = replace(whole, connections=max(counts), sending=sending._replace(connections=counts))
    if max(counts) > few and flow.protocol == "tcp":
        return flow
    lanes: list[tuple[Ports, ...]] = [()] * min(max(counts), few)
    for place, own in zip((place for count in counts for place in range(count)), ports, strict=False):
        lanes[place % len(lanes)] += (own,)
    return replace(flow, lanes=tuple(lanes))


def job_on(fabric: Fabric, announcement: Announcement) -> AnnouncedJob:
    """Raises InputError if the fabric cannot hold the job."""
    if announcement.size > len(fabric.hosts):
        raise InputError(
            f"the job is too large: it needs {announcement.size} hosts, and {fabric.name} has {len(fabric.hosts)}"
        )
    hosts = () if isinstance(announcement.hosts, int) else _named(fabric, announcement.hosts)
    parts = announcement.reorder, announcement.compute_s, transfers_of(announcement), announcement.transport == "roce"
    return AnnouncedJob(announcement.name, announcement.size, hosts, *parts)


def groups_of(announcement: Announcement) -> Sequence[Group]:
    if announcement.parallel and announcement.model:
        return layout_groups(announcement.parallel, announcement.model, announcement.connections)
    return announcement.groups


def transfers_of(announcement: Announcement) -> tuple[Transfer, ...]:
    megabits: dict[tuple[int, int], dict[str, float]] = defaultdict(lambda: defaultdict(float))
    connections: dict[tuple[int, int], Counter[str]] = defaultdict(Counter)
    for group in groups_of(announcement):
        for src, dst, links, megabytes in sends_of(group, announcement.local_ranks):
            megabits[src, dst][group.phase] += 8 * links * max(megabytes, 1e-9) / PAYLOAD
            connections[src, dst][group.phase] += links * group.connections
            if len(megabits) > MAX_PAIRS:
                raise InputError(f"the job is too large: more than {MAX_PAIRS:,} pairs of hosts send to each other")
    phases = list(dict.fromkeys(phase for sizes in megabits.values() for phase in sizes))
    if len(phases) > MAX_PHASES:
        raise InputError(f"the job has {len(phases)} phases, and the limit is {MAX_PHASES}")
    return tuple(
        Transfer(*pair, tuple(connections[pair][p] for p in phases), tuple(sizes.get(p, 0.0) for p in phases))
        for pair, sizes in sorted(megabits.items())
    )


def sends_of(group: Group, local_ranks: int) -> Iterator[tuple[int, int, int, float]]:
    """From one host to another: how many pairs of ranks send, and the megabytes of each."""
    hosts, count = [rank // local_ranks for rank in group.ranks], len(group.ranks)
    if group.kind == "all-to-all":
        for (src, senders), (dst, receivers) in itertools.permutations(Counter(hosts).items(), 2):
            yield src, dst, senders * receivers, group.megabytes / count
        return
    if group.kind == "ring":  # A reduce-scatter, then an all-gather.
        pairs, size = [(host, hosts[i - 1]) for i, host in enumerate(hosts)], 2 * group.megabytes * (count - 1) / count
    else:
        pairs, size = [*itertools.pairwise(hosts), *itertools.pairwise(reversed(hosts))], group.megabytes
    yield from ((src, dst, 1, size) for src, dst in pairs if src != dst)


def _named(fabric: Fabric, given: Sequence[str]) -> tuple[str, ...]:
    """A host may be given by its address, or by its name in any letter case."""
    known = {name.lower(): name for name in fabric.host} | {host.ip: host.name for host in fabric.hosts}
    for name in given:
        if name.lower() not in known:
            raise unknown("host", name, fabric.host)
    hosts = tuple(name if name in fabric.host else known[name.lower()] for name in given)
    for name, count in Counter(hosts).items():
        if count > 1:
            raise InputError(f"host {name} is repeated; for several ranks on a host, set ranks_per_host")
    return hosts
