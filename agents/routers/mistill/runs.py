"""A training run from start to weights file, with checkpoints, and reading such a file back."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from pydantic import ValidationError
from torch import Tensor

from agents.routers.exact.layout import Layout
from agents.routers.exact.policies import Policy
from agents.routers.mistill.model import Model
from agents.routers.mistill.recipe import Recipe, build, check_trainable, shape
from agents.routers.mistill.teaching import FunctionPolicy
from agents.routers.mistill.training import Trainer
from agents.weights import Provenance, load_weights, restore, save_weights
from netmodel.errors import InputError, explain
from netmodel.fabric.model import Fabric

KIND, CHECKPOINT_KIND = "mistill", "mistill-checkpoint"
CHECKPOINT_STEPS = 100


@dataclass(frozen=True)
class Distilled:
    """A trained model, apart from any fabric."""

    tensors: dict[str, Tensor]
    record: Provenance
    source: str = "the model"

    @classmethod
    def load(cls, path: Path | str, kind: str = KIND) -> "Distilled":
        found = cls(*load_weights(path, kind), str(path))
        try:
            _ = found.recipe
        except ValidationError as error:
            raise InputError(f"{path}: its record is damaged: {explain(error)}") from None
        return found

    def save(self, path: Path) -> None:
        save_weights(path, self.tensors, self.record)

    @property
    def recipe(self) -> Recipe:
        return Recipe.model_validate(self.record.settings.get("recipe", {}))

    def fits(self, layout: Layout) -> bool:
        return self.record.settings.get("shape") == shape(layout)

    def on(self, layout: Layout) -> Model:
        """The model, ready to route on that fabric."""
        if not self.fits(layout):
            wanted = Recipe(fabric=layout.fabric.name, policy=self.recipe.policy, splits=self.recipe.splits)
            raise misfit(f"{self.source} is for {self.record.settings.get('shape')} and does not fit", layout, wanted)
        with torch.random.fork_rng(devices=[]):
            model = build(layout, self.recipe)
        restore(model, self.tensors, self.source)
        return model.requires_grad_(False)


def misfit(cause: str, layout: Layout, recipe: Recipe) -> InputError:
    """The error for a fabric that no model fits, with the command that trains one, if possible."""
    check_trainable(layout, recipe)
    return InputError(
        f"{cause} {layout.fabric.name}; train a model for it with `{recipe.command} --out model.safetensors` "
        "and give that file as the router"
    )


@dataclass(frozen=True)
class MistillRun:
    recipe: Recipe
    fabric: Fabric
    policy: Policy
    device: str | None = None
    """By default a GPU, if the machine that trains has one."""
    checkpoint: Path | None = None
    """Kept up to date while training, and carried on from if it is there at the start."""


def train(run: MistillRun, progress: Callable[[int], object] = lambda step: None) -> Distilled:
    """Train by the recipe, then measure the model. `progress` is told the number of each step."""
    trainer = Trainer(
        run.recipe, run.fabric, run.policy, run.device or ("cuda" if torch.cuda.is_available() else "cpu")
    )
    if run.checkpoint and run.checkpoint.exists():
        _resume(trainer, run.checkpoint)
    while trainer.steps_done < run.recipe.steps:
        if run.checkpoint and trainer.steps_done % CHECKPOINT_STEPS == 0 and trainer.steps_done:
            _snapshot(trainer, CHECKPOINT_KIND, trainer.moments(), {}).save(run.checkpoint)
        trainer.step()
        progress(trainer.steps_done)
    # Measuring stays a small part of a short run, and of one whose teacher is slow.
    states = max(8, min(run.recipe.steps // 4, 32 if isinstance(run.policy, FunctionPolicy) else 500))
    return _snapshot(trainer, KIND, {}, {"states": states, "loads": trainer.report(states)})


def _snapshot(trainer: Trainer, kind: str, extra: dict[str, Tensor], results: dict[str, object]) -> Distilled:
    recipe, tensors = trainer.recipe, trainer.model.state_dict() | extra
    record = Provenance(
        kind=kind,
        command=recipe.command,
        seed=recipe.seed,
        settings={"recipe": recipe.model_dump(), "shape": shape(trainer.layout)},
        results={"steps": trainer.steps_done, "cpu_s": round(trainer.cpu_s, 1), **results},
    )
    return Distilled({name: tensor.cpu() for name, tensor in tensors.items()}, record)


def _resume(trainer: Trainer, path: Path) -> None:
    saved = Distilled.load(path, CHECKPOINT_KIND)
    if saved.recipe != trainer.recipe or not saved.fits(trainer.layout):
        raise InputError(f"{path} belongs to another run; carry that on with `{saved.record.command} --resume`")
    moments = {name: tensor for name, tensor in saved.tensors.items() if name.startswith("optimizer.")}
    restore(trainer.model, {name: t for name, t in saved.tensors.items() if name not in moments}, path)
    trainer.restore_moments(moments)
    trainer.steps_done, trainer.cpu_s = saved.record.results["steps"], saved.record.results["cpu_s"]
