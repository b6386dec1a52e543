"""`mirrorplane experiment`."""

import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mirrorplane.cli.options import Config, FabricName, Json, Out, RouterName, print_json, print_table

if TYPE_CHECKING:
    from mirrorplane.experiments.results.experiment import Results
    from mirrorplane.experiments.results.sweep import SweepResults

PriceList = Annotated[str | None, typer.Option("--prices", help="400g, 100g, or a YAML file of prices.")]


def command(
    scenario: Annotated[
        str, typer.Argument(help="A built-in one, such as paper, shifting, fabrics or failover, or a YAML file.")
    ],
    steps: Annotated[int | None, typer.Option(help="Steps of every job, in every arm; or faults; or seconds.")] = None,
    arms: Annotated[str | None, typer.Option(help="Arms to run, as A,B. A planner, router or fabric will do.")] = None,
    repeats: Annotated[int | None, typer.Option(help="Runs of each arm, with seeds that count up.")] = None,
    seed: Annotated[int | None, typer.Option(help="Seed of the first run.")] = None,
    fabric: FabricName = None,
    router: RouterName = None,
    congestion_control: Annotated[str | None, typer.Option(help="TCP's, such as cubic or bbr.")] = None,
    data: Annotated[Path | None, typer.Option(help="Train on CIFAR-10's binary version, from this folder.")] = None,
    sweep: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=A,B", help="Run for each value of a setting, a job's key or the like."),
    ] = None,
    set_: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="The same for one value.")
    ] = None,
    prices: PriceList = None,
    simulate: Annotated[bool, typer.Option("--simulate", help="Use the simulator, which needs no root.")] = False,
    ray: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Simulate on this Ray cluster.")] = None,
    config: Config = None,
    out: Out = None,
    as_json: Json = False,
) -> None:
    """Run a scenario, and write its results and a report."""
    from mirrorplane.experiments.runner import run_experiment, run_sweep
    from mirrorplane.experiments.scenarios.scenario import DECISIONS, named_values
    from mirrorplane.experiments.scenarios.scenario_file import load_scenario, vary
    from mirrorplane.experiments.scenarios.sweep import parse_sweep
    from runtime.settings import load_settings

    settings = load_settings(config, router=router)
    varied = vary(
        load_scenario(scenario),
        arms=arms,
        steps=steps,
        repeats=repeats,
        seed=seed,
        fabric=fabric,
        prices=prices,
        congestion_control=congestion_control,
        data=data,
        settings=settings.model_dump(include=set(DECISIONS), exclude_unset=True),
    )
    if sweep or set_:
        varied = vary(varied, sweep=parse_sweep(varied, sweep or (), set_ or ()))
    run = run_sweep if any(len(named_values(values)) > 1 for values in varied.sweep.values()) else run_experiment
    show(run(varied, out, simulate=simulate, ray=ray, command=shlex.join(["mirrorplane", *sys.argv[1:]])), as_json)


def show(results: "Results | SweepResults", as_json: bool, *verdict: str) -> None:
    as_json = as_json or not results.folder  # What could not be written is printed whole, for `mirrorplane report`.
    if as_json:
        print_json(results.document())
    else:
        summarise(results, *verdict)
    for warning in results.warnings if as_json else ():
        print(warning, file=sys.stderr)
    for failure in results.failures:
        print(f"failed: {failure}", file=sys.stderr)
    if results.failures or not results.folder:
        raise typer.Exit(1)


def summarise(results: "Results | SweepResults", *verdict: str) -> None:
    from mirrorplane.experiments.results import verdict as judged
    from mirrorplane.experiments.results.experiment import Results

    print_table(*results.table())
    print(*verdict or [*(judged.verdict(results) if isinstance(results, Results) else results.verdict()), ""], sep="\n")
    print(*results.notes(), sep="\n")
    if results.folder:
        print(f"Report: {results.folder / 'report.html'}")
