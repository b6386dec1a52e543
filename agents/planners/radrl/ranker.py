"""The agent for large fabrics. It ranks a few swaps by what lies near them, so its cost does not grow with the fabric.

It is a small perceptron in NumPy, since importing torch takes longer than a plan.
"""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import safetensors.numpy

from netmodel.planning.sparse.descent import Descent, Swap
from netmodel.planning.sparse.ports import FREE, ends_of

KIND = "ranker"

_OF_PORT, _OF_STREAM, _OF_SWAP = 8, 5, 5
FEATURES = 2 * _OF_PORT + _OF_STREAM + _OF_SWAP


class LearnedRanker:
    def __init__(self, tensors: Mapping[str, np.ndarray]) -> None:
        """The tensors of a `torch.nn.Sequential` of two linear layers with a ReLU between them."""
        self._tensors = tensors

    @classmethod
    def load(cls, path: Path) -> "LearnedRanker":
        return cls(safetensors.numpy.load_file(path))

    def __call__(self, search: Descent, swaps: Sequence[Swap]) -> list[float]:
        hidden = features(search, swaps) @ self._tensors["0.weight"].T + self._tensors["0.bias"]
        return (np.maximum(hidden, 0) @ self._tensors["2.weight"][0]).tolist()


def features(search: Descent, swaps: Sequence[Swap]) -> np.ndarray:
    """A row for each swap: the two circuits that go, the stream that it is for, and the two that come."""
    wiring, direct, paths = search.wiring, search.direct, search.loads.paths
    of_port = {port: _of_port(search, port) for port in {port for swap in swaps for port in swap[:2]}}
    of_stream = {stream: _of_stream(search, stream) for stream in {swap.stream for swap in swaps}}
    rows = []
    for p, q, stream in swaps:
        far = ends_of(wiring.ahead(p), wiring.ahead(q))
        links = 0 if FREE in far else wiring.links(*far)
        own = p in paths[stream], wiring.peer[q] in paths[stream]
        comes = direct.gain(far, links + 1), links, wiring.surplus.get(far, 0) < 0
        rows.append((*of_port[p], *of_port[q], *of_stream[stream], *own, *comes))
    return np.log1p(np.array(rows, dtype=np.float32))


def _of_port(search: Descent, port: int) -> tuple[float, ...]:
    wiring, loads, streams = search.wiring, search.loads, search.needs.streams
    if (far := wiring.peer[port]) == FREE:
        return (0.0,) * _OF_PORT
    direct = relayed = 0.0
    for number in (users := loads.users[port] | loads.users[far]):
        worth = loads.prices[streams[number].phase] * streams[number].mbps / wiring.link_mbps
        direct, relayed = (direct + worth, relayed) if len(loads.paths[number]) == 1 else (direct, relayed + worth)
    ends, used = wiring.ends(port), sorted((abs(loads.mean[port]), abs(loads.mean[far])))
    return *used, direct, relayed, len(users), search.direct.loss(port), wiring.links(*ends), wiring.surplus[ends] > 0


def _of_stream(search: Descent, number: int) -> tuple[float, ...]:
    wiring, loads, (src, dst, mbps, phase, _) = search.wiring, search.loads, search.needs.streams[number]
    worst = max((loads.hot[phase].get(port, 1.0) for port in loads.paths[number]), default=1.0)
    gain = search.direct.gain(ends_of(src, dst), wiring.links(src, dst) + 1)
    return len(loads.paths[number]), mbps / wiring.link_mbps, loads.prices[phase] * worst**4, math.log(worst), gain
