"""Random problems to train and test on."""

import numpy as np

from agents.planners.beam.wirings import Wirings, all_swaps, swapped
from netmodel.fabric.builtin import builtin
from netmodel.fabric.circuits import realise
from netmodel.fabric.model import Fabric
from netmodel.fabric.topology import Topology
from netmodel.planning.planner import Problem
from netmodel.traffic.flows import demand_matrix
from netmodel.traffic.workloads import PATTERNS, draw_demand, paper_flows, tor_mbps

JOB = frozenset({"h1", "h2", "h3", "h4"})


def draw_problem(fabric: Fabric, rng: np.random.Generator) -> Problem:
    """On `paper`, its job with UDP between any two hosts; elsewhere, any kind of demand. Circuits are random."""
    if not (fabric.name.startswith("paper") and fabric == builtin(fabric.name)):
        return shuffled(Problem(Topology.initial(fabric), draw_demand(fabric, rng.choice(list(PATTERNS)), rng)), rng)
    src, dst = rng.choice(list(fabric.host), 2, replace=False).tolist()
    flows = paper_flows(tor_mbps(fabric) / 2, (src, dst) if rng.random() < 0.9 else None, rng.uniform(0.5, 0.95))
    protected = JOB if rng.random() < 0.5 else frozenset()
    return shuffled(Problem(Topology.initial(fabric), demand_matrix(fabric, flows), flows, protected), rng)


def shuffled(problem: Problem, rng: np.random.Generator) -> Problem:
    """The same problem from random circuits that connect the fabric."""
    space = Wirings(problem)
    wiring, swaps = space.origin[None], all_swaps(len(space.origin))
    for swap in rng.choice(swaps, 2 * len(space.origin) + 8) if len(swaps) else ():
        after = swapped(wiring, swap[None])
        if space.keys_after(wiring, swap[None])[1].all() and space.whole(space.capacity(after)).all():
            wiring = after
    return rewired(problem, space, wiring[0])


def rewired(problem: Problem, space: Wirings, wiring: np.ndarray) -> Problem:
    topology = problem.topology.rewired(realise(problem.topology, space.pairs(wiring)))
    return Problem(topology, problem.demand_mbps, problem.flows, problem.protected, problem.circuit_cost)
