from pathlib import Path
from typing import Annotated

import typer

from mirrorplane.cli.options import FabricName, Json, Seed, print_json, print_table
from mirrorplane.progress import progress_bar

RayAddress = Annotated[str | None, typer.Option(help="HOST:PORT of a Ray cluster to run on.")]


def command(
    fabric: FabricName = "optical:8x3",
    steps: Annotated[int, typer.Option(min=10, max=10**7, help="Steps in the environment.")] = 9000,
    seed: Seed = 0,
    seeds: Annotated[int, typer.Option(min=1, max=1000, help="Train this many models, from --seed up.")] = 1,
    reversibility: Annotated[bool, typer.Option(help="Penalize steps that are seldom undone; off, it is drl.")] = True,
    out: Annotated[Path, typer.Option(help="A .safetensors file, or a folder.")] = Path("runs", "radrl"),
    ray_address: RayAddress = None,
    as_json: Json = False,
) -> None:
    """Train the agent that chooses circuits, and write its weights and learning curves."""
    from mirrorplane.training.radrl import train_seeds

    with progress_bar("training") as progress:
        records = train_seeds(fabric or "", steps, range(seed, seed + seeds), reversibility, out, ray_address, progress)
    if as_json:
        print_json({"models": [{"path": str(path), **record.model_dump()} for path, record in records.items()]})
        return
    print_table(
        ["weights", "gain in score", "swaps", "failed episodes", "CPU s"],
        (
            [path, r.results["gain"], r.results["swaps"], f"{r.results['failures']:.0%}", r.results["cpu_s"]]
            for path, r in records.items()
        ),
        "The agent alone, on new problems",
    )
    print(f"Curves are beside the weights. Plan with them: --planner {next(iter(records))}")
