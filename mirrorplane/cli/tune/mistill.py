"""`mirrorplane tune mistill`"""

import sys
from contextlib import redirect_stdout
from typing import Annotated

import typer

from mirrorplane.cli.options import FabricName, Json, Seed, print_json, print_table
from mirrorplane.cli.train.mistill import Policy, RayAddress, Splits


def command(
    fabric: FabricName = "fattree:4",
    policy: Policy = "lcp",
    splits: Splits = False,
    trials: Annotated[int, typer.Option(min=1, max=1000, help="Recipes to try.")] = 12,
    steps: Annotated[int, typer.Option(min=9, help="Training steps of a trial that is never stopped.")] = 900,
    seed: Seed = 0,
    ray_address: RayAddress = None,
    as_json: Json = False,
) -> None:
    """Search for Mistill's learning rate, width and batch size, with ASHA."""
    from agents.routers.mistill.recipe import recipe_from
    from agents.routers.mistill.runs import MistillRun
    from agents.routers.mistill.teaching import load_policy
    from mirrorplane.training.tuning import Candidate, tune
    from netmodel.formats.fabric_file import load_fabric

    def progress(trial: Candidate) -> None:
        print(f"{trial.scores[-1]:.4g} after {trial.steps} steps: {trial.recipe.command}")

    recipe = recipe_from(fabric=fabric, policy=policy, splits=splits, steps=steps, seed=seed)
    run = MistillRun(recipe, load_fabric(recipe.fabric), load_policy(policy))
    with redirect_stdout(sys.stderr):  # Ray prints there.
        print(f"trying {trials} recipes of up to {steps} steps")
        found = tune(run, trials, ray_address, progress)
    rows = [
        trial.recipe.model_dump(include={"learning_rate", "width", "batch"})
        | {"steps": trial.steps, "score": trial.scores[-1]}
        for trial in found
    ]
    if as_json:
        print_json({"best": found[0].recipe.command, "trials": rows})
    else:
        print_table([name.replace("_", " ") for name in rows[0]], [list(row.values()) for row in rows])
        print(f"A lower score is better. Train the best with:\n{found[0].recipe.command}")
