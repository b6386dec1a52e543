"""What the agent sees: a few numbers for each ordered pair of switches, whatever the scale of the traffic."""

import numpy as np

from agents.planners.beam.estimate import Splitting
from agents.planners.beam.wirings import Wirings
from netmodel.traffic.flows import demand_matrix

CHANNELS = ("capacity", "circuits", "demand", "load", "price", "share", "pull", "closeness", "protected", "udp")
FROM_FLOWS = 2
"""The last channels are zero unless the flows behind the demand are known."""

LIMIT = 8.0
SUMMARY = 4


def observe(space: Wirings, wirings: np.ndarray, traffic: Splitting) -> np.ndarray:
    """An array [wiring, from, to, channel]. Rates are in links, as if the busiest link were just full."""
    problem = space.problem
    mlu = np.where(np.isfinite(traffic.mlu), traffic.mlu, 1.0)[:, None, None]
    protected = [flow for flow in problem.flows if {flow.src, flow.dst} <= problem.protected]
    udp = [flow for flow in problem.flows if not flow.elastic]
    per_mbps = 1 / (space.demand_mbps.max() or 1.0) / mlu
    with np.errstate(all="ignore"):
        price = np.where(traffic.capacity > 0, np.log(traffic.free_weight * traffic.capacity / traffic.weight), 0)
        channels = {
            "capacity": traffic.capacity,
            "circuits": space.counts(wirings),
            "demand": np.sqrt(space.demand / mlu),
            "load": traffic.utilization / mlu,
            "price": price / 2,
            "share": price / (price * traffic.capacity).sum((1, 2), keepdims=True) * 8,
            "pull": np.log1p(traffic.pull * traffic.free_weight / mlu) / 2,
            "closeness": np.log(traffic.closeness) / 4 + 1,
            "protected": demand_matrix(problem.topology.fabric, protected) * per_mbps,
            "udp": demand_matrix(problem.topology.fabric, udp) * per_mbps,
        }
    stacked = np.stack([channels[name] for name in CHANNELS], axis=-1)
    return np.nan_to_num(stacked).clip(-LIMIT, LIMIT).astype(np.float32)


def summarise(traffic: Splitting) -> np.ndarray:
    """A state as the reversibility net sees it: its connectivity and its load. A failure is all zeros."""
    links = (traffic.capacity + traffic.capacity.transpose(0, 2, 1)) / 2
    laplacian = links.sum(2)[:, None] * np.eye(links.shape[1]) - links
    knit = np.linalg.eigvalsh(laplacian)[:, 1]
    summary = np.stack([np.ones_like(knit), knit, np.log(traffic.mlu), np.log(traffic.spread)], axis=1)
    return np.where(np.isfinite(traffic.mlu)[:, None], summary, 0).astype(np.float32)
