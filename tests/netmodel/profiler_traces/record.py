"""Records the traces of three real gloo jobs of four ranks, each into a folder under the one that is given."""

import os
import sys
import time

import torch
import torch._inductor.config  # The profiler imports it, which is slow, and four forks would each do so.
import torch.distributed as dist
from torch import profiler

folder = sys.argv[1]


def profiled(name, step, **options):
    os.makedirs(f"{folder}/{name}", exist_ok=True)
    with profiler.profile(schedule=lambda _: profiler.ProfilerAction.RECORD, **options) as profile:
        for _ in range(3):
            step()
            profile.step()
    profile.export_chrome_trace(f"{folder}/{name}/rank{dist.get_rank()}.json" + ".gz" * (dist.get_rank() % 2))


def run(rank):
    dist.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=4)
    stage, _ = dist.new_subgroups(2)
    across = [dist.new_group([0, 2]), dist.new_group([1, 3])][rank % 2]
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(100, 100), process_group=stage)

    def pipeline_step():
        values = torch.ones(80, 100)
        if rank >= 2:
            dist.recv(values, rank - 2)
        time.sleep(0.05)
        loss = model(values).sum()
        if rank < 2:
            dist.send(values, rank + 2)
            dist.recv(values, rank + 2, group=across)
        loss.backward()
        if rank >= 2:
            dist.send(values, rank - 2, group=across)

    def collectives_step():
        dist.all_reduce(torch.ones(1000, dtype=torch.bfloat16))
        dist.all_gather_into_tensor(torch.ones(2000), torch.ones(500))
        dist.all_to_all_single(torch.ones(400, dtype=torch.int64), torch.ones(400, dtype=torch.int64))
        dist.broadcast(torch.ones(300), 2)
        dist.barrier()

    pipeline_step(), pipeline_step()
    profiled("pipeline", pipeline_step, record_shapes=True)
    profiled("collectives", collectives_step, record_shapes=True)
    profiled("shapeless", collectives_step)
    dist.barrier()


children = []
for rank in range(4):
    if not (child := os.fork()):
        run(rank)
        os._exit(0)
    children.append(child)
sys.exit(any(os.waitpid(child, 0)[1] for child in children))
