"""What each rank says about itself, and the announcement that all their reports add up to."""

import contextlib
import fcntl
import itertools
import os
import socket
import struct
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

_SIOCGIFADDR = 0x8915


class RankTraffic(NamedTuple):
    """As a group of an announcement. Without a phase, one is inferred."""

    kind: str
    ranks: Sequence[int]
    megabytes: float
    phase: str | None = None


class RankReport(NamedTuple):
    host: str
    compute_s: float
    transfers: list[RankTraffic]


def own_address() -> str:
    """That of the interface that gloo was told to use, or else the one that leads to rank 0, or else our name."""
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        with contextlib.suppress(KeyError, OSError):
            interface = os.environ["GLOO_SOCKET_IFNAME"].partition(",")[0]
            return socket.inet_ntoa(fcntl.ioctl(probe, _SIOCGIFADDR, struct.pack("256s", interface.encode()))[20:24])
        with contextlib.suppress(KeyError, OSError):
            probe.connect((os.environ["MASTER_ADDR"], 9))  # It only chooses a route, and sends nothing.
            return probe.getsockname()[0]
    return socket.gethostname()


def joined(reports: Sequence[RankReport]) -> dict[str, Any]:
    """The body of `POST /api/jobs` but for its name, from the reports by rank."""
    # An announcement has equally many consecutive ranks on each host. Others are renumbered to fit, with gaps.
    counts = Counter(report.host for report in reports)
    per_host = max(counts.values())
    free = {host: iter(range(i * per_host, (i + 1) * per_host)) for i, host in enumerate(counts)}
    renumbered = {rank: next(free[report.host]) for rank, report in enumerate(reports)}

    # The members of a group each report it. If they differ, the largest sets the pace.
    largest = defaultdict[tuple[str, tuple[int, ...], str | None], float](float)
    for report in reports:
        for kind, ranks, megabytes, phase in report.transfers:
            if strangers := [rank for rank in ranks if rank not in renumbered]:
                raise ValueError(f"there is no rank {strangers[0]} in a job of {len(reports)}")
            if len(ranks) > 1 and megabytes > 0:
                largest[kind, tuple(ranks), phase] = max(largest[kind, tuple(ranks), phase], megabytes)
    if not largest:
        raise ValueError("its ranks send each other nothing")
    transfers = _phased(RankTraffic(kind, ranks, size, phase) for (kind, ranks, phase), size in largest.items())
    return {
        "hosts": list(counts),
        "ranks_per_host": per_host,
        "compute_s": max(report.compute_s for report in reports),
        "groups": [each._replace(ranks=[renumbered[rank] for rank in each.ranks])._asdict() for each in transfers],
    }


def _phased(transfers: Iterable[RankTraffic]) -> list[RankTraffic]:
    """All sends share a phase, as in a full pipeline. Collectives of one kind share one if no rank is in two."""
    busy = defaultdict[str, set[int]](set)
    phased = []
    # Groups along one axis of a layout have one size and stride, so this order keeps them together.
    for each in sorted(transfers, key=lambda each: (len(each.ranks), each.ranks[1] - each.ranks[0])):
        phase = "pipeline" if each.phase is None and each.kind == "pipeline" else each.phase
        if phase is None:
            names = (f"{each.kind} {number}" for number in itertools.count(1))
            phase = next(name for name in names if busy[name].isdisjoint(each.ranks))
            busy[phase].update(each.ranks)
        phased.append(each._replace(phase=phase))
    return phased
