"""A job's step as the connections that carry it, for those who run it: the event simulator and the testbed."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from netmodel.fabric.model import Fabric, nic_host
from netmodel.jobs.announcement import Announcement
from netmodel.jobs.collectives import ring_sends, sends_of
from netmodel.jobs.job import Ring
from netmodel.jobs.layout import groups_of
from netmodel.jobs.seating import is_roce, library_of, named_hosts, seating_of


class JobConnection(NamedTuple):
    src: str
    dst: str
    megabytes: float


class GroupConnections(NamedTuple):
    connections: list[JobConnection]
    rounds: int
    """In each, a rank sends its part and waits for the others'. NCCL streams its chunks instead."""


class StepConnections(NamedTuple):
    phases: list[list[GroupConnections]]
    roce: bool
    compute_s: float
    overlap_s: float


def connections_of(fabric: Fabric, announcement: Announcement, rings: Sequence[Ring] = ()) -> StepConnections:
    """The announcement must name its hosts. A group with `rings` runs as those, any other as its library does."""
    hosts = named_hosts(fabric, announcement)
    seating = seating_of(fabric, announcement, hosts)
    library = library_of(announcement, seating)
    nics = [nic_host(host, number) for host in hosts for number in range(seating.nics_per_host)]
    rings_of = defaultdict(list)
    for ring in rings:
        rings_of[ring.group].append(ring)
    phases = defaultdict(list)
    for number, group in enumerate(groups_of(announcement)):
        parts = [ring_sends(ring.ranks, ring.share * group.megabytes, library, seating) for ring in rings_of[number]]
        each = 1 if parts else group.connections or announcement.connections
        rounds = 2 * (len(group.ranks) - 1) if (group.kind, library) == ("ring", "gloo") else 1
        for sends in parts or [sends_of(group, library, seating)]:
            connections = []
            for src, dst, rank_pairs, megabytes in sends:
                connections += [JobConnection(nics[src], nics[dst], megabytes / (rank_pairs * each))] * (
                    rank_pairs * each
                )
            if connections:
                phases[group.phase].append(GroupConnections(connections, rounds))
    roce = is_roce(announcement, library)
    return StepConnections(list(phases.values()), roce, announcement.compute_s, announcement.overlap_s)
