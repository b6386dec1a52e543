"""`search`: local search with no learning.

On a small fabric it checks every swap, or a large random sample of them. On a large one it starts from a matching,
and tries the swaps that a rule of thumb suggests.
"""

from netmodel.fabric.model import Pair
from netmodel.planning.beam import Budget, at_random, explore, suits_beam
from netmodel.planning.choice import choose, final_checks
from netmodel.planning.planner import Planner, Problem
from netmodel.planning.sparse.descent import descend
from netmodel.planning.wirings import Wirings


class Search(Planner):
    def __init__(self, effort: float = 1.0) -> None:
        """On a large fabric, `effort` multiplies the work that it may do."""
        self.effort = effort

    def plan(self, problem: Problem) -> list[Pair]:
        if not suits_beam(problem):
            return descend(problem, effort=self.effort)
        space = Wirings(problem)
        if space.settled:
            return space.pairs(space.origin)
        return choose(space, *explore(space, at_random(), _budget(space)), final_checks(space))


def _budget(space: Wirings) -> Budget:
    """Takes a few seconds at most, and under one on a live network."""
    size, live = space.spare, bool(space.problem.flows)
    if size <= 8:
        return Budget(rounds=8 if live else 16, width=2 if live else 6, checks=132)
    checks = (5000 if live else 30_000) * min(1.0, (16 / size) ** 2)
    rounds = max(2, min(2 * size, round(checks / 16)))
    return Budget(rounds, width=2, checks=max(4, round(checks / 2 / rounds)))
