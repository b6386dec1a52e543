"""An announced job on a fabric: what each of its NICs sends to each other in a step."""

import contextlib
import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby, pairwise
from typing import NamedTuple

from netmodel.errors import InputError
from netmodel.fabric.model import Fabric, nic_host
from netmodel.jobs.announcement import Announcement, Group, Library
from netmodel.jobs.collectives import Seating, Send, ring_sends, sends_of
from netmodel.jobs.layout import groups_of
from netmodel.jobs.seating import is_roce, library_of, named_hosts, seating_of
from netmodel.traffic.demand import estimate_demand
from netmodel.traffic.flows import Flow, FlowKey, Ports, Sending, best_steps_s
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
    ports: tuple[Ports, ...] = ()
    """Of its connections, where the job has said which they will be."""


class Ring(NamedTuple):
    group: int
    """Its place among the job's groups."""
    ranks: tuple[int, ...]
    """Each sends to the next."""
    share: float


class FlexibleGroup(NamedTuple):
    ranks: tuple[int, ...]
    megabytes: float
    phase: str
    ports: tuple[tuple[tuple[int, int, int, int], ...], ...]


class Flexibility(NamedTuple):
    """What a job's transfers are made from anew, for each choice of rings."""

    groups: dict[int, FlexibleGroup]
    seating: Seating
    other_transfers: tuple[Transfer, ...]
    most_rings: int
    follows: bool
    """Whether it takes new rings while it runs."""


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
    flexible: Flexibility | None = None
    rings: tuple[Ring, ...] = ()

    @property
    def label(self) -> str:
        """Its name among the simulator's jobs, which include those that are only watched."""
        return LABEL + self.name

    @property
    def silent_step_s(self) -> float:
        """Its step if sending takes no time."""
        return self.compute_s + self.overlap_s

    @property
    def follows_fabric(self) -> bool:
        return self.flexible is not None and self.flexible.follows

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
            known = [replace(whole, ports=ports) for ports in transfer.ports] or seen.get(key, ())
            flows.append(_in_lanes(whole, sending, transfer.connections, known, few) if multipath else whole)
        return estimate_demand(fabric, flows)

    def best_step_s(self, fabric: Fabric, multipath: bool) -> float:
        """The shortest that its hosts and racks allow."""
        return best_steps_s(self.flows(fabric, multipath)).get(self.label, self.silent_step_s)

    def on_rings(self, rings: Iterable[Ring]) -> "AnnouncedJob":
        assert self.flexible
        rings, transfers = tuple(rings), _Transfers(self.phases, self.flexible.other_transfers)
        seating, places = self.flexible.seating, Counter[int]()
        for ring in rings:
            group = self.flexible.groups[ring.group]
            for send in ring_sends(ring.ranks, ring.share * group.megabytes, self.library, seating):
                transfers.add(send, group.phase, connections=1)
            hops = set(pairwise([*ring.ranks, ring.ranks[0]]))
            for sender, receiver, *ports in group.ports[places[ring.group]] if group.ports else ():
                if (sender, receiver) in hops:
                    src, dst = (seating.nics_of(rank, self.library).start for rank in (sender, receiver))
                    transfers.ports[src, dst].append((ports[0], ports[1]))
            places[ring.group] += 1
        return replace(self, rings=rings, transfers=tuple(transfers))

    def replaces(self, flows: Iterable[Flow]) -> set[FlowKey]:
        """The measured pairs that its rings take the place of. Until it has them, it sends on its library's own."""
        if not self.flexible:
            return set()
        nics = set(self.nics)
        return {flow.pair for flow in flows if flow.elastic and flow.src in nics and flow.dst in nics}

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


def job_on(fabric: Fabric, announcement: Announcement, owner: str = "", most_pairs: int = MAX_PAIRS) -> AnnouncedJob:
    """Raises InputError if the fabric cannot hold the job."""
    hosts = named_hosts(fabric, announcement)
    seating = seating_of(fabric, announcement, hosts)
    library = library_of(announcement, seating)
    groups = groups_of(announcement)
    phases = _phases(groups, seating)
    transfers = _transfers(groups, phases, announcement.connections, library, seating, most_pairs)
    flexible, otherwise = _flexibility(announcement, groups, seating, transfers), transfers
    with contextlib.suppress(InputError):
        if not flexible:
            otherwise = _transfers(groups, phases, announcement.connections, _OTHER[library], seating, most_pairs)
    hosts_per_server = _hosts_per_server(seating)
    job = AnnouncedJob(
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
        flexible=flexible,
    )
    return (
        job.on_rings(Ring(number, group.ranks, 1.0) for number, group in flexible.groups.items()) if flexible else job
    )


def _flexibility(
    announcement: Announcement, groups: Sequence[Group], seating: Seating, others: tuple[Transfer, ...]
) -> Flexibility | None:
    flexible = {
        number: FlexibleGroup(group.ranks, group.megabytes, group.phase, group.ports)
        for number, group in enumerate(groups)
        if group.flexible
    }
    most_rings = min([announcement.max_rings, *(len(group.ports) for group in flexible.values() if group.ports)])
    return Flexibility(flexible, seating, others, most_rings, not announcement.keeps_rings) if flexible else None


def _phases(groups: Sequence[Group], seating: Seating) -> tuple[str, ...]:
    """Those in which anything leaves a server."""
    phases: dict[str, None] = {}
    for group in groups:
        servers = {seating.server_of(rank) for rank in group.ranks}
        if len(servers) > 1:
            phases[group.phase] = None
    if len(phases) > MAX_PHASES:
        raise InputError(f"the job has {len(phases)} phases, and the limit is {MAX_PHASES}")
    return tuple(phases)


def _transfers(
    groups: Sequence[Group],
    phases: Sequence[str],
    usual_connections: int,
    library: Library,
    seating: Seating,
    most_pairs: int,
) -> tuple[Transfer, ...]:
    """Of the groups that are not flexible."""
    transfers = _Transfers(phases, most_pairs=most_pairs)
    for group in (group for group in groups if not group.flexible):
        for send in sends_of(group, library, seating):
            transfers.add(send, group.phase, group.connections or usual_connections)
    return tuple(transfers)


class _Transfers:
    """Adds up a job's sends, pair by pair."""

    def __init__(self, phases: Sequence[str], start: Iterable[Transfer] = (), most_pairs: int = MAX_PAIRS) -> None:
        self.ports: dict[tuple[int, int], list[Ports]] = defaultdict(list)
        self._place = {phase: place for place, phase in enumerate(phases)}
        self._sums = {transfer[:2]: (list(transfer.connections), list(transfer.megabits)) for transfer in start}
        self._sends, self._most_pairs = 0, most_pairs

    def add(self, send: Send, phase: str, connections: int) -> None:
        if send[:2] not in self._sums:
            self._sums[send[:2]] = [0] * len(self._place), [0.0] * len(self._place)
        counts, megabits = self._sums[send[:2]]
        counts[self._place[phase]] += send.rank_pairs * connections
        megabits[self._place[phase]] += 8 * max(send.megabytes, 1e-9) / PAYLOAD
        self._sends += 1
        if len(self._sums) > self._most_pairs:
            raise InputError(f"the job is too large: more than {self._most_pairs:,} pairs of NICs send to each other")
        if self._sends > MAX_SENDS:
            raise InputError(f"the job is too large: its groups make more than {MAX_SENDS:,} transfers")

    def __iter__(self) -> Iterator[Transfer]:
        for pair, (counts, megabits) in sorted(self._sums.items()):
            # If only some of a pair's ports are known, all have to be seen.
            ports = self.ports[pair] if len(self.ports.get(pair, ())) == sum(counts) else ()
            yield Transfer(*pair, tuple(counts), tuple(megabits), tuple(ports))


def _hosts_per_server(seating: Seating) -> int:
    """0 unless each server's hosts come together and on the same rails, so that servers can change places."""
    firsts = seating.nics[:: seating.nics_per_host]
    runs = [tuple(nic.rail for nic in run) for _, run in groupby(firsts, key=lambda nic: nic.server)]
    alike = len(set(runs)) == 1 and len(runs) == len({nic.server for nic in firsts})
    return len(runs[0]) if alike else 0
