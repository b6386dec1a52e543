"""`mirrorplane up`"""

import signal
from functools import partial
from typing import Annotated

import typer

from mirrorplane.cli.options import Config, FabricName, Logs, PlannerName, RouterName


def command(
    fabric: FabricName = None,
    router: RouterName = None,
    planner: PlannerName = None,
    show: Annotated[bool, typer.Option(help="On `paper`, make congestion now and then, for a rewire to cure.")] = True,
    profile: Annotated[
        str | None, typer.Option(help="`hardware`: switches and optics as awkward as real ones.")
    ] = None,
    deployment: Annotated[str | None, typer.Option(help="`switches` or `edge`: Mistill with no controller.")] = None,
    logs: Logs = None,
    config: Config = None,
) -> None:
    """Run the testbed, the collector, the agent and the controller in one terminal, with the Mininet prompt."""
    from mirrorplane.api_client import agent_lines
    from mirrorplane.lab import Lab
    from mirrorplane.lab.show import (
        fits,
        paced,
        play,
        read_out_agents,
        read_out_journal,
        read_out_start,
        running_beside,
    )
    from runtime.settings import load_settings

    settings = load_settings(config, fabric=fabric, router=router, planner=planner, deployment=deployment)
    alone = settings.deployment != "controller"
    show = show and fits(settings)
    lab = Lab(paced(settings) if show else settings, folder=logs, interactive=True, profile=profile)
    print(f"*** Building {len(lab.fabric.switches)} switches and {len(lab.fabric.hosts)} hosts", flush=True)
    with lab:
        awaited = "agents" if alone else "controller"
        lab.say(f"*** {lab.fabric.name} is up, on the {lab.datapath} datapath. Waiting for the {awaited}")
        with running_beside(partial(read_out_start, lab)):
            lab.wait_ready()
        lab.say(f"*** Logs: {lab.folder}")
        if alone:
            lab.say("\n".join(agent_lines(lab.api("GET", "/api/status"))))
        lab.say(f"*** {'Status' if alone else 'Dashboard'}: {lab.settings.url('http')}/")
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # From here on, Ctrl-C is the prompt's.
        tasks = [read_out_journal, play] if show else [read_out_agents if alone else read_out_journal]
        with running_beside(*(partial(task, lab) for task in tasks)):
            lab.prompt()
