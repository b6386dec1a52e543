"""The rates that flows settle into while they all send.

Fixed-rate flows send what they want, and lose their part of any overload. Elastic flows share what is left, max-min
fairly between their connections. There are no queues and no time.
"""

from collections.abc import Hashable, Mapping, Sequence
from typing import TypeVar

import numpy as np

from netmodel.traffic.flows import Flow

STARVED = 0.02
"""The part of a link that TCP still gets when fixed-rate traffic fills it."""

Resource = TypeVar("Resource", bound=Hashable)


def share(
    flows: Sequence[Flow], ways: Sequence[Mapping[Resource, float]], capacity_mbps: Mapping[Resource, float]
) -> list[float]:
    """Each flow's rate, given the part of it that crosses each resource. A flow that crosses none gets 0."""
    row: dict[Resource, int] = {}
    cells = [(row.setdefault(r, len(row)), i, part) for i, way in enumerate(ways) for r, part in way.items()]
    if not cells:
        return [0.0] * len(flows)
    rows, columns, parts = (np.array(values) for values in zip(*cells, strict=True))
    capacity = np.array([capacity_mbps[resource] for resource in row])
    return share_cells(flows, rows, columns, parts, capacity)


def share_cells(
    flows: Sequence[Flow], rows: np.ndarray, columns: np.ndarray, parts: np.ndarray, capacity: np.ndarray
) -> list[float]:
    """The same from arrays. Each cell is a resource's number, a flow's, and the part of the flow that crosses it."""

    def load(amounts: np.ndarray) -> np.ndarray:
        return np.bincount(rows, parts * amounts[columns], len(capacity))

    want = np.array([flow.mbps for flow in flows]) * (np.bincount(columns, minlength=len(flows)) > 0)
    elastic = np.array([flow.elastic for flow in flows])
    weight = np.array([flow.connections for flow in flows], dtype=float)

    rates, left = np.where(elastic, 0.0, want), capacity.astype(float)
    if rates.any():
        kept = np.ones(len(flows))
        np.minimum.at(kept, columns, (capacity / np.maximum(load(rates), capacity))[rows])
        rates *= kept
        left = np.maximum(capacity - load(rates), STARVED * capacity)
    growing = elastic & (want > 0)
    while growing.any():
        moving = growing[columns]
        rows, columns, parts = rows[moving], columns[moving], parts[moving]
        fair = left / np.maximum(load(weight), 1e-300)
        level = want / weight
        np.minimum.at(level, columns, fair[rows])
        # Shares only rise. So a resource is settled as soon as none of its flows is held lower somewhere else.
        lowest = fair.copy()
        np.minimum.at(lowest, rows, level[columns])
        settled = growing & (level >= want / weight)
        settled[columns[(lowest >= fair * (1 - 1e-9))[rows]]] = True
        rates[settled] = (level * weight)[settled]
        left = np.maximum(left - load(rates * settled), 0.0)
        growing &= ~settled
    return rates.tolist()
