"""Training one recipe with one seed or many, here or on a Ray cluster, without overwriting anything."""

import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import torch

from agents.routers.exact.layout import layout_of
from agents.routers.mistill.recipe import check_trainable, recipe_from
from agents.routers.mistill.runs import Distilled, MistillRun, train
from mirrorplane.cluster import run_all
from netmodel.errors import InputError


def train_seeds(
    run: MistillRun,
    seeds: int,
    out: Path,
    resume: bool = False,
    ray_address: str | None = None,
    progress: Callable[[int, int], object] = lambda done, total: None,
) -> dict[Path, Distilled]:
    """A model for each seed from the recipe's on, by the file that holds it. `progress` counts all their steps."""
    check_trainable(layout_of(run.fabric), run.recipe)
    if run.device == "cuda" and ray_address is None and not torch.cuda.is_available():
        raise InputError("--device cuda: torch finds no GPU here")
    if out.suffix != ".safetensors":
        raise InputError(f"{out}: the name must end in .safetensors, by which --router knows a model")
    first, total = run.recipe.seed, seeds * run.recipe.steps
    paths = {s: out if seeds == 1 else out.with_stem(f"{out.stem}-seed{s}") for s in range(first, first + seeds)}
    finished: dict[Path, Distilled] = {}
    jobs = []
    for seed, path in paths.items():
        job = replace(run, recipe=recipe_from(**run.recipe.model_dump() | {"seed": seed}))
        if path.exists():
            if not resume or (found := Distilled.load(path)).recipe != job.recipe:
                raise InputError(f"{path} exists; give another --out or remove it")
            finished[path] = found
        elif _checkpoint(path).exists() and (ray_address or not resume):
            raise InputError(f"{_checkpoint(path)} holds an unfinished run; remove it, or carry on here with --resume")
        else:
            jobs.append(job if ray_address else replace(job, checkpoint=_checkpoint(path)))
    if resume and not finished and not any(job.checkpoint and job.checkpoint.exists() for job in jobs):
        raise InputError(f"nothing to resume: there is no {_checkpoint(paths[first])}")
    check_writable(out.parent)

    def keep(distilled: Distilled) -> None:
        path = paths[distilled.record.seed]
        distilled.save(path)
        _checkpoint(path).unlink(missing_ok=True)
        finished[path] = distilled
        progress(len(finished) * run.recipe.steps, total)

    def train_here(job: MistillRun) -> Distilled:
        return train(job, lambda step: progress(len(finished) * run.recipe.steps + step, total))

    run_all(train if ray_address else train_here, jobs, ray_address, keep)
    return {path: finished[path] for path in paths.values()}


def _checkpoint(path: Path) -> Path:
    return path.with_suffix(".checkpoint")


def check_writable(folder: Path) -> None:
    """Fail now, not after minutes of work."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(f"cannot write in {folder}: {error.strerror}") from None
