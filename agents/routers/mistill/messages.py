"""HNSAMOD: a switch's own link state as one message of at most 64 bits, its hidden node state advertisement.

A message has a few fields for each port. Each is one of the paper's categorical variables, with ordered values
so that a gradient can pass through. One small network fills them for every port of every switch.
"""

import numpy as np
import torch
from torch import Tensor, nn

from agents.routers.exact.layout import Layout, States
from agents.routers.mistill.fields import SYMBOLS, field_offsets, field_widths

_HIDDEN = 16


class Advertiser(nn.Module):
    tops: Tensor
    major: Tensor

    def __init__(self, layout: Layout, bits: int) -> None:
        super().__init__()
        self.widths = field_widths(layout, bits)
        self._offsets = field_offsets(self.widths)
        self.register_buffer("tops", torch.tensor(2.0**self.widths - 1).float(), persistent=False)
        major = np.arange(layout.slots) >= layout.arity // 2 if layout.arity else self.widths[:, SYMBOLS] > 0
        self.register_buffer("major", torch.tensor(major).float(), persistent=False)
        self.encode = nn.Sequential(nn.Linear(6, _HIDDEN), nn.ReLU(inplace=True), nn.Linear(_HIDDEN, 2 * SYMBOLS))

    def forward(self, states: States) -> Tensor:
        """The fields of every switch's message, as whole numbers, by state, switch, slot and field."""
        live, far, sent, received = (
            torch.as_tensor(array, dtype=torch.float32, device=self.tops.device)
            for array in (states.live, states.far, states.sent, states.received)
        )
        loads = torch.stack([sent, received], -1) * live[..., None]
        # Stretch is relative, so small loads need finer steps than large ones: offer their roots too.
        features = [loads * 4 - 1.5, loads.sqrt() * 4 - 2, 3 - 3 * live[..., None]]
        raw = self.encode(torch.cat([*features, self.major.expand_as(live)[..., None]], -1))
        tops = self.tops[:, :SYMBOLS]
        levels = torch.lerp(raw[..., :SYMBOLS], raw[..., SYMBOLS:], self.major[:, None]).mul(2).sigmoid() * (tops + 1)
        rounded = torch.minimum(levels.detach().floor(), tops)
        symbols = rounded + (levels - levels.detach()) * (tops > 0)  # The gradient passes straight through.
        return torch.cat([symbols, torch.minimum(far, self.tops[:, SYMBOLS])[..., None]], -1)

    def centred(self, fields: Tensor) -> Tensor:
        """The learned fields, scaled to -2..2 for the layers that read them."""
        tops = self.tops[:, :SYMBOLS]
        return (fields[..., :SYMBOLS] - tops / 2) * (4 / (tops + 1))

    def pack(self, fields: Tensor) -> np.ndarray:
        """Each message as it travels: one unsigned 64-bit number."""
        values = fields.detach().cpu().numpy().astype(np.uint64)
        return (values << self._offsets).sum(axis=(-2, -1), dtype=np.uint64)

    def unpack(self, messages: np.ndarray) -> Tensor:
        values = (messages[..., None, None] >> self._offsets) & (2**self.widths - 1).astype(np.uint64)
        return torch.as_tensor(values.astype(np.float32), device=self.tops.device)
