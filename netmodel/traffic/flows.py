"""Flows between hosts: the unit in which traffic is measured, simulated and moved."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from netmodel.fabric.model import Fabric

Protocol = Literal["tcp", "udp"]


class FlowKey(NamedTuple):
    src: str
    dst: str
    protocol: Protocol = "tcp"

    def __str__(self) -> str:
        return f"{self.src}>{self.dst}/{self.protocol}"


@dataclass(frozen=True)
class Flow:
    """All traffic of one protocol from one host to another."""

    src: str
    dst: str
    mbps: float
    """What the flow wants, unless it is said to be a measurement."""
    protocol: Protocol = "tcp"

    @property
    def key(self) -> FlowKey:
        return FlowKey(self.src, self.dst, self.protocol)

    @property
    def elastic(self) -> bool:
        """TCP takes what is left. UDP sends at its own rate whatever happens."""
        return self.protocol == "tcp"


def demand_matrix(fabric: Fabric, flows: Iterable[Flow]) -> np.ndarray:
    """Mbit/s from switch to switch, in the order of `fabric.switches`. Traffic inside a rack is left out."""
    matrix = np.zeros((len(fabric.switches),) * 2)
    for flow in flows:
        matrix[fabric.index[fabric.host[flow.src].switch], fabric.index[fabric.host[flow.dst].switch]] += flow.mbps
    np.fill_diagonal(matrix, 0)
    return matrix
