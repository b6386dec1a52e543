"""The planners `radrl` and `drl`: the agent proposes swaps, and the simulator checks the top few."""

from abc import abstractmethod
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch

from agents.planners.radrl.network import SwapNet
from agents.planners.radrl.observation import observe
from agents.planners.radrl.problems import draw_problem
from agents.weights import load_weights, restore
from netmodel.fabric.builtin import optical
from netmodel.fabric.model import Pair
from netmodel.planning.beam import Budget, explore
from netmodel.planning.choice import choose, final_checks
from netmodel.planning.estimate import Splitting
from netmodel.planning.planner import Planner, Problem
from netmodel.planning.wirings import Wirings

WEIGHTS = Path(__file__).with_name("weights")


def budget(space: Wirings) -> Budget:
    """Counted in checks and not in seconds, so that the answer does not depend on the machine."""
    size = space.spare
    if size <= 10:
        return Budget(rounds=9, width=6, checks=10)
    if size <= 20:
        return Budget(rounds=44, width=6, checks=10)
    # A check costs about the cube of the size.
    return Budget(rounds=max(2, min(2 * size, round(100 * (64 / size) ** 3))), width=2, checks=8)


class Guided(Planner):
    """A beam search on a small budget, which `rank` decides how to spend."""

    @abstractmethod
    def rank(self, space: Wirings, wirings: np.ndarray, traffic: Splitting, swaps: np.ndarray) -> np.ndarray:
        """How promising each swap is on each wiring."""

    def plan(self, problem: Problem) -> list[Pair]:
        space = Wirings(problem)
        if space.settled:
            return space.pairs(space.origin)
        return choose(space, *explore(space, self.rank, budget(space)), final_checks(space))


class Learned(Guided):
    def __init__(self, files: Mapping[str, Path]) -> None:
        """`files` has the weights for `paper`, for fabrics near `8` ToRs and for those from `16`."""
        torch.set_num_threads(1)  # The matrices are so small that more threads only wait for each other.
        self._nets = {name: SwapNet() for name in files}
        for name, path in files.items():
            restore(self._nets[name], load_weights(path, "radrl", "drl")[0], path)
        self.plan(draw_problem(optical(5, 3), np.random.default_rng(0)))  # The first call of anything is slow.

    def rank(self, space: Wirings, wirings: np.ndarray, traffic: Splitting, swaps: np.ndarray) -> np.ndarray:
        name = "paper" if space.spare <= 4 and space.problem.flows else "8" if space.spare < 12 else "16"
        return self._nets[name].values(observe(space, wirings, traffic), wirings, swaps)


class RaDrl(Learned):
    def __init__(self) -> None:
        super().__init__(_shipped("radrl"))


class Drl(Learned):
    """The same agent, trained without the reversibility penalty."""

    def __init__(self) -> None:
        super().__init__(_shipped("drl"))


def from_file(path: str | Path) -> Learned:
    """A planner with weights from `mirrorplane train radrl`, for fabrics of every size."""
    return Learned(dict.fromkeys(_shipped("radrl"), Path(path)))


def _shipped(kind: str) -> dict[str, Path]:
    return {name: WEIGHTS / f"{kind}-{name}.safetensors" for name in ("paper", "8", "16")}
