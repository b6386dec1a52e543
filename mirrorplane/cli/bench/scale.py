"""`mirrorplane bench scale`"""

from dataclasses import asdict

import typer

from mirrorplane.cli.options import FabricName, Json, Logs, RouterName, note, print_json, print_table


def command(
    fabric: FabricName = "fattree:8", router: RouterName = "ksp", logs: Logs = None, as_json: Json = False
) -> None:
    """Connect a large fabric's switches all at once, and time its way to full reachability. Needs root."""
    from mirrorplane.bench.scale import measure
    from runtime.settings import load_settings

    scale = measure(load_settings(environment={}, fabric=fabric, router=router, planner="static"), logs, note)
    if as_json:
        print_json(asdict(scale))
    else:
        rows = [
            ("building the testbed", f"{scale.build_s:.1f} s, {scale.datapath} datapath"),
            ("first switch connected to all routed", f"{scale.routed_s:.2f} s, {scale.flow_changes:,} flow changes"),
            ("pairs that then answered", f"{scale.pairs - scale.silent_pairs:,} of {scale.pairs:,}"),
            ("those echoes took", f"{scale.sweep_s:.1f} s, with {scale.late_changes:,} more flow changes"),
            ("controller's peak memory", f"{scale.controller_mb:.0f} MB"),
            ("the CPU was the limit", "yes" if scale.cpu_limited else "no"),
        ]
        print_table((f"{scale.fabric}: {scale.switches} switches, {scale.hosts} hosts", "measured"), rows)
    if scale.silent_pairs:
        raise typer.Exit(1)
