"""The planners `radrl` and `drl`: the agent proposes circuits, and the search goes on from them."""

from abc import abstractmethod
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from agents.planners.beam.estimate import Splitting
from agents.planners.beam.explore import Budget, proposals, suits_beam
from agents.planners.beam.wirings import Wirings
from agents.planners.radrl.observation import observe
from agents.planners.radrl.problems import draw_problem
from netmodel.fabric.builtin import optical
from netmodel.fabric.circuits import Planned
from netmodel.planning.planner import Planner, Problem
from netmodel.planning.search import search

if TYPE_CHECKING:
    from agents.planners.radrl.network import SwapNet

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
    """On a small fabric, a beam that `rank` guides makes proposals. The search goes on from those and from its own."""

    effort = 1.0
    """It multiplies the work that the search may do."""

    @abstractmethod
    def rank(self, space: Wirings, wirings: np.ndarray, traffic: Splitting, swaps: np.ndarray) -> np.ndarray:
        """How promising each swap is on each wiring."""

    def plan(self, problem: Problem) -> Planned:
        return search(problem, proposals(problem, self.rank, budget), self.effort)


class Learned(Guided):
    def __init__(self, files: Mapping[str, Path]) -> None:
        """`files` has the weights for `paper`, for fabrics near `8` ToRs and for those from `16`."""
        self._files = files

    def warm_up(self, problem: Problem) -> None:
        if suits_beam(problem) and "nets" not in vars(self):
            self.plan(draw_problem(optical(5, 3), np.random.default_rng(0)))  # The first call of anything is slow.

    @cached_property
    def nets(self) -> "dict[str, SwapNet]":
        """Loaded when first needed, since importing torch takes longer than a plan for a large fabric."""
        import torch

        from agents.planners.radrl.network import SwapNet
        from agents.weights import load_weights, restore

        torch.set_num_threads(1)  # The matrices are so small that more threads only wait for each other.
        nets = {name: SwapNet() for name in self._files}
        for name, path in self._files.items():
            restore(nets[name], load_weights(path, "radrl", "drl")[0], path)
        return nets

    def rank(self, space: Wirings, wirings: np.ndarray, traffic: Splitting, swaps: np.ndarray) -> np.ndarray:
        name = "paper" if space.spare <= 4 and space.problem.flows else "8" if space.spare < 12 else "16"
        return self.nets[name].values(observe(space, wirings, traffic), wirings, swaps)


class RaDrl(Learned):
    def __init__(self) -> None:
        super().__init__(_shipped("radrl"))


class Drl(Learned):
    """The same agent, trained without the reversibility penalty."""

    def __init__(self) -> None:
        super().__init__(_shipped("drl"))


def from_file(path: str | Path) -> Learned:
    """A planner with weights from `train radrl`. Those of a `ranker` have no part to play, and give `radrl`."""
    from agents.weights import load_weights

    if load_weights(path, "radrl", "drl", "ranker")[1].kind == "ranker":
        return RaDrl()
    planner = Learned(dict.fromkeys(_shipped("radrl"), Path(path)))
    planner.warm_up(draw_problem(optical(5, 3), np.random.default_rng(0)))  # A bad file is refused at once.
    return planner


def _shipped(kind: str) -> dict[str, Path]:
    return {name: WEIGHTS / f"{kind}-{name}.safetensors" for name in ("paper", "8", "16")}
