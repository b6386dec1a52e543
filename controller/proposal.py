"""A change of circuits that has passed the controller's check, with what it is predicted to bring."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from controller.agent.advisor import Advisor
from controller.optics import named
from controller.patching import ends
from controller.steering import Course, steer
from netmodel.errors import InputError, unknown
from netmodel.fabric.model import Circuit, Pair, Port
from netmodel.fabric.topology import Topology
from netmodel.planning.policy import cost_s
from netmodel.planning.proposal import prepare
from netmodel.planning.staging import Staging
from netmodel.routing.routes import Routes


@dataclass(frozen=True)
class Proposal:
    start: Topology
    staging: Staging
    course: Course
    """The circuits, and the routes that would really be installed on them."""
    speed_before: float
    """How near the traffic comes to what it wants, 0..1, in the simulator."""
    speed_after: float

    @property
    def circuits(self) -> frozenset[Circuit]:
        return self.course.topology.circuits

    @property
    def cost_s(self) -> float:
        return cost_s(self.start, self.staging)

    def details(self) -> dict[str, Any]:
        return {
            "removed": named(self.start.circuits - self.circuits),
            "added": named(self.circuits - self.start.circuits),
            "stages": len(self.staging.stages),
            "hitless": self.staging.hitless,
            "speed_before": round(self.speed_before, 3),
            "speed_after": round(self.speed_after, 3),
        }

    def __str__(self) -> str:
        old, new = self.start.circuits - self.circuits, self.circuits - self.start.circuits
        removed, added = (" ".join("-".join(c.pair) for c in sorted(part)) or "nothing" for part in (old, new))
        how = f"hitless in {len(self.staging.stages)} stage(s)" if self.staging.hitless else "no hitless way exists"
        return f"{removed} to {added} ({how}); predicted speed {self.speed_before:.0%} to {self.speed_after:.0%}"


def plannable(topology: Topology, suspect: frozenset[Port]) -> Topology:
    """The topology as a planner should see it: a suspect uplink that carries nothing is out of use."""
    return topology.without(suspect - ends(topology.circuits))


def weigh(
    advisor: Advisor, now: Course, pairs: Iterable[Pair], suspect: frozenset[Port], protected: frozenset[str]
) -> Proposal:
    """Check circuits, whoever proposed them, and predict their effect. Unsafe ones raise InputError."""
    pairs, fabric = list(pairs), now.topology.fabric
    for name in {name for pair in pairs for name in pair} - fabric.index.keys():
        raise unknown("switch", name, fabric.index)
    circuits, staging = prepare(plannable(now.topology, suspect), pairs)
    if touched := suspect & ends(circuits ^ now.topology.circuits):
        raise InputError(f"it moves {', '.join(map(str, sorted(touched)))}, which failed a short while ago")
    after = now
    if staging.stages:
        after = steer(advisor, now.topology.rewired(circuits), now.traffic, None, Routes(), now.placed)
    return Proposal(now.topology, staging, after, now.outcome.speed(protected), after.outcome.speed(protected))
