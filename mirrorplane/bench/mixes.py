"""Seeded mixes of training jobs that fill a fabric, for training planners and comparing them.

A job's hosts are scattered at random, as a scheduler that knows nothing of the network leaves them.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from netmodel.errors import InputError, unknown
from netmodel.fabric.model import Fabric
from netmodel.fabric.topology import Topology
from netmodel.jobs.announcement import Announcement, Group, Parallelism, Pattern
from netmodel.jobs.job import AnnouncedJob, job_on
from netmodel.jobs.layout import Axis, members
from netmodel.planning.planner import Problem
from netmodel.traffic.flows import best_steps_s, demand_matrix

LAYOUTS = {
    "rings": [Parallelism(dp=dp) for dp in (8, 16, 32)],
    "pipelines": [Parallelism(dp=dp, pp=pp) for dp, pp in ((4, 2), (4, 4), (8, 2), (8, 4))],
    "experts": [Parallelism(dp=dp, ep=ep) for dp, ep in ((8, 4), (16, 4), (16, 8), (32, 4))],
}
LAYOUTS["mixed"] = [layout for layouts in LAYOUTS.values() for layout in layouts]
LAYOUTS["small"] = [Parallelism(dp=2), Parallelism(dp=4)]

_AXES: dict[Axis, Pattern] = {"ep": "all-to-all", "pp": "pipeline", "dp": "ring"}
_BUSY = 0.9  # Of the hosts, at most.


def job_mixes(fabric: Fabric, kind: str, rng: np.random.Generator) -> Iterator[list[AnnouncedJob]]:
    """For ever: the jobs that run. From one list to the next a job ends, and new ones take the hosts that are free."""
    if kind not in LAYOUTS:
        raise unknown("kind of job", kind, LAYOUTS)
    room = _BUSY * len(fabric.hosts)
    if room < (least := min(layout.ranks for layout in LAYOUTS[kind])):
        raise InputError(f"{fabric.name} has too few hosts for jobs of {least} ranks")
    running, started = list[AnnouncedJob](), 0
    while True:
        taken = {host for job in running for host in job.hosts}
        if fitting := [layout for layout in LAYOUTS[kind] if len(taken) + layout.ranks <= room]:
            layout, started = fitting[rng.integers(len(fitting))], started + 1
            hosts = rng.permutation([host for host in fabric.host if host not in taken])[: layout.ranks].tolist()
            running.append(_job(fabric, f"j{started}", layout, hosts, rng))
        else:
            yield list(running)
            running.pop(rng.integers(len(running)))


def problem_of(topology: Topology, jobs: Sequence[AnnouncedJob]) -> Problem:
    flows = tuple(flow for job in jobs for flow in job.flows(topology.fabric))
    return Problem(topology, demand_matrix(topology.fabric, flows), flows)


def _job(fabric: Fabric, name: str, layout: Parallelism, hosts: list[str], rng: np.random.Generator) -> AnnouncedJob:
    """Each phase has 1 to 4 MB, on one or two connections a pair. Compute is a sixth to a half of the best step."""
    connections, sizes = int(rng.integers(1, 3)), dict(zip(_AXES, rng.uniform(1, 4, len(_AXES)).tolist(), strict=True))
    groups = tuple(
        Group(kind=pattern, ranks=ranks, megabytes=sizes[axis], phase=axis, connections=connections)
        for axis, pattern in _AXES.items()
        for ranks in members(layout, axis)
        if len(ranks) > 1
    )
    job = job_on(fabric, Announcement(name=name, hosts=tuple(hosts), groups=groups))
    return replace(job, compute_s=float(rng.uniform(0.2, 1)) * best_steps_s(job.flows(fabric))[job.label])
