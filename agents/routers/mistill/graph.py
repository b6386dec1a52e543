"""The model for a small fabric whose circuits move: a graph network over the wiring that the messages describe.

Any link may be on the best path, so the edge cover is every switch, and head `i` reads switch `i`.
"""

import numpy as np
import torch
from torch import Tensor, nn

from agents.routers.exact.layout import Layout
from agents.routers.mistill.fields import SHARPNESS, SYMBOLS
from agents.routers.mistill.model import Design, Model


class GraphModel(Model):
    def __init__(self, layout: Layout, design: Design) -> None:
        super().__init__(layout, design)
        width = design.width
        self._target = np.zeros((len(layout.host_switch), layout.switches, layout.slots), dtype=np.int64)
        self._target[np.arange(len(self._target)), layout.host_switch, layout.host_slot] = 1
        # LOCMOD: what lies beyond a port that leads to no switch: the destination, or nothing of use.
        self.locate = nn.Embedding(2, width)
        nn.init.normal_(self.locate.weight, std=0.5)
        # NSMOD: rounds in which each switch's state becomes the best that its ports offer.
        self.link_in, self.beyond_in = nn.Linear(SYMBOLS + 1, width), nn.Linear(width // 2, width, bias=False)
        self.offer = nn.Linear(width, width // 2)
        self.start = nn.Parameter(torch.zeros(width // 2))
        # FWDMOD: two hidden layers for each port, the second of which also sees the switch's own state.
        self.port_out, self.rivals = nn.Linear(width, width), nn.Linear(width // 2, width, bias=False)
        self.score, self.drop = nn.Linear(width, 1), nn.Linear(width, 1)

    def picks(self, hosts: np.ndarray, switches: np.ndarray) -> np.ndarray:
        return np.broadcast_to(np.arange(self.layout.switches), (*switches.shape, self.layout.switches))

    def forward(self, fields: Tensor, rows: np.ndarray, hosts: np.ndarray, switches: np.ndarray) -> Tensor:
        layout, nowhere = self.layout, self.layout.switches
        heard = fields.index_select(0, self.tensor(rows))
        trunk = self.advertiser.major.expand(heard.shape[:-1])
        links = self.link_in(torch.cat([self.advertiser.centred(heard), trunk[..., None]], -1))
        far = heard[..., SYMBOLS].detach().long().clamp(max=nowhere)
        far = torch.where(trunk > 0, far, nowhere + self.tensor(self._target[hosts]))
        queries = self.tensor(np.arange(len(hosts)))
        far = (far + (nowhere + 2) * queries[:, None, None]).flatten()
        ends = self.locate.weight.expand(len(hosts), -1, -1)

        # All locations hear the same messages, so one pass gives what each would work out alone.
        states = self.start.expand(len(hosts), layout.switches, -1)
        for _ in range(layout.switches):
            beyond = torch.cat([self.beyond_in(states), ends], 1).flatten(0, 1).index_select(0, far)
            ports = (beyond.view_as(links) + links).relu_()
            states = self.offer(ports).max(2).values
        ports = self.port_out(ports).add_(self.rivals(states)[:, :, None]).relu_()
        logits = torch.cat([self.score(ports)[..., 0], self.drop(ports.mean(2))], -1)
        return SHARPNESS * logits[queries[:, None], self.tensor(switches)]
