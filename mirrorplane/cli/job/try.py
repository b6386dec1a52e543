"""`mirrorplane job try`"""

from pathlib import Path
from typing import Annotated

import typer

from mirrorplane.cli.job.options import (
    Experts,
    JobFile,
    JobHosts,
    Ranks,
    Replicas,
    Scale,
    print_ready,
    read_announcement,
)
from mirrorplane.cli.options import Circuits, Config, FabricName, Json, PlannerName, RouterName, print_json


def command(
    file: JobFile,
    hosts: JobHosts = None,
    scale: Scale = None,
    ranks: Ranks = None,
    ep: Experts = None,
    dp: Replicas = None,
    beside: Annotated[list[Path] | None, typer.Option(help="The file of a job that is announced first.")] = None,
    fabric: FabricName = None,
    circuits: Circuits = None,
    planner: PlannerName = None,
    router: RouterName = None,
    config: Config = None,
    as_json: Json = False,
) -> None:
    """Show what the controller would do for a job, and its predicted step. No network is needed."""
    from mirrorplane.simulation.jobs import try_jobs
    from netmodel.fabric.topology import Topology
    from netmodel.formats.fabric_file import load_fabric
    from netmodel.formats.tables import read_circuits
    from runtime.settings import load_settings

    jobs = [read_announcement(other) for other in beside or ()]
    jobs.append(read_announcement(file, hosts=hosts, scale=scale, ranks=ranks, ep=ep, dp=dp))
    settings = load_settings(config, fabric=fabric, planner=planner, router=router)
    topology = Topology.initial(load_fabric(settings.fabric or "paper"))
    if circuits:
        topology = topology.rewired(read_circuits(circuits, topology.fabric))
    outlook = try_jobs(topology, jobs, settings)[-1]
    document = vars(outlook) | {"circuits": [circuit.pair for circuit in sorted(outlook.circuits)]}
    document["rings"] = [ring._asdict() for ring in outlook.rings]
    if as_json:
        print_json(document | {"paths": [vars(path) for path in outlook.paths]})
        return
    print_ready(document)
    if outlook.rewired:
        print(f"Circuits: {' '.join('-'.join(pair) for pair in document['circuits'])}")
    print(f"With the ranks as given and the circuits as they were: {outlook.unchanged_step_s:.4g} s")
    print(f"No circuits can give these hosts less than {outlook.least_step_s:.4g} s")
