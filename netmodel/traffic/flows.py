"""Flows between hosts: the unit in which traffic is measured, simulated and moved."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from netmodel.fabric.model import Fabric

Protocol = Literal["tcp", "udp"]

Ports = tuple[int, int]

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
    connections: tuple[int, ...] = ()
    """In each phase. Empty if the flow's own number holds in all."""
    overlap_s: float = 0.0
    """Computing that goes on during the phases. The step waits for whichever ends later."""

    def step_s(self, phases_s: float) -> float:
        return self.compute_s + max(self.overlap_s, phases_s)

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
    ports: Ports | None = None
    connections: int = 1
    roce: bool = False
    sending: Sending | None = None
    """None for a flow that sends all the time."""
    lanes: tuple[tuple[Ports, ...], ...] = ()
    """For each connection that gets a path of its own, the ports that have been seen in its place.

    A phase's connections take the lanes in order. With none, switches hash the flow's connections.
    """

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

    @property
    def hashed(self) -> bool:
        """Whether switches can hash the flow over several paths. Not all of them hash UDP's ports."""
        return self.connections > 1 and self.protocol == "tcp" and not self.lanes

    @property
    def lane_keys(self) -> list[tuple[Key, ...]]:
        """What each lane is pinned by. A connection that has not been seen yet takes the first one's path."""
        own = [self.key, *(ConnectionKey(*self.pair, UNSEEN_PORT, number) for number in range(1, len(self.lanes)))]
        seen = ([ConnectionKey(*self.pair, *ports) for ports in lane] for lane in self.lanes or [()])
        return [(key, *keys) for key, keys in zip(own, seen, strict=True)]

    @property
    def connections_by_phase(self) -> tuple[int, ...]:
        assert self.sending
        return self.sending.connections or (self.connections,) * len(self.sending.megabits)


def route_keys(flows: Iterable[Flow]) -> set[Key]:
    """All that these flows can have a pin for."""
    return {key for flow in flows for keys in flow.lane_keys for key in keys}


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
    own: dict[str, list[tuple[Sending, float]]] = defaultdict(list)
    for flow in flows:
        if flow.sending:
            own[flow.sending.job].append((flow.sending, flow.mbps))
    steps_s = {}
    for job, parts in own.items():
        sendings, mbps = zip(*parts, strict=True)
        phases_s = (np.array([sending.megabits for sending in sendings]).T / mbps).max(1)
        steps_s[job] = sendings[0].step_s(float(phases_s.sum()))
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
