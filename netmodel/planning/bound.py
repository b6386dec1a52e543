"""An upper bound on the MLU, for fabrics on which its linear programme takes too long.

It is the MLU of a splitting that really exists, found by flow deviation (Frank-Wolfe): a few senders at a time move a
part of their traffic to the paths that are shortest when busy links count as long.
"""

import math

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra

from netmodel.fabric.model import Fabric
from netmodel.fabric.topology import Topology
from netmodel.planning.mlu import capacity_matrix

_QUICK_VARIABLES = 10_000
_GROUPS = 4
_SHARPNESS = (4.0, 60.0)
"""How much more the busiest links count than the others, in the first pass and in the last."""
_PARTS = 0.5 ** np.arange(0, 10)


def is_quick(fabric: Fabric, demand_mbps: np.ndarray) -> bool:
    """Whether the linear programme itself takes well under a second, whatever the circuits."""
    return int(demand_mbps.any(1).sum()) * len(fabric.trunks) <= _QUICK_VARIABLES


def mlu_bound(topology: Topology, demand_mbps: np.ndarray) -> float:
    """No less than `mlu`, and infinite if some demand has no path."""
    return mlu_bound_on(capacity_matrix(topology), demand_mbps)


def mlu_bound_on(capacity_mbps: np.ndarray, demand_mbps: np.ndarray) -> float:
    capacity = csr_array(capacity_mbps)
    demand = demand_mbps * (1 - np.eye(len(demand_mbps)))
    if not len(senders := np.flatnonzero(demand.any(1))):
        return 0.0
    groups = [senders[k::_GROUPS] for k in range(min(_GROUPS, len(senders)))]
    arcs = np.zeros(demand.shape, dtype=int)
    arcs[capacity.nonzero()] = np.arange(capacity.nnz)

    def on_shortest_paths(group: np.ndarray, prices: np.ndarray) -> np.ndarray | None:
        lengths = csr_array((prices / capacity.data, capacity.indices, capacity.indptr), shape=demand.shape)
        before = dijkstra(lengths, indices=group, return_predecessors=True)[1]
        rows, here = np.nonzero(demand[group])
        mbps, load = demand[group[rows], here], np.zeros(capacity.nnz)
        if (before[rows, here] < 0).any():
            return None
        while len(rows):
            earlier = before[rows, here]
            load += np.bincount(arcs[earlier, here], mbps, capacity.nnz)
            on = earlier != group[rows]
            rows, here, mbps = rows[on], earlier[on], mbps[on]
        return load / capacity.data

    first = [on_shortest_paths(group, np.ones(capacity.nnz)) for group in groups]
    if any(used is None for used in first):
        return math.inf
    own = np.array(first)
    least = own.sum(0).max()
    for sharpness in np.geomspace(*_SHARPNESS, max(12, min(30, 10_000 // len(demand)))):
        for k, group in enumerate(groups):
            used = own.sum(0)
            scale = sharpness / used.max()
            change = on_shortest_paths(group, np.exp(scale * (used - used.max())) + 1e-9) - own[k]
            powers = scale * (used + _PARTS[:, None] * change)
            peaks = powers.max(1)
            tried = peaks + np.log(np.exp(powers - peaks[:, None]).sum(1))
            own[k] += _PARTS[tried.argmin()] * change
            least = min(least, own.sum(0).max())
    return float(least)
