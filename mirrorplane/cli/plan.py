"""`mirrorplane plan`"""

import math
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer

from mirrorplane.cli.options import Circuits, Config, FabricName, Json, PlannerName, print_json


def command(
    demand: Annotated[Path, typer.Option(help="CSV of src,dst,mbps, or a square matrix in Mbit/s.")],
    fabric: FabricName = None,
    planner: PlannerName = None,
    circuits: Circuits = None,
    circuit_cost: Annotated[float, typer.Option(min=0, help="Relative gain that each new circuit must bring.")] = 0.0,
    min_gain: Annotated[
        float, typer.Option(min=0, max=1, help="Keep the circuits unless the MLU falls by this fraction.")
    ] = 0.0,
    time_s: Annotated[
        float | None, typer.Option(help="Seconds after which the planner gives its best plan so far.")
    ] = None,
    exact: Annotated[
        bool, typer.Option("--exact", help="Solve for the MLUs even where that is slow, in place of upper bounds.")
    ] = False,
    config: Config = None,
    as_json: Json = False,
) -> None:
    """Show the circuits that a planner would choose, and the stages to them. No network is needed."""
    from agents.catalogue import load_planner
    from mirrorplane.whatif import plan, plan_document
    from netmodel.fabric.topology import Topology
    from netmodel.formats.fabric_file import load_fabric
    from netmodel.formats.tables import read_circuits, read_demand
    from netmodel.planning.planner import check_size
    from runtime.settings import load_settings

    settings = load_settings(config, fabric=fabric, planner=planner)
    topology = Topology.initial(load_fabric(settings.fabric or "paper"))
    check_size(topology.fabric)
    if circuits:
        topology = topology.rewired(read_circuits(circuits, topology.fabric))
    demand_mbps = read_demand(demand, topology.fabric)
    found = plan(topology, load_planner(settings.planner), demand_mbps, circuit_cost, min_gain, time_s, exact)
    if as_json:
        print_json(plan_document(found))
        return
    bounds = "" if found.mlu_exact else " (upper bounds; --exact solves for them)"
    print(f"MLU {_mlu(found.mlu_before)} before, {_mlu(found.mlu_after)} after{bounds}")
    print(f"No circuits can give less than {found.least_mlu:.3f}")
    print(f"{settings.planner} decided in {found.decision_ms:.1f} ms")
    print(f"Circuits: {_listed(sorted(found.circuits))}")
    for number, stage in enumerate(found.staging.stages, start=1):
        print(f"Stage {number}: remove {_listed(stage.remove)}; add {_listed(stage.add)}")
    if not found.staging.stages:
        print("The circuits stay as they are.")
    elif found.staging.hitless:
        print("The fabric stays connected throughout.")
    else:
        print("Not hitless: the fabric is split while the mirrors move.")


def _mlu(value: float) -> str:
    return f"{value:.3f}" if math.isfinite(value) else "unbounded (some demand has no path)"


def _listed(circuits: Iterable[object]) -> str:
    return " ".join(map(str, circuits)) or "none"
