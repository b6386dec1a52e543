from typing import Annotated

import typer

from mirrorplane.cli.options import Config, PlannerName, RouterName


def command(
    listen: Annotated[str | None, typer.Option(help="host:port to answer on. [default: 127.0.0.1:5555]")] = None,
    router: RouterName = None,
    planner: PlannerName = None,
    config: Config = None,
) -> None:
    """Run the agent alone: routers and planners, over ZeroMQ. Of Python files, it runs only those given here."""
    from agents.__main__ import run
    from runtime.settings import load_settings

    run(load_settings(config, agent=listen, router=router, planner=planner))
