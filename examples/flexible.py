"""A data-parallel script whose gradients take the rings that the controller chooses. `model=` is all that it adds.

It reads RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT, as torchrun sets them, and STEPS. At the end it trains again
with no network, and fails unless the weights are the same.
"""

import copy
import json
import os

import torch
import torch.distributed as dist
from torch import nn

import mirrorplane_client


def loss_of(model: nn.Module, step: int, rank: int) -> torch.Tensor:
    inputs = torch.randn(32, 500, generator=torch.Generator().manual_seed(1000 * step + rank))
    return nn.functional.mse_loss(model(inputs), inputs[:, :1] + 1)


dist.init_process_group("gloo")
steps, ranks = int(os.environ.get("STEPS", 10)), dist.get_world_size()
torch.manual_seed(0)
network = nn.Sequential(nn.Linear(500, 1000), nn.ReLU(), nn.Linear(1000, 1))  # 2 MB of gradients.
alone = copy.deepcopy(network)
model = nn.parallel.DistributedDataParallel(network, init_sync=False)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

for step in range(steps):
    with mirrorplane_client.announcing("flexible", model=model):
        optimizer.zero_grad()
        loss_of(model, step, dist.get_rank()).backward()
        optimizer.step()
    if dist.get_rank() == 0:
        print(json.dumps({"event": "step"}), flush=True)

dist.barrier()
del model  # If it outlives the group, torch can deadlock with gloo's threads as it frees the two.
dist.destroy_process_group()

optimizer = torch.optim.SGD(alone.parameters(), lr=0.01)
for step in range(steps):
    optimizer.zero_grad()
    torch.stack([loss_of(alone, step, rank) for rank in range(ranks)]).mean().backward()
    optimizer.step()
torch.testing.assert_close(network.state_dict(), alone.state_dict())
