"""A change of circuits that has passed the controller's check, with what it is predicted to bring.

`make_proposal` may take long or wait for the agent, so the core only asks for it, and a driver calls it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from netmodel.control.automation.advisor import Advisor, NotNow
from netmodel.control.automation.routing import MANY_FLOWS, RoutesQuestion, RoutingState, update_routes
from netmodel.errors import InputError, unknown
from netmodel.fabric.circuits import Planned, counted, ends, frozen, named
from netmodel.fabric.model import Circuit, Pair, Port
from netmodel.fabric.topology import Topology
from netmodel.planning.detours import FixedLoad
from netmodel.planning.proposal import acceptable, prepare
from netmodel.planning.staging import Staging, stage
from netmodel.routing.routes import Routes
from netmodel.steps.goal import gain
from netmodel.traffic.flows import Flow, demand_matrix, route_keys

_DENSE = 0.75  # Of all pairs of racks.
_SHORTER = 0.93
_AT_BEST = 1.05


@dataclass(frozen=True)
class Proposal:
    before: RoutingState
    staging: Staging
    after: RoutingState
    """The circuits, and the routes that would really be installed on them."""
    remark: str = ""

    @property
    def circuits(self) -> frozenset[Circuit]:
        return self.after.topology.circuits

    @property
    def gain(self) -> float:
        return gain(self.before.slowdowns, self.after.slowdowns)

    @property
    def reshuffles(self) -> bool:
        """Whether nearly all racks send to each other, and their traffic would cross as many links as before.

        Any gain that is predicted then comes from the luck of single paths, or from noise in the demand.
        """
        fabric = self.before.topology.fabric
        demand = demand_matrix(fabric, self.before.traffic.flows)
        if np.count_nonzero(demand) < _DENSE * len(fabric.tors) * (len(fabric.tors) - 1):
            return False
        names, cells = list(fabric.index), np.argwhere(demand).tolist()
        before, after = (
            sum(demand[a, b] * routing.topology.distances(names[a]).get(names[b], len(names)) for a, b in cells)
            for routing in (self.before, self.after)
        )
        return _SHORTER * before < after < before / _SHORTER

    def details(self) -> dict[str, Any]:
        return {
            "removed": named(self.before.topology.circuits - self.circuits),
            "added": named(self.circuits - self.before.topology.circuits),
            "stages": len(self.staging.stages),
            "hitless": self.staging.hitless,
            "overloads": self.staging.overloads,
            "speed_before": round(self.before.speed, 3),
            "speed_after": round(self.after.speed, 3),
        }

    def __str__(self) -> str:
        """To follow "replace" or "replaced"."""
        start, count = self.before.topology.circuits, len(self.staging.stages)
        old, new = (
            " ".join("-".join(circuit.pair) for circuit in sorted(part)) or "none"
            for part in (start - self.circuits, self.circuits - start)
        )
        how = f"hitless, in {count} stage{'s' * (count != 1)}" if self.staging.hitless else "traffic stops meanwhile"
        how += ", but with too little room for its UDP" * self.staging.overloads
        return f"circuits {old} with {new} ({how}), predicted speed {self.before.speed:.0%} to {self.after.speed:.0%}"


@dataclass(frozen=True)
class ProposalQuestion:
    present: RoutesQuestion
    suspect: frozenset[Port]
    """Uplinks that must be left as they are."""
    source: str | tuple[Pair, ...] | RoutingState
    """A planner's name, the pairs to join, or earlier circuits and routes to return to."""
    away: frozenset[Port] = frozenset()
    """Uplinks whose OCS does not answer."""

    @property
    def plannable(self) -> Topology:
        """The topology as a planner should see it: a suspect uplink that carries nothing is out of use."""
        topology = self.present.topology
        return frozen(topology.without(self.suspect - ends(topology.circuits)), self.away)

    @property
    def held(self) -> frozenset[Circuit]:
        """The circuits of optical switches that do not answer."""
        return frozenset(circuit for circuit in self.present.topology.circuits if circuit.a in self.away)

    @property
    def load(self) -> FixedLoad | None:
        return FixedLoad.of(self.present.topology, self.present.current, self.present.traffic)

    def planned(self, advisor: Advisor, flows: Sequence[Flow], planner: str) -> tuple[frozenset[Circuit], Staging]:
        return self.prepared(advisor.plan(self.plannable, flows, planner))

    def prepared(self, plan: Planned) -> tuple[frozenset[Circuit], Staging]:
        """From a plan for the optical switches that answer."""
        switches = self.present.topology.fabric.index
        for name in sorted({name for pair in counted(plan) for name in pair} - switches.keys()):
            raise unknown("switch", name, switches)
        circuits, staging = prepare(self.plannable, plan, self.load)
        _check_suspects(self, circuits := circuits | self.held)
        return circuits, staging


def make_proposal(advisor: Advisor, question: ProposalQuestion) -> Proposal:
    """Check circuits, whoever proposed them, and predict their effect. Unsafe ones raise InputError."""
    present, source = question.present, question.source
    topology, before = present.topology, present.last
    if not before or before.topology != topology or not before.fits(present.traffic):
        before = update_routes(advisor, replace(present, move=False))
    if isinstance(source, RoutingState):
        circuits, staging = _same_ports(question, source.topology.circuits)
        future = replace(rewired(present, before, circuits), current=source.routes, move=False)
    else:
        if isinstance(source, str) and present.traffic is None:
            raise NotNow("the traffic is not known")
        flows = before.traffic.flows
        circuits, staging = (
            question.planned(advisor, flows, source) if isinstance(source, str) else _requested(question, source)
        )
        future = rewired(present, before, circuits)
    return Proposal(before, staging, update_routes(advisor, future) if staging.stages else before)


def while_paused(advisor: Advisor, question: ProposalQuestion, proposal: Proposal) -> Proposal:
    """A pause leaves flows where the tables send them. The remark says so if that holds the proposal back."""
    resumed = update_routes(advisor, replace(rewired(question.present, proposal.before, proposal.circuits), move=True))
    remark = f"the pause keeps flows from moving; with automation on, the predicted speed is {resumed.speed:.0%}"
    return replace(proposal, remark=remark) if gain(proposal.after.slowdowns, resumed.slowdowns) > 1 else proposal


def rewired(present: RoutesQuestion, before: RoutingState, circuits: frozenset[Circuit]) -> RoutesQuestion:
    """The question for other circuits. Among many flows, jobs that run at their best keep the routes that remain."""
    slowdowns, flows = before.every_slowdown, before.traffic.flows
    slowed = (flow for flow in flows if not flow.sending or slowdowns.get(flow.sending.job, math.inf) > _AT_BEST)
    kept = replace(before.routes, tables={}).without(route_keys(slowed)) if len(flows) > MANY_FLOWS else Routes()
    topology, traffic = present.topology.rewired(circuits), before.traffic if flows else present.traffic
    return RoutesQuestion(topology, traffic, kept, present.move, present.protected, history=present.history)


def _requested(question: ProposalQuestion, pairs: Sequence[Pair]) -> tuple[frozenset[Circuit], Staging]:
    wanted, held = counted(pairs), counted(c.pair for c in question.held)
    if lost := held - wanted:
        raise NotNow(f"the plan removes the circuit {'-'.join(min(lost))}, whose OCS cannot be reached")
    return question.prepared(list((wanted - held).elements()))


def _same_ports(question: ProposalQuestion, circuits: frozenset[Circuit]) -> tuple[frozenset[Circuit], Staging]:
    """Routes name ports, so earlier routes need the very same circuits."""
    _check_suspects(question, circuits)
    if not acceptable(question.plannable, circuits - question.held):
        raise InputError("it partitions the fabric, now that links have failed")
    return circuits, stage(question.present.topology, circuits, question.load)


def _check_suspects(question: ProposalQuestion, circuits: frozenset[Circuit]) -> None:
    moved = ends(circuits ^ question.present.topology.circuits)
    if touched := question.away & moved:
        raise NotNow(f"the plan moves {min(touched)}, whose OCS cannot be reached")
    if touched := question.suspect & moved:
        raise InputError(f"it moves {', '.join(map(str, sorted(touched)))}, which failed a short while ago")
