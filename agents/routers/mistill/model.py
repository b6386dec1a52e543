"""What every Mistill model is: an advertiser, heads that each pick one switch's message, and a decision."""

from abc import ABC, abstractmethod
from typing import Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from agents.routers.exact.layout import Layout
from agents.routers.mistill.messages import Advertiser
from netmodel.formats.documents import Strict

_DECISIONS_AT_ONCE = 640  # Few enough for the layers' outputs to stay in the cache.
_LEAST_SHARE = 1e-3  # A softmax gives every port some share, even one that is down.


class Design(Strict):
    """What a model's tensors mean."""

    bits: int = Field(default=64, ge=8, le=64)
    width: int = Field(default=32, ge=4, le=256, multiple_of=2)
    attention: Literal["cover", "learned", "gumbel", "sparsemax"] = "cover"
    """Whether the heads were fitted to an edge cover, or found their switches from the forwarding loss alone: through
    a softmax that hardens, the paper's noisy picks, or a sparsemax, which stays a blend."""
    splits: bool = False


class Model(nn.Module, ABC):
    def __init__(self, layout: Layout, design: Design) -> None:
        super().__init__()
        self.layout, self.design = layout, design
        self.advertiser = Advertiser(layout, design.bits)

    @abstractmethod
    def picks(self, hosts: np.ndarray, switches: np.ndarray) -> np.ndarray:
        """The switch whose message each head reads, by query, location and head: the paper's state interest."""

    @abstractmethod
    def forward(self, fields: Tensor, rows: np.ndarray, hosts: np.ndarray, switches: np.ndarray) -> Tensor:
        """Logits by query and location: one for each slot, and a last one for dropping.

        Query `q` asks the way to `hosts[q]` from each of `switches[q]`, given the messages in `fields[rows[q]]`.
        """

    def tensor(self, values: np.ndarray) -> Tensor:
        return torch.from_numpy(np.require(values, requirements=["C", "W"])).to(self.advertiser.tops.device)

    @torch.inference_mode()
    def decide(self, messages: np.ndarray, rows: np.ndarray, hosts: np.ndarray, switches: np.ndarray) -> np.ndarray:
        """Shares by query, location and slot, from packed messages. A switch that drops the traffic has none."""
        fields = self.advertiser.unpack(messages)
        step = max(1, _DECISIONS_AT_ONCE // switches.shape[1])
        chunks = (slice(start, start + step) for start in range(0, len(hosts), step))
        logits = np.concatenate([self(fields, rows[c], hosts[c], switches[c]).cpu().numpy() for c in chunks])
        odds = np.exp(logits - logits.max(axis=-1, keepdims=True)).astype(float)
        shares, dropping = odds[..., :-1] * (self.layout.rate_mbps[switches] > 0), odds[..., -1:]
        total = shares.sum(axis=-1, keepdims=True)
        shares *= (total > dropping) & (shares > _LEAST_SHARE * total)
        return shares / shares.sum(axis=-1, keepdims=True).clip(min=1e-30)
