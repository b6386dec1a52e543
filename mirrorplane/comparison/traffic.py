"""What a job's copies send from ToR to ToR in each phase. Amounts are the seconds that they take on one link."""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from mirrorplane.comparison.cluster import GpuCluster
from netmodel.errors import InputError
from netmodel.jobs.announcement import Announcement, Group
from netmodel.jobs.collectives import Nic, Seating, sends_of
from netmodel.jobs.job import MAX_PHASES, PAYLOAD
from netmodel.jobs.layout import groups_of
from netmodel.jobs.seating import library_of

MAX_TRANSFERS = 2**23
"""From NIC to NIC, in a job's step. An all-to-all among 8,192 GPUs has nearly as many."""


class TorPhase(NamedTuple):
    nics_s: float
    """What the busiest NIC needs."""
    fixed_s: np.ndarray
    """From each ToR to each."""
    rings_s: dict[tuple[int, ...], float]
    """For flexible rings: the ToRs that they visit, in any order, and what they send on each hop."""

    def in_order(self) -> np.ndarray:
        """All its traffic, with each ring visiting its ToRs in turn, half of it each way."""
        matrix = self.fixed_s.copy()
        for tors, seconds in self.rings_s.items():
            add_tours(matrix, [tors, tors[::-1]], seconds)
        return matrix


def add_tours(matrix: np.ndarray, tours: Sequence[Sequence[int]], seconds: float) -> None:
    for tour in tours:
        matrix[tour, np.roll(tour, -1)] += seconds / len(tours)


class _NicPhase(NamedTuple):
    src: np.ndarray
    dst: np.ndarray
    seconds: np.ndarray
    flexible: np.ndarray
    """For each transfer, whether it is a flexible ring's."""
    channels: list[tuple[np.ndarray, float]]
    """Those rings, each with one NIC on each of its servers, and what it sends on each hop."""


class JobTraffic:
    def __init__(self, job: Announcement, cluster: GpuCluster) -> None:
        nics = job.nics or cluster.nics
        if job.size > cluster.servers:
            raise InputError(f"it needs {job.size:,} servers, and the cluster has {cluster.servers:,}")
        if nics > cluster.nics:
            raise InputError(f"it uses {nics} NICs of each server, which has {cluster.nics}")
        self.job, self._cluster, self._nics = job, cluster, nics
        seats = tuple(Nic(server, rail) for server in range(job.size) for rail in range(nics))
        self._seating = Seating(seats, nics, job.local_ranks, job.local_ranks)
        self._library = library_of(job, self._seating)
        by_phase = defaultdict(list)
        for group in self._between_servers(groups_of(job)):
            by_phase[group.phase].append(group)
        if len(by_phase) > MAX_PHASES:
            raise InputError(f"the job has {len(by_phase)} phases, and the limit is {MAX_PHASES}")
        self.phases = tuple(by_phase)
        self._phases = [self._nic_phase(groups) for groups in by_phase.values()]
        self.nics_s = [max(np.bincount(end, phase.seconds).max() for end in phase[:2]).item() for phase in self._phases]
        """Of each phase, on a perfect network."""

    @property
    def flexible(self) -> bool:
        return any(phase.channels for phase in self._phases)

    def step_s(self, phases_s: Iterable[float]) -> float:
        return self.job.compute_s + max(self.job.overlap_s, sum(phases_s))

    def _between_servers(self, groups: Iterable[Group]) -> Iterator[Group]:
        transfers = 0
        for group in groups:
            servers = len({self._seating.server_of(rank) for rank in group.ranks})
            partners = servers - 1 if group.kind == "all-to-all" else 2
            transfers += partners * min(len(group.ranks), servers * self._nics) * (servers > 1)
            if transfers > MAX_TRANSFERS + 2**20:
                raise InputError(f"the job is too large: its groups make more than {MAX_TRANSFERS:,} transfers")
            if servers > 1:
                yield group

    def _nic_phase(self, groups: Iterable[Group]) -> _NicPhase:
        s_per_megabyte = 8 / PAYLOAD / (1000 * self._cluster.gbps)
        src, dst, megabytes, flexible, channels = array("i"), array("i"), array("d"), array("b"), []
        for group in groups:
            first = len(src)
            for send in sends_of(group, self._library, self._seating):
                src.append(send.src)
                dst.append(send.dst)
                megabytes.append(send.megabytes)
            flexible.frombytes(bytes([bool(group.flexible)]) * (len(src) - first))
            if group.flexible:
                senders = np.unique(src[first:])
                servers = len(np.unique(senders // self._nics))
                channels += [(nics, s_per_megabyte * megabytes[first]) for nics in senders.reshape(servers, -1).T]
        seconds = s_per_megabyte * np.asarray(megabytes)
        return _NicPhase(np.asarray(src), np.asarray(dst), seconds, np.asarray(flexible, bool), channels)

    def between_tors(self, tor_of: np.ndarray, tors: int, whole_racks: bool, flexible: bool) -> list[TorPhase]:
        """`tor_of` is by server and NIC. The copies keep time with each other, which is the worst case."""
        servers = self._cluster.placement(self.job.size, whole_racks)
        copies = tor_of[servers, : self._nics].reshape(len(servers), -1).astype(np.int32)
        found = []
        for phase, nics_s in zip(self._phases, self.nics_s, strict=True):
            fixed_s, rings_s = np.zeros(tors**2), defaultdict[tuple[int, ...], float](float)
            seconds = phase.seconds * ~phase.flexible if flexible and phase.channels else phase.seconds
            for at in copies:
                np.add.at(fixed_s, at[phase.src] * tors + at[phase.dst], seconds)
                for nics, hop_s in phase.channels if flexible else ():
                    rings_s[tuple(sorted(set(at[nics].tolist())))] += hop_s
            fixed_s[:: tors + 1] = 0
            rings = {visited: hop_s for visited, hop_s in rings_s.items() if len(visited) > 1}
            found.append(TorPhase(nics_s, fixed_s.reshape(tors, tors), rings))
        return found
