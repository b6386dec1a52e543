"""`mirrorplane train mistill`"""

import re
from pathlib import Path
from typing import Annotated, Literal

import typer

from mirrorplane.cli.options import FabricName, Json, Seed, print_json, print_table
from mirrorplane.cli.train.radrl import RayAddress
from mirrorplane.progress import progress_bar

Policy = Annotated[str, typer.Option(help="lcp, minmax, wcmp, or your own as FILE.py:FUNCTION.")]
Splits = Annotated[bool, typer.Option("--splits", help="Your policy's weights divide the traffic.")]


def command(
    fabric: FabricName = "fattree:4",
    policy: Policy = "lcp",
    out: Annotated[Path | None, typer.Option(dir_okay=False, help="The .safetensors file to write.")] = None,
    steps: Annotated[int | None, typer.Option(help="Training steps.  [default: 3000]")] = None,
    seed: Seed = 0,
    seeds: Annotated[int, typer.Option(min=1, max=1000, help="Train this many models, from --seed up.")] = 1,
    resume: Annotated[bool, typer.Option("--resume", help="Carry on from the checkpoint.")] = False,
    splits: Splits = False,
    bits: Annotated[int | None, typer.Option(help="Length of a message, 8 to 64.  [default: 64]")] = None,
    attention: Annotated[
        Literal["cover", "learned", "gumbel", "sparsemax"],
        typer.Option(help="Fit the heads to an edge cover, or learn them unaided in one of three ways."),
    ] = "cover",
    width: Annotated[int | None, typer.Option(help="Units in a hidden layer.  [default: 32]")] = None,
    batch: Annotated[int | None, typer.Option(help="Fresh states a step.  [default: 16]")] = None,
    learning_rate: Annotated[float | None, typer.Option(help="Its peak.  [default: 0.01]")] = None,
    device: Annotated[Literal["cpu", "cuda"] | None, typer.Option(help="By default, a GPU if there is one.")] = None,
    ray_address: RayAddress = None,
    as_json: Json = False,
) -> None:
    """Distil a routing policy into a Mistill model."""
    from agents.routers.mistill.recipe import recipe_from
    from agents.routers.mistill.runs import MistillRun
    from agents.routers.mistill.teaching import load_policy
    from mirrorplane.training.mistill import train_seeds
    from netmodel.formats.fabric_file import load_fabric

    recipe = recipe_from(
        fabric=fabric,
        policy=policy,
        steps=steps,
        seed=seed,
        splits=splits,
        bits=bits,
        attention=attention,
        width=width,
        batch=batch,
        learning_rate=learning_rate,
    )
    run = MistillRun(recipe, load_fabric(recipe.fabric), load_policy(policy), device)
    name = re.sub(r"[^\w-]", "", f"mistill-{policy.rpartition(':')[2]}-{run.fabric.name}")
    with progress_bar("training steps") as progress:
        models = train_seeds(run, seeds, out or Path("runs", f"{name}.safetensors"), resume, ray_address, progress)
    if as_json:
        print_json({"models": [{"path": str(path), **m.record.model_dump()} for path, m in models.items()]})
        return
    for path, model in models.items():
        loads = model.record.results["loads"]
        measures = list(dict.fromkeys(measure for found in loads.values() for measure in found))
        rows = [
            [pattern, *("-" if m not in found else f"{found[m]:z{'.4f' if 'kl' in m else '.3%'}}" for m in measures)]
            for pattern, found in loads.items()
        ]
        print_table(["loads", *(measure.replace("_", " ") for measure in measures)], rows)
        print(f"Trained in {model.record.results['cpu_s']:.0f} CPU seconds. Route with it: --router {path}")
