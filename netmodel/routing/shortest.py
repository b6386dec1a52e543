"""The routers that need no model: `ksp` and `ecmp`."""

import heapq
import zlib
from collections.abc import Sequence

from netmodel.fabric.topology import Topology, Utilization
from netmodel.routing.router import Router
from netmodel.routing.routes import Path, Shares, Table

_MAX_TIES = 64
_MAX_EXPANSIONS = 5000  # Where few paths exist, looking for one more could take exponential time.


def closer_ports(topology: Topology, switch: str, target: str) -> list[int]:
    """The switch's ports that lie on a shortest path to the target switch."""
    hops = topology.distances(target)
    return [port.number for port, there in topology.neighbours[switch] if hops[there] < hops[switch]]


def shortest_paths(topology: Topology, source: str, target: str, k: int) -> list[Path]:
    """The k shortest loop-free paths between two switches, and any others as short as the shortest."""
    hops = topology.distances(target)
    if source not in hops:
        return []
    found: list[Path] = []
    queue: list[tuple[int, int, Path, str]] = [(hops[source], 0, (), source)]
    for _ in range(_MAX_EXPANSIONS):
        if not queue or (len(found) >= k and (queue[0][0] > hops[source] or len(found) >= _MAX_TIES)):
            break
        *_, path, here = heapq.heappop(queue)
        if here == target:
            found.append(path)
            continue
        visited = {port.node for port in path}
        for port, there in topology.neighbours[here]:
            if there not in visited:
                heapq.heappush(queue, (len(path) + 1 + hops[there], hops[there], (*path, port), there))
    return found


class _ShortestTables(Router):
    def tables(self, topology: Topology, utilization: Utilization, hosts: Sequence[str]) -> dict[str, Table]:
        fabric = topology.fabric
        number = fabric.host_number
        choices: dict[str, dict[str, list[int]]] = {}
        tables: dict[str, Table] = {}
        for host in (fabric.host[name] for name in hosts):
            if host.port not in topology.peer:
                tables[host.name] = {}
                continue
            if host.switch not in choices:
                others = list(topology.distances(host.switch))[1:]
                choices[host.switch] = {s: closer_ports(topology, s, host.switch) for s in others}
            table = {s: self._shares(s, ports, number[host.name]) for s, ports in choices[host.switch].items()}
            tables[host.name] = table | {host.switch: {host.port.number: 1.0}}
        return tables

    def _shares(self, switch: str, ports: list[int], host_number: int) -> Shares:
        return dict.fromkeys(ports, 1 / len(ports))


class Ecmp(_ShortestTables):
    """Equal shares over all shortest paths, whatever the load."""

    splits = True
    adapts = False


class Ksp(_ShortestTables):
    """Among the k shortest paths, the one with the most bandwidth left. Light traffic takes a shortest path."""

    def __init__(self, k: int = 5) -> None:
        self.k = k
        self._cache: tuple[Topology | None, dict[tuple[str, str], list[Path]]] = None, {}

    def _shares(self, switch: str, ports: list[int], host_number: int) -> Shares:
        if len(ports) == 1:
            return {ports[0]: 1.0}
        # A hash of both scatters the destinations over the ports, differently at each switch.
        return {ports[zlib.crc32(b"%d %s" % (host_number, switch.encode())) % 251 % len(ports)]: 1.0}

    def paths(self, topology: Topology, switch: str, host: str) -> list[Path]:
        """Those that it chooses among, shortest first."""
        cached_for, known = self._cache  # Read once, since another thread may be asking about another topology.
        if topology is not cached_for:
            _, known = self._cache = topology, {}
        last = topology.fabric.host[host].port
        if (switch, last.node) not in known:
            known[switch, last.node] = shortest_paths(topology, switch, last.node, self.k)
        return [(*path, last) for path in known[switch, last.node]] if last in topology.peer else []

    def path(self, topology: Topology, utilization: Utilization, switch: str, host: str) -> Path:
        rate_mbps, used = topology.fabric.rate_mbps, utilization.get

        def merit(path: Path) -> tuple[float, int, float]:
            left = [rate_mbps[port] * (1 - used(port, 0.0)) for port in path[:-1]]
            return min(left, default=0.0), -len(path), sum(left)

        return max(self.paths(topology, switch, host), key=merit, default=())
