"""An ordinary data-parallel script. The two lines marked "added" announce it to the controller.

It reads RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT, as torchrun sets them, and STEPS.
"""

import json
import os

import torch
import torch.distributed as dist
from torch import nn

import mirrorplane_client  # added

dist.init_process_group("gloo")
torch.manual_seed(dist.get_rank())
network = nn.Sequential(nn.Linear(250, 500), nn.ReLU(), nn.Linear(500, 1))  # 0.5 MB of gradients.
model = nn.parallel.DistributedDataParallel(network)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

for _ in range(int(os.environ.get("STEPS", 10))):
    with mirrorplane_client.announcing("train"):  # added
        inputs = torch.randn(32, 250)
        loss = nn.functional.mse_loss(model(inputs), inputs[:, :1] + 1)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    if dist.get_rank() == 0:
        print(json.dumps({"event": "step", "loss": loss.item()}), flush=True)

dist.barrier()
del model  # If it outlives the group, torch can deadlock with gloo's threads as it frees the two.
dist.destroy_process_group()
