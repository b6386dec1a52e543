"""Running a whole experiment: every arm of a scenario for every seed, live or simulated."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from mirrorplane.cluster import run_all
from mirrorplane.experiments.live import check_live, run_live
from mirrorplane.experiments.record import CHANGES, Record
from mirrorplane.experiments.report import write_report
from mirrorplane.experiments.results import Results
from mirrorplane.experiments.scenario import Scenario
from mirrorplane.experiments.scenario_file import load_scenario, vary
from mirrorplane.experiments.simulated import check_simulated, run_simulated
from mirrorplane.experiments.trial import Trial, draw_trial
from netmodel.errors import InputError
from netmodel.formats.fabric_file import load_fabric
from topo.workloads.cifar import batch_files

MAX_RUNS = 10_000
_LISTED_CHANGES = 2


def run_experiment(
    scenario: Scenario | str | Path,
    out: str | Path | None = None,
    *,
    simulate: bool = False,
    ray: str | None = None,
    **changes: Any,
) -> Results:
    """Run a scenario, given itself, its name or its file, and write results and a report into `out`.

    `changes` are those of `vary`: arms, steps, repeats, seed, fabric, congestion_control, data, settings.
    The runs that were finished are written even if a later one fails or is interrupted.
    """
    if ray and not simulate:
        raise InputError("only simulated runs go to a Ray cluster; add --simulate")
    scenario = vary(scenario if isinstance(scenario, Scenario) else load_scenario(scenario), **changes)
    trials = _trials(scenario, simulate)
    folder = _reserve(Path(out) if out else _fresh_folder(scenario.name))
    results = Results(scenario, simulate, folder=folder)
    try:
        with _progress() as progress:
            (_simulate if simulate else _measure)(trials, results, progress, ray)
    except Exception as error:
        results.error = str(error).partition("\n")[0] or type(error).__name__
        raise
    finally:
        if results.records:
            results.write_json(folder)
            results.write_csv(folder)
            write_report(results, folder)
    return results


def _trials(scenario: Scenario, simulate: bool) -> list[Trial]:
    """Seed by seed, so that whatever else the machine does over time is spread over the arms."""
    if len(scenario.arms) * scenario.repeats > MAX_RUNS:
        raise InputError(f"arms times repeats is past the limit of {MAX_RUNS:,} runs")
    fabric = load_fabric(scenario.fabric)
    seeds = range(scenario.seed, scenario.seed + scenario.repeats)
    trials = [draw_trial(scenario, fabric, arm, seed) for seed in seeds for arm in scenario.arms]
    for trial in trials:
        if simulate or scenario.predict:
            check_simulated(trial)
        if not simulate:
            check_live(trial)
    for job in scenario.jobs:
        if job.data:
            batch_files(Path(job.data))
    return trials


def _fresh_folder(name: str) -> Path:
    """The first of results/NAME-1, results/NAME-2 and so on that no other run has made."""
    for number in itertools.count(1):
        folder = Path("results", f"{_file_name(name)}-{number}")
        try:
            folder.mkdir(parents=True)
        except FileExistsError:
            continue
        except OSError as error:
            raise InputError(f"{folder}: {error.strerror}; give another folder with --out") from None
        break
    return folder


def _reserve(folder: Path) -> Path:
    for name in ("results.json", "report.html", "timeline.png", *(f"{table}.csv" for table in Results.TABLES)):
        if (folder / name).exists():
            raise InputError(f"{folder / name} exists already; give another folder with --out")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        (probe := folder / "results.json.part").touch()
        probe.unlink()
    except OSError as error:
        raise InputError(f"{folder}: {error.strerror}") from None
    return folder


def _file_name(name: str) -> str:
    return re.sub(r"[^\w-]", "_", name)[:60] or "experiment"


@contextmanager
def _progress() -> Iterator[Progress]:
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    console = Console(stderr=True, markup=False, highlight=False, emoji=False)
    with Progress(*columns, console=console, transient=True, refresh_per_second=2, redirect_stdout=False) as progress:
        yield progress


def _simulate(trials: Sequence[Trial], results: Results, progress: Progress, ray: str | None) -> None:
    task = progress.add_task(f"simulating {len(trials)} runs", total=len(trials))

    def done(record: Record) -> None:
        results.records.append(record)
        progress.advance(task)

    run_all(run_simulated, trials, ray, done)


def _measure(trials: Sequence[Trial], results: Results, progress: Progress, _: str | None) -> None:
    def show(task: Any, title: str, done: float, total: float) -> None:
        progress.update(task, description=title, completed=done, total=total)

    assert results.folder
    for number, trial in enumerate(trials, 1):
        title = f"[{number}/{len(trials)}] {trial.arm}, seed {trial.seed}"
        task = progress.add_task(f"{title}: starting the lab", total=None)
        logs = results.folder / "logs" / f"{number}-{_file_name(trial.arm)}"
        record = run_live(trial, logs, partial(show, task, title))
        results.records.append(record)
        results.write_json(results.folder)
        if trial.scenario.predict:
            record.predicted = run_simulated(trial).jobs
        progress.remove_task(task)
        changes = [event for event in record.events if event.kind in CHANGES]
        counts = Counter({"rewire": 0})
        counts.update(event.kind for event in changes)
        summary = ", ".join(f"{count} {kind}(s)" for kind, count in counts.items())
        progress.console.print(f"{title}: {record.seconds:.1f} s, {summary}")
        for event in changes if len(changes) <= _LISTED_CHANGES else ():
            progress.console.print(f"  at {event.time_s:.1f} s: {event.text}", soft_wrap=True)
