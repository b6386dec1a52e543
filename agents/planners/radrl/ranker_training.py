"""Training the agent for large fabrics: imitation of exhaustive checks, and then policy iteration.

In each state of a search several swaps are checked without being made, and the agent learns to rank them by their
gains. The first round follows the rule of thumb. Later rounds follow the agent, and check its own favourites.
"""

from collections.abc import Callable, Iterator
from itertools import islice

import numpy as np
import torch
from torch import nn

from agents.planners.radrl.ranker import FEATURES, LearnedRanker, features
from netmodel.errors import InputError
from netmodel.fabric.model import Fabric
from netmodel.fabric.topology import Topology
from netmodel.jobs.mixes import LAYOUTS, job_mixes, problem_of
from netmodel.planning.sparse.descent import Descent, SwapRanker, least_loaded

ROUNDS = 3
_CHECKS = 6  # In each state: half of them favourites, and half at random.
_STATES_PER_PROBLEM, _MAX_IDLE_PROBLEMS = 40, 10
_WIDTH, _EPOCHS, _LEARNING_RATE = 32, 300, 1e-2
_GAIN_UNIT = 0.3


def ranker_net() -> nn.Module:
    return nn.Sequential(nn.Linear(FEATURES, _WIDTH), nn.ReLU(), nn.Linear(_WIDTH, 1, bias=False))


def train_ranker(
    fabric: Fabric, states: int, seed: int, progress: Callable[[int], object] = lambda state: None
) -> tuple[nn.Module, list[dict[str, float]]]:
    """The network, and for each round how often the favourite of the policy that it followed was a gain."""
    torch.set_num_threads(1)
    torch.manual_seed(seed)
    rng = np.random.default_rng([1, seed])
    net = ranker_net()
    rank: SwapRanker = least_loaded
    lessons, curve = [], []
    for _ in range(ROUNDS):
        for lesson in islice(_lessons(fabric, rank, rng), count := max(states // ROUNDS, 1)):
            lessons.append(lesson)
            progress(len(lessons))
        seen, gains = (torch.from_numpy(np.stack(column)) for column in zip(*lessons, strict=True))
        hits = float((gains[-count:, 0] > 0).float().mean())
        curve.append({"state": len(lessons), "favourites_that_gain": hits, "loss": _fit(net, seen, gains)})
        rank = LearnedRanker({name: tensor.numpy().copy() for name, tensor in net.state_dict().items()})
    return net, curve


def _lessons(fabric: Fabric, rank: SwapRanker, rng: np.random.Generator) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For ever: the features of some swaps in one state, the favourite first, and their gains."""
    idle = 0
    while (idle := idle + 1) <= _MAX_IDLE_PROBLEMS:
        jobs = next(job_mixes(fabric, str(rng.choice(list(LAYOUTS))), rng))
        search = Descent(problem_of(Topology.initial(fabric), jobs))
        list(search.start())
        list(search.serve_jobs())
        for _ in range(_STATES_PER_PROBLEM):
            search.rebalance()
            if swaps := search.swaps():
                liked = np.resize(np.argsort(rank(search, swaps))[::-1], _CHECKS // 2)
                swaps = [swaps[k] for k in (*liked, *rng.integers(len(swaps), size=_CHECKS // 2))]
                gains = np.array([search.attempt(swap, keep=False) for swap in swaps], dtype=np.float32)
                yield features(search, swaps), gains
                search.attempt(swaps[gains.argmax()])
                idle = 0
    raise InputError(f"{fabric.name} leaves jobs nothing to gain from a swap, so there is nothing to learn")


def _fit(net: nn.Module, seen: torch.Tensor, gains: torch.Tensor) -> float:
    """How much a bad swap would lose matters little, since it is not made."""
    wanted = torch.softmax(2 * torch.asinh(gains / _GAIN_UNIT).clamp(min=-3), 1)
    optimizer = torch.optim.AdamW(net.parameters(), _LEARNING_RATE, weight_decay=0.3)
    for _ in range(_EPOCHS):
        loss = nn.functional.cross_entropy(net(seen).squeeze(-1), wanted)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return loss.item()
