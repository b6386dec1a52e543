"""Reversibility from temporal order (Grinsztajn et al. 2021; section III-A of Sica et al.).

A net is shown two consecutive states in either order and learns to tell which came first. Where it can tell,
the step is seldom undone. Nobody tells it which states are failures.
"""

import torch
from torch import Tensor, nn


class Precedence(nn.Module):
    def __init__(self, features: int, width: int = 16, learning_rate: float = 1e-2) -> None:
        super().__init__()
        self.embed = nn.Sequential(nn.Linear(features, width), nn.ReLU())
        self.order = nn.Linear(2 * width, 1)
        self._optimizer = torch.optim.Adam(self.parameters(), learning_rate, fused=True)

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        """The log odds that `first` came before `second`."""
        return self.order(torch.cat([self.embed(first), self.embed(second)], -1)).squeeze(-1)

    @torch.no_grad()
    def rho(self, before: Tensor, after: Tensor) -> Tensor:
        """The paper's rho: 0.5 for a step that goes both ways equally often, 1 for one that is never undone."""
        return torch.sigmoid(self(before, after))

    def learn(self, before: Tensor, after: Tensor) -> float:
        """One step of training on consecutive states, each pair in both orders. Returns the loss."""
        odds = self(torch.cat([before, after]), torch.cat([after, before]))
        loss = nn.functional.binary_cross_entropy_with_logits(odds, (torch.arange(len(odds)) < len(before)).float())
        self._optimizer.zero_grad()
        loss.backward()
        self._optimizer.step()
        return loss.item()
