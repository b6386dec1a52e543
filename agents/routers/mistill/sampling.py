"""Random states of a fabric: circuits, failures and loads. They are cheap, so no data set is stored."""

import math
from collections.abc import Callable

import numpy as np

from agents.routers.exact.layout import Layout, States

Loads = Callable[[np.random.Generator, tuple[int, ...]], np.ndarray]
"""Draws utilizations in an array of the given shape, whose first axis is the state."""

_HELD_OUT = 8  # One set of circuits in this many is never trained on.


def _sparse(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    """What a few heavy flows leave: most links idle, and the rest at the levels that sharing produces."""
    levels = rng.choice([0.25, 0.5, 0.5, 0.667, 0.75, 0.9, 1.0], shape)
    return levels * (rng.random(shape) < rng.uniform(0.02, 0.6, (shape[0], 1, 1, 1)))


def _saturated(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    """Most links full, where a path that is merely bad is easily taken for one that is broken."""
    return 1 - _sparse(rng, shape)


def _varied(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    """Any skew, in any part of the range, from nearly idle to mostly full."""
    each = (shape[0], 1, 1, 1)
    skew, scale = np.exp(rng.uniform(-1, 1.6, each)), np.exp(rng.uniform(-2.5, 0.5, each))
    floor = rng.random(each) ** 2 * (rng.random(each) < 0.3)
    return (floor + scale * rng.random(shape) ** skew).clip(max=1)


PATTERNS: dict[str, Loads] = {
    "uniform": lambda rng, shape: rng.random(shape),
    "light": lambda rng, shape: 0.2 * rng.random(shape),
    "skewed": lambda rng, shape: rng.beta(0.8, 2, shape),
    "sparse": _sparse,
}


def mixed(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    """The loads to train on. A model that has seen only uniform loads is no better than ECMP on light ones."""
    kinds = [PATTERNS["uniform"], PATTERNS["light"], _sparse, _saturated, _varied]
    counts = rng.multinomial(shape[0], [0.28, 0.15, 0.17, 0.08, 0.32])
    return np.concatenate([kind(rng, (count, *shape[1:])) for kind, count in zip(kinds, counts, strict=True)])


class Sampler:
    """Draws states. Those for training have more failures, and other circuits than those for evaluation."""

    def __init__(self, layout: Layout, rng: np.random.Generator, training: bool = False) -> None:
        self.layout, self.rng, self.training = layout, rng, training
        fabric = layout.fabric
        self._uplinks = self._numbers(list(fabric.uplink))
        self._cables = np.stack([self._numbers([getattr(link, end) for link in fabric.links]) for end in "ab"], -1)
        self._hosts = self._numbers([host.port for host in fabric.hosts])
        links = len(self._cables) + len(self._uplinks) // 2 + len(self._hosts)
        # The paper's 10 links and 5 switches on fattree:8, and fewer on a smaller fabric.
        self.max_links, self.max_switches = min(10, math.ceil(links / 12)), min(5, layout.switches // 10)

    def _numbers(self, ports: list) -> np.ndarray:
        switch, slot = self.layout.places(ports)
        return switch * self.layout.slots + slot

    def draw(self, count: int, loads: Loads, failures: bool = True) -> States:
        layout, slots = self.layout, self.layout.ports.size
        fixed = np.concatenate([self._cables, np.stack([self._hosts] * 2, -1)])
        links = np.concatenate([np.broadcast_to(fixed, (count, *fixed.shape)), self._circuits(count)], axis=1)
        ends, rows = links // layout.slots, np.arange(count)[:, None, None]
        trunk = ends[..., 0] != ends[..., 1]
        up = trunk | (links[..., 0] == links[..., 1])
        if failures:
            up &= ~self._failed(ends)
        live, far = np.zeros((count, slots), dtype=bool), np.full((count, slots), layout.switches)
        live[rows, links] = up[..., None]
        far[rows, links] = np.where((up & trunk)[..., None], ends[..., ::-1], layout.switches)
        peer = np.tile(np.arange(slots) + slots, (count, 1))
        peer[rows, links] = np.where(trunk[..., None], links[..., ::-1], links + slots)
        drawn = loads(self.rng, (count, 2, *layout.ports.shape)).reshape(count, -1)
        parts = live, far, drawn[:, :slots] * live, np.take_along_axis(drawn, peer, axis=1) * live
        return States(*(part.reshape(count, *layout.ports.shape) for part in parts))

    def _failed(self, ends: np.ndarray) -> np.ndarray:
        """Which links have failed, or end at a switch that has."""
        count, links, _ = ends.shape
        # The rare states in which a way is cut off several hops ahead have to be common to be learned.
        severity = self.rng.choice([0, 1, 3, 10], count, p=[0.2, 0.45, 0.2, 0.15]) if self.training else 1

        def some(total: int, most: int) -> np.ndarray:
            number = np.minimum(self.rng.integers(0, most * severity + 1, count), total // 3)
            return self.rng.permuted(np.arange(total) < number[:, None], axis=1)

        dead = some(self.layout.switches, self.max_switches)
        return some(links, self.max_links) | dead[np.arange(count)[:, None, None], ends].any(axis=-1)

    def _circuits(self, count: int) -> np.ndarray:
        """Random pairs of uplinks, parallel ones included. Two that are on one switch stay free."""
        pairs = len(self._uplinks) // 2
        if not pairs:
            return np.zeros((count, 0, 2), dtype=np.int64)
        tries = 8 if self.training else 256  # The best is kept; with few, training meets free uplinks too.
        drawn = self.rng.permuted(np.tile(self._uplinks, (count, tries, 1)), axis=-1)
        drawn = drawn[..., : 2 * pairs].reshape(count, -1, pairs, 2)
        ends = drawn // self.layout.slots
        faults = (ends[..., 0] == ends[..., 1]).sum(axis=-1)
        if self.layout.switches >= 6:  # Smaller fabrics have too few wirings to spare any.
            faults += pairs * (held_out(ends) == self.training)
        return drawn[np.arange(count), faults.argmin(axis=1)]


def held_out(pairs: np.ndarray) -> np.ndarray:
    """Whether these circuits, given as pairs of switch numbers in any order, are kept for evaluation."""
    low, high = pairs.min(axis=-1), pairs.max(axis=-1)
    return ((low * 31 + high + 7) ** 3 % 1009 * (low != high)).sum(axis=-1) % _HELD_OUT == 0
