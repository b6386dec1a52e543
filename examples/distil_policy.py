"""A routing policy of your own for Mistill to distil: the shortest path with the least queueing delay.

    mirrorplane train mistill --fabric fattree:4 --policy examples/distil_policy.py:least_delay --steps 600

writes a file that any command takes as --router. In Python, `mirrorplane.distil(least_delay, "fattree:4")`
returns the router.
"""

import math
from dataclasses import replace
from functools import lru_cache


@lru_cache(maxsize=1)
def intact(topology):
    """The same wiring with nothing failed."""
    return replace(topology, down=frozenset())


def least_delay(topology, utilization, switch, host):
    """A weight for each port by which the switch may send traffic for the host. No ports: drop it."""
    target = topology.fabric.host[host]
    hops = intact(topology).distances(target.switch)

    def delays(here):
        """The least delay through each port that leads closer. As in a queue, it soars when a link fills."""
        if here == target.switch:
            return {target.port.number: 0.0} if target.port in topology.peer else {}
        return {
            port.number: 1 / (1.1 - utilization.get(port, 0.0)) + min(delays(there).values(), default=math.inf)
            for port, there in topology.neighbours[here]
            if hops.get(there, math.inf) < hops.get(here, 0)
        }

    ports = delays(switch)
    return {number: 1.0 for number, delay in ports.items() if delay == min(ports.values()) < math.inf}
