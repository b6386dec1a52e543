"""The contract of a planner."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from netmodel.fabric.model import Pair
from netmodel.fabric.topology import Topology
from netmodel.traffic.flows import Flow


@dataclass(frozen=True, eq=False)
class Problem:
    topology: Topology
    demand_mbps: np.ndarray
    """From switch to switch, in the order of `fabric.switches`."""
    flows: tuple[Flow, ...] = ()
    """The flows behind the demand, where they are known, as they are on a live network."""
    protected: frozenset[str] = frozenset()
    """The hosts of a job that matters more than the other traffic."""
    circuit_cost: float = 0.0
    """The relative gain that each new circuit must bring to be worth making."""


class Planner(ABC):
    """Chooses circuits. Its answer is advice: the controller checks it, and decides whether it pays."""

    @abstractmethod
    def plan(self, problem: Problem) -> Sequence[Pair]:
        """All the circuits that the fabric should have, with a pair repeated for parallel ones."""
