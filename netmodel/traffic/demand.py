"""From carried traffic to demand. A job that is being starved looks small, but wants as much as ever."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from netmodel.fabric.model import Fabric
from netmodel.traffic.flows import Flow, Key
from netmodel.traffic.simulator import share

_Resource = tuple[str, str]
"""A host's link or all of a rack's uplinks, and the direction."""


def estimate_demand(fabric: Fabric, carried: Sequence[Flow], paced: Collection[Key] = ()) -> list[Flow]:
    """What each flow would take if only its own hosts and racks limited it, as Hedera estimates it.

    Fixed-rate and `paced` flows want what they send. The measured rates of the others play no part.
    """
    capacity: dict[_Resource, float] = defaultdict(float)
    widest: dict[str, float] = defaultdict(float)
    for port in fabric.trunks:
        widest[port.node] = max(widest[port.node], fabric.rate_mbps[port])
        for direction in ("out", "in"):
            capacity[port.node, direction] += fabric.rate_mbps[port]
    ways: dict[Flow, dict[_Resource, float]] = {}
    for flow in (flow for flow in carried if flow.elastic):
        src, dst = fabric.host[flow.src], fabric.host[flow.dst]
        capacity[src.name, "out"], capacity[dst.name, "in"] = src.rate_mbps, dst.rate_mbps
        way, limit_mbps = [(src.name, "out"), (dst.name, "in")], src.rate_mbps
        if src.switch != dst.switch and widest[src.switch] and widest[dst.switch]:
            way += [(src.switch, "out"), (dst.switch, "in")]
            limit_mbps = flow.connections * min(widest[src.switch], widest[dst.switch])  # Each keeps to one path.
        limit_mbps = min(limit_mbps, flow.mbps) if flow.key in paced and not flow.sending else limit_mbps
        ways[replace(flow, mbps=limit_mbps)] = dict.fromkeys(way, 1.0)
    steady = [flow for flow in ways if not flow.sending]
    wants = dict(zip((flow.key for flow in steady), share(steady, [ways[f] for f in steady], capacity), strict=True))
    wants |= _in_phases({flow: way for flow, way in ways.items() if flow.sending}, capacity)
    return [replace(flow, mbps=wants[flow.key]) if flow.elastic else flow for flow in carried]


def _in_phases(ways: Mapping[Flow, Collection[_Resource]], capacity: Mapping[_Resource, float]) -> dict[Key, float]:
    """The rates at which each job, alone, ends each phase as soon as its hosts and racks allow."""
    parts = [
        (f, way, (s.job, p), size)
        for f, way in ways.items()
        if (s := f.sending)
        for p, size in enumerate(s.megabits)
        if size
    ]
    busy_s: dict[tuple[object, _Resource], float] = defaultdict(float)
    phase_s: dict[object, float] = defaultdict(float)
    for flow, way, phase, megabits in parts:
        for resource in way:
            busy_s[phase, resource] += megabits / capacity[resource]
            phase_s[phase] = max(phase_s[phase], busy_s[phase, resource], megabits / flow.mbps)
    wants: dict[Key, float] = defaultdict(float)
    for flow, _, phase, megabits in parts:
        wants[flow.key] = max(wants[flow.key], megabits / phase_s[phase])
    return wants
