"""The contract of a router."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from netmodel.fabric.topology import Topology, Utilization
from netmodel.routing.routes import Path, Table, walk


class Router(ABC):
    """A routing policy. Its answers are advice: the controller checks each route before it installs it."""

    splits = False
    """Whether switches divide traffic by the shares. If not, each gives one port, and heavy flows are pinned."""

    adapts = True
    """Whether load changes its answers. If not, heavy flows are left where the tables send them."""

    @abstractmethod
    def tables(self, topology: Topology, utilization: Utilization, hosts: Sequence[str]) -> dict[str, Table]:
        """The forwarding table towards each of the hosts."""

    def path(self, topology: Topology, utilization: Utilization, switch: str, host: str) -> Path:
        """The way of one flow from a switch to a host, as far as it gets."""
        return walk(topology, self.tables(topology, utilization, [host]).get(host, {}), switch)
