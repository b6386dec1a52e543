"""The paper's Appendix D: how well a small network learns ECMP's ports from each way of addressing a fat tree."""

from collections.abc import Iterator
from ipaddress import IPv4Address
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from agents.routers.exact.layout import CORE, Layout

BITS = 24
LEARNED_BITS = (12, 16, 20, 24)
_WIDTH, _BATCH, _HELD_OUT = 64, 256, 0.2
_SHARING = 3.0
_SHARPNESS, _DISTANCE = 1.0, 1.0  # Alpha and beta of the paper's equation 4.


def compare(layout: Layout, steps: int, rng: np.random.Generator) -> dict[str, Any]:
    """Cross-entropy with ECMP's shares, on the pairs of switch and host that were trained on, and on the rest."""
    torch.set_num_threads(1)
    hosts = np.arange(len(layout.host_switch))
    ports = layout.towards(hosts)
    ports[hosts, layout.host_switch, layout.host_slot] = True
    shares = torch.tensor(ports / ports.sum(-1, keepdims=True), dtype=torch.float32).flatten(0, 1)
    host, switch = np.divmod(np.arange(len(shares)), layout.switches)
    unseen = torch.tensor(rng.random(len(shares)) < _HELD_OUT)
    best = -torch.xlogy(shares, shares).sum(-1)
    found = {"optimal": {"trained": float(best[~unseen].mean()), "unseen": float(best[unseen].mean()), "unique": 1.0}}
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(int(rng.integers(2**32)))
        for name, codes in _schemes(layout, steps, rng):
            inputs = torch.tensor(np.c_[codes[switch], codes[layout.switches + host]], dtype=torch.float32) * 2 - 1
            losses = _learn(inputs, shares, ~unseen, steps)
            unique = len(np.unique(codes, axis=0)) / len(codes)
            found[name] = {
                "trained": float(losses[~unseen].mean()),
                "unseen": float(losses[unseen].mean()),
                "unique": unique,
            }
    return found


def _schemes(layout: Layout, steps: int, rng: np.random.Generator) -> Iterator[tuple[str, np.ndarray]]:
    """The bits of every switch, and then of every host."""
    fabric = layout.fabric
    number = fabric.index | {host: layout.switches + i for host, i in fabric.host_number.items()}
    edges = np.array(
        [(number[k.a.node], number[k.b.node]) for k in fabric.links]
        + [(number[h.switch], number[h.name]) for h in fabric.hosts]
    )
    yield "random", rng.integers(2, size=(len(number), BITS))
    for bits in LEARNED_BITS:
        yield f"learned {bits}", _embedding(edges, bits, steps)
    yield "composed", _composed(layout, edges, steps)
    addresses = [*(switch.address for switch in fabric.switches), *(host.ip for host in fabric.hosts)]
    if all(addresses):
        yield "IP", np.array([int(IPv4Address(address)) for address in addresses])[:, None] >> np.arange(BITS) & 1


def _composed(layout: Layout, edges: np.ndarray, steps: int) -> np.ndarray:
    """Like parts get like codes. Half the bits embed the graph of pods and cores, and half that of a pod."""
    tier, pod, position = layout.address
    half, hosts = layout.arity // 2, np.arange(len(layout.host_switch))
    part = np.r_[np.where(tier == CORE, layout.arity + position, pod), pod[layout.host_switch]]
    role = np.r_[
        np.where(tier == CORE, layout.arity + position // half, tier * half + position), 3 * half + hosts % half**2
    ]

    def embedded(group: np.ndarray) -> np.ndarray:
        joined = np.unique(group[edges], axis=0)
        return _embedding(joined[joined[:, 0] != joined[:, 1]], BITS // 2, steps)[group]

    return np.c_[embedded(part), embedded(role)]


def _embedding(edges: np.ndarray, bits: int, steps: int) -> np.ndarray:
    """Bernoulli embeddings, in which neighbours differ in about one bit (equations 2 to 4).

    Those equations alone give one code to nodes with the same neighbours, such as all pods. So equal codes cost extra.
    """
    near, far = torch.tensor(np.r_[edges, edges[:, ::-1]]).T
    logits = nn.Parameter(0.1 * torch.randn(int(edges.max()) + 1, bits))
    optimizer = torch.optim.Adam([logits], lr=0.1)
    for _ in range(steps):
        drawn = (logits + torch.rand_like(logits).logit(1e-6)).div(0.5).sigmoid()  # The Gumbel-softmax of one bit.
        distance = drawn @ (1 - drawn).T + (1 - drawn) @ drawn.T
        energy = -_SHARPNESS * (distance - _DISTANCE).abs() - 1e4 * torch.eye(len(drawn))
        optimizer.zero_grad()
        shared = (1 - distance - torch.eye(len(drawn))).relu().sum(-1).mean()
        (_SHARING * shared - energy.log_softmax(-1)[near, far].mean()).backward()
        optimizer.step()
    return (logits > 0).numpy().astype(int)


def _learn(inputs: Tensor, shares: Tensor, trained: Tensor, steps: int) -> Tensor:
    """Each pair's loss after training."""
    layers = nn.Linear(inputs.shape[1], _WIDTH), nn.Linear(_WIDTH, _WIDTH), nn.Linear(_WIDTH, shares.shape[1])
    network, rows = nn.Sequential(layers[0], nn.ReLU(), layers[1], nn.ReLU(), layers[2]), trained.nonzero()[:, 0]
    optimizer = torch.optim.Adam(network.parameters())
    for step in range(steps):
        optimizer.param_groups[0]["lr"] = 0.01 * (1 - step / steps)
        batch = rows[torch.randint(len(rows), (_BATCH,))]
        optimizer.zero_grad()
        nn.functional.cross_entropy(network(inputs[batch]), shares[batch]).backward()
        optimizer.step()
    with torch.no_grad():
        return nn.functional.cross_entropy(network(inputs), shares, reduction="none")
