"""Which links some flows cross, as arrays. A flow is traced again only when its route or one of its links changes."""

from typing import NamedTuple

import numpy as np

from netmodel.fabric.topology import Topology
from netmodel.routing.routes import Path, Routes, Table, spread
from netmodel.traffic.flows import Key


class _Trace(NamedTuple):
    route: Path | Table | None
    links: np.ndarray
    parts: np.ndarray


class Crossings:
    """Links are numbered as in `Fabric.rate_mbps`, and flows as in `keys`."""

    def __init__(self, topology: Topology, routes: Routes, keys: list[Key], old: "Crossings | None" = None) -> None:
        self._topology, self._routes, self._keys = topology, routes, keys
        self._link = {port: number for number, port in enumerate(topology.fabric.rate_mbps)}
        self.rates_mbps = np.array(list(topology.fabric.rate_mbps.values()))
        kept = old._unharmed(topology) if old and old._topology.fabric is topology.fabric else {}
        self._traces = traces = [self._trace(key, kept.get(key)) for key in keys]
        self._links = np.concatenate([np.zeros(0, int), *(trace.links for trace in traces)])
        self._parts = np.concatenate([np.zeros(0), *(trace.parts for trace in traces)])
        self._flows = np.repeat(np.arange(len(keys)), [len(trace.links) for trace in traces])

    def of(self, topology: Topology, routes: Routes, keys: list[Key]) -> "Crossings":
        same = topology is self._topology and routes is self._routes and keys == self._keys
        return self if same else Crossings(topology, routes, keys, self)

    def load(self, amounts: np.ndarray) -> np.ndarray:
        """For each link, given an amount for each flow."""
        return np.bincount(self._links, self._parts * amounts[self._flows], len(self._link))

    def over(self, links: np.ndarray) -> np.ndarray:
        """A mask of the flows that cross any of the links in this mask."""
        return np.bincount(self._flows[links[self._links]], minlength=len(self._keys)) > 0

    def _unharmed(self, topology: Topology) -> dict[Key, _Trace]:
        before, now = self._topology.peer, topology.peer
        harmed = self.over(np.array([now is not before and now.get(p) != before.get(p) for p in self._link], bool))
        return {key: trace for key, trace, hit in zip(self._keys, self._traces, harmed, strict=True) if not hit}

    def _trace(self, key: Key, old: _Trace | None) -> _Trace:
        routes = self._routes
        path = routes.pins.get(key) or routes.pins.get(key.pair)
        route = path or routes.splits.get(key.pair) or routes.tables.get(key.dst)
        if old and len(old.links) and (route is old.route or (path and path == old.route)):
            return old
        way = spread(self._topology, routes, key)
        return _Trace(route, np.array([self._link[port] for port in way], int), np.array(list(way.values())))
