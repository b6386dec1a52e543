"""Cutting a change of circuits into stages."""

from dataclasses import dataclass

from netmodel.fabric import Circuit
from netmodel.topology import Topology


@dataclass(frozen=True)
class Stage:
    """One move of the mirrors. While it lasts, neither the removed nor the added circuits carry traffic."""

    remove: tuple[Circuit, ...]
    add: tuple[Circuit, ...]


@dataclass(frozen=True)
class Staging:
    stages: tuple[Stage, ...]
    hitless: bool
    """Whether the fabric stays connected throughout."""


def stage(topology: Topology, target: frozenset[Circuit]) -> Staging:
    """The stages that lead from the topology's circuits to exactly the target's."""
    remove, add = sorted(topology.circuits - target), sorted(target - topology.circuits)
    hitless = topology.rewired(topology.circuits & target).connected
    return Staging((Stage(tuple(remove), tuple(add)),) if remove or add else (), hitless)
