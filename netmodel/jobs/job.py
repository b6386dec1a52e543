"""An announced job on a fabric: what each of its NICs sends to each other in a step."""

import contextlib
import hashlib
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

from netmodel.errors import InputError
from netmodel.fabric.model import Fabric, nic_host
from netmodel.jobs.announcement import Announcement, Group, Library
from netmodel.jobs.collectives import Seating, sends_of
from netmodel.jobs.layout import groups_of
from netmodel.jobs.seating import is_roce, library_of, named_hosts, seating_of
from netmodel.traffic.demand import estimate_demand
from netmodel.traffic.flows import Flow, FlowKey, Ports, Sending
from netmodel.traffic.heavy import FEW_CONNECTIONS

MAX_PAIRS = 65_536
"""Of NICs that send to each other, in one job. Each may need a rule on every switch of its path."""

MAX_SENDS = 4 * MAX_PAIRS
"""Those pairs, counted once for each group."""

MAX_PHASES = 64

LABEL = "job "

PAYLOAD = 1448 / 1514
"""The part of a full frame that is the job's own data."""

_LANES = 4096  # Connections with paths of their own, in one job.
_OTHER: dict[Library, Library] = {"gloo": "nccl", "nccl": "gloo"}


class Transfer(NamedTuple):
    src: int
    dst: int
    """Positions among the job's NICs."""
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
    overlap_s: float = 0.0
    phases: tuple[str, ...] = ()
    nics_per_host: int = 1
    hosts_per_server: int = 1
    """More than 1 where the hosts are NICs. Those of one server stay together when ranks are reordered."""
    library: Library = "gloo"
    otherwise: tuple[Transfer, ...] = ()
    """The transfers of the other library, if they differ."""
    lease_s: float | None = None
    owner: str = ""
    """The name in the node token that announced it."""
    digest: str = ""
    """Of the announcement, by which a renewal is told from a replacement."""

    @property
    def label(self) -> str:
        """Its name among the simulator's jobs, which include those that are only watched."""
        return LABEL + self.name

    @property
    def silent_step_s(self) -> float:
        """Its step if sending takes no time."""
        return self.compute_s + self.overlap_s

    @cached_property
    def nics(self) -> tuple[str, ...]:
        return tuple(nic_host(host, number) for host in self.hosts for number in range(self.nics_per_host))

    @cached_property
    def megabits(self) -> dict[FlowKey, float]:
        """What each pair sends in a step."""
        return {self.key(transfer): sum(transfer.megabits) for transfer in self.transfers}

    @cached_property
    def variants(self) -> list["AnnouncedJob"]:
        """The same job with the other transport, the other library, or both."""
        jobs = [self]
        if self.otherwise:
            jobs.append(replace(self, library=_OTHER[self.library], transfers=self.otherwise, otherwise=self.transfers))
        return jobs[1:] + [replace(job, roce=not job.roce) for job in jobs]

    def flows(self, fabric: Fabric, multipath: bool = True, seen: Mapping[FlowKey, Sequence[Flow]] = {}) -> list[Flow]:
        """With their demand. Where a pair's connections have been `seen`, they share what was announced for it."""
        flows, few = [], max(1, min(FEW_CONNECTIONS, _LANES // max(len(self.transfers), 1)))
        for transfer in self.transfers:
            key = self.key(transfer)
            sending = Sending(self.label, transfer.megabits, self.compute_s, overlap_s=self.overlap_s)
            whole = Flow(key.src, key.dst, 0.0, key.protocol, roce=self.roce, sending=sending)
            flows.append(
                _in_lanes(whole, sending, transfer.connections, seen.get(key, ()), few) if multipath else whole
            )
        return estimate_demand(fabric, flows)

    def key(self, transfer: Transfer) -> FlowKey:
        return FlowKey(self.nics[transfer.src], self.nics[transfer.dst], "udp" if self.roce else "tcp")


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


def job_on(fabric: Fabric, announcement: Announcement, owner: str = "") -> AnnouncedJob:
    """Raises InputError if the fabric cannot hold the job."""
    hosts = named_hosts(fabric, announcement)
    seating = seating_of(fabric, announcement, hosts)
    library = library_of(announcement, seating)
    groups = groups_of(announcement)
    phases = _phases(groups, seating)
    transfers = _transfers(groups, phases, announcement.connections, library, seating)
    otherwise = transfers
    with contextlib.suppress(InputError):
        otherwise = _transfers(groups, phases, announcement.connections, _OTHER[library], seating)
    hosts_per_server = _hosts_per_server(seating)
    return AnnouncedJob(
        name=announcement.name,
        size=announcement.size,
        hosts=hosts,
        reorder=announcement.reorder and hosts_per_server > 0,
        compute_s=announcement.compute_s,
        transfers=transfers,
        roce=is_roce(announcement, library),
        overlap_s=announcement.overlap_s,
        phases=phases,
        nics_per_host=seating.nics_per_host,
        hosts_per_server=hosts_per_server or 1,
        library=library,
        otherwise=() if otherwise == transfers else otherwise,
        lease_s=announcement.lease_s,
        owner=owner,
        digest=hashlib.sha256(announcement.model_dump_json().encode()).hexdigest()[:16],
    )


def _phases(groups: Sequence[Group], seating: Seating) -> tuple[str, ...]:
    """Those in which anything leaves a server."""
    phases: dict[str, None] = {}
    for group in groups:
        servers = {seating.nics[seating.nics_of(rank, "gloo").start].server for rank in group.ranks}
        if len(servers) > 1:
            phases[group.phase] = None
    if len(phases) > MAX_PHASES:
        raise InputError(f"the job has {len(phases)} phases, and the limit is {MAX_PHASES}")
    return tuple(phases)


def _transfers(
    groups: Sequence[Group], phases: Sequence[str], usual_connections: int, library: Library, seating: Seating
) -> tuple[Transfer, ...]:
    megabits: dict[tuple[int, int], dict[str, float]] = defaultdict(lambda: defaultdict(float))
    connections: dict[tuple[int, int], Counter[str]] = defaultdict(Counter)
    sends = ((group, send) for group in groups for send in sends_of(group, library, seating))
    for count, (group, send) in enumerate(sends, 1):
        pair = send.src, send.dst
        megabits[pair][group.phase] += 8 * max(send.megabytes, 1e-9) / PAYLOAD
        connections[pair][group.phase] += send.rank_pairs * (group.connections or usual_connections)
        if len(megabits) > MAX_PAIRS:
            raise InputError(f"the job is too large: more than {MAX_PAIRS:,} pairs of NICs send to each other")
        if count > MAX_SENDS:
            raise InputError(f"the job is too large: its groups make more than {MAX_SENDS:,} transfers")
    return tuple(
        Transfer(*pair, tuple(connections[pair][p] for p in phases), tuple(sizes.get(p, 0.0) for p in phases))
        for pair, sizes in sorted(megabits.items())
    )


def _hosts_per_server(seating: Seating) -> int:
    """0 unless each server's hosts come together and on the same rails, so that servers can change places."""
    firsts = seating.nics[:: seating.nics_per_host]
    runs = [tuple(nic.rail for nic in run) for _, run in groupby(firsts, key=lambda nic: nic.server)]
    alike = len(set(runs)) == 1 and len(runs) == len({nic.server for nic in firsts})
    return len(runs[0]) if alike else 0
