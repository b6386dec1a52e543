"""`mirrorplane bench ring`"""

from dataclasses import asdict
from typing import Annotated

import typer

from mirrorplane.cli.options import FabricName, Json, Logs, PlannerName, Seed, print_json


def command(
    fabric: FabricName = "optical:32x4@2",
    planner: PlannerName = None,
    seconds: Annotated[int, typer.Option(min=3, max=600, help="How long the traffic lasts.")] = 20,
    simulate: Annotated[bool, typer.Option("--simulate", help="Use the simulator, which needs no root.")] = False,
    seed: Seed = 0,
    logs: Logs = None,
    as_json: Json = False,
) -> None:
    """Time how soon a greedy ring through all racks, in a random order, runs at the rate of its links. Needs root."""
    from mirrorplane.bench.ring import FULL, measure
    from runtime.settings import load_settings

    settings = load_settings(environment={}, fabric=fabric, planner=planner)
    run = measure(settings.fabric or "", settings.planner, seconds, seed, simulate, logs)
    if as_json:
        print_json(asdict(run))
        return
    when = f"not within {seconds} s" if run.full_s is None else f"after {run.full_s:.1f} s"
    print(
        f"{run.fabric}: {FULL:.0%} of {run.links_mbps:g} Mbit/s {when}"
        + ", with the CPU as the limit" * run.cpu_limited
    )
    print("Mbit/s in each second:", *(f"{mbps:.0f}" for mbps in run.mbps))
    for time_s, text in run.decisions:
        print(f"{time_s:6.1f} s  {text if len(text) < 300 else f'{text[:60]} ... {text[-230:]}'}")
