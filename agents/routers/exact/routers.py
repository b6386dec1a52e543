"""Policies that answer in arrays, as routers that answer in tables and paths."""

from abc import abstractmethod
from collections.abc import Sequence
from itertools import compress, islice

import numpy as np

from agents.routers.exact import policies
from agents.routers.exact.layout import Layout, Reader, layout_of
from netmodel.fabric.topology import Topology, Utilization
from netmodel.routing.router import Router
from netmodel.routing.routes import Path, Shares, Table, walk

LEAST_SHARE = 1e-6
_CELLS_AT_ONCE = 2**20
_TIED = 0.5  # A model's shares for tied ports are only roughly equal, and vary with unrelated loads.


class ArrayRouter(Router):
    _reader: Reader | None = None

    @abstractmethod
    def shares(self, reader: Reader, utilization: Utilization, hosts: np.ndarray, switches: np.ndarray) -> np.ndarray:
        """Shares by host, switch and slot. Any switch that lies between one of these and a host is among them."""

    def tables(self, topology: Topology, utilization: Utilization, hosts: Sequence[str]) -> dict[str, Table]:
        reader = self._read(topology)
        switches = np.arange(reader.layout.switches)
        step = max(1, _CELLS_AT_ONCE // reader.live.size)
        tables: dict[str, Table] = {}
        for start in range(0, len(hosts), step):
            names = hosts[start : start + step]
            tables |= zip(names, self._tables(reader, utilization, names, switches), strict=True)
        return tables

    def path(self, topology: Topology, utilization: Utilization, switch: str, host: str) -> Path:
        reader, fabric = self._read(topology), topology.fabric
        switches = reader.layout.between(fabric.index[switch], fabric.host_number[host])
        path = walk(topology, self._tables(reader, utilization, [host], switches)[0], switch)
        end = topology.peer.get(path[-1]) if path else None
        strayed = end is not None and end.node in fabric.index and fabric.index[end.node] not in switches
        return super().path(topology, utilization, switch, host) if strayed else path

    def _read(self, topology: Topology) -> Reader:
        reader = self._reader
        if reader is None or reader.topology is not topology:
            known = reader is not None and reader.layout.fabric is topology.fabric
            reader = self._reader = Reader(reader.layout if reader and known else layout_of(topology.fabric), topology)
        return reader

    def _tables(
        self, reader: Reader, utilization: Utilization, hosts: Sequence[str], switches: np.ndarray
    ) -> list[dict[str, Shares]]:
        layout = reader.layout
        numbers = np.array([layout.fabric.host_number[host] for host in hosts])
        shares = self.shares(reader, utilization, numbers, switches)
        if not self.splits:
            shared = np.array([layout.fabric.destination_number[host] for host in hosts])
            shares = single_port(shares, shared[:, None], switches)
        return _as_tables(layout, shares, switches)


def single_port(shares: np.ndarray, hosts: np.ndarray, switches: np.ndarray) -> np.ndarray:
    """All traffic on the largest share. A hash of host and switch breaks ties, to scatter an idle fabric's routes."""
    slots = np.arange(shares.shape[-1])
    key = ((hosts * 4099 + switches)[..., None] * 257 + slots).astype(np.uint64)
    for _ in range(2):
        key = (key ^ key >> np.uint64(29)) * np.uint64(0x9E3779B97F4A7C15)
    tied = shares > shares.max(axis=-1, keepdims=True) * _TIED
    return (tied & (slots == ((key | np.uint64(1)) * tied).argmax(axis=-1)[..., None])).astype(float)


def _as_tables(layout: Layout, shares: np.ndarray, switches: np.ndarray) -> list[dict[str, Shares]]:
    used = shares >= LEAST_SHARE
    counts: np.ndarray = np.count_nonzero(used, axis=-1)
    entries = layout.whole_share[switches, shares.argmax(axis=-1)]
    split = counts > 1
    if split.any():
        kept, numbers = used[split], np.broadcast_to(layout.numbers[switches], shares.shape)[split]
        parts = shares[split] * kept
        pairs = zip(numbers[kept].tolist(), (parts / parts.sum(axis=-1, keepdims=True))[kept].tolist(), strict=True)
        entries[split] = [dict(islice(pairs, count)) for count in counts[split].tolist()]
    names = [layout.names[switch] for switch in switches.tolist()]
    rows = zip(entries.tolist(), counts.tolist(), strict=True)
    return [dict(compress(zip(names, row, strict=True), forwards)) for row, forwards in rows]


class Teacher(ArrayRouter):
    """An exact policy."""

    def __init__(self, policy: policies.Policy) -> None:
        self.policy = policy

    def shares(self, reader: Reader, utilization: Utilization, hosts: np.ndarray, switches: np.ndarray) -> np.ndarray:
        layout = reader.layout
        wanted = np.zeros_like(reader.live)
        wanted[switches] = layout.towards(hosts)[:, switches].any(axis=0) if layout.arity else True
        wanted[layout.host_switch[hosts], layout.host_slot[hosts]] = True
        states = reader.read(utilization, wanted, False)[np.zeros_like(hosts)]
        return self.policy(layout, states, hosts).shares[:, switches]


class Lcp(Teacher):
    """The least-cost path: the least sum of utilization."""

    def __init__(self) -> None:
        super().__init__(policies.lcp)


class MinMax(Teacher):
    """The path whose busiest link is least busy."""

    def __init__(self) -> None:
        super().__init__(policies.minmax)


class Wcmp(Teacher):
    """Weighted multipath: shortest paths, split by the bandwidth that is left on them."""

    splits = True

    def __init__(self) -> None:
        super().__init__(policies.wcmp)
