"""`milp`: circuits and routing together as one mixed-integer programme, solved by HiGHS.

It maximizes the multiple of the demand that fits, which is 1 / MLU and keeps the programme linear. A second
flow, of one unit from a root to every ToR, keeps the fabric connected.
"""

import math
import time
from dataclasses import dataclass

import highspy
import numpy as np
from scipy.sparse import block_array, coo_array, csc_array

from agents.planners.beam.explore import shortlist
from agents.planners.beam.wirings import Wirings
from netmodel.errors import InputError
from netmodel.fabric.circuits import Planned, realise
from netmodel.planning.choice import choose
from netmodel.planning.mlu import flow_constraints, mlu, programme
from netmodel.planning.planner import Planner, Problem, countdown

MAX_VARIABLES = 300_000

_SOLVER_SHARE = 0.7  # Of the time. The rest is for the final check.
_VARIABLES_PER_S = 100_000  # Loading and presolving cannot be cut short, so a larger programme is not begun.


@dataclass(frozen=True)
class Solution:
    pairs: Planned
    bound: float
    """No connected wiring has a lower MLU than this."""
    proven: bool


class Milp(Planner):
    def __init__(self, limit_s: float = 30.0) -> None:
        self.limit_s = limit_s

    def plan(self, problem: Problem) -> Planned:
        # On a live network, finish before the controller's timeout.
        return solve(problem, min(self.limit_s, 1.5) if problem.flows else self.limit_s).pairs


def solve(problem: Problem, limit_s: float) -> Solution:
    """The best wiring that HiGHS finds in the time, starting from the present one."""
    time_left_s = countdown(min(limit_s, _SOLVER_SHARE * problem.time_left_s()), time.monotonic)
    space = Wirings(problem)
    if space.settled:
        return Solution(space.pairs(space.origin), mlu(problem.topology, space.demand_mbps), True)
    if _variables(space) > _VARIABLES_PER_S * problem.time_left_s():
        return Solution(space.pairs(space.origin), 0.0, False)
    pairs = np.argwhere(np.triu(space.joinable, 1))
    solver = _solver(space, pairs)
    columns = np.arange(len(pairs), dtype=np.int32)
    solver.setSolution(len(pairs), columns, space.counts(space.origin[None])[0][*pairs.T].astype(float))
    solver.setOptionValue("mip_improving_solution_save", True)
    solver.setOptionValue("time_limit", max(time_left_s(), 0.01))
    solver.run()
    found = [np.rint(saved.col_value[: len(pairs)]).astype(int) for saved in solver.getSavedMipSolutions()]
    wirings = space.stack([space.origin, *(space.of(pairs.repeat(counts, 0).tolist()) for counts in found)])
    if problem.flows or problem.circuit_cost:
        proposed = [realise(problem.topology, pairs) for pairs in shortlist(space, wirings, space.split(wirings).mlu)]
        best = choose(problem, space.circuits(space.origin), (), proposed)
    else:
        best = space.first_allowed(wirings[::-1])
    most = -solver.getInfo().mip_dual_bound
    bound = space.demand_mbps.max() / space.unit_mbps / most if 0 < most < math.inf else 0.0
    return Solution(best, bound, solver.getModelStatus() == highspy.HighsModelStatus.kOptimal)


def _variables(space: Wirings) -> int:
    """Of the traffic. Raises InputError if they are too many."""
    arcs = ((space.fixed > 0) | space.joinable) & ~np.eye(space.spare, dtype=bool)
    if (variables := int(arcs.sum() * space.demand.any(1).sum())) > MAX_VARIABLES:
        raise InputError(f"milp would need {variables:,} variables, past its limit of {MAX_VARIABLES:,}")
    return variables


def _solver(space: Wirings, pairs: np.ndarray) -> highspy.Highs:
    """Columns: the circuits of each pair, the multiple of the demand, the traffic, the connecting flow."""
    size, count = space.spare, len(pairs)
    possible = (space.fixed > 0) | space.joinable
    tails, heads = np.nonzero(possible & ~np.eye(size, dtype=bool))
    arc = np.zeros((size, size), dtype=int)
    arc[tails, heads] = np.arange(len(tails))
    twice = (np.ones(2 * count), np.tile(np.arange(count), 2))
    ways = np.concatenate([arc[*pairs.T], arc[*pairs.T[::-1]]])
    circuits = coo_array((twice[0], (ways, twice[1])), shape=(len(tails), count)).tocsr()
    ports = coo_array((twice[0], (pairs.T.ravel(), twice[1])), shape=(size, count))

    roots = np.zeros((size, size))
    members = np.flatnonzero(space.together.any(1))
    roots[space.together[members].argmax(1), members] = 1 / size
    np.fill_diagonal(roots, 0)
    (kept, arrivals, load), (reach, reached, used) = (_flow(tails, heads, d) for d in (space.demand, roots))
    matrix = block_array(
        [
            [ports, None, None, None],
            [None, coo_array(-arrivals[:, None]), kept, None],
            [-circuits * space.rate[tails, None], None, load, None],
            [None, None, None, reach],
            [-circuits, None, None, used],
        ],
        format="csc",
    )
    fixed, unbounded = space.fixed[tails, heads], np.full(len(tails), -np.inf)
    lower = np.concatenate([np.zeros(size + len(arrivals)), unbounded, reached, unbounded])
    upper = np.concatenate([space.ports, np.zeros(len(arrivals)), fixed, reached, fixed > 0])
    cost = np.zeros(matrix.shape[1])
    cost[count] = -1
    solver = programme(cost, matrix, lower, upper)
    solver.changeColsIntegrality(count, np.arange(count, dtype=np.int32), np.ones(count, dtype=np.uint8))
    return solver


def _flow(tails: np.ndarray, heads: np.ndarray, demand: np.ndarray) -> tuple[csc_array, np.ndarray, csc_array]:
    """Flow conservation (each switch's net inflow, and its required value), and the load on each arc."""
    (rows, columns, values), arrivals = flow_constraints(tails, heads, demand)
    matrix = coo_array((values, (rows, columns))).tocsr()
    return matrix[: len(arrivals)], arrivals, matrix[len(arrivals) :]
