"""Lower bounds that hold on any circuits, counted from bytes and links."""

import numpy as np

from netmodel.fabric.model import Fabric
from netmodel.steps.demand import Demand


def least_mlu(fabric: Fabric, demand_mbps: np.ndarray) -> float:
    """No switch sends or gets more than its links carry, and all links together carry each byte once for each hop.

    A switch with u links has at most u others one hop away, u(u - 1) more within two, and so on.
    """
    rates = fabric.trunk_rates_mbps.values()
    links, capacity_mbps = np.array([len(own) for own in rates]), np.array([sum(own) for own in rates])
    demand = demand_mbps * np.outer(links > 0, links > 0) * (1 - np.eye(len(links)))
    if not demand.any():
        return 0.0
    at_switch = (np.maximum(demand.sum(0), demand.sum(1)) / np.maximum(capacity_mbps, 1e-300)).max()
    heaviest, carried = -np.sort(-demand[demand.any(1)], axis=1), 0.0
    within, layer = np.zeros(len(heaviest)), links[demand.any(1)].astype(float)
    while further := (heaviest * (np.arange(len(links)) >= within[:, None])).sum():
        carried, within, layer = carried + further, within + layer, layer * max(links.max() - 1, 1)
    return float(max(at_switch, carried / capacity_mbps.sum()))


def least_steps_s(demand: Demand) -> dict[str, float]:
    """Of each job that moves in phases, with the fabric to itself and the best circuits for each phase."""
    cells: list[list[tuple[int, int, float]]] = [[] for _ in demand.phases]
    for lane in demand.lanes.values():
        for phase, mbps in lane.mbps:
            cells[phase].append((*demand.racks(lane), mbps))
    delays = [-job.slack for job in demand.jobs]
    for (job, share), own in zip(demand.phases, cells, strict=True):
        matrix, (src, dst, mbps_each) = np.zeros((len(demand.fabric.switches),) * 2), zip(*own, strict=True)
        np.add.at(matrix, (src, dst), mbps_each)
        delays[job] += share * max(least_mlu(demand.fabric, matrix) - 1, 0.0)
    jobs = zip(demand.jobs, delays, strict=True)
    return {job.name: job.best_step_s * (1 + max(delay, 0.0)) for job, delay in jobs if job.kind == "phased"}
