"""`static`: the circuits stay as they are."""

from netmodel.fabric.model import Pair
from netmodel.planning.planner import Planner, Problem


class Static(Planner):
    def plan(self, problem: Problem) -> list[Pair]:
        topology = problem.topology
        return [circuit.pair for circuit in sorted(topology.circuits) if circuit.a in topology.peer]
