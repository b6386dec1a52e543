"""`train radrl`: one or many seeds, here or on a cluster, each ending in a file of weights."""

import itertools
import shlex
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch

from agents.planners.radrl.environment import RewiringEnv
from agents.planners.radrl.network import SwapNet
from agents.planners.radrl.training import DqnRun, train
from agents.weights import Provenance, save_weights
from mirrorplane.cluster import run_all
from mirrorplane.training.curves import Curve, reserve, write_curves
from netmodel.errors import InputError
from netmodel.formats.fabric_file import load_fabric

_TEST_EPISODES = 40


@dataclass(frozen=True)
class _Trained:
    run: DqnRun
    tensors: dict[str, np.ndarray]
    curve: Curve
    results: dict[str, float]


def train_seeds(
    fabric_name: str,
    steps: int,
    seeds: range,
    reversibility: bool,
    out: Path,
    ray_address: str | None,
    progress: Callable[[int, int], object],
) -> dict[Path, Provenance]:
    """Train a model for each seed. Each is saved as soon as it is done, with its curves."""
    fabric, kind = load_fabric(fabric_name), "radrl" if reversibility else "drl"
    if not RewiringEnv(fabric).reset(seed=0)[1]["action_mask"][1:].any():
        raise InputError(f"{fabric.name} can be wired in only one way, so there is nothing to learn")
    stems = {seed: f"{kind}-seed{seed}" for seed in seeds}
    if out.suffix == ".safetensors":
        if len(seeds) > 1:
            raise InputError(f"{out} is one model's file; for several seeds, give a folder")
        out, stems = out.parent, {seeds[0]: out.stem}
    reserve(out, (f"{stem}.{ending}" for stem in stems.values() for ending in ("safetensors", "csv", "png")))
    records: dict[Path, Provenance] = {}

    def save(trained: _Trained) -> None:
        seed = trained.run.seed
        words = ["mirrorplane", "train", "radrl", "--fabric", fabric_name, "--steps", str(steps), "--seed", str(seed)]
        command = shlex.join(words if reversibility else [*words, "--no-reversibility"])
        path = out / f"{stems[seed]}.safetensors"
        records[path] = Provenance(kind=kind, command=command, seed=seed, results=trained.results)
        save_weights(path, {name: torch.tensor(array) for name, array in trained.tensors.items()}, records[path])
        write_curves(out, path.stem, {f"{kind} on {fabric.name}, seed {seed}": trained.curve})
        progress(len(records) * steps, len(seeds) * steps)

    done = itertools.count(1)
    job = _train if ray_address else partial(_train, progress=lambda _: progress(next(done), len(seeds) * steps))
    run_all(job, [DqnRun(fabric, steps, seed, reversibility) for seed in seeds], ray_address, save)
    return records


def _train(run: DqnRun, progress: Callable[[int], object] = lambda step: None) -> _Trained:
    started = time.process_time()
    net, curve = train(run, progress)
    results = {"cpu_s": round(time.process_time() - started)} | _test(net, RewiringEnv(run.fabric))
    return _Trained(run, {name: tensor.numpy() for name, tensor in net.state_dict().items()}, curve, results)


def _test(net: SwapNet, env: RewiringEnv) -> dict[str, float]:
    """The agent's own episodes on new problems, with no check of its swaps."""
    env.np_random = np.random.default_rng([3, 0])
    gains, swaps, failures = [], 0, 0
    for _ in range(_TEST_EPISODES):
        observation, info = env.reset()
        first_score, over = info["score"], False
        while not over:
            values = net.values(observation["pairs"][None], observation["slots"][None], env.swaps)[0]
            action = int(np.where(info["action_mask"], np.append(0, values), -np.inf).argmax())
            observation, _, ended, cut_short, info = env.step(action)
            swaps, over = swaps + (not ended), ended or cut_short
        gains.append(info["score"] - first_score)
        failures += info["failed"]
    return {"gain": statistics.fmean(gains), "swaps": swaps / len(gains), "failures": failures / len(gains)}
