from typing import Annotated

import typer

from mirrorplane.cli.options import FabricName, Json, Out, Seed, print_json, print_table
from mirrorplane.progress import progress_bar


def command(
    fabric: FabricName = "optical:64x4",
    planners: Annotated[
        str, typer.Option(help="Names, separated by commas. The first is set against the best of the others.")
    ] = "radrl,search,matching,milp,static",
    families: Annotated[
        str, typer.Option(help="Families of jobs, separated by commas.")
    ] = "rings,pipelines,experts,come-and-go",
    budgets_s: Annotated[str, typer.Option(help="Processor seconds for a plan, separated by commas.")] = "0.1,0.5,2",
    seeds: Annotated[int, typer.Option(min=1, max=1000, help="Mixes of jobs in each family, from --seed up.")] = 8,
    seed: Seed = 0,
    out: Out = None,
    as_json: Json = False,
) -> None:
    """Compare the step times that planners give training jobs, at equal time."""
    from mirrorplane.bench.budgets import PLOT, at_equal_time, plot
    from mirrorplane.experiments.results.statistics import Interval
    from mirrorplane.training.curves import reserve
    from netmodel.errors import InputError
    from netmodel.formats.fabric_file import load_fabric

    try:
        budgets = [float(word) for word in budgets_s.replace(",", " ").split()]
    except ValueError:
        raise InputError(f"--budgets-s takes numbers of seconds, not {budgets_s!r}") from None
    names = [name.strip() for name in planners.split(",") if name.strip()]
    loaded, chosen = load_fabric(fabric or "optical:64x4"), families.lower().replace(",", " ").split()
    if out:
        reserve(out, [PLOT])
    with progress_bar("planning") as progress:
        results = at_equal_time(loaded, chosen, names, budgets, range(seed, seed + seeds), progress)
    if out:
        plot(results, out / PLOT)
    if as_json:
        print_json(results)
        return
    print_table(
        ["family", "budget s", *results["points"][0]["planners"], f"{names[0]} / best other (95% CI)", "longest s"],
        (
            [
                point["family"],
                point["budget_s"],
                *(row["step"] for row in point["planners"].values()),
                format(Interval(**point["ratio"]), ".3f"),
                max(row["longest_s"] for row in point["planners"].values()),
            ]
            for point in results["points"]
        ),
        f"Step time over the best possible, on {loaded.name} with {seeds} mixes of jobs",
    )
