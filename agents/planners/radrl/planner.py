"""The planners `radrl` and `drl`: the agent proposes swaps, and the simulator checks the top few."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from agents.planners.radrl.observation import observe
from agents.planners.radrl.problems import draw_problem
from agents.planners.radrl.ranker import KIND, LearnedRanker
from netmodel.fabric.builtin import optical
from netmodel.fabric.model import Pair
from netmodel.planning.beam import Budget, explore, suits_beam
from netmodel.planning.choice import choose, final_checks
from netmodel.planning.estimate import Splitting
from netmodel.planning.planner import Planner, Problem
from netmodel.planning.sparse.descent import Descent, Swap, descend
from netmodel.planning.wirings import Wirings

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
    """A search on a small budget, which `rank` decides how to spend or, on a large fabric, `rank_locally`."""

    effort = 1.0
    """On a large fabric, it multiplies the work that the search may do."""

    @abstractmethod
    def rank_locally(self, search: Descent, swaps: Sequence[Swap]) -> Sequence[float]:
        """How promising each of a few swaps is."""

    @abstractmethod
    def rank(self, space: Wirings, wirings: np.ndarray, traffic: Splitting, swaps: np.ndarray) -> np.ndarray:
        """How promising each swap is on each wiring."""

    def plan(self, problem: Problem) -> list[Pair]:
        if not suits_beam(problem):
            return descend(problem, self.rank_locally, self.effort)
        space = Wirings(problem)
        if space.settled:
            return space.pairs(space.origin)
        return choose(space, *explore(space, self.rank, budget(space)), final_checks(space))


class Learned(Guided):
    def __init__(self, files: Mapping[str, Path], ranker: Path = WEIGHTS / f"{KIND}-64.safetensors") -> None:
        """`files` has the weights for `paper`, for fabrics near `8` ToRs and for those from `16`."""
        self._files, self._ranker = files, LearnedRanker.load(ranker)

    def rank_locally(self, search: Descent, swaps: Sequence[Swap]) -> Sequence[float]:
        return self._ranker(search, swaps)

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
    """A planner with weights from `train radrl`, for small fabrics, or from `train ranker`, for large ones."""
    from agents.planners.radrl.ranker_training import ranker_net
    from agents.weights import load_weights, restore

    tensors, record = load_weights(path, "radrl", "drl", KIND)
    if record.kind == KIND:
        restore(ranker_net(), tensors, path)
        return Learned(_shipped("radrl"), Path(path))
    planner = Learned(dict.fromkeys(_shipped("radrl"), Path(path)))
    planner.warm_up(draw_problem(optical(5, 3), np.random.default_rng(0)))  # A bad file is refused at once.
    return planner


def _shipped(kind: str) -> dict[str, Path]:
    return {name: WEIGHTS / f"{kind}-{name}.safetensors" for name in ("paper", "8", "16")}
