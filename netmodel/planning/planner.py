"""The contract of a planner."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from netmodel.errors import InputError
from netmodel.fabric.circuits import Planned
from netmodel.fabric.model import Fabric
from netmodel.fabric.topology import Topology
from netmodel.routing.router import Router
from netmodel.routing.shortest import Ksp
from netmodel.traffic.flows import Flow

MAX_RACKS, MAX_UPLINKS = 1024, 8192
"""Of a fabric that our planners take. A rack here is a switch with uplinks."""


def unlimited() -> float:
    return math.inf


def countdown(seconds: float | None, clock: Callable[[], float]) -> Callable[[], float]:
    """A `time_left_s` for a problem, which starts to run now. None is no limit."""
    if seconds is None:
        return unlimited
    end_s = clock() + seconds
    return lambda: end_s - clock()


def check_size(fabric: Fabric) -> None:
    racks, uplinks = len({port.node for port in fabric.uplink}), len(fabric.uplinks)
    if racks > MAX_RACKS or uplinks > MAX_UPLINKS:
        raise InputError(
            f"{fabric.name} has {racks:,} racks with {uplinks:,} uplinks, "
            f"and planners take at most {MAX_RACKS:,} with {MAX_UPLINKS:,}"
        )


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
    time_left_s: Callable[[], float] = field(default=unlimited, repr=False)
    """The seconds until the answer is due. A planner that runs out of them returns its best plan so far."""
    router: Router = field(default_factory=Ksp, repr=False)
    """The one that will route the flows."""

    def time_up(self, share: float = 1.0) -> Callable[[], bool]:
        """Tells when that share of the time that is now left has passed."""
        left_s = self.time_left_s()
        reserve_s = (1 - share) * max(left_s, 0.0) if left_s < math.inf else 0.0
        return lambda: self.time_left_s() <= reserve_s


class Planner(ABC):
    """Chooses circuits. Its answer is advice: the controller checks it, and decides whether it pays."""

    @abstractmethod
    def plan(self, problem: Problem) -> Planned:
        """All the circuits that the fabric should have, with a pair repeated for parallel ones."""

    def warm_up(self, problem: Problem) -> None:  # noqa: B027
        """Load whatever such a problem needs, so that `plan` does not spend its time on that."""
