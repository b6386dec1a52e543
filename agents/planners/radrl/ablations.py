"""`radrl` with one part taken away, to show what that part adds."""

import numpy as np

from agents.planners.beam.estimate import Splitting
from agents.planners.beam.explore import at_random
from agents.planners.beam.wirings import Wirings, all_swaps, swapped
from agents.planners.radrl.planner import Guided, Learned
from netmodel.fabric.model import Pair
from netmodel.planning.planner import Planner, Problem


class RandomProposals(Guided):
    """No learning: the same search and the same number of checks, on swaps drawn at random."""

    def __init__(self) -> None:
        self._rank = at_random()

    def rank(self, space: Wirings, wirings: np.ndarray, traffic: Splitting, swaps: np.ndarray) -> np.ndarray:
        return self._rank(space, wirings, traffic, swaps)


class Unchecked(Planner):
    """No checks: the agent makes its top-ranked swap until it stops, repeats itself or tries a partition."""

    def __init__(self, agent: Learned) -> None:
        self._agent = agent
        self.failures = 0
        """How many of its plans were cut short by a swap that would have split the fabric."""

    def plan(self, problem: Problem) -> list[Pair]:
        space = Wirings(problem)
        if space.settled:
            return space.pairs(space.origin)
        wiring, swaps = space.origin[None], all_swaps(len(space.origin))
        traffic, seen = space.split(wiring), {space.keys(wiring)[0]}
        for _ in range(2 * len(space.origin)):
            keys, valid = space.keys_after(wiring, swaps)
            values = np.where(valid, self._agent.rank(space, wiring, traffic, swaps), -np.inf)[0]
            best = values.argmax()
            if values[best] <= 0 or keys[0, best] in seen:
                break
            after = swapped(wiring, swaps[[best]])
            traffic = space.split(after)
            if not np.isfinite(traffic.mlu[0]):
                self.failures += 1
                break
            wiring = after
            seen.add(keys[0, best])
        return space.pairs(wiring[0])
