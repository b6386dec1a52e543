"""The flow-level simulator: the rate that each flow gets on given routes.

Fixed-rate flows send what they want, and lose their part of any overload. Elastic flows share what is left,
max-min fairly. There are no queues and no time: it is the state that TCP settles into. Where jobs move in phases,
`steps` shares what is left instead.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np

from netmodel.fabric.model import Port
from netmodel.fabric.topology import Topology
from netmodel.routing.routes import Routes, spread
from netmodel.traffic.flows import Flow, FlowKey, Key, best_steps_s, host_groups
from netmodel.traffic.steps import step_times

STARVED = 0.02
"""The part of a link that TCP still gets when fixed-rate traffic fills it."""

Resource = TypeVar("Resource", bound=Hashable)
_Ways = Sequence[Mapping[Port, float]]


@dataclass(frozen=True)
class Outcome:
    flows: tuple[Flow, ...]
    rates_mbps: Mapping[Key, float]
    """Means over time."""
    load_mbps: Mapping[Port, float]
    """What each link direction carries."""
    contended: Mapping[Port, tuple[Key, ...]]
    """Switch-to-switch links that several connections share at one time, and want more of than there is."""
    steps_s: Mapping[str, float] = field(default_factory=dict)
    """Of each job that moves in phases."""

    def paces(self, protected: frozenset[str] = frozenset()) -> dict[FlowKey, float]:
        """How near each pair of hosts comes to what it wants, 0..1. A job's flows all have the job's pace.

        Elastic flows that share hosts are taken for one job, which moves at the pace of its slowest pair. If any
        flow runs between `protected` hosts, only such flows count.
        """
        flows = [f for f in self.flows if f.src in protected and f.dst in protected] or self.flows
        best_s = best_steps_s(self.flows)
        got: dict[FlowKey, float] = defaultdict(float)
        wanted: dict[FlowKey, float] = defaultdict(float)
        for flow in (flow for flow in flows if flow.mbps > 0):
            job = flow.sending.job if flow.sending else None
            got[flow.pair] += self.rates_mbps[flow.key] if job is None else best_s[job] / self.steps_s[job]
            wanted[flow.pair] += flow.mbps if job is None else 1.0
        paces = {pair: max(got[pair] / amount, 1e-3) for pair, amount in wanted.items()}
        for pairs in host_groups(flow.pair for flow in flows if flow.elastic and not flow.sending and flow.mbps > 0):
            paces |= dict.fromkeys(pairs, min(paces[pair] for pair in pairs))
        return paces

    def speed(self, protected: frozenset[str] = frozenset()) -> float:
        """The geometric mean of the paces. For a job, it is the best step time over the predicted one."""
        logs = [math.log(pace) for pace in self.paces(protected).values()]
        return math.exp(sum(logs) / len(logs)) if logs else 1.0


def simulate(topology: Topology, routes: Routes, flows: Sequence[Flow]) -> Outcome:
    """The outcome of these flows, each with a key of its own. A split flow divides exactly by its shares."""
    return simulate_ways(topology, flows, [spread(topology, routes, flow.key) for flow in flows])


def simulate_ways(topology: Topology, flows: Sequence[Flow], ways: _Ways) -> Outcome:
    """The same, given the part of each flow that each link carries."""
    if any(flow.sending for flow in flows):
        rates, steps_s = _in_steps(topology, flows, ways)
    else:
        rates, steps_s = share(flows, ways, topology.fabric.rate_mbps), {}
    by_key = {flow.key: rate for flow, rate in zip(flows, rates, strict=True)}
    return Outcome(tuple(flows), by_key, _load(ways, rates), _contended(topology, flows, ways), steps_s)


def _load(ways: _Ways, rates_mbps: Sequence[float]) -> dict[Port, float]:
    load: dict[Port, float] = defaultdict(float)
    for way, rate in zip(ways, rates_mbps, strict=True):
        for port, part in way.items():
            load[port] += rate * part
    return dict(load)


def _in_steps(topology: Topology, flows: Sequence[Flow], ways: _Ways) -> tuple[list[float], dict[str, float]]:
    capacity = topology.fabric.rate_mbps
    rates = share(flows, [{} if flow.elastic else way for flow, way in zip(flows, ways, strict=True)], capacity)
    left = {port: max(capacity[port] - mbps, STARVED * capacity[port]) for port, mbps in _load(ways, rates).items()}
    elastic, steps_s = [i for i, flow in enumerate(flows) if flow.elastic], {}
    times_s = step_times([flows[i] for i in elastic], [ways[i] for i in elastic], left, topology.peer)
    for i, step_s in zip(elastic, times_s, strict=True):
        sending = flows[i].sending
        rates[i] = (sum(sending.megabits) if sending else 1.0) / step_s
        if sending:
            steps_s[sending.job] = step_s
    return rates, steps_s


def _contended(topology: Topology, flows: Sequence[Flow], ways: _Ways) -> dict[Port, tuple[Key, ...]]:
    """Of each job, only the phase that wants most of a link counts on it."""
    users: dict[Port, dict[tuple[str, int] | None, list[tuple[Flow, float]]]] = defaultdict(lambda: defaultdict(list))
    sharers = Counter(port for flow, way in zip(flows, ways, strict=True) for port in [*way] * min(flow.connections, 2))
    shared = {port for port, count in sharers.items() if count > 1} & topology.fabric.trunks
    for flow, way in zip(flows, ways, strict=True):
        sending = flow.sending
        for phase in [(sending.job, p) for p, size in enumerate(sending.megabits) if size] if sending else [None]:
            for port, part in way.items():
                if port in shared:
                    users[port][phase].append((flow, flow.mbps * part))
    contended = {}
    for port, phases in users.items():
        if sum(mbps for phase in phases.values() for _, mbps in phase) <= topology.fabric.rate_mbps[port]:
            continue
        ranked = sorted(phases, key=lambda phase: sum(mbps for _, mbps in phases[phase]))
        together = [
            user for phase in {phase and phase[0]: phase for phase in ranked}.values() for user in phases[phase]
        ]
        several = sum(flow.connections for flow, _ in together) > 1
        if several and sum(mbps for _, mbps in together) > 1.001 * topology.fabric.rate_mbps[port]:
            contended[port] = tuple(flow.key for flow, _ in together)
    return contended


def share(
    flows: Sequence[Flow], ways: Sequence[Mapping[Resource, float]], capacity_mbps: Mapping[Resource, float]
) -> list[float]:
    """Each flow's rate, given the part of it that crosses each resource. A flow that crosses none gets 0."""
    row: dict[Resource, int] = {}
    cells = [(row.setdefault(r, len(row)), i, part) for i, way in enumerate(ways) for r, part in way.items()]
    if not cells:
        return [0.0] * len(flows)
    rows, columns, parts = (np.array(values) for values in zip(*cells, strict=True))
    capacity = np.array([capacity_mbps[resource] for resource in row])
    return share_cells(flows, rows, columns, parts, capacity)


def share_cells(
    flows: Sequence[Flow], rows: np.ndarray, columns: np.ndarray, parts: np.ndarray, capacity: np.ndarray
) -> list[float]:
    """The same from arrays. Each cell is a resource's number, a flow's, and the part of the flow that crosses it."""

    def load(amounts: np.ndarray) -> np.ndarray:
        return np.bincount(rows, parts * amounts[columns], len(capacity))

    want = np.array([flow.mbps for flow in flows]) * (np.bincount(columns, minlength=len(flows)) > 0)
    elastic = np.array([flow.elastic for flow in flows])
    weight = np.array([flow.connections for flow in flows], dtype=float)  # Fairness is between connections.

    rates, left = np.where(elastic, 0.0, want), capacity.astype(float)
    if rates.any():
        kept = np.ones(len(flows))
        np.minimum.at(kept, columns, (capacity / np.maximum(load(rates), capacity))[rows])
        rates *= kept
        left = np.maximum(capacity - load(rates), STARVED * capacity)
    growing = elastic & (want > 0)
    while growing.any():
        pull = load(growing * weight)
        step = min((left[pull > 0] / pull[pull > 0]).min(), ((want - rates) / weight)[growing].min())
        rates[growing] += step * weight[growing]
        left -= step * pull
        growing[columns[(left <= 1e-9 * capacity)[rows]]] = False
        growing &= rates < want * (1 - 1e-9)
        moving = growing[columns]
        rows, columns, parts = rows[moving], columns[moving], parts[moving]
    return rates.tolist()
