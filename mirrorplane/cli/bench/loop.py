"""`mirrorplane bench loop`"""

from dataclasses import asdict
from typing import Annotated

import typer

from mirrorplane.cli.options import Json, Seed, print_json, print_table


def command(
    tors: Annotated[
        list[int] | None, typer.Option(min=3, max=1024, help="A size to try; repeat it. Unset: 16, 64, 128 and 256.")
    ] = None,
    uplinks: Annotated[int, typer.Option(min=2, max=64, help="Of each ToR.")] = 4,
    repeats: Annotated[int, typer.Option(min=1, max=1000, help="Turns of each kind.")] = 7,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Time one turn of the control loop, without the planner, on simulated traffic."""
    from mirrorplane.bench.loop import CASES, measure

    loads = [measure(size, uplinks, repeats, seed) for size in sorted(tors or (16, 64, 128, 256))]
    if as_json:
        print_json({"uplinks": uplinks, "seed": seed, "sizes": [asdict(load) for load in loads]})
        return
    rows = [
        (
            load.tors,
            load.flows,
            f"{load.rules:,}",
            *(f"{load.median_ms[case]:.0f} ({load.worst_ms[case]:.0f})" for case in CASES),
            f"{load.start_ms:.0f}",
            f"{load.peak_mb:.0f}",
        )
        for load in loads
    ]
    print_table(("ToRs", "flows", "rules", *CASES, "first turn", "peak MB"), rows, "ms a turn: median (worst)")
