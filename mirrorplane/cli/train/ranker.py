from pathlib import Path
from typing import Annotated

import typer

from mirrorplane.cli.options import FabricName, Json, Out, Seed, print_json
from mirrorplane.cli.progress import progress_bar


def command(
    fabric: FabricName = "optical:64x4",
    states: Annotated[int, typer.Option(min=3, max=10**6, help="States of the search to learn from.")] = 1800,
    seed: Seed = 0,
    out: Out = Path("runs", "ranker"),
    as_json: Json = False,
) -> None:
    """Train the agent that ranks swaps on large fabrics, and write its weights and learning curves."""
    from mirrorplane.training.ranker import train_and_save

    with progress_bar("training") as progress:
        path, record = train_and_save(fabric or "", states, seed, out or Path(), progress)
    if as_json:
        print_json({"path": str(path), **record.model_dump()})
        return
    print(f"Its favourite swap gains {record.results['hits']:.0%} of the time, and the rule of thumb's", end=" ")
    print(f"{record.results['rule_hits']:.0%}. Plan with it: --planner {path}")
