"""The shortest ways between all switches at once, as arrays. Switches are numbered as in `Fabric.index`."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from netmodel.fabric.model import Port


class Hops:
    def __init__(self, neighbours: Mapping[str, Sequence[tuple[Port, str]]]) -> None:
        index = {name: row for row, name in enumerate(neighbours)}
        size, width = len(index), max(1, *map(len, neighbours.values()))
        self.links = [[(port, index[there]) for port, there in links] for links in neighbours.values()]
        """As `Topology.neighbours`, by number."""
        self.numbers = np.zeros((size, width), dtype=np.int64)
        """For each switch and slot, the number of a working port. Slots follow `Topology.neighbours`."""
        self.ahead = np.arange(size)[:, None].repeat(width, 1)
        """The switch that each slot leads to. An empty slot leads back to its own."""
        for row, links in enumerate(neighbours.values()):
            self.numbers[row, : len(links)] = [port.number for port, _ in links]
            self.ahead[row, : len(links)] = [there for _, there in self.links[row]]
        self._rows: dict[int, list[int]] = {}

    @cached_property
    def between(self) -> np.ndarray:
        """Hops from each switch to each other, or -1. One breadth-first search, with a bit for each start."""
        size = len(self.ahead)
        reached, hops = np.packbits(np.eye(size, dtype=bool), axis=1), np.zeros((size, size), dtype=np.int16)
        while True:
            missing = np.unpackbits(~reached, axis=1, count=size).view(bool)
            further = reached | np.bitwise_or.reduce(reached[self.ahead], axis=1)
            if np.array_equal(further, reached):
                return np.where(missing, np.int16(-1), hops)
            hops += missing
            reached = further

    @cached_property
    def reach(self) -> list[int]:
        """How many switches each one is connected to, itself included."""
        return np.count_nonzero(self.between >= 0, axis=1).tolist()

    def to(self, target: int) -> list[int]:
        """One row of `between`, for reading one by one."""
        if target not in self._rows:
            self._rows[target] = self.between[target].tolist()
        return self._rows[target]

    def closer(self, targets: np.ndarray) -> np.ndarray:
        """For each target, switch and slot, whether the slot lies on a shortest path."""
        hops = self.between[targets]
        return hops[:, self.ahead] < hops[:, :, None]
