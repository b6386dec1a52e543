"""From carried traffic to demand. A job that is being starved looks small, but wants as much as ever."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from netmodel.fabric.model import Fabric
from netmodel.traffic.flows import Flow, Key
from netmodel.traffic.sharing import share

_Resource = tuple[str, str]
"""A host's link or all of a rack's uplinks, and the direction."""


def estimate_demand(fabric: Fabric, carried: Sequence[Flow], paced: Collection[Key] = ()) -> list[Flow]:
    """What each flow would take if only its own hosts and racks limited it, as Hedera estimates it.

    Fixed-rate and `paced` flows want what they send. The measured rates of the others play no part.
    """
    jobs: dict[str | None, list[int]] = defaultdict(list)
    for number, flow in enumerate(carried):
        if flow.elastic:
            jobs[flow.sending and flow.sending.job].append(number)
    wanted = list(carried)
    for job, numbers in jobs.items():
        flows = [carried[number] for number in numbers]
        for number, mbps in zip(
            numbers, _in_phases(fabric, flows) if job else _steady(fabric, flows, paced), strict=True
        ):
            wanted[number] = replace(carried[number], mbps=mbps)
    return wanted


def best_phases_s(fabric: Fabric, flows: Sequence[Flow]) -> np.ndarray:
    """How soon one job, alone, can end each phase on its hosts and racks. Each connection keeps to one path."""
    megabits = np.array([flow.sending.megabits for flow in flows if flow.sending])
    path_mbps = np.array([[_path_mbps(fabric, flow)] for flow in flows])
    connection_s = megabits / np.maximum([flow.connections_by_phase for flow in flows], 1) / path_mbps
    busy_s: dict[_Resource, np.ndarray] = defaultdict(lambda: np.zeros(megabits.shape[1]))
    for flow, sizes in zip(flows, megabits, strict=True):
        for resource, mbps in _resources(fabric, flow).items():
            busy_s[resource] += sizes / mbps
    return np.max([connection_s.max(0), *busy_s.values()], axis=0)


def _in_phases(fabric: Fabric, flows: Sequence[Flow]) -> list[float]:
    megabits = np.array([flow.sending.megabits for flow in flows if flow.sending])
    return (megabits / np.maximum(best_phases_s(fabric, flows), 1e-300)).max(1).tolist()


def _steady(fabric: Fabric, flows: Sequence[Flow], paced: Collection[Key]) -> list[float]:
    resources, limited = [_resources(fabric, flow) for flow in flows], []
    for flow in flows:
        limit_mbps = flow.connections * _path_mbps(fabric, flow)
        limited.append(replace(flow, mbps=min(limit_mbps, flow.mbps) if flow.key in paced else limit_mbps))
    capacity = {resource: mbps for used in resources for resource, mbps in used.items()}
    return share(limited, [dict.fromkeys(used, 1.0) for used in resources], capacity)


def _resources(fabric: Fabric, flow: Flow) -> dict[_Resource, float]:
    src, dst, trunks = fabric.host[flow.src], fabric.host[flow.dst], fabric.trunk_rates_mbps
    own = {(src.name, "out"): src.rate_mbps, (dst.name, "in"): dst.rate_mbps}
    if src.switch == dst.switch or not trunks[src.switch] or not trunks[dst.switch]:
        return own
    return own | {(src.switch, "out"): sum(trunks[src.switch]), (dst.switch, "in"): sum(trunks[dst.switch])}


def _path_mbps(fabric: Fabric, flow: Flow) -> float:
    src, dst, trunks = fabric.host[flow.src], fabric.host[flow.dst], fabric.trunk_rates_mbps
    widest = min(trunks[src.switch][:1], trunks[dst.switch][:1])
    return widest[0] if widest and src.switch != dst.switch else src.rate_mbps
