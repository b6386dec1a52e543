"""From carried traffic to demand. A job that is being starved looks small, but wants as much as ever."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from netmodel.fabric.model import Fabric
from netmodel.traffic.flows import Flow
from netmodel.traffic.simulator import share


def estimate_demand(fabric: Fabric, carried: Sequence[Flow]) -> list[Flow]:
    """What each flow would take if only its own hosts and racks limited it, as Hedera estimates it.

    Fixed-rate flows want what they send. The measured rates of elastic flows play no part.
    """
    capacity: dict[tuple[str, str], float] = defaultdict(float)
    widest: dict[str, float] = defaultdict(float)
    for port in fabric.trunks:
        widest[port.node] = max(widest[port.node], fabric.rate_mbps[port])
        for direction in ("out", "in"):
            capacity[port.node, direction] += fabric.rate_mbps[port]
    greedy, ways = [], []
    for flow in (flow for flow in carried if flow.elastic):
        src, dst = fabric.host[flow.src], fabric.host[flow.dst]
        capacity[src.name, "out"], capacity[dst.name, "in"] = src.rate_mbps, dst.rate_mbps
        way, limit_mbps = [(src.name, "out"), (dst.name, "in")], src.rate_mbps
        if src.switch != dst.switch and widest[src.switch] and widest[dst.switch]:
            way += [(src.switch, "out"), (dst.switch, "in")]
            limit_mbps = min(widest[src.switch], widest[dst.switch])  # A connection keeps to one path.
        greedy.append(replace(flow, mbps=limit_mbps))
        ways.append(dict.fromkeys(way, 1.0))
    wants = iter(share(greedy, ways, capacity))
    return [replace(flow, mbps=next(wants)) if flow.elastic else flow for flow in carried]
