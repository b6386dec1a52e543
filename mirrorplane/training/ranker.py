"""`train ranker`: the agent for large fabrics, ending in a file of weights."""

import shlex
import time
from collections.abc import Callable
from pathlib import Path

from agents.planners.radrl.ranker import KIND
from agents.planners.radrl.ranker_training import train_ranker
from agents.weights import Provenance, save_weights
from mirrorplane.training.curves import reserve, write_curves
from netmodel.formats.fabric_file import load_fabric


def train_and_save(
    fabric_name: str, states: int, seed: int, out: Path, progress: Callable[[int, int], object]
) -> tuple[Path, Provenance]:
    fabric, path = load_fabric(fabric_name), out / f"{KIND}-seed{seed}.safetensors"
    reserve(out, (f"{path.stem}.{ending}" for ending in ("safetensors", "csv", "png")))
    started_s = time.process_time()
    net, curve = train_ranker(fabric, states, seed, lambda done: progress(done, states))
    words = ["mirrorplane", "train", KIND, "--fabric", fabric_name, "--states", str(states), "--seed", str(seed)]
    first, last = (point["favourites_that_gain"] for point in (curve[0], curve[-1]))
    results = {"cpu_s": round(time.process_time() - started_s), "rule_hits": first, "hits": last}
    record = Provenance(kind=KIND, command=shlex.join(words), seed=seed, results=results)
    save_weights(path, net.state_dict(), record)
    write_curves(out, path.stem, {f"{KIND} on {fabric.name}, seed {seed}": curve})
    return path, record
