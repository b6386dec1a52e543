"""Which links some flows cross, as arrays. They are traced again only when the flows or their routes change."""

from collections.abc import Sequence

import numpy as np

from netmodel.fabric.model import Port
from netmodel.fabric.topology import Topology
from netmodel.routing.routes import Routes, spread
from netmodel.traffic.flows import Key


class Crossings:
    def __init__(self, topology: Topology, routes: Routes, keys: list[Key]) -> None:
        self._topology, self._routes, self._keys = topology, routes, keys
        link: dict[Port, int] = {}
        ways = enumerate(spread(topology, routes, key) for key in keys)
        cells = [(link.setdefault(port, len(link)), flow, part) for flow, way in ways for port, part in way.items()]
        links, flows, self._parts = np.array(cells).reshape(-1, 3).T
        self._links, self._flows = links.astype(int), flows.astype(int)
        self.ports = list(link)
        self.rates_mbps = np.array([topology.fabric.rate_mbps[port] for port in link])

    def of(self, topology: Topology, routes: Routes, keys: list[Key]) -> "Crossings":
        same = topology is self._topology and routes is self._routes and keys == self._keys
        return self if same else Crossings(topology, routes, keys)

    def load(self, amounts: Sequence[float]) -> np.ndarray:
        """For each of `ports`, given an amount for each flow."""
        return np.bincount(self._links, self._parts * np.array(amounts)[self._flows], len(self.ports))

    def over(self, links: np.ndarray) -> list[int]:
        """The numbers of the flows that cross any of the links that this mask selects."""
        return np.unique(self._flows[links[self._links]]).tolist()
