"""A job's step as the connections that carry it, for those who run it: the event simulator and the testbed."""

from collections import defaultdict
from typing import NamedTuple

from netmodel.fabric.model import Fabric, nic_host
from netmodel.jobs.announcement import Announcement
from netmodel.jobs.collectives import sends_of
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


def connections_of(fabric: Fabric, announcement: Announcement) -> StepConnections:
    """The announcement must name its hosts."""
    hosts = named_hosts(fabric, announcement)
    seating = seating_of(fabric, announcement, hosts)
    library = library_of(announcement, seating)
    nics = [nic_host(host, number) for host in hosts for number in range(seating.nics_per_host)]
    phases = defaultdict(list)
    for group in groups_of(announcement):
        connections = []
        for send in sends_of(group, library, seating):
            count = send.rank_pairs * (group.connections or announcement.connections)
            connections += [JobConnection(nics[send.src], nics[send.dst], send.megabytes / count)] * count
        rounds = 2 * (len(group.ranks) - 1) if (group.kind, library) == ("ring", "gloo") else 1
        if connections:
            phases[group.phase].append(GroupConnections(connections, rounds))
    roce = is_roce(announcement, library)
    return StepConnections(list(phases.values()), roce, announcement.compute_s, announcement.overlap_s)
