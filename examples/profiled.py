"""Training under torch.profiler: `python profiled.py FOLDER [STAGES]`. Each rank leaves its trace in the folder.

With several stages it is a pipeline, and the ranks of each stage are its data-parallel replicas.
It reads RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT, as torchrun sets them, and STEPS.
"""

import json
import os
import sys

import torch
import torch.distributed as dist
from torch import nn, profiler

MICROBATCHES, SHAPE = 2, (192, 256)  # 0.2 MB pass from stage to stage for each microbatch.
folder, stages, steps = sys.argv[1], int([*sys.argv, 1][2]), int(os.environ.get("STEPS", 5))

dist.init_process_group("gloo")
rank, replicas = dist.get_rank(), dist.get_world_size() // stages
first, last = rank < replicas, rank >= (stages - 1) * replicas
own_stage, _ = dist.new_subgroups(replicas)
network = nn.Sequential(nn.Linear(256, 512), nn.ReLU(), nn.Linear(512, 256))  # 1 MB of gradients.
model = nn.parallel.DistributedDataParallel(network, process_group=own_stage, bucket_cap_mb=0.3)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)


def train_on_microbatch(model):
    inputs = torch.randn(SHAPE)
    if not first:
        dist.recv(inputs, rank - replicas)
    outputs = model(inputs.requires_grad_())
    gradients = outputs.detach() / outputs.numel()
    if not last:
        dist.send(outputs.detach(), rank + replicas)
        dist.recv(gradients, rank + replicas)
    outputs.backward(gradients)
    if not first:
        dist.send(inputs.grad, rank - replicas)


schedule = profiler.schedule(wait=1, warmup=1, active=steps - 2, repeat=1)
save = profiler.tensorboard_trace_handler(folder, f"rank{rank}", use_gzip=True)
with profiler.profile(record_shapes=True, schedule=schedule, on_trace_ready=save) as profile:
    for _ in range(steps):
        optimizer.zero_grad()
        with model.no_sync():
            for _ in range(MICROBATCHES - 1):
                train_on_microbatch(model)
        train_on_microbatch(model)
        optimizer.step()
        if rank == 0:
            print(json.dumps({"event": "step"}), flush=True)
        profile.step()

dist.barrier()
del model  # If it outlives the group, torch can deadlock with gloo's threads as it frees the two.
dist.destroy_process_group()
