"""The routers that need no model: `ksp` and `ecmp`."""

import heapq
import zlib
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from itertools import compress

import numpy as np

from netmodel.fabric.model import Host
from netmodel.fabric.topology import Topology, Utilization
from netmodel.routing.router import Router
from netmodel.routing.routes import Path, Table, beside

_CELLS_AT_ONCE = 2**20
_MAX_TIES = 64
_MAX_EXPANSIONS = 5000  # Where few paths exist, looking for one more could take exponential time.


def shortest_paths(topology: Topology, source: str, target: str, k: int) -> list[Path]:
    """The k shortest loop-free paths between two switches, and any others as short as the shortest."""
    start, end = topology.fabric.index[source], topology.fabric.index[target]
    hops, links = topology.hops.to(end), topology.hops.links
    if hops[start] < 0:
        return []
    found: list[Path] = []
    queue: list[tuple[int, int, Path, tuple[int, ...]]] = [(hops[start], 0, (), (start,))]
    for _ in range(_MAX_EXPANSIONS):
        if not queue or (len(found) >= k and (queue[0][0] > hops[start] or len(found) >= _MAX_TIES)):
            break
        *_, path, visited = heapq.heappop(queue)
        if visited[-1] == end:
            found.append(path)
            continue
        for port, there in links[visited[-1]]:
            if there not in visited:
                heapq.heappush(queue, (len(visited) + hops[there], hops[there], (*path, port), (*visited, there)))
    return found


@lru_cache(8)
def _scatter(switches: tuple[str, ...]) -> Callable[[int], np.ndarray]:
    """For a destination's number, a hash at each switch. It scatters destinations over ports, differently at each."""
    names = [name.encode() for name in switches]

    @cache
    def draws(number: int) -> np.ndarray:
        start = zlib.crc32(b"%d " % number)
        return np.array([zlib.crc32(name, start) % 251 for name in names], dtype=np.uint8)

    return draws


class _ShortestTables(Router):
    def tables(self, topology: Topology, utilization: Utilization, hosts: Sequence[str]) -> dict[str, Table]:
        fabric, hops, names = topology.fabric, topology.hops, list(topology.fabric.index)
        tables: dict[str, Table] = {name: {} for name in hosts}
        plugged = [fabric.host[name] for name in hosts if fabric.host[name].port in topology.peer]
        step = max(1, _CELLS_AT_ONCE // hops.ahead.size)
        for batch in (plugged[start : start + step] for start in range(0, len(plugged), step)):
            targets = np.array([fabric.index[host.switch] for host in batch])
            entries = self._entries(topology, hops.closer(targets), batch).tolist()
            for host, target, row in zip(batch, targets.tolist(), entries, strict=True):
                row[target] = {host.port.number: 1.0}
                every = zip(names, row, strict=True)
                whole = hops.reach[target] == len(names)
                tables[host.name] = dict(every if whole else compress(every, hops.between[target] >= 0))
        return tables

    def idle_tables(self, topology: Topology) -> dict[str, Table]:
        """The tables towards all hosts. Those of one prefix share all entries but their own switch's."""
        plugged = [[h for h in hosts if h.port in topology.peer] for hosts in topology.fabric.destinations.values()]
        tables: dict[str, Table] = {name: {} for name in topology.fabric.host}
        tables |= self.tables(topology, {}, [hosts[0].name for hosts in plugged if hosts])
        return tables | {host.name: beside(tables[hosts[0].name], host) for hosts in plugged for host in hosts[1:]}

    def _entries(self, topology: Topology, closer: np.ndarray, hosts: Sequence[Host]) -> np.ndarray:
        """The shares for each host and switch, given the slots that are closer. Equal shares are one object."""
        count, size, _ = closer.shape
        switch_bytes = np.arange(size, dtype=np.uint16).view(np.uint8).reshape(size, 2)
        codes = np.concatenate([np.broadcast_to(switch_bytes, (count, size, 2)), np.packbits(closer, axis=-1)], axis=-1)
        _, firsts, kinds = np.unique(codes.view(f"V{codes.shape[-1]}"), return_index=True, return_inverse=True)
        ports = (topology.hops.numbers[k % size][closer[k // size, k % size]].tolist() for k in firsts.tolist())
        shares = [{number: 1 / len(numbers) for number in numbers} for numbers in ports]
        return np.array(shares)[kinds.reshape(count, size)]


class Ecmp(_ShortestTables):
    """Equal shares over all shortest paths, whatever the load."""

    splits = True
    adapts = False


class Ksp(_ShortestTables):
    """Light traffic takes a shortest path. Heavy flows are placed on paths no longer than the kth shortest.

    Asked for one path, it gives that of the k shortest with the most bandwidth left.
    """

    def __init__(self, k: int = 5) -> None:
        self.k = k

    def _entries(self, topology: Topology, closer: np.ndarray, hosts: Sequence[Host]) -> np.ndarray:
        fabric, numbers = topology.fabric, topology.hops.numbers
        scatter = _scatter(tuple(fabric.index))
        draws = np.stack([scatter(fabric.destination_number[host.name]) for host in hosts])
        passed = closer.cumsum(-1, dtype=np.int16)
        slots = (passed > (draws % np.maximum(passed[..., -1], 1))[..., None]).argmax(-1)
        used, kinds = np.unique(numbers, return_inverse=True)
        whole = np.array([{number: 1.0} for number in used.tolist()])
        return whole[kinds.reshape(numbers.shape)[np.arange(len(numbers)), slots]]

    def path(self, topology: Topology, utilization: Utilization, switch: str, host: str) -> Path:
        rate_mbps, last = topology.fabric.rate_mbps, topology.fabric.host[host].port

        def merit(path: Path) -> tuple[float, int, float]:
            left = [rate_mbps[port] * (1 - utilization.get(port, 0.0)) for port in path]
            return min(left, default=0.0), -len(path), sum(left)

        paths = shortest_paths(topology, switch, last.node, self.k) if last in topology.peer else []
        return (*max(paths, key=merit), last) if paths else ()
