"""The exact policies, by dynamic programming over many states and destinations at once.

On a fat tree, traffic keeps to the shortest paths of the intact tree, less what has failed. Elsewhere it may
take any loop-free path. A switch with no such path to the host drops the traffic.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from agents.routers.exact.layout import Layout, States

HOP_COST = 0.1
"""What a link costs beside its utilization where paths differ in length, so that only a busy link causes a detour."""

_TIE = 1e-9
_LEAST_HEADROOM = 1e-7  # Above zero, so that traffic is still split when every path is full.


@dataclass(frozen=True)
class PolicyAnswers:
    """A policy's answers. Each array is indexed by query, switch and slot."""

    shares: np.ndarray
    """Tied ports have equal shares. A switch that drops the traffic has none."""
    costs: np.ndarray | None = None
    """The cost of the best path through each port, if the policy has one. Infinite where no path is."""


Policy = Callable[[Layout, States, np.ndarray], PolicyAnswers]
"""Answers one query for each state: the way to the host whose number stands at the same index."""


class _Graph:
    """The links that traffic for each query's host may use. Slots come first: numpy reduces that axis fastest."""

    def __init__(self, layout: Layout, states: States, hosts: np.ndarray) -> None:
        nowhere, queries = layout.switches, np.arange(len(hosts))
        tor, slot = layout.host_switch[hosts], layout.host_slot[hosts]
        ahead = np.where(layout.towards(hosts), states.far, nowhere) if layout.arity else states.far.copy()
        ahead[queries, tor] = nowhere
        ahead[queries, tor, slot] = np.where(states.live[queries, tor, slot], nowhere + 1, nowhere)
        self.host_link = slot, queries, tor
        self.load = np.ascontiguousarray(states.sent.transpose(2, 0, 1))
        self._ahead = np.ascontiguousarray((ahead + (nowhere + 2) * queries[:, None, None]).transpose(2, 0, 1))

    def settle(self, links: np.ndarray, extend: np.ufunc, merge: np.ufunc, none: float, arrived: float) -> np.ndarray:
        """Bellman-Ford: each port's value, where `extend` adds a link to a path and `merge` joins a switch's ports."""
        _, queries, switches = links.shape
        values = np.full((queries, switches + 2), none)
        values[:, -1] = arrived
        while True:
            ports = extend(links, values.take(self._ahead))
            merged = merge.reduce(ports)
            if np.array_equal(merged, values[:, :switches]):
                return ports
            values[:, :switches] = merged

    def least_sum(self, links: np.ndarray) -> np.ndarray:
        return self.settle(links, np.add, np.minimum, np.inf, 0.0)


def hop_cost(layout: Layout) -> float:
    return 0.0 if layout.arity else HOP_COST


def lcp(layout: Layout, states: States, hosts: np.ndarray) -> PolicyAnswers:
    """The path with the least sum of utilization."""
    graph = _Graph(layout, states, hosts)
    costs = graph.least_sum(graph.load + hop_cost(layout))
    return _answers(_least(costs), costs)


def minmax(layout: Layout, states: States, hosts: np.ndarray) -> PolicyAnswers:
    """The path whose busiest link is least busy.

    Ties go to the path that is best short of the host's own link, which all share, and then to the least sum.
    The sum also keeps tied switches from sending traffic to each other.
    """
    graph = _Graph(layout, states, hosts)
    trunks = graph.load.copy()
    trunks[graph.host_link] = 0
    peaks = graph.settle(trunks, np.maximum, np.minimum, np.inf, 0.0)
    sums = graph.least_sum(np.where(_least(peaks), trunks + HOP_COST, np.inf))
    return _answers(_least(sums), np.maximum(peaks, graph.load[graph.host_link][:, None]))


def wcmp(layout: Layout, states: States, hosts: np.ndarray) -> PolicyAnswers:
    """Shortest paths, each port's share being the lesser of its headroom and the next hop's summed bandwidth."""
    graph = _Graph(layout, states, hosts)
    headroom = np.maximum(1 - graph.load, _LEAST_HEADROOM) * layout.rate_mbps.T[:, None]
    if not layout.arity:
        headroom *= _least(graph.least_sum(np.ones_like(headroom)))
    return _answers(graph.settle(headroom, np.minimum, np.add, 0.0, np.inf))


def ecmp(layout: Layout, states: States, hosts: np.ndarray) -> PolicyAnswers:
    """Equal shares over the live shortest paths: the baseline, which knows every failure and no load."""
    graph = _Graph(layout, states, hosts)
    return _answers(_least(graph.least_sum(np.ones_like(graph.load))))


def _least(costs: np.ndarray) -> np.ndarray:
    return np.isfinite(costs) & (costs <= costs.min(axis=0) + _TIE)


def _answers(weights: np.ndarray, costs: np.ndarray | None = None) -> PolicyAnswers:
    totals = weights.sum(axis=0)
    shares = weights / np.where(totals > 0, totals, 1)
    return PolicyAnswers(shares.transpose(1, 2, 0), None if costs is None else costs.transpose(1, 2, 0))
