from pathlib import Path
from typing import Annotated

import typer

from mirrorplane.cli.options import Config, FabricName, Json, print_json, print_table
from mirrorplane.progress import progress_bar


def command(
    trace: Annotated[Path, typer.Argument(help="A .hist file of matrices, or a coflow trace.")],
    fabric: FabricName = None,
    planners: Annotated[str, typer.Option(help="Names, separated by commas; static always runs.")] = "radrl",
    load: Annotated[
        float | None,
        typer.Option(help="Mean load of the initial circuits.  [default: 1 for matrices, 0.8 for coflows]"),
    ] = None,
    interval_s: Annotated[float, typer.Option(help="Time of one matrix, and between turns of the loop.")] = 1.0,
    config: Config = None,
    as_json: Json = False,
) -> None:
    """Replay a traffic trace, rewiring when the controller would."""
    from agents.catalogue import load_planner
    from mirrorplane.bench.traces import FORMAT, CoflowReplay, MatrixReplay
    from netmodel.errors import InputError
    from netmodel.formats.fabric_file import load_fabric
    from netmodel.formats.traces import CoflowTrace, read_trace
    from runtime.settings import load_settings

    if not 0.01 <= interval_s <= 86_400 or not (load is None or 0 < load <= 10):
        raise InputError("--interval-s takes 0.01 to 86400, and --load a number above 0 and up to 10")
    settings, traffic = load_settings(config, fabric=fabric), read_trace(trace)
    names = ["static", *(name.strip() for name in planners.split(",") if name.strip())]
    entrants = {name: load_planner(name) for name in names}
    replay: CoflowReplay | MatrixReplay
    if isinstance(traffic, CoflowTrace):
        replay = CoflowReplay(traffic, load_fabric(settings.fabric or "optical:8x3"), load or 0.8, interval_s)
    else:
        default = f"optical:{min(traffic.shape[1], 8)}x3"
        replay = MatrixReplay(traffic, load_fabric(settings.fabric or default), load or 1.0, interval_s)
    results = {}
    for name, planner in entrants.items():
        with progress_bar(name) as progress:
            results[name] = replay.run(planner, settings, progress)
        results[name]["gain"] = replay.gain(results[name], results["static"])
    if as_json:
        print_json({"format": FORMAT, "fabric": replay.fabric.name, "interval_s": interval_s, "planners": results})
        return
    measure = {"speed": "mean speed", "completion_s": "mean completion, s"}[replay.measure]
    print_table(
        ["planner", "intervals", "congested", "rewires", "rewiring, s", measure, "net gain"],
        (
            [
                name,
                row["intervals"],
                f"{row['troubled'] / row['intervals']:.0%}",
                f"{row['rewires']} ({row['rewires'] / row['intervals']:.2%})",
                row["rewiring_s"],
                row[replay.measure],
                f"{row['gain']:.3f}x",
            ]
            for name, row in results.items()
        ),
        f"{trace.name} on {replay.fabric.name}",
    )
