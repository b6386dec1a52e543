"""The Q-network. It treats all switches alike, so renumbering them only renumbers its answers."""

import numpy as np
import torch
from torch import Tensor, nn

from agents.planners.beam.wirings import swap_ends
from agents.planners.radrl.observation import CHANNELS, FROM_FLOWS

_WIDTH, _HEAD = 24, 16
REWARD_UNIT = 0.05
"""A typical reward, so that the layers work with numbers near 1."""


class _Mixer(nn.Module):
    """Message passing to each pair (i, j): from (j, i), from i's neighbours' pairs with j, from i, and from all."""

    def __init__(self) -> None:
        super().__init__()
        self.pair, self.switch = nn.Linear(2 * _WIDTH, 2 * _WIDTH), nn.Linear(2 * _WIDTH, 2 * _WIDTH)

    def forward(self, pairs: Tensor, neighbours: Tensor) -> Tensor:
        nearby = (neighbours @ pairs.flatten(2)).view_as(pairs)
        switches = (neighbours.unsqueeze(2) @ pairs).squeeze(2)
        context = torch.cat([switches, switches.mean(1, keepdim=True).expand_as(switches)], -1)
        own, reverse = (self.pair(torch.cat([pairs, nearby], -1)) + self.switch(context).unsqueeze(2)).chunk(2, -1)
        return pairs + torch.relu(own + reverse.transpose(1, 2))


class SwapNet(nn.Module):
    """The value of each swap, from the two pairs that lose a circuit and the two that gain one. Stopping is 0."""

    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Linear(len(CHANNELS), 2 * _WIDTH)
        self.mixers = nn.ModuleList(_Mixer() for _ in range(2))
        self.effects = nn.Linear(_WIDTH, 2 * _HEAD)
        self.value = nn.Linear(_HEAD, 1)
        # So an agent trained without flows ignores them, instead of applying random weights to them.
        nn.init.zeros_(self.embed.weight[:, -FROM_FLOWS:])

    def forward(self, observed: Tensor, ends: Tensor) -> Tensor:
        """From observations [state, from, to, channel] and ends [state, 4, swap] to values [state, swap]."""
        capacity = observed[..., CHANNELS.index("capacity")]
        neighbours = capacity / capacity.sum(2, keepdim=True).clamp(min=1e-6)
        own, reverse = self.embed(observed).chunk(2, -1)
        pairs = torch.relu(own + reverse.transpose(1, 2))
        for mixer in self.mixers:
            pairs = mixer(pairs, neighbours)
        # The extra row and column stand for `spare`: a free uplink has no effect.
        effects = nn.functional.pad(self.effects(pairs + pairs.transpose(1, 2)), (0, 0, 0, 1, 0, 1))
        states, side = effects.shape[:2]
        a, b, c, d = ends.unbind(1)
        rows = torch.stack([a * side + b, c * side + d, a * side + c, b * side + d], -1)
        rows = 2 * (rows + side**2 * torch.arange(states)[:, None, None]) + torch.tensor([0, 0, 1, 1])
        together = nn.functional.embedding_bag(rows.flatten(0, 1), effects.reshape(-1, _HEAD), mode="sum")
        return REWARD_UNIT * self.value(torch.relu(together)).view(states, -1)

    @torch.inference_mode()
    def values(self, observed: np.ndarray, wirings: np.ndarray, swaps: np.ndarray) -> np.ndarray:
        """The value of every swap on every wiring."""
        ends = np.stack(swap_ends(wirings, swaps), axis=1)
        return self(torch.from_numpy(observed), torch.from_numpy(ends)).numpy()
