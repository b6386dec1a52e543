"""The flow-level simulator: the rate that each flow gets on given routes.

Fixed-rate flows send what they want, and lose their part of any overload. Elastic flows share what is left,
max-min fairly. There are no queues and no time: it is the state that TCP settles into.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

import networkx as nx
import numpy as np
from scipy.sparse import csr_array

from netmodel.fabric.model import Port
from netmodel.fabric.topology import Topology
from netmodel.routing.routes import Routes, spread
from netmodel.traffic.flows import Flow, FlowKey

STARVED = 0.02
"""The part of a link that TCP still gets when fixed-rate traffic fills it."""

Resource = TypeVar("Resource", bound=Hashable)


@dataclass(frozen=True)
class Outcome:
    flows: tuple[Flow, ...]
    rates_mbps: Mapping[FlowKey, float]
    load_mbps: Mapping[Port, float]
    """What each link direction carries."""
    contended: Mapping[Port, tuple[FlowKey, ...]]
    """Switch-to-switch links that several flows share and together want more of than there is."""

    def speed(self, protected: frozenset[str] = frozenset()) -> float:
        """How near the traffic comes to what it wants, 0..1, as a geometric mean over flows.

        Elastic flows that share hosts are taken for one job, and a job moves at the pace of its slowest
        flow. If any flow runs between `protected` hosts, only such flows count.
        """
        flows = [f for f in self.flows if f.src in protected and f.dst in protected] or self.flows
        met = {f: max(self.rates_mbps[f.key] / f.mbps, 1e-3) for f in flows if f.mbps > 0}
        jobs = nx.utils.UnionFind()
        for flow in met:
            if flow.elastic:
                jobs.union(flow.src, flow.dst)
        pace: dict[str, float] = defaultdict(lambda: 1.0)
        for flow in met:
            if flow.elastic:
                pace[jobs[flow.src]] = min(pace[jobs[flow.src]], met[flow])
        logs = [math.log(pace[jobs[flow.src]] if flow.elastic else met[flow]) for flow in met]
        return math.exp(sum(logs) / len(logs)) if logs else 1.0


def simulate(topology: Topology, routes: Routes, flows: Sequence[Flow]) -> Outcome:
    """The outcome of these flows, each with a key of its own. A split flow divides exactly by its shares."""
    capacity = topology.fabric.rate_mbps
    ways = [spread(topology, routes, flow.key) for flow in flows]
    rates = share(flows, ways, capacity)
    load: dict[Port, float] = defaultdict(float)
    wanted: dict[Port, float] = defaultdict(float)
    users: dict[Port, list[FlowKey]] = defaultdict(list)
    for flow, way, rate in zip(flows, ways, rates, strict=True):
        for port, part in way.items():
            load[port] += rate * part
            wanted[port] += flow.mbps * part
            users[port].append(flow.key)
    contended = {
        port: tuple(keys)
        for port, keys in users.items()
        if len(keys) > 1 and wanted[port] > 1.001 * capacity[port] and port in topology.fabric.trunks
    }
    by_key = {flow.key: rate for flow, rate in zip(flows, rates, strict=True)}
    return Outcome(tuple(flows), by_key, dict(load), contended)


def share(
    flows: Sequence[Flow], ways: Sequence[Mapping[Resource, float]], capacity_mbps: Mapping[Resource, float]
) -> list[float]:
    """Each flow's rate, given the part of it that crosses each resource. A flow that crosses none gets 0."""
    row: dict[Resource, int] = {}
    cells = [(row.setdefault(r, len(row)), i, part) for i, way in enumerate(ways) for r, part in way.items()]
    if not cells:
        return [0.0] * len(flows)
    rows, columns, parts = (np.array(values) for values in zip(*cells, strict=True))
    use = csr_array((parts, (rows, columns)), shape=(len(row), len(flows)))
    capacity = np.array([capacity_mbps[resource] for resource in row])
    want = np.array([flow.mbps if way else 0.0 for flow, way in zip(flows, ways, strict=True)])
    elastic = np.array([flow.elastic for flow in flows])

    offered = np.where(elastic, 0.0, want)
    kept = np.ones(len(flows))
    np.minimum.at(kept, columns, (capacity / np.maximum(use @ offered, capacity))[rows])
    rates = offered * kept

    left = np.maximum(capacity - use @ rates, STARVED * capacity)
    growing = elastic & (want > 0)
    while growing.any():
        pull = use @ growing.astype(float)
        step = min((left[pull > 0] / pull[pull > 0]).min(), (want - rates)[growing].min())
        rates[growing] += step
        left -= step * pull
        growing[columns[left[rows] <= 1e-9 * capacity[rows]]] = False
        growing &= rates < want * (1 - 1e-9)
    return rates.tolist()
