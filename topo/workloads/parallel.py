"""One worker of a job that trains with data, pipeline, expert and tensor parallelism over gloo.

It sends what `netmodel.jobs.layout` says that a transformer of the given sizes does. In a step, every stage:

1. waits `--compute-s`;
2. takes one batch forward through its layers: in each, two all-reduces (tp) and then two all-to-alls (ep);
3. takes an earlier batch backward, with the same transfers in reverse;
4. swaps activations and gradients with both neighbouring stages, all at once (pp);
5. all-reduces its weights' gradients (dp) and its experts' (ep_dp), and updates them.

So the pipeline stays full from step to step, as in PipeDream, and all stages work at once. While it fills, they work
on blanks, so that the first step sends as much as any other. Only the last stage knows the loss.
"""

import argparse
import os
import socket
import sys
import time
from collections import deque
from collections.abc import Callable
from datetime import timedelta
from typing import Any, get_args

import numpy as np
import torch
import torch.distributed as dist
from pydantic import ValidationError
from torch import Tensor

from netmodel.errors import InputError, explain
from netmodel.formats.documents import Model
from netmodel.jobs.announcement import MAX_CONNECTIONS, ModelSizes, Parallelism
from netmodel.jobs.layout import Axis, members, reduced_bytes
from topo.workloads.channels import Channels
from topo.workloads.lifecycle import begin, emit, job_parser
from topo.workloads.parallel_sizes import rank_sizes

LEARNING_RATE = 0.04


class Collective(torch.autograd.Function):
    """An all-reduce or an even all-to-all. Either one's gradient is the same operation again."""

    @staticmethod
    def forward(ctx: Any, operation: Callable[[Tensor], Tensor], values: Tensor) -> Tensor:
        ctx.operation = operation
        return operation(values)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[None, Tensor]:
        return None, ctx.operation(*gradients)


class ModelShard:
    """A rank's part of a model that learns to map x to x / 2 + 1.

    The layers are narrow, and the rest of the parameters are embeddings, which cost bytes but little arithmetic.
    Between layers, each rank of a tp group holds its own share of the tokens. Each rank has an expert in each layer,
    whose gradients are padded or cut to the size that the layout gives them.
    """

    def __init__(self, parallel: Parallelism, model: ModelSizes, along: dict[Axis, Channels], seed: int) -> None:
        self._model, self._along, self._seed = model, along, seed % 2**64
        self._sizes = sizes = rank_sizes(parallel, model)
        self._stage, self._stages = along["pp"].rank, parallel.pp
        self._copies = 1 if parallel.splits_sequences else parallel.tp
        self._precise_part = reduced_bytes(parallel, model) / 2 - 1
        self._layers_shape = (sizes.layers, 2, sizes.width, model.hidden)
        self._embeddings = sizes.parameters // model.hidden - 2 - 2 * sizes.layers * sizes.width
        alike = np.random.default_rng([self._seed, 0, self._stage, along["tp"].rank])  # In every replica.
        self.weights = torch.from_numpy(alike.standard_normal(sizes.parameters, np.float32)) / 10
        self.experts = torch.from_numpy(alike.standard_normal(self._layers_shape, np.float32)) / 10
        blank = torch.zeros(sizes.tokens, model.hidden)
        self._arrived = {self._stage - 1: blank, self._stage + 1: blank}
        self._in_flight: deque[tuple[tuple[Tensor, ...], Tensor]] = deque()

    def step(self, number: int) -> float | None:
        before, after, batch = self._stage - 1, self._stage + 1, number - self._stage
        features, tokens = self._batch(max(batch, 0))
        # A batch goes back through the weights that it came forward through, so each keeps a copy.
        start = self._arrived[before] if self._stage else features
        leaves = tuple(leaf.clone().requires_grad_() for leaf in (start, self.weights, self.experts))
        outputs = self._forward(tokens, *leaves)
        self._in_flight.append((leaves, outputs))

        loss = None
        if after == self._stages and batch >= 0:
            self._arrived[after] = error = outputs.detach() - (features / 2 + 1)
            loss = error.square().mean().item()
        leaves, earlier = self._in_flight[0]
        if len(self._in_flight) > 2 * (self._stages - after):  # The steps to the last stage and back.
            self._in_flight.popleft()
        # Given a gradient to start from, autograd would import its compiler, which takes a second.
        objective = (earlier * self._arrived[after]).sum()
        of_inputs, of_weights, of_experts = torch.autograd.grad(objective, leaves, retain_graph=True)

        outgoing = {before: of_inputs, after: outputs}
        # Without sequence parallelism, every rank of a tp group passes on as many tokens as all of them hold.
        passed = {peer: outgoing[peer].repeat(self._copies, 1) for peer in outgoing if 0 <= peer < self._stages}
        self._arrived |= {peer: values[: len(features)] for peer, values in self._along["pp"].swap(passed).items()}
        reduced = torch.zeros(self._sizes.expert_parameters)
        shared = min(len(reduced), of_experts.numel())
        reduced[:shared] = of_experts.flatten()[:shared]
        of_weights = self._reduced("dp", of_weights)
        of_experts = torch.cat([self._reduced("ep_dp", reduced)[:shared], of_experts.flatten()[shared:]])
        # Steps of a fixed length are stable for any sizes. Longer pipelines have staler gradients, so shorter steps.
        self.weights -= LEARNING_RATE / self._stages * of_weights.sign()
        self.experts -= LEARNING_RATE / self._stages * of_experts.sign().view_as(self.experts)
        return loss

    def _reduced(self, axis: Axis, gradients: Tensor) -> Tensor:
        """gloo has no true reduce-scatter. So some values go as float32 and the rest as bfloat16, for as many bytes."""
        precise, rough = gradients.tensor_split([round(self._precise_part * len(gradients))])
        channels = self._along[axis]
        return torch.cat([channels.all_reduce(precise, torch.float32), channels.all_reduce(rough, torch.bfloat16)])

    def _batch(self, number: int) -> tuple[Tensor, Tensor]:
        """Every stage draws the same one, as if it read the same file."""
        rng = np.random.default_rng([self._seed, 1, number, self._along["dp"].rank, self._along["tp"].rank])
        features = rng.random((self._sizes.tokens, self._model.hidden), np.float32) * 2 - 1
        return torch.from_numpy(features), torch.from_numpy(rng.integers(self._embeddings, size=self._sizes.tokens))

    def _forward(self, tokens: Tensor, values: Tensor, weights: Tensor, experts: Tensor) -> Tensor:
        hidden, top_k, tp, ep = self._model.hidden, self._model.top_k, self._along["tp"], self._along["ep"]
        rows = weights[: len(weights) // hidden * hidden].view(-1, hidden)
        gain, bias, embeddings, layers = rows.split([1, 1, self._embeddings, experts.numel() // hidden])
        values = values + (values * gain + bias + embeddings.index_select(0, tokens)) / self._stages
        first, count = tp.rank * len(values), len(values)
        for layer, expert in zip(layers.view(self._layers_shape), experts, strict=True):
            padded = torch.nn.functional.pad(values, (0, 0, first, count * (tp.size - 1) - first))
            partial = self._perceptron(Collective.apply(tp.all_reduce, padded), layer)
            values = values + Collective.apply(tp.all_reduce, partial)[first : first + count] / tp.size
            # Tokens are routed by their position, which gives every expert as many.
            answers = self._perceptron(Collective.apply(ep.all_to_all, values.repeat(top_k, 1)), expert)
            values = values + Collective.apply(ep.all_to_all, answers).view(top_k, count, hidden).mean(0)
        return values

    def _perceptron(self, values: Tensor, weights: Tensor) -> Tensor:
        inward, outward = weights
        return (values @ inward.T / self._model.hidden**0.5).tanh() @ (outward / (len(outward) * self._model.layers))


def _connect(given: argparse.Namespace, peers: list[str], listener: socket.socket) -> dict[Axis, Channels]:
    """This rank's group along each axis, once all ranks have theirs."""
    ip, limit = given.peers[given.rank], timedelta(seconds=given.limit_s)
    rank = peers.index(ip)
    listening = listener.detach() if rank == 0 else None
    store = dist.TCPStore(peers[0], given.port, None, rank == 0, limit, False, master_listen_fd=listening)
    gloo: Any = dist.ProcessGroupGloo
    options = gloo._Options()
    # One device for all groups, and one thread for each, keep down the number of threads.
    options._devices = [gloo.create_device(interface=given.interface) if given.interface else gloo.create_device(ip)]
    options._threads, options._timeout = 1, limit
    wire = torch.bfloat16 if given.model.bytes_per_value == 2 else torch.float32
    along = {}
    for axis in get_args(Axis):
        ranks = next(ranks for ranks in members(given.parallel, axis) if rank in ranks)
        own = dist.PrefixStore(f"{axis}{ranks[0]}", store)
        along[axis] = Channels(own, ranks.index(rank), len(ranks), given.connections, wire, options)
    _barrier(along)
    return along


def _barrier(along: dict[Axis, Channels]) -> None:
    """One along each axis in turn holds every rank, and needs no connection between all pairs."""
    for channels in along.values():
        channels.barrier()


def _final_peers(given: argparse.Namespace) -> list[str]:
    """The controller may have chosen another order of the ranks while the workers waited at the gate."""
    if not (given.gate and (file := given.gate / "peers").exists()):
        return given.peers
    if sorted(peers := file.read_text().split()) != sorted(given.peers):
        raise InputError(f"{file} must hold the addresses of --peers, in any order, not {' '.join(peers)!r}")
    return peers


def _json_of(model: type[Model]) -> Callable[[str], Model]:
    def parse(text: str) -> Model:
        try:
            return model.model_validate_json(text)
        except ValidationError as error:
            raise argparse.ArgumentTypeError(explain(error)) from None

    return parse


def _check(given: argparse.Namespace) -> None:
    if len(set(given.peers)) != len(given.peers) or len(given.peers) != given.parallel.ranks:
        raise InputError(f"--peers must be {given.parallel.ranks} different addresses, one for each of dp x pp x tp")
    if not 0 <= given.rank < len(given.peers):
        raise InputError(f"--rank must be 0 to {len(given.peers) - 1}, not {given.rank}")
    if not 1 <= given.connections <= MAX_CONNECTIONS:
        raise InputError(f"--connections must be 1 to {MAX_CONNECTIONS}, not {given.connections}")
    rank_sizes(given.parallel, given.model)


def main() -> None:
    options = job_parser(__doc__)
    options.formatter_class = argparse.RawDescriptionHelpFormatter
    options.add_argument("--parallel", type=_json_of(Parallelism), required=True, metavar="JSON", help="dp, pp, tp, ep")
    options.add_argument("--model", type=_json_of(ModelSizes), required=True, metavar="JSON", help="as announced")
    options.add_argument("--connections", type=int, default=1, help="divide each transfer over this many")
    options.add_argument("--compute-s", type=float, default=0.0, help="pause at the start of each step")
    options.add_argument("--seed", type=int, default=0, help="of the first weights and the data")
    options.add_argument("--interface", help="for gloo; without it, the one that has this worker's address")
    given = options.parse_args()
    torch.set_num_threads(1)
    os.environ["RES_OPTIONS"] = "attempts:0"  # torch's store would ask DNS for each address's name, and wait.
    try:
        _check(given)
        # Any worker may become rank 0. Listening already spares the others a refusal and a long wait to try again.
        listener = socket.create_server((given.peers[given.rank], given.port), backlog=len(given.peers))
        begin(given)
        peers = _final_peers(given)
    except InputError as error:
        print(error, file=sys.stderr)
        sys.exit(2)

    along = _connect(given, peers, listener)
    shard = ModelShard(given.parallel, given.model, along, given.seed)
    emit("start", rank=peers.index(given.peers[given.rank]))
    for number in range(given.steps):
        time.sleep(given.compute_s)
        emit("step", loss=shard.step(number))
    _barrier(along)
    os._exit(0)  # Tearing torch down takes a second of processor time, which other jobs would feel.


if __name__ == "__main__":
    main()
