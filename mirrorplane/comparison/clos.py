"""Leaf-spines and fat trees. They are taken to spread packets perfectly, so only the totals at each tier count."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mirrorplane.comparison.traffic import TorPhase
from mirrorplane.experiments.costs import Parts


class Clos(NamedTuple):
    tors: int
    uplinks: int
    switch_ports: int
    least_tiers: int = 2
    taper: int = 1
    """How many links come into a pod's switches from its ToRs, for each that goes up to the core."""

    @property
    def tiers(self) -> int:
        """A top switch has a port for each pod, and a switch below it gives half of its ports to each side."""
        tiers = self.least_tiers
        while self.tors > self.switch_ports * (self.switch_ports // 2) ** (tiers - 2):
            tiers += 1
        return tiers

    @property
    def tors_per_pod(self) -> int:
        return self.switch_ports // 2

    @property
    def links(self) -> list[int]:
        """From each tier to the next."""
        pods = np.bincount(np.arange(self.tors) // self.tors_per_pod)
        return [self.tors * self.uplinks, *[int(self._pod_uplinks(pods).sum())] * (self.tiers - 2)]

    @property
    def parts(self) -> Parts:
        return Parts(2 * sum(self.links), 0)

    @property
    def switches(self) -> int:
        """Above the ToRs."""
        links = self.links
        return sum(math.ceil((down + up) / self.switch_ports) for down, up in zip(links, [*links[1:], 0], strict=True))

    def _pod_uplinks(self, tors: np.ndarray) -> np.ndarray:
        return -(-tors * self.uplinks // self.taper)

    def phases_s(self, phases: Sequence[TorPhase]) -> list[float]:
        found = []
        for phase in phases:
            matrix = phase.in_order()
            seconds = max(phase.nics_s, busiest_s(matrix, self.uplinks))
            if self.tiers > 2:
                firsts = np.arange(0, self.tors, self.tors_per_pod)
                pods = np.add.reduceat(np.add.reduceat(matrix, firsts), firsts, axis=1)
                np.fill_diagonal(pods, 0)
                seconds = max(seconds, busiest_s(pods, self._pod_uplinks(np.diff([*firsts, self.tors]))))
            found.append(seconds)
        return found


def busiest_s(matrix: np.ndarray, links: np.ndarray | int) -> float:
    """What the switch needs that sends or gets most for its links. No fabric with those links does better."""
    return float((np.maximum(matrix.sum(0), matrix.sum(1)) / links).max())
