"""`mirrorplane compare`"""

import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mirrorplane.cli.job.options import SOURCES, Experts, Ranks, Replicas, print_notes
from mirrorplane.cli.options import Json, Out, print_json, print_table
from mirrorplane.progress import progress_bar

if TYPE_CHECKING:
    from mirrorplane.comparison.sweep import Comparison


def command(
    jobs: Annotated[list[Path], typer.Argument(help=SOURCES)],
    racks: Annotated[int, typer.Option()],
    servers_per_rack: Annotated[int, typer.Option()],
    nics: Annotated[int, typer.Option(help="Of each server, one for each GPU.")] = 8,
    gbps: Annotated[float, typer.Option(help="The rate of every NIC and link.")] = 400,
    switch_ports: Annotated[int, typer.Option(help="Of each packet switch.")] = 64,
    ocs_ports: Annotated[int, typer.Option(help="The uplinks that one optical switch takes.")] = 576,
    fabric: Annotated[list[str] | None, typer.Option(help="A fabric of your own, to stand beside the others.")] = None,
    prices: Annotated[str | None, typer.Option(help="400g, 100g or a YAML file. Unset: the nearer list.")] = None,
    ranks: Ranks = None,
    ep: Experts = None,
    dp: Replicas = None,
    out: Out = None,
    as_json: Json = False,
) -> None:
    """Find the cheapest fabric on which these jobs run at nearly full speed, and write a page about it."""
    from mirrorplane.comparison.inputs import cluster_of, prices_for, read_jobs
    from mirrorplane.comparison.page import write_comparison
    from mirrorplane.comparison.sweep import compare
    from mirrorplane.experiments.folder import check_unused, fresh_folder, reserved
    from netmodel.formats.fabric_file import load_fabric

    cluster = cluster_of(
        racks=racks,
        servers_per_rack=servers_per_rack,
        nics=nics,
        gbps=gbps,
        switch_ports=switch_ports,
        ocs_ports=ocs_ports,
    )
    price_list, own_fabrics = prices_for(cluster, prices), [load_fabric(name) for name in fabric or ()]
    if out:
        check_unused(out)
    with progress_bar("Jobs read") as progress:
        sources = read_jobs(jobs, cluster, progress, ranks=ranks, ep=ep, dp=dp)
    print_notes(f"{source.announcement.name}: {note}" for source in sources for note in source.notes)
    with progress_bar("Fabrics tried") as progress:
        comparison = compare(sources, cluster, price_list, own_fabrics, progress)
    folder = out or fresh_folder("compare")
    with reserved(folder) as give_back_room:
        give_back_room()
        page = write_comparison(comparison, folder, shlex.join(["mirrorplane", *sys.argv[1:]]))
    if as_json:
        print_json(comparison.to_json())
        return
    _print(comparison)
    print(f"Report: {page}")


def _print(comparison: "Comparison") -> None:
    from mirrorplane.comparison.answer import answer, best_of_each_kind, flips

    rows: list[list[object]] = [["perfect network", "", "", *comparison.perfect_steps_s.values()]]
    for offer in best_of_each_kind(comparison):
        kilowatts = "" if offer.watts is None else offer.watts / 1000
        rows.append([offer.design.name, f"{offer.cost:,.0f}", kilowatts, *offer.steps_s.values()])
    print_table(["fabric", comparison.prices.currency, "kW", *(f"{name}, s" for name in comparison.jobs)], rows)
    print(*answer(comparison), *flips(comparison), sep="\n")
