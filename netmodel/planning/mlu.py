"""The maximum link utilization (MLU) when traffic is split optimally: a linear programme, solved by HiGHS."""

import math

import highspy
import numpy as np
from scipy.sparse import coo_array, csc_array

from netmodel.errors import InputError
from netmodel.fabric.topology import Topology

MAX_VARIABLES = 150_000
"""Sending switches times link directions. Past this, one programme takes many minutes."""

_SIMPLEX_VARIABLES = 2000


def capacity_matrix(topology: Topology) -> np.ndarray:
    """Mbit/s from each switch to each neighbour, parallel links together."""
    index = topology.fabric.index
    capacity = np.zeros((len(index),) * 2)
    for here, ports in topology.neighbours.items():
        for port, there in ports:
            capacity[index[here], index[there]] += topology.fabric.rate_mbps[port]
    return capacity


def reachable(capacity: np.ndarray) -> np.ndarray:
    """Which switch can reach which, for one capacity matrix or a stack of them."""
    size = capacity.shape[-1]
    reach = ((capacity > 0) | np.eye(size, dtype=bool)).astype(np.float32)
    for _ in range(max(size - 2, 0).bit_length()):
        reach = np.minimum(reach @ reach, 1)
    return reach > 0


def mlu(topology: Topology, demand_mbps: np.ndarray) -> float:
    """The least utilization of the busiest switch-to-switch link. Infinite if some demand has no path."""
    return mlu_on(capacity_matrix(topology), demand_mbps)


def mlu_on(capacity: np.ndarray, demand_mbps: np.ndarray) -> float:
    demand = np.where(np.eye(len(capacity), dtype=bool), 0.0, demand_mbps)
    if not demand.any():
        return 0.0
    if demand[~reachable(capacity)].any():
        return math.inf
    tails, heads = np.nonzero(capacity)
    sources, arcs = np.count_nonzero(demand.any(1)), len(tails)
    if sources * arcs > MAX_VARIABLES:
        raise InputError(
            f"optimal splitting for {sources} sending switches over {arcs} links is past the limit of "
            f"{MAX_VARIABLES:,} for their product"
        )
    # Both are scaled to about 1, where the solver's tolerances are meant to work.
    (rows, columns, values), arrivals = flow_constraints(tails, heads, demand / demand.max())
    rows = np.append(rows, len(arrivals) + np.arange(arcs))
    columns = np.append(columns, np.full(arcs, sources * arcs))
    values = np.append(values, -capacity[tails, heads] / capacity.max())
    cost = np.append(np.zeros(sources * arcs), 1.0)
    lower, upper = np.append(arrivals, np.full(arcs, -np.inf)), np.append(arrivals, np.zeros(arcs))
    matrix = coo_array((values, (rows, columns)), shape=(len(lower), len(cost))).tocsc()
    solver = programme(cost, matrix, lower, upper)
    solver.setOptionValue("presolve", "off")
    solver.setOptionValue("solver", "simplex" if len(cost) <= _SIMPLEX_VARIABLES else "ipm")
    solver.run()
    if solver.getModelStatus() != highspy.HighsModelStatus.kOptimal:
        raise ArithmeticError(f"HiGHS found no optimal splitting: {solver.getModelStatus().name}")
    return float(solver.getObjectiveValue() * demand.max() / capacity.max())


def flow_constraints(
    tails: np.ndarray, heads: np.ndarray, demand: np.ndarray
) -> tuple[tuple[np.ndarray, np.ndarray, np.ndarray], np.ndarray]:
    """The cells (row, column, value) of a multi-commodity flow, and what its first rows must equal.

    There is a column for each sending switch and arc. The first rows give what each switch keeps of each
    sender's traffic; after them, a row for each arc sums its load.
    """
    size, arcs = len(demand), len(tails)
    sources = np.flatnonzero(demand.any(1))
    columns = np.arange(len(sources) * arcs)
    commodity, arc = np.divmod(columns, arcs)
    rows = np.concatenate([commodity * size + heads[arc], commodity * size + tails[arc], len(sources) * size + arc])
    arrivals = (demand - np.diag(demand.sum(1)))[sources].ravel()
    return (rows, np.tile(columns, 3), np.repeat([1.0, -1.0, 1.0], len(columns))), arrivals


def programme(cost: np.ndarray, matrix: csc_array, lower: np.ndarray, upper: np.ndarray) -> highspy.Highs:
    """A silent solver, loaded with: minimize cost.x, where lower <= matrix.x <= upper and x >= 0."""
    solver = highspy.Highs()
    solver.setOptionValue("output_flag", False)
    no_indices = np.zeros(0, np.int32)
    solver.addRows(len(lower), lower, upper, 0, no_indices, no_indices, np.zeros(0))
    cells = matrix.nnz, matrix.indptr.astype(np.int32), matrix.indices.astype(np.int32), matrix.data
    solver.addCols(len(cost), cost, np.zeros(len(cost)), np.full(len(cost), np.inf), *cells)
    return solver
