"""`mirrorplane split`"""

from pathlib import Path
from typing import Annotated

import typer

from mirrorplane.cli.options import Circuits, Config, FabricName, Json, print_json


def command(
    demand: Annotated[Path, typer.Option(help="As for `plan`, or a .hist file: a matrix a line, oldest first.")],
    fabric: FabricName = None,
    circuits: Circuits = None,
    config: Config = None,
    as_json: Json = False,
) -> None:
    """Show how the traffic between racks would be divided over direct and two-hop paths. No network is needed."""
    from mirrorplane.whatif import split
    from netmodel.fabric.topology import Topology
    from netmodel.formats.fabric_file import load_fabric
    from netmodel.formats.tables import read_circuits, read_demand
    from netmodel.formats.traces import read_history
    from runtime.settings import load_settings

    topology = Topology.initial(load_fabric(load_settings(config, fabric=fabric).fabric or "paper"))
    if circuits:
        topology = topology.rewired(read_circuits(circuits, topology.fabric))
    shares = split(
        topology, (read_history if demand.suffix.lower() == ".hist" else read_demand)(demand, topology.fabric)
    )
    if as_json:
        print_json({"paths": [{"switches": switches, "share": share} for switches, share in shares.items()]})
        return
    for switches, share in shares.items():
        print(f"{switches[0]} to {switches[-1]}  {share:7.2%}  {' > '.join(switches)}")
