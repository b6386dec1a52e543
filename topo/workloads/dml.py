"""One worker of a data-parallel job that trains a small CNN, with torch.distributed over gloo."""

import os
import sys
from datetime import timedelta
from pathlib import Path

import numpy as np
import torch
import torch._dynamo  # The optimizer would import it later, in each forked worker anew.
import torch.distributed as dist
from torch import nn

from netmodel.errors import InputError
from topo.workloads import cifar
from topo.workloads.lifecycle import begin, emit, job_parser

BATCH = 16


def network() -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(3, 16, 3, stride=2, padding=1), nn.ReLU()),
        *(nn.Conv2d(16, 32, 3, stride=2, padding=1), nn.ReLU()),
        nn.Flatten(),
        *(nn.Linear(32 * 8 * 8, 50), nn.ReLU()),
        nn.Linear(50, cifar.CLASSES),
    )


def main() -> None:
    options = job_parser(__doc__)
    options.add_argument("--data", type=Path, help="CIFAR-10's binary version; without it, generated images")
    options.add_argument("--seed", type=int, default=0, help="of the first weights and the order of the images")
    options.add_argument("--interface", default="eth0")
    given = options.parse_args()
    workers = len(given.peers)
    try:
        images, labels = cifar.read(given.data, given.rank, workers) if given.data else cifar.generate(given.rank)
    except InputError as error:
        print(error, file=sys.stderr)
        sys.exit(2)

    torch.set_num_threads(1)
    torch.manual_seed(given.seed % 2**64)
    rng = np.random.default_rng([given.seed, given.rank])
    os.environ["GLOO_SOCKET_IFNAME"] = given.interface
    os.environ["RES_OPTIONS"] = "attempts:0"  # torch's store would ask DNS for each address's name, and wait.
    dist.init_process_group(
        "gloo", f"tcp://{given.peers[0]}:{given.port}", timedelta(seconds=given.limit_s), workers, given.rank
    )
    model = nn.parallel.DistributedDataParallel(network(), init_sync=False)  # The seed has made them alike.
    optimizer = torch.optim.SGD(model.parameters(), lr=0.02, momentum=0.9)

    def step() -> float:
        batch = rng.integers(len(labels), size=BATCH)
        scores = model(torch.from_numpy(images[batch]) / 64 - 2)
        loss = nn.functional.cross_entropy(scores, torch.from_numpy(labels[batch]).long())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.item()

    begin(given)
    emit("start", data="CIFAR-10" if given.data else "generated, CIFAR-shaped")
    for _ in range(given.steps):
        emit("step", loss=step())
    dist.barrier()
    dist.destroy_process_group()
    os._exit(0)  # Tearing torch down takes a second of processor time, which other jobs would feel.


if __name__ == "__main__":
    main()
