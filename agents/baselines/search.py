"""`search`: a local search that checks every swap, or on a large fabric as many as it can afford."""

from netmodel.fabric import Pair
from netmodel.planning.beam import Budget, at_random, explore
from netmodel.planning.choice import choose
from netmodel.planning.planner import Planner, Problem
from netmodel.planning.wiring import Wirings


class Search(Planner):
    def plan(self, problem: Problem) -> list[Pair]:
        space = Wirings(problem)
        if space.settled:
            return space.pairs(space.origin)
        budget = Budget(rounds=12, width=2, checks=132) if space.spare <= 8 else Budget(30, 2, 100)
        return choose(space, *explore(space, at_random(), budget), checks=12)
