from typing import Annotated, Any

import typer

from mirrorplane.cli.options import Json, Out, Seed, print_json, print_table
from mirrorplane.cli.train.radrl import RayAddress
from mirrorplane.progress import progress_bar


def command(
    seeds: Annotated[int, typer.Option(min=1, max=1000, help="Runs of each agent on each setting.")] = 50,
    episodes: Annotated[int, typer.Option(min=100, max=100_000, help="The most episodes of a run.")] = 2000,
    seed: Seed = 0,
    out: Out = None,
    ray_address: RayAddress = None,
    as_json: Json = False,
) -> None:
    """Compare how soon DRL, RA-DRL and a constant penalty converge, on the paper's settings."""
    from mirrorplane.bench.convergence import AGENTS, CONSTANT_RHO, convergence
    from mirrorplane.experiments.results.statistics import Interval

    with progress_bar("runs") as progress:
        results = convergence(range(seed, seed + seeds), episodes, out, ray_address, progress)
    if as_json:
        print_json(results)
        return

    def shown(found: dict[str, Any] | None, spec: str) -> str:
        return format(Interval(found["value"], found["low"], found["high"]), spec) if found else "-"

    savings = {"radrl": "fewer_episodes", "constant": "constant_fewer_episodes"}
    measures = ["runs that converge", "episodes", "failures tried", "fewer episodes than drl", "than constant"]
    print_table(
        ["output", "epsilon", "agent", *measures],
        (
            [
                setting["output"],
                setting["epsilon"],
                agent,
                shown(setting[agent]["converged"], ".0%"),
                shown(setting[agent]["episodes"], ".1f"),
                shown(setting[agent]["failures"], ".1f"),
                shown(setting[savings[agent]], "z.0%") if agent in savings else "",
                shown(setting["fewer_episodes_than_constant"], "z.0%") if agent == "radrl" else "",
            ]
            for setting in results["settings"]
            for agent in AGENTS
        ),
        f"{seeds} seeds, with 95% confidence intervals",
    )
    print(f"constant is radrl with {CONSTANT_RHO:g} in place of the reversibility that it learns.")
    print("Episodes are of the runs that converge. The paper reports 10 to 64% fewer, with relu and epsilon 0.1.")
