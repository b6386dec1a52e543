from typing import Annotated

import typer

from mirrorplane.cli.options import Json, Seed, print_json, print_table


def command(
    racks: Annotated[str, typer.Option(help="Sizes of fabric, separated by commas.")] = "64,256,1024",
    planners: Annotated[str, typer.Option(help="Names, separated by commas.")] = "radrl,search,matching",
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Time `plan` on large fabrics, for rings of eight racks."""
    from mirrorplane.bench.rings import plan_rings
    from netmodel.errors import InputError

    sizes, names = racks.replace(",", " ").split(), [name.strip() for name in planners.split(",") if name.strip()]
    if not names or not sizes or not all(size.isdecimal() for size in sizes):
        raise InputError("--racks takes whole numbers, and --planners at least one name")
    rows = [plan_rings(int(size), name, seed) for size in sizes for name in names]
    if as_json:
        print_json({"seed": seed, "plans": rows})
        return
    print_table(
        ["racks", "planner", "direct hops", "stages", "hitless", "decision s", "whole command, CPU s", "peak MB"],
        ([*(row | {"direct": f"{row['direct']:.1%}", "peak_mb": round(row["peak_mb"])}).values()] for row in rows),
        "Rings of eight racks, with four uplinks a rack",
    )
