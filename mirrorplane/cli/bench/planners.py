from typing import Annotated

import typer

from mirrorplane.cli.options import FabricName, Json, Seed, print_json, print_table
from mirrorplane.progress import progress_bar

_COLUMNS = ["planner", "rank", "step", "MLU", "ratio (95% CI)", "worst", "MLU, ksp", "ms", "slowest ms"]
_COLUMNS += ["changed", "hitless", "refused"]


def command(
    fabric: FabricName = "optical:8x3",
    planners: Annotated[str, typer.Option(help="Names, separated by commas.  [default: all, and the ablations]")] = "",
    demands: Annotated[int, typer.Option(min=1, max=10_000, help="How many demands to plan for.")] = 10,
    kinds: Annotated[
        str, typer.Option(help="Kinds of demand, separated by commas.")
    ] = "rings,pipelines,all-to-all,heavy-tailed,mixed",
    milp_s: Annotated[float, typer.Option(min=0.1, max=3600, help="Seconds that milp gets for each demand.")] = 30.0,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Compare planners on demands that no training has seen."""
    from mirrorplane.bench.planners import compare, draw_problems
    from mirrorplane.experiments.results.statistics import Interval
    from netmodel.errors import InputError
    from netmodel.formats.fabric_file import load_fabric

    if not (chosen := kinds.lower().replace(",", " ").split()):
        raise InputError("--kinds names no kind of demand")
    if not milp_s > 0:
        raise InputError("--milp-s must be a number of seconds")
    loaded = load_fabric(fabric or "optical:8x3")
    names = [name.strip() for name in planners.split(",") if name.strip()]
    with progress_bar("planning") as progress:
        results = compare(draw_problems(loaded, chosen, demands, seed), names, milp_s, progress, seed)
    if as_json:
        print_json(results | {"fabric": loaded.name, "kinds": chosen, "seed": seed, "milp_s": milp_s})
        return
    print_table(
        _COLUMNS,
        (
            [
                name,
                row["step_rank"],
                row["step"],
                row["mlu"],
                format(Interval(**row["ratio"]), ".3f"),
                row["worst_ratio"],
                row["routed_mlu"],
                round(row["decision_ms"]),
                round(row["slowest_ms"]),
                row["changed"],
                f"{row['hitless']} of {demands}",
                row["refused"],
            ]
            for name, row in sorted(results["planners"].items(), key=lambda item: item[1]["step"])
        ),
        f"{loaded.name}, {demands} demands",
    )
    peak_mb = max(row["process_peak_mb"] for row in results["planners"].values())
    print("The rank is by step: that of as many mixes of announced jobs, over their best.")
    print(f"Ratios are to the {results['reference']}; {results['proven']} of {demands} optima are proven.")
    print(f"The process peaked at {peak_mb:.0f} MB while planning.")
