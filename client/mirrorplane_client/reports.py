"""What each rank says about itself, and the announcement that all their reports add up to."""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from mirrorplane_client.listener import FLEXIBLE
from mirrorplane_client.node import Node, TcpEnds


class RankTraffic(NamedTuple):
    """As a group of an announcement. Without a phase, one is inferred."""

    kind: str
    ranks: Sequence[int]
    megabytes: float
    phase: str | None = None
    connections: Sequence[Sequence[TcpEnds]] = ()
    """Of a flexible group: this rank's for each of its rings, as far as they are known."""


class RankReport(NamedTuple):
    node: Node
    library: str
    gpus: int
    compute_s: float
    overlap_s: float
    transfers: list[RankTraffic]

    @classmethod
    def from_json(cls, parts: list[Any]) -> RankReport:
        report = cls(*parts)
        return report._replace(node=Node(*parts[0]), transfers=[RankTraffic(*each) for each in parts[-1]])


def joined(reports: Sequence[RankReport]) -> tuple[dict[str, Any], list[int]]:
    """The keys of an announcement, from the reports by rank, and each rank's number in it."""
    first = reports[0]
    by_nic = all(report.node.host in report.node.roce_addresses for report in reports)
    hosts = _nics(reports) if by_nic else [report.node.host for report in reports]
    # An announcement has equally many consecutive ranks on each host. Others are renumbered to fit, with gaps.
    counts = Counter(hosts)
    per_host = max(counts.values())
    free = {host: iter(range(i * per_host, (i + 1) * per_host)) for i, host in enumerate(counts)}
    renumbered = [next(free[host]) for host in hosts]
    groups = []
    for kind, ranks, megabytes, phase, _ in _phased(_largest(reports)):
        group = {"kind": kind, "ranks": [renumbered[rank] for rank in ranks], "megabytes": megabytes, "phase": phase}
        if kind == FLEXIBLE:
            group.update(kind="ring", flexible=True, ports=_ports(reports, ranks, renumbered))
        groups.append(group)
    keys = {
        "hosts": list(counts),
        "ranks_per_host": per_host,
        "library": first.library,
        "transport": "roce" if first.node.roce_addresses else "tcp",
        "connections": first.node.connections,
        "compute_s": max(report.compute_s for report in reports),
        "overlap_s": max(report.overlap_s for report in reports),
        "groups": groups,
    }
    if by_nic:
        return {**keys, "nics": 1}, renumbered
    aliases = {report.node.host: report.node.aliases for report in reports if report.node.aliases}
    return {**keys, "aliases": aliases}, renumbered


def _ports(reports: Sequence[RankReport], ranks: Sequence[int], renumbered: Sequence[int]) -> list[list[list[int]]]:
    """For each ring, the connections that two of the group's ranks both report. They get routes before they send."""
    rank_at: dict[int, dict[TcpEnds, int]] = defaultdict(dict)
    for rank in ranks:
        for each in reports[rank].transfers:
            if each.kind == FLEXIBLE and list(each.ranks) == list(ranks):
                for ring, connections in enumerate(each.connections):
                    for near, a, far, b in connections:
                        rank_at[ring][near, a, far, b] = renumbered[rank]
    ports = [
        [[rank, own[far, b, near, a], a, b] for (near, a, far, b), rank in own.items() if (far, b, near, a) in own]
        for own in rank_at.values()
    ]
    return ports if any(ports) else []


def _nics(reports: Sequence[RankReport]) -> list[str]:
    """Each rank's own. A node's GPUs and NICs are taken to be in the same order on the bus."""
    ranks_on = Counter(report.node.host for report in reports)
    placed: Counter[str] = Counter()
    nics = []
    for node, _, gpus, *_ in reports:
        gpus = max(gpus, ranks_on[node.host])
        nics.append(node.roce_addresses[placed[node.host] * len(node.roce_addresses) // gpus])
        placed[node.host] += 1
    return nics


def _largest(reports: Sequence[RankReport]) -> list[RankTraffic]:
    """The members of a group each report it. If they differ, the largest sets the pace."""
    largest: dict[tuple[str, tuple[int, ...], str | None], float] = defaultdict(float)
    for kind, ranks, megabytes, phase, _ in (each for report in reports for each in report.transfers):
        if len(ranks) > 1 and megabytes > 0:
            key = kind, tuple(ranks), phase
            largest[key] = max(largest[key], megabytes)
    if not largest:
        raise ValueError("its ranks send each other nothing")
    for rank in (rank for _, ranks, _ in largest for rank in ranks):
        if not 0 <= rank < len(reports):
            raise ValueError(f"there is no rank {rank} in a job of {len(reports)}")
    return [RankTraffic(kind, ranks, size, phase) for (kind, ranks, phase), size in largest.items()]


def _phased(transfers: Iterable[RankTraffic]) -> list[RankTraffic]:
    """All sends share a phase, as in a full pipeline. Collectives of one kind share one if no rank is in two."""
    busy: dict[str, set[int]] = defaultdict(set)
    phased = []
    # Groups along one axis of a layout have one size and stride, so this order keeps them together.
    for each in sorted(transfers, key=lambda each: (len(each.ranks), each.ranks[1] - each.ranks[0])):
        phase = "pipeline" if each.phase is None and each.kind == "send" else each.phase
        if phase is None:
            names = (f"{each.kind} {number}" for number in itertools.count(1))
            phase = next(name for name in names if busy[name].isdisjoint(each.ranks))
            busy[phase].update(each.ranks)
        phased.append(each._replace(phase=phase))
    return phased
