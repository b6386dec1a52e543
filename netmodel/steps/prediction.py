"""What demand gets on given routes: each job's step, and each flow's rate.

A phase lasts as long as its busiest link needs. Jobs do not keep time with each other, so a phase meets the others'
mean: on each link it gets its fair part against the connections that are there on average, or all that their mean
load leaves if that is more. Times and means depend on each other, and are iterated until they agree. Where no job has
phases, the rates are those of `share`.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import geometric_mean

import numpy as np
from scipy.sparse import csr_array

from netmodel.fabric.model import Port
from netmodel.fabric.topology import Topology
from netmodel.routing.routes import Routes, spread
from netmodel.steps.demand import Demand, counted_flows
from netmodel.traffic.flows import Flow, FlowKey, Key
from netmodel.traffic.sharing import STARVED, share_cells

ACKS = 66 / (2 * 1514)
"""What flows back for each byte of TCP, with every second segment acknowledged."""

_ROUNDS = 16
_LOST = 1e3  # The slowdown of traffic that has no route.

LinkShares = Mapping[Key, Mapping[Port, float]]
"""For each lane, the part of it that each link carries."""


@dataclass(frozen=True)
class Outcome:
    flows: tuple[Flow, ...]
    rates_mbps: Mapping[Key, float]
    """Means over time."""
    load_mbps: Mapping[Port, float]
    """What each link direction carries."""
    contended: Mapping[Port, Mapping[FlowKey, float]]
    """Switch-to-switch links of which more is wanted at one time than there is, with the part of each pair there."""
    steps_s: Mapping[str, float] = field(default_factory=dict)
    """Of each job that moves in phases."""
    best_steps_s: Mapping[str, float] = field(default_factory=dict)

    def slowdowns(self, protected: frozenset[str] = frozenset()) -> dict[str, float]:
        """Each job's step over its best. One that sends all the time moves at the pace of its slowest pair.

        If any flow runs between `protected` hosts, only such flows count.
        """
        found: dict[str, float] = {}
        wanted_mbps: dict[tuple[str, FlowKey], float] = defaultdict(float)
        got_mbps = wanted_mbps.copy()
        for job, flow in counted_flows((flow for flow in self.flows if flow.mbps > 0), protected):
            if flow.sending:
                found[job] = self.steps_s[job] / self.best_steps_s[job]
            else:
                wanted_mbps[job, flow.pair] += flow.mbps
                got_mbps[job, flow.pair] += self.rates_mbps[flow.key]
        for (job, pair), mbps in wanted_mbps.items():
            found[job] = max(found.get(job, 0.0), mbps / max(got_mbps[job, pair], mbps / _LOST))
        return found

    def speed(self, protected: frozenset[str] = frozenset()) -> float:
        """How near the jobs come to their best, 0..1: the inverse of the geometric mean of their slowdowns."""
        return speed_of(self.slowdowns(protected))


def speed_of(slowdowns: Mapping[str, float]) -> float:
    return 1 / geometric_mean(slowdowns.values() or [1.0])


def simulate(topology: Topology, routes: Routes, flows: Sequence[Flow]) -> Outcome:
    """The outcome of these flows. A split flow divides exactly by its shares."""
    demand = Demand(topology.fabric, flows)
    return predict(topology, demand, {key: spread(topology, routes, key) for key in demand.lanes})


def predict(topology: Topology, demand: Demand, link_shares: LinkShares) -> Outcome:
    rates_mbps = dict.fromkeys((flow.key for flow in demand.flows), 0.0)
    if not demand.lanes:
        return Outcome(demand.flows, rates_mbps, {}, {})
    network = _Network(topology, demand, link_shares)
    best_s = {job.name: job.best_step_s for job in demand.jobs if job.kind == "phased"}
    lane_mbps, steps_s = network.steady_mbps(elastic=not best_s), {}
    if best_s:
        slowdowns = network.slowdowns(lane_mbps)
        lane_mbps = np.where(network.elastic, network.mean_mbps(slowdowns), lane_mbps)
        steps_s = {j.name: j.best_step_s * s for j, s in zip(demand.jobs, slowdowns.tolist(), strict=False)}
    for lane, mbps in zip(network.lanes, lane_mbps.tolist(), strict=True):
        rates_mbps[lane.flow.key] += mbps
    load_mbps = dict(zip(network.ports, (lane_mbps @ network.parts).tolist(), strict=True))
    steps_s = {name: steps_s[name] for name in best_s}
    return Outcome(demand.flows, rates_mbps, load_mbps, network.contended(), steps_s, best_s)


class _Network:
    """Demand on its links, as arrays. A row is a phase, or a lane that sends all the time and so keeps its own pace."""

    def __init__(self, topology: Topology, demand: Demand, link_shares: LinkShares) -> None:
        self.topology, self.lanes = topology, list(demand.lanes.values())
        column: dict[Port, int] = {}
        crossed = [
            (i, column.setdefault(p, len(column)), x)
            for i, k in enumerate(demand.lanes)
            for p, x in link_shares[k].items()
        ]
        self.parts, self.ports, self._column = _sparse(crossed, len(self.lanes), len(column)), list(column), column
        self.capacity = np.array([topology.fabric.rate_mbps[port] for port in column])
        self.elastic = np.array([lane.flow.elastic for lane in self.lanes])
        phases, count = len(demand.phases), len(self.lanes)
        self.job = np.array(
            [*(phase.job for phase in demand.phases), *range(len(demand.jobs), len(demand.jobs) + count)]
        )
        self.share = np.array([*(phase.share for phase in demand.phases), *[1.0] * count])
        self.slack = np.array([*(job.slack for job in demand.jobs), *[0.0] * count])
        self.steady = np.arange(phases + count) >= phases
        cells = [
            (phase if lane.flow.sending else phases + i, i, mbps, connections)
            for i, lane in enumerate(self.lanes)
            for (phase, mbps), connections in zip(lane.mbps, lane.connections, strict=True)
        ]
        rows, lanes, mbps, connections = zip(*cells, strict=True)
        self.mbps = csr_array((mbps, (rows, lanes)), shape=(phases + count, count))
        self.connections = csr_array((connections, (rows, lanes)), shape=self.mbps.shape)

    def steady_mbps(self, elastic: bool) -> np.ndarray:
        """The rate of each fixed-rate lane and, if asked for, of the others."""
        cells = self.parts.tocoo()
        kept = elastic | ~self.elastic[cells.row]
        flows = [lane.flow for lane in self.lanes]
        return np.array(share_cells(flows, cells.col[kept], cells.row[kept], cells.data[kept], self.capacity))

    def slowdowns(self, fixed_mbps: np.ndarray) -> np.ndarray:
        """Of each job, and then of each lane that keeps its own pace."""
        room = np.maximum(self.capacity - fixed_mbps @ self.parts, STARVED * self.capacity)
        parts = self.parts * self.elastic[:, None]
        tcp = np.array([lane.flow.protocol == "tcp" for lane in self.lanes])
        back = [
            (i, self._column[far], ACKS)
            for i, p in enumerate(self.ports)
            if (far := self.topology.peer[p]) in self._column
        ]
        acks = (parts * tcp[:, None]) @ _sparse(back, len(room), len(room))
        cells = (self.mbps @ (parts + acks) + 1j * (self.connections @ parts)).tocoo()
        row, link, mbps, connections = cells.row, cells.col, cells.data.real, cells.data.imag
        lost = self.mbps @ (self.parts.sum(1) == 0) > 0
        least = np.where(lost, _LOST, self.steady)
        own = np.unique(self.job[row].astype(np.int64) * len(room) + link, return_inverse=True)[1]

        def of_others(values: np.ndarray) -> np.ndarray:
            return np.bincount(link, values)[link] - np.bincount(own, values)[own]

        def stretches(got_mbps: np.ndarray) -> np.ndarray:
            found = least.copy()
            np.maximum.at(found, row, mbps / got_mbps)
            return found

        stretch = stretches(room[link])
        for _ in range(_ROUNDS if len(np.unique(self.job[row])) > 1 else 0):
            part = (self.share / self._steps(stretch)[self.job])[row]
            rivals = of_others(connections * part * stretch[row])
            fair = np.where(connections > 0, connections / np.maximum(connections + rivals, 1e-9), 1.0)
            stretch = np.sqrt(stretch * stretches(np.maximum(fair * room[link], room[link] - of_others(mbps * part))))
        return self._steps(stretch)

    def mean_mbps(self, slowdowns: np.ndarray) -> np.ndarray:
        return (self.share / slowdowns[self.job]) @ self.mbps * (self.parts.sum(1) > 0)

    def _steps(self, stretch: np.ndarray) -> np.ndarray:
        delays = np.bincount(self.job, self.share * (stretch - 1))
        return np.where(self.slack > 0, 1 + np.maximum(delays - self.slack, 0), np.maximum(1 + delays, 1e-9))

    def contended(self) -> dict[Port, dict[FlowKey, float]]:
        """Of each job, only the phase that wants most of a link counts on it. A lone fixed-rate flow has no rival."""
        cells, size = (self.mbps @ self.parts).tocoo(), len(self.ports)
        places, own = np.unique(self.job[cells.row].astype(np.int64) * size + cells.col, return_inverse=True)
        peaks = np.zeros(len(places))
        np.maximum.at(peaks, own, cells.data)
        full = np.bincount(places % max(size, 1), peaks, size) > 1.001 * self.capacity
        full &= (1 + self.elastic) @ (self.parts > 0) > 1
        full &= np.array([port in self.topology.fabric.trunks for port in self.ports], bool)
        pairs = [lane.flow.pair for lane in self.lanes]
        lanes_of, crossed = Counter(pairs), self.parts.tocoo()
        found: dict[Port, dict[FlowKey, float]] = defaultdict(dict)
        for lane, link, part in zip(
            *(a[full[crossed.col]].tolist() for a in (*crossed.coords, crossed.data)), strict=True
        ):
            parts, pair = found[self.ports[link]], pairs[lane]
            parts[pair] = parts.get(pair, 0.0) + part / lanes_of[pair]
        return dict(found)


def _sparse(cells: Sequence[tuple[int, int, float]], *shape: int) -> csr_array:
    rows, columns, values = np.array(cells).reshape(-1, 3).T
    return csr_array((values, (rows.astype(int), columns.astype(int))), shape=shape)
