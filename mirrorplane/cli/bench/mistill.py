"""`mirrorplane bench mistill`"""

import sys
from pathlib import Path
from typing import Annotated

import typer

from mirrorplane.cli.options import FabricName, Json, Out, Seed, print_json, print_table


def command(
    fabric: FabricName = "fattree:8",
    parts: Annotated[
        str, typer.Option(help="Some of routing,speed,bits,encoding,attention,addresses,protocol.  [default: all]")
    ] = "",
    states: Annotated[int, typer.Option(min=2, max=10_000, help="Random states for each figure.")] = 400,
    steps: Annotated[
        int, typer.Option(min=1, max=100_000, help="Training steps of each model that a part trains.")
    ] = 1000,
    trace: Annotated[Path | None, typer.Option(help="A coflow trace to route as well.")] = None,
    seed: Seed = 0,
    out: Out = None,
    as_json: Json = False,
) -> None:
    """Measure the shipped Mistill models as the paper does. With --out, also draw its figures."""
    from agents.routers.exact.layout import layout_of
    from mirrorplane.bench.mistill.bench import Bench
    from mirrorplane.bench.mistill.tables import tables
    from mirrorplane.bench.mistill.traffic import GENERATED, from_coflows
    from netmodel.formats.fabric_file import load_fabric
    from netmodel.formats.traces import read_coflows

    traffic = GENERATED | ({"coflow": from_coflows(read_coflows(trace))} if trace else {})
    bench = Bench(layout_of(load_fabric(str(fabric))), states, steps, seed, traffic)
    chosen = bench.choose(parts.lower().replace(",", " ").split())
    results = bench.run(chosen, out, lambda part: print(f"measuring: {part}", file=sys.stderr))
    if as_json:
        print_json(results)
        return
    for title, header, rows in tables(results):
        print_table(header, rows, title)
    if "routing" in chosen:
        print(f"These kinds of traffic are generated, not measured: {', '.join(GENERATED)}.")
    if out:
        print(f"The figures and results.json are in {out}.")
