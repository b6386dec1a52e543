"""`mirrorplane bench peers`"""

from pathlib import Path
from typing import Annotated

import typer

from mirrorplane.cli.options import FabricName, Json, Logs, Seed, note, print_json, print_table


def command(
    controllers: Annotated[
        str, typer.Option(help="stp, faucet and any of our routers, as A,B. The last is compared with the others.")
    ] = "stp,faucet,ecmp,ksp",
    fabric: FabricName = "fattree:4@5",
    permutations: Annotated[int, typer.Option(min=0, max=100, help="How many patterns of bulk TCP.")] = 4,
    seconds: Annotated[int, typer.Option(min=1, max=600, help="How long each pattern runs.")] = 10,
    failures: Annotated[int, typer.Option(min=0, max=100, help="How many links fail, one after another.")] = 3,
    environments: Annotated[
        Path | None, typer.Option(help="The folder with .venv-ryu and .venv-faucet. Unset: the one with ours.")
    ] = None,
    seed: Seed = 0,
    logs: Logs = None,
    as_json: Json = False,
) -> None:
    """Compare with Ryu's spanning tree and Faucet: reachability, throughput, gap after a failure. Needs root."""
    from agents.catalogue import routers
    from mirrorplane.bench.peers import bench
    from mirrorplane.bench.peers.controllers import peers
    from netmodel.errors import InputError, unknown

    plan, others = bench.PeerLoad(str(fabric), permutations, seconds, failures, seed), peers(environments)
    plan.check()
    names, known = controllers.lower().replace(",", " ").split() or [""], [*others, *routers()]
    for name in names:
        if name not in known:
            raise unknown("controller", name, known)
        if (peer := others.get(name)) and not peer.launcher.exists():
            raise InputError(f"{peer.launcher} is missing: run {peer.script}, or leave {name} out of --controllers")
    outcomes = {name: bench.measure(name, others.get(name), plan, logs and logs / name, note) for name in names}
    if as_json:
        print_json(bench.document(plan, outcomes))
    else:
        print_table(*bench.table(outcomes))
