"""The contract of whoever runs the router and the planners: the agent on a live network, or a simulation."""

from collections.abc import Collection, Sequence
from typing import NamedTuple, Protocol

from netmodel.fabric.circuits import Planned
from netmodel.fabric.topology import Topology
from netmodel.routing.routes import Routes
from netmodel.traffic.flows import Flow, Key
from netmodel.traffic.tracker import Traffic


class NotNow(Exception):
    """The request makes sense, but the state of the network or of the controller does not allow it."""


class Advice(NamedTuple):
    """Routes that have been checked, and how many of them came from `ksp` in place of the router."""

    routes: Routes
    fallbacks: int = 0


class Advisor(Protocol):
    @property
    def routing(self) -> bool:
        """Whether the chosen router can be asked."""

    @property
    def reshapes_tables(self) -> bool:
        """Whether the router moves traffic by changing tables, not by pinning flows."""

    @property
    def pins_flows(self) -> bool:
        """Whether heavy flows get routes of their own. A router that splits has its own idea of multipath."""

    def tables(self, topology: Topology) -> Advice:
        """The tables of the idle network."""

    def place(
        self, topology: Topology, traffic: Traffic, routes: Routes, only: Collection[Key] | None = None
    ) -> Advice:
        """The routes once each heavy flow has had its chance to move. It is enough if `only` those have."""

    def plan(self, topology: Topology, flows: Sequence[Flow], planner: str) -> Planned:
        """The planner's circuits, unchecked. Raises `NotNow` if it gives none."""
