"""The search for a recipe, by asynchronous successive halving (ASHA; Li et al., 2018).

Which trials ASHA stops depends on the order in which they report. So Ray Tune does the training, in parallel,
and the verdict is ASHA's with the trials taken in turn: the same on any cluster, or with no Ray at all.
"""

import importlib.util
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

import numpy as np

from agents.routers.exact.layout import layout_of
from agents.routers.mistill.recipe import Recipe, check_trainable
from agents.routers.mistill.runs import MistillRun
from agents.routers.mistill.training import Trainer
from mirrorplane.cluster import connected
from netmodel.errors import InputError

REDUCTION = 3
"""One trial in this many goes on from each rung, for this many times the steps."""

_RUNGS = 3


@dataclass(frozen=True)
class Candidate:
    recipe: Recipe
    scores: tuple[float, ...]
    """`Trainer.validate` at each rung that the trial reached."""

    @property
    def steps(self) -> int:
        return _rungs(self.recipe)[len(self.scores) - 1]


def tune(
    run: MistillRun,
    trials: int,
    ray_address: str | None = None,
    progress: Callable[[Candidate], object] = lambda trial: None,
) -> list[Candidate]:
    """Trials of random variations of the run's recipe, the best first. The first one tried is the recipe itself."""
    check_trainable(layout_of(run.fabric), run.recipe)
    rng = np.random.default_rng(run.recipe.seed)
    runs = [run] + [replace(run, recipe=_vary(run.recipe, rng)) for _ in range(trials - 1)]
    with_ray = ray_address is not None or importlib.util.find_spec("ray") is not None
    known = _on_ray(runs, ray_address) if with_ray else [[] for _ in runs]
    seen: list[list[float]] = [[] for _ in range(_RUNGS)]
    done = []
    for each, reported in zip(runs, known, strict=True):
        scores, rest = [], islice(_scores(each), len(reported), None)
        for rung, rivals in enumerate(seen):
            scores.append(reported[rung] if rung < len(reported) else next(rest))
            promising = not rivals or scores[-1] <= np.quantile(rivals, 1 / REDUCTION)
            rivals.append(scores[-1])
            if not promising:
                break
        done.append(Candidate(each.recipe, tuple(scores)))
        progress(done[-1])
    return sorted(done, key=lambda trial: (-len(trial.scores), trial.scores[-1]))


def _vary(recipe: Recipe, rng: np.random.Generator) -> Recipe:
    rate = float(f"{10 ** rng.uniform(-2.7, -1.3):.2g}")
    width, batch = int(rng.choice([16, 24, 32, 48, 64])), int(rng.choice([8, 16, 32]))
    return recipe.model_copy(update={"learning_rate": rate, "width": width, "batch": batch})


def _rungs(recipe: Recipe) -> list[int]:
    return [max(1, recipe.steps // REDUCTION**left) for left in reversed(range(_RUNGS))]


def _scores(run: MistillRun) -> Iterator[float]:
    trainer = Trainer(run.recipe, run.fabric, run.policy)
    for steps in _rungs(run.recipe):
        while trainer.steps_done < steps:
            trainer.step()
        yield trainer.validate()


def _trial(runs: list[MistillRun], config: dict[str, int]) -> None:
    from ray import tune as ray_tune

    for rung, score in enumerate(_scores(runs[config["trial"]])):
        ray_tune.report({"score": score, "effort": REDUCTION**rung})


def _on_ray(runs: list[MistillRun], address: str | None) -> list[list[float]]:
    """Each run's scores, as far as Ray Tune's ASHA let it go."""
    with connected(address), tempfile.TemporaryDirectory() as storage:
        from ray import tune as ray_tune

        scores: list[list[float]] = [[] for _ in runs]

        class Collect(ray_tune.Callback):
            def on_trial_result(self, iteration: int, trials: list, trial: object, result: dict, **_: object) -> None:
                scores[result["config"]["trial"]].append(result["score"])

        asha = ray_tune.schedulers.ASHAScheduler(
            "effort", "score", "min", max_t=REDUCTION ** (_RUNGS - 1), reduction_factor=REDUCTION
        )
        results = ray_tune.Tuner(
            partial(_trial, runs),
            param_space={"trial": ray_tune.grid_search(list(range(len(runs))))},
            tune_config=ray_tune.TuneConfig(scheduler=asha, reuse_actors=True),
            run_config=ray_tune.RunConfig(storage_path=storage, verbose=0, callbacks=[Collect()]),
        ).fit()
        for error in results.errors:
            raise InputError(f"a trial failed: {getattr(error, 'cause', error)}")
    return scores
