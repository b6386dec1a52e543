"""`search`: the search with no learning. On a small fabric, its proposals come from a beam that checks many swaps."""

from agents.planners.beam.explore import Budget, at_random, proposals
from agents.planners.beam.wirings import Wirings
from netmodel.fabric.circuits import Planned
from netmodel.planning.planner import Planner, Problem
from netmodel.planning.search import search


class Search(Planner):
    def __init__(self, effort: float = 1.0) -> None:
        """`effort` multiplies the work that the search may do."""
        self.effort = effort

    def plan(self, problem: Problem) -> Planned:
        return search(problem, proposals(problem, at_random(), _budget), self.effort)


def _budget(space: Wirings) -> Budget:
    """Takes a few seconds at most, and under one on a live network."""
    size, live = space.spare, bool(space.problem.flows)
    if size <= 8:
        return Budget(rounds=8 if live else 16, width=2 if live else 6, checks=132)
    checks = (5000 if live else 30_000) * min(1.0, (16 / size) ** 2)
    rounds = max(2, min(2 * size, round(checks / 16)))
    return Budget(rounds, width=2, checks=max(4, round(checks / 2 / rounds)))
