"""The model for a fat tree. Its layers are shared by all pods, planes and ports, so it is small and learns fast.

A plane is one aggregation switch of each pod with the cores that join them. A lane is one core's way from the
location's pod to the destination's.
"""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, embedding

from agents.routers.exact.layout import AGGREGATION, CORE, EDGE, Layout
from agents.routers.mistill.fields import SHARPNESS, SYMBOLS, TreeMaps
from agents.routers.mistill.model import Design, Model

_SITUATIONS = 9  # Three tiers, each far from the destination, in its pod, or its very ToR.


def sparsemax(scores: Tensor) -> Tensor:
    """The nearest weights that sum to 1, many of which are zero (Martins and Astudillo, 2016)."""
    sums = scores.sort(descending=True).values.cumsum(-1)
    counts = torch.arange(1, scores.shape[-1] + 1, device=scores.device)
    return (scores - ((sums - 1) / counts).amax(-1, keepdim=True)).relu()


class Attention(nn.Module):
    """NSMOD's heads. Each scores every switch by how its address relates to the location's and the destination's."""

    def __init__(self, maps: TreeMaps) -> None:
        super().__init__()
        self.layout, self.planes, self.heads, self.cover = maps.layout, maps.planes, maps.heads, maps.cover
        # Weights for each tier, and shared ones that carry what is learned from one tier to another.
        self.queries = nn.Parameter(torch.zeros(4, self.heads, 6 + self.planes))

    def forward(self, tors: np.ndarray, switches: np.ndarray) -> Tensor:
        """Scores by location, head and switch, for traffic at each of `switches` for the ToR at the same index."""
        tier, pod, position = self.layout.address
        others, here, there = np.arange(self.layout.switches), switches[..., None], tors[..., None]
        traits = [others == here, others == there, pod == pod[here], pod == pod[there], tier == EDGE, tier == CORE]
        traits += [(tier == AGGREGATION) & (position == plane) for plane in range(self.planes)]
        keys = torch.as_tensor(np.stack(np.broadcast_arrays(*traits), axis=-2), device=self.queries.device)
        by_tier = (self.queries[-1] + 0.2 * self.queries[:-1]).flatten(1)
        queries = embedding(torch.as_tensor(tier[switches], device=keys.device), by_tier)
        return queries.unflatten(-1, (self.heads, -1)) @ keys.float()

    def fit_to_cover(self) -> None:
        switches = np.arange(self.layout.switches)
        tors = np.zeros_like(switches)  # Queries are shared by all destinations, so one teaches them all.
        wanted = torch.as_tensor(self.cover(tors, switches), device=self.queries.device).flatten()
        optimizer = torch.optim.Adam([self.queries], lr=0.5)
        for _ in range(100):
            optimizer.zero_grad()
            cross_entropy(self(tors, switches).flatten(0, 1), wanted).backward()
            optimizer.step()


class TreeModel(Model):
    def __init__(self, layout: Layout, design: Design) -> None:
        super().__init__(layout, design)
        width, self.planes = design.width, layout.arity // 2
        self.maps = TreeMaps(layout)
        self.attention = Attention(self.maps)
        self._temperature = 0.0
        self._noise: np.random.Generator | None = None
        self._picks: dict[int, np.ndarray] = {}
        # LOCMOD: where the switch stands relative to the destination, and where each of its ports does.
        self.locate = nn.Embedding(_SITUATIONS, width)
        self.locate_port = nn.Embedding(4 * _SITUATIONS, width)
        nn.init.normal_(self.locate.weight, std=0.2)
        nn.init.normal_(self.locate_port.weight, std=0.5)
        # NSMOD: what the picked messages say about each lane.
        self.lane_in, self.lane_out = nn.Linear(3 * SYMBOLS + 1, width, bias=False), nn.Linear(width, width)
        # FWDMOD: two hidden layers for each port, the second of which also sees the other ports.
        self.port_in = nn.Linear(width + 2 * SYMBOLS + 1, width, bias=False)
        self.port_out, self.rivals = nn.Linear(width, width), nn.Linear(width, width, bias=False)
        self.score, self.drop = nn.Linear(width, 1), nn.Linear(width, 1)

    def listen(self, temperature: float, noise: np.random.Generator | None = None) -> None:
        """Above zero, each head reads a blend of the messages, or a noisy pick, which lets attention be learned."""
        self._temperature, self._picks, self._noise = temperature, {}, noise

    def _weights(self, scores: Tensor) -> Tensor:
        if self.design.attention == "sparsemax":
            return sparsemax(scores)
        if self.design.attention != "gumbel":
            return (scores / self._temperature).softmax(-1)
        assert self._noise
        soft = ((scores + self.tensor(self._noise.gumbel(size=scores.shape)).float()) / self._temperature).softmax(-1)
        return (soft == soft.amax(-1, keepdim=True)) + soft - soft.detach()  # The gradient passes straight through.

    def picks(self, hosts: np.ndarray, switches: np.ndarray) -> np.ndarray:
        everywhere = np.arange(self.layout.switches)
        tors = self.layout.host_switch[hosts].tolist()
        for tor in set(tors) - self._picks.keys():
            scores = self.attention(np.array(tor), everywhere)
            if self.design.attention == "sparsemax":  # Every message that has any weight, and else the switch's own.
                self._picks[tor] = np.where(sparsemax(scores).any(-2).cpu().numpy(), everywhere, everywhere[:, None])
            else:
                self._picks[tor] = scores.max(-1).indices.cpu().numpy()
        return np.stack([self._picks[tor] for tor in tors])[np.arange(len(hosts))[:, None], switches]

    def _hear(self, fields: Tensor, rows: np.ndarray, hosts: np.ndarray, switches: np.ndarray) -> Tensor:
        """The only place where messages enter a decision: a row for each query and location.

        It holds the fields that each head picked, then the one for the host's own link once more, then a zero.
        """
        symbols = self.advertiser.centred(fields).flatten(2)
        if self._temperature or self.design.attention == "sparsemax":
            scores = self.attention(self.layout.host_switch[hosts, None], switches)
            heard = self._weights(scores).flatten(1, 2) @ symbols.index_select(0, self.tensor(rows))
        else:
            picked = rows[:, None, None] * self.layout.switches + self.picks(hosts, switches)
            heard = symbols.flatten(0, 1).index_select(0, self.tensor(picked.ravel()))
        heard = heard.view(switches.size, -1)
        last_link = heard.gather(1, self.tensor(self.maps.last_link[hosts].repeat(switches.shape[1])[:, None]))
        return torch.cat([heard, last_link, torch.zeros_like(last_link)], 1)

    def forward(self, fields: Tensor, rows: np.ndarray, hosts: np.ndarray, switches: np.ndarray) -> Tensor:
        width, slots, tensor = self.design.width, self.layout.slots, self.tensor
        heard = self._hear(fields, rows, hosts, switches)
        host, here = hosts.repeat(switches.shape[1]), switches.ravel()

        decision, plane = np.nonzero(self.maps.crossed[here])
        wanted = self.maps.lane_fields[plane] + heard.shape[1] * decision[:, None, None]
        lanes = self.lane_in(heard.flatten().index_select(0, tensor(wanted.ravel())).view(wanted.shape))
        lanes = self.lane_out(
            lanes.add_(self.locate(tensor(self.maps.situation[host, here][decision]))[:, None]).relu_()
        )
        whole = torch.cat([lanes.amax(1)[:, : width // 2], lanes.sum(1)[:, width // 2 :] / self.planes], -1)
        first = np.searchsorted(decision, np.arange(len(here))) * (self.planes + 1)
        behind = torch.cat([lanes, whole[:, None]], 1).flatten(0, 1)
        behind = behind.index_select(0, tensor((first[:, None] + self.maps.behind[here]).ravel()))

        near = heard.gather(1, tensor(self.maps.port_fields[here]).flatten(1)).view(len(behind), -1)
        ports = self.locate_port(tensor(self.maps.role[host, here].ravel()))
        for inputs, weights in zip((behind, near), self.port_in.weight.split([width, near.shape[1]], 1), strict=True):
            ports.addmm_(inputs, weights.T)  # One layer; joining its inputs first would cost more than it does.
        ports = ports.view(-1, slots, width).relu_()
        ports = self.port_out(ports).add_(self.rivals(ports.sum(1) / slots)[:, None]).relu_()
        logits = torch.cat([self.score(ports)[..., 0], self.drop(ports.sum(1) / slots)], -1)
        return SHARPNESS * logits.view(*switches.shape, -1)
