"""A quick estimate of the MLU under optimal splitting, for hundreds of topologies at once.

Traffic takes every walk to its destination, in proportion to the product of the weights of its links, so that
all loads follow from a few matrix products (Markov traffic assignment). Each round raises the price of links
that are busier than the rest, which lowers their weight. The prices tend to the linear programme's duals, and
the mean utilization, weighted by price, to its optimum.
"""

from dataclasses import dataclass, fields

import numpy as np

ROUNDS = 14

_FREE_WEIGHT = 0.45
"""The weights of a switch's links sum to at most this. Below 1, so that longer walks count for less."""
_STEP, _MOMENTUM = 1.3, 0.8
_AIM = (0.87, 1.05)
"""Links above this part of the estimate get dearer. It starts low, so that prices build up early."""
_MAX_PRICE = 9.0


@dataclass(frozen=True)
class Splitting:
    """Traffic spread over each of a stack of topologies."""

    mlu: np.ndarray
    """Infinite where some demand has no short enough walk."""
    spread: np.ndarray
    """A norm of all links' utilizations. It falls when one of several equal bottlenecks is eased."""
    capacity: np.ndarray
    weight: np.ndarray
    closeness: np.ndarray
    """The summed weight of the walks from each switch to each other."""
    pull: np.ndarray
    """The load that a link draws for each unit of its weight, or would draw if it existed."""

    def __getitem__(self, rows: np.ndarray) -> "Splitting":
        return Splitting(*(getattr(self, field.name)[rows] for field in fields(self)))

    @property
    def utilization(self) -> np.ndarray:
        return self.pull * self.weight / np.where(self.capacity > 0, self.capacity, 1)

    @property
    def free_weight(self) -> np.ndarray:
        """The weight of a unit of capacity that has no price."""
        return _free_weight(self.capacity)[:, None, None]


def split(capacity: np.ndarray, demand: np.ndarray, hops: int, rounds: int = ROUNDS) -> Splitting:
    """Spread a demand, or one for each topology, over walks of up to `hops` links or somewhat more.

    `capacity` is a stack of matrices, each with at least one link. Both should be scaled to about 1.
    """
    precision = np.float32 if hops < 16 else np.float64  # The weight of a long walk is a very small number.
    capacity, demand = capacity.astype(precision), demand.astype(precision)
    count, size, _ = capacity.shape
    links = np.flatnonzero(capacity > 0)
    owner = links // size**2
    firsts = np.searchsorted(owner, np.arange(count))
    rate = capacity.ravel()[links]
    free = _free_weight(capacity)[owner]
    weight, identity = np.zeros_like(capacity), np.eye(size, dtype=precision)
    price, drift, tiny = np.zeros_like(rate), np.zeros_like(rate), np.finfo(precision).tiny
    with np.errstate(all="ignore"):
        for aim in np.linspace(*_AIM, rounds).tolist():
            unit_weight = free * np.exp(-price)
            weight.ravel()[links] = unit_weight * rate
            closeness, power = weight + identity, weight
            for _ in range(hops.bit_length() - 1):
                power = power @ power
                closeness += closeness @ power
            back = closeness.transpose(0, 2, 1).copy()  # BLAS is four times slower on small transposed matrices.
            pull = back @ (demand / (closeness + tiny)) @ back
            used = pull.ravel()[links] * unit_weight
            worth = (price + 1e-3 * used) * rate
            mlu = np.add.reduceat(worth * used, firsts) / np.add.reduceat(worth, firsts)
            excess = np.log(np.maximum(used / (aim * mlu)[owner], 0.15))
            raised = np.minimum(np.maximum(price + _STEP * excess + _MOMENTUM * drift, 0), _MAX_PRICE)
            price, drift = raised, raised - price
        spread = np.sqrt(np.add.reduceat(rate * used**2, firsts) / np.add.reduceat(rate, firsts))
    lost = ~np.isfinite(mlu + spread) | ((closeness == 0) & (demand > 0)).any((1, 2))
    return Splitting(np.where(lost, np.inf, mlu), np.where(lost, np.inf, spread), capacity, weight, closeness, pull)


def _free_weight(capacity: np.ndarray) -> np.ndarray:
    return _FREE_WEIGHT / capacity.sum(2).max(1)
