"""A planner and a router from outside Mirrorplane. Name them as `FILE.py:Class`, or `pip install examples/plugin`."""

from collections import Counter
from collections.abc import Sequence
from itertools import combinations

from mirrorplane import Planner, Port, Problem, Router, Topology


class Tour(Planner):
    """A ring that follows the heaviest demand, so the fabric is connected; then the heaviest pairs that are left."""

    def plan(self, problem: Problem) -> list[tuple[str, str]]:
        fabric, demand = problem.topology.fabric, problem.demand_mbps
        free = Counter(port.node for port in fabric.uplink if port not in problem.topology.down)
        ring, circuits = list(free)[:1], []

        def mbps(a: str, b: str) -> float:
            return demand[fabric.index[a], fabric.index[b]] + demand[fabric.index[b], fabric.index[a]]

        while left := [tor for tor in free if tor not in ring]:
            ring.append(max(left, key=lambda tor: mbps(ring[-1], tor)))
        heaviest = sorted(combinations(ring, 2), key=lambda pair: -mbps(*pair))
        for a, b in [*zip(ring, ring[1:] + ring[:1], strict=True), *heaviest]:
            if a != b and free[a] and free[b]:
                circuits.append((a, b))
                free.subtract((a, b))
        return circuits


class Idlest(Router):
    """Of its ports on a shortest path, each switch takes the one with the least load."""

    def tables(
        self, topology: Topology, utilization: dict[Port, float], hosts: Sequence[str]
    ) -> dict[str, dict[str, dict[int, float]]]:
        tables = {}
        for host in (topology.fabric.host[name] for name in hosts):
            hops = topology.distances(host.switch)
            tables[host.name] = {host.switch: {host.port.number: 1.0}}
            for switch in hops.keys() - {host.switch}:
                closer = [port for port, there in topology.neighbours[switch] if hops[there] < hops[switch]]
                idlest = min(closer, key=lambda port: utilization.get(port, 0.0))
                tables[host.name][switch] = {idlest.number: 1.0}
        return tables
