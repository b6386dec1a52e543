"""Flows between hosts: the unit in which traffic is measured, simulated and moved."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from netmodel.fabric.model import Fabric

Protocol = Literal["tcp", "udp"]

ROCE_PORT = 4791

UNSEEN_PORT = 0
"""The source port of a connection that is expected, and has room kept for it, but no rule."""


class FlowKey(NamedTuple):
    src: str
    dst: str
    protocol: Protocol = "tcp"

    @property
    def pair(self) -> "FlowKey":
        return self

    def __str__(self) -> str:
        return f"{self.src}>{self.dst}/{self.protocol}"


class ConnectionKey(NamedTuple):
    """One of several connections between two hosts."""

    src: str
    dst: str
    protocol: Protocol
    src_port: int
    dst_port: int

    @property
    def pair(self) -> FlowKey:
        return FlowKey(self.src, self.dst, self.protocol)

    def __str__(self) -> str:
        return f"{self.src}:{self.src_port}>{self.dst}:{self.dst_port}/{self.protocol}"


Key = FlowKey | ConnectionKey


class Sending(NamedTuple):
    """A flow's part in a job that moves in steps. A step is the job's phases, one after another, and its compute."""

    job: str
    megabits: tuple[float, ...]
    """What the flow sends in each phase, headers included."""
    compute_s: float = 0.0

    def during(self, phase: int) -> "Sending":
        return self._replace(megabits=tuple(size * (i == phase) for i, size in enumerate(self.megabits)))

    def divided(self, parts: int) -> "Sending":
        return self._replace(megabits=tuple(size / parts for size in self.megabits))


@dataclass(frozen=True)
class Flow:
    """All traffic of one protocol from one host to another or, with `ports`, one connection of it."""

    src: str
    dst: str
    mbps: float
    """What the flow wants while it sends, unless it is said to be a measurement."""
    protocol: Protocol = "tcp"
    ports: tuple[int, int] | None = None
    connections: int = 1
    roce: bool = False
    sending: Sending | None = None
    """None for a flow that sends all the time."""

    @property
    def key(self) -> Key:
        return ConnectionKey(self.src, self.dst, self.protocol, *self.ports) if self.ports else self.pair

    @property
    def pair(self) -> FlowKey:
        return FlowKey(self.src, self.dst, self.protocol)

    @property
    def elastic(self) -> bool:
        """TCP and RoCE take what is left. Other UDP sends at its own rate whatever happens."""
        return self.protocol == "tcp" or self.roce


def host_groups(keys: Iterable[FlowKey]) -> list[list[FlowKey]]:
    """The flows, grouped by the hosts that they share. With nothing else known, each group is taken for a job."""
    from networkx.utils import UnionFind  # It takes as long to import as a plan for 64 racks does to make.

    keys, joined, groups = list(keys), UnionFind(), defaultdict(list)
    for key in keys:
        joined.union(key.src, key.dst)
    for key in keys:
        groups[joined[key.src]].append(key)
    return list(groups.values())


def best_steps_s(flows: Iterable[Flow]) -> dict[str, float]:
    """Each job's step, if all its flows get what they want."""
    phases_s: dict[tuple[str, int], float] = defaultdict(float)
    steps_s = {}
    for flow in flows:
        if flow.sending:
            steps_s[flow.sending.job] = flow.sending.compute_s
            for phase, megabits in enumerate(flow.sending.megabits):
                phases_s[flow.sending.job, phase] = max(phases_s[flow.sending.job, phase], megabits / flow.mbps)
    for (job, _), phase_s in phases_s.items():
        steps_s[job] += phase_s
    return steps_s


def duties(flows: Sequence[Flow]) -> list[float]:
    """The part of the time for which each flow sends, if all get what they want."""
    steps_s = best_steps_s(flows)
    return [sum(f.sending.megabits) / f.mbps / steps_s[f.sending.job] if f.sending else 1.0 for f in flows]


def demand_matrix(fabric: Fabric, flows: Iterable[Flow]) -> np.ndarray:
    """Mean Mbit/s from switch to switch, in the order of `fabric.switches`. Traffic inside a rack is left out."""
    flows, matrix = list(flows), np.zeros((len(fabric.switches),) * 2)
    for flow, duty in zip(flows, duties(flows), strict=True):
        src, dst = (fabric.index[fabric.host[name].switch] for name in (flow.src, flow.dst))
        matrix[src, dst] += duty * flow.mbps
    np.fill_diagonal(matrix, 0)
    return matrix
