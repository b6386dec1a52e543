"""How long traffic needs on some links, if it is split over their paths as well as can be found.

Small cases are a linear programme. In large ones every path gets a share that falls exponentially with its links'
prices, as in PEFT (Xu, Chiang and Rexford, 2008), and the prices of busy links rise. One matrix inverse sums over all
paths, so it finds the wide spreading that an expander needs, which a search by shortest paths is slow to.
"""

import math
from collections.abc import Iterator

import numpy as np

from netmodel.planning.bound import mlu_bound_on
from netmodel.planning.mlu import mlu_on

_EXACT_VARIABLES = 2000
_ROUNDS = 40
_GOING_ON = 0.7  # The weight of one more hop, where links are free.
_MOMENTUM = 0.7
_FIRST_AIM = 0.9  # Prices rise on links above this part of the usual load of priced links. It grows to 1.
_PARTS = np.array([1, 1 / 2, 1 / 4, 1 / 8, 1 / 16, 0])[:, None]
_POWER = 24


def split_s(links: np.ndarray, traffic_s: np.ndarray, enough_s: float) -> float:
    """That of a splitting that exists. The search ends once it has one within `enough_s`."""
    if np.count_nonzero(traffic_s.any(1)) * np.count_nonzero(links) <= _EXACT_VARIABLES:
        return mlu_on(links, traffic_s)
    least_s, mixed = math.inf, None
    with np.errstate(all="ignore"):
        for busy_s in _splittings(links, traffic_s):
            if not np.isfinite(busy_s).all():  # Paths are so long that their weights are past a float's range.
                return min(least_s, mlu_bound_on(links, traffic_s))
            mixes = busy_s[None] if mixed is None else mixed + _PARTS * (busy_s - mixed)
            mixed = mixes[((mixes / mixes[-1].max()) ** _POWER).sum(1).argmin()]
            least_s = min(least_s, float(mixed.max()))
            if least_s <= enough_s:
                break
    return least_s


def _splittings(links: np.ndarray, traffic_s: np.ndarray) -> Iterator[np.ndarray]:
    """For each set of prices, how long each link is busy."""
    arcs = np.nonzero(links)
    widths = links[arcs]
    prices, change, weights = np.zeros(len(widths)), np.zeros(len(widths)), np.zeros(links.shape)
    for number in range(_ROUNDS):
        weights[arcs] = _GOING_ON * widths / links.sum(1).max() * np.exp(-prices)
        all_paths = np.linalg.inv(np.eye(len(links)) - weights)
        per_weight = np.divide(traffic_s, all_paths, out=np.zeros(links.shape), where=traffic_s > 0)
        busy_s = (weights * (all_paths.T @ per_weight @ all_paths.T))[arcs] / widths
        yield busy_s
        usual_s = np.average(busy_s, weights=widths * (prices if prices.any() else busy_s))
        aim_s = usual_s * (_FIRST_AIM + (1 - _FIRST_AIM) * number / _ROUNDS)
        change = _MOMENTUM * change + np.clip(np.log(busy_s / aim_s), -1, 1)
        prices = np.maximum(prices + change, 0)
