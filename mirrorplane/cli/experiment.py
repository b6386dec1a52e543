"""`mirrorplane experiment`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mirrorplane.cli.options import Config, FabricName, Json, Out, RouterName, print_json, print_table

if TYPE_CHECKING:
    from mirrorplane.experiments.results import Results


def command(
    scenario: Annotated[
        str, typer.Argument(help="paper, routing, shifting, hitless, failover, chaos, soak, or a YAML file.")
    ],
    steps: Annotated[int | None, typer.Option(help="Steps of every job, in every arm; or faults; or seconds.")] = None,
    arms: Annotated[str | None, typer.Option(help="Arms to run, as A,B. A planner's or router's name will do.")] = None,
    repeats: Annotated[int | None, typer.Option(help="Runs of each arm, with seeds that count up.")] = None,
    seed: Annotated[int | None, typer.Option(help="Seed of the first run.")] = None,
    fabric: FabricName = None,
    router: RouterName = None,
    congestion_control: Annotated[str | None, typer.Option(help="TCP's, such as cubic or bbr.")] = None,
    data: Annotated[Path | None, typer.Option(help="Train on CIFAR-10's binary version, from this folder.")] = None,
    simulate: Annotated[bool, typer.Option("--simulate", help="Use the simulator, which needs no root.")] = False,
    ray: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Simulate on this Ray cluster.")] = None,
    config: Config = None,
    out: Out = None,
    as_json: Json = False,
) -> None:
    """Run a scenario, and write its results and a report."""
    from mirrorplane.experiments.runner import run_experiment
    from mirrorplane.experiments.scenario import DECISIONS
    from runtime.settings import load_settings

    settings = load_settings(config, router=router)
    results = run_experiment(
        scenario,
        out,
        simulate=simulate,
        ray=ray,
        arms=None if arms is None else arms.replace(",", " ").split(),
        steps=steps,
        repeats=repeats,
        seed=seed,
        fabric=fabric,
        congestion_control=congestion_control,
        data=data,
        settings=settings.model_dump(include=set(DECISIONS), exclude_unset=True),
    )
    show(results, as_json)


def show(results: "Results", as_json: bool, *verdict: str) -> None:
    if as_json:
        print_json(results.document())
    else:
        print_table(*results.table(intervals=results.scenario.repeats > 1))
        print(*verdict, *results.notes(), f"Report: {Path(results.folder or '', 'report.html')}", sep="\n")
    for failure in results.failures:
        print(f"failed: {failure}", file=sys.stderr)
    if results.failures:
        raise typer.Exit(1)
