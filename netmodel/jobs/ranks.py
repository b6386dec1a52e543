"""Which hosts a job should run on, and in what order. Quick estimates find a few orders for the simulator to judge."""

import random
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import numpy as np
from scipy.sparse.csgraph import shortest_path

from netmodel.fabric.model import nic_host
from netmodel.fabric.topology import Topology
from netmodel.jobs.job import AnnouncedJob
from netmodel.planning.mlu import capacity_matrix
from netmodel.traffic.flows import Flow, best_steps_s, demand_matrix

_SWAPS = 2500  # Tried in one search. Counted and not timed, so that the answer does not depend on the machine.
_FAR = 1e3  # The distance between switches that failures have cut apart.

_Cost = Callable[[np.ndarray], float]
"""Of the job's mean traffic from switch to switch, in links' worth."""


def free_servers(job: AnnouncedJob, topology: Topology, others: Iterable[AnnouncedJob]) -> list[str]:
    """Those that have the job's NICs, all connected and none taken by another job."""
    taken = {nic for other in others if other.name != job.name for nic in other.nics}
    pool = []
    for name, nics in topology.fabric.servers.items():
        connected = sum(nic.port in topology.peer and not nic.learned for nic in nics[: job.nics_per_host])
        if connected == job.nics_per_host and taken.isdisjoint(nic.name for nic in nics):
            pool.append(name)
    return pool


class RankSearch:
    def __init__(self, topology: Topology, job: AnnouncedJob, pool: Sequence[str], others: Sequence[Flow]) -> None:
        """`pool` has the hosts to choose among, and `others` the traffic that is there already."""
        fabric = topology.fabric
        self._topology, self._size = topology, job.size // job.hosts_per_server
        self._servers = np.reshape(pool, (-1, job.hosts_per_server)).tolist()
        nics = [fabric.host[nic_host(host, number)] for host in pool for number in range(job.nics_per_host)]
        self._switch = np.array([fabric.index[nic.switch] for nic in nics]).reshape(len(self._servers), -1)
        self._rack = np.unique(self._switch, axis=0, return_inverse=True)[1].reshape(-1)
        """The same for servers that are plugged in alike."""
        link_mbps = min((fabric.rate_mbps[port] for port in fabric.trunks), default=1.0)
        self._others = demand_matrix(fabric, others) / link_mbps
        first = replace(job, hosts=tuple(pool[: job.size]))
        step_s = best_steps_s(first.flows(fabric)).get(job.label, 1.0)
        self._src, self._dst = (np.array([transfer[end] for transfer in job.transfers], dtype=int) for end in (0, 1))
        self._load = np.array([sum(transfer.megabits) for transfer in job.transfers]) / step_s / link_mbps

    def for_these_circuits(self) -> tuple[str, ...]:
        """The order whose bytes cross the fewest links. A link that others use counts for more."""
        linked = capacity_matrix(self._topology) > 0
        distances = np.minimum(shortest_path(linked * (1 + self._others)), _FAR)
        return self._search(lambda load: float(np.vdot(load, distances)))

    def for_new_circuits(self) -> tuple[str, ...]:
        """The order that needs the fewest circuits at each rack. One circuit serves both directions."""

        def cost(load: np.ndarray) -> float:
            load = load + self._others
            between = np.maximum(load, load.T)
            circuits = np.maximum(between, np.sqrt(between)).sum(1)  # A light pair still ties up much of one.
            return float(circuits @ circuits)

        return self._search(cost)

    def _search(self, cost: _Cost) -> tuple[str, ...]:
        """Descents by swaps: from the given order, from hosts rack by rack, and then from random orders."""
        rng, count, switches = random.Random(0), len(self._servers), len(self._others)

        def cost_of(order: np.ndarray) -> float:
            at = self._switch[order].reshape(-1)
            load = np.bincount(at[self._src] * switches + at[self._dst], self._load, switches**2)
            load[:: switches + 1] = 0
            return cost(load.reshape(switches, switches))

        best = np.arange(count)
        least, starts = cost_of(best), [np.argsort(self._rack, kind="stable"), best]
        budget = _SWAPS * min(1.0, 64 / switches)
        while budget > 0:
            order = starts.pop().copy() if starts else np.array(rng.sample(range(count), count))
            present, failures = cost_of(order), 0
            while failures < min(self._size * count, _SWAPS / 4) and (budget := budget - 1) > 0:
                i, j = rng.randrange(self._size), rng.randrange(count)
                order[i], order[j], failures = order[j], order[i], failures + 1
                found = present if self._rack[order[i]] == self._rack[order[j]] else cost_of(order)
                if found < present * (1 - 1e-9):
                    present, failures = found, 0
                else:
                    order[i], order[j] = order[j], order[i]
            if present < least * (1 - 1e-9):
                best, least = order, present
        return tuple(host for i in best[: self._size] for host in self._servers[i])
