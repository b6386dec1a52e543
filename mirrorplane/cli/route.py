"""`mirrorplane route`"""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mirrorplane.cli.options import Config, FabricName, Json, RouterName, print_json

if TYPE_CHECKING:
    from mirrorplane.whatif import Route


def command(
    pairs: Annotated[Path, typer.Option(help="CSV of src,dst: a switch or host, and a host.")],
    fabric: FabricName = None,
    router: RouterName = None,
    links: Annotated[Path | None, typer.Option(help="CSV of src,dst,utilization,up.")] = None,
    circuits: Annotated[Path | None, typer.Option(help="CSV of a,b, in place of the initial circuits.")] = None,
    raw: Annotated[bool, typer.Option("--raw", help="The router's own walk, with no check or fallback.")] = False,
    seed: Annotated[
        int | None, typer.Option(min=0, help="Hash each pair over a splitting router's shares with this seed.")
    ] = None,
    config: Config = None,
    as_json: Json = False,
) -> None:
    """Show the paths that a router would choose. No network is needed."""
    from agents.catalogue import load_router
    from mirrorplane.whatif import route, routes_document
    from netmodel.fabric.topology import Topology
    from netmodel.formats.fabric_file import load_fabric
    from netmodel.formats.tables import read_circuits, read_links, read_pairs
    from netmodel.routing.shortest import Ksp
    from runtime.settings import load_settings

    settings = load_settings(config, fabric=fabric, router=router)
    topology = Topology.initial(load_fabric(settings.fabric or "paper"))
    if circuits:
        topology = topology.rewired(read_circuits(circuits, topology.fabric))
    topology, utilization = read_links(links, topology) if links else (topology, {})
    asked = read_pairs(pairs, topology.fabric)
    policy = Ksp(settings.k) if settings.router == "ksp" else load_router(settings.router)
    routes = route(topology, policy, asked, utilization, raw, seed)
    if as_json:
        print_json(routes_document(routes))
        return
    width = max((len(src + dst) for src, dst in asked), default=0) + len(" to ")
    for (src, dst), found in zip(asked, routes, strict=True):
        print(f"{f'{src} to {dst}':{width}}  {_line(found)}")
    totals = Counter(found.outcome for found in routes)
    counts = ", ".join(f"{count} {outcome}" for outcome, count in totals.items()) or "no pairs"
    print(f"{settings.router}: {counts}; {sum(found.fell_back for found in routes)} fell back")


def _line(found: "Route") -> str:
    """As in `h1 > s1:2 (50%) > s4:3 > h4`: each switch with its output port, and that port's share."""
    if found.nodes is None or found.ports is None:
        return "dropped"
    hops = []
    for node, port in zip(found.nodes, found.ports, strict=False):
        share = (found.shares or {}).get(node, {}).get(port, 1.0)
        hops.append((f"{node}:{port}" if port else node) + (f" ({share:.0%})" if share < 1 else ""))
    note = "fallback" if found.fell_back else "" if found.outcome == "delivered" else found.outcome
    return " > ".join([*hops, *found.nodes[len(hops) :]]) + (f"  [{note}]" if note else "")
