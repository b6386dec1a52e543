"""Running a whole experiment: every arm of a scenario for every seed, live or simulated."""

import signal
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from mirrorplane.cluster import run_all
from mirrorplane.experiments.folder import checkpoint, file_name, fresh_folder, keep, reserved
from mirrorplane.experiments.record import CHANGES, Record
from mirrorplane.experiments.results.experiment import Results
from mirrorplane.experiments.results.origin import origin_of
from mirrorplane.experiments.results.sweep import PointResults, SweepResults
from mirrorplane.experiments.running.live import check_live, run_live
from mirrorplane.experiments.running.simulated import check_simulated, run_simulated
from mirrorplane.experiments.scenarios.scenario import Scenario
from mirrorplane.experiments.scenarios.scenario_file import load_scenario, vary
from mirrorplane.experiments.scenarios.sweep import SweepPoint, label, sweep_points
from mirrorplane.experiments.scenarios.trial import Trial, draw_trial
from mirrorplane.progress import ProgressBar, progress_bar
from netmodel.errors import InputError
from netmodel.formats.fabric_file import load_fabric
from topo.workloads.cifar import batch_files

MAX_RUNS = 10_000
_LISTED_CHANGES = 2
_CHECKPOINT_S = 60.0  # Between writes of results.json while runs are simulated. Each live run is written at once.


class _PlannedRun(NamedTuple):
    trial: Trial
    point: PointResults

    @property
    def name(self) -> str:
        return ", ".join(filter(None, (self.point.label, self.trial.arm, f"seed {self.trial.seed}")))


def run_experiment(
    scenario: Scenario | str | Path,
    out: str | Path | None = None,
    *,
    simulate: bool = False,
    ray: str | None = None,
    command: str | None = None,
    **changes: Any,
) -> Results:
    """Run a scenario, given itself, its name or its file, and write results and a report into `out`.

    `changes` are those of `vary`: arms, steps, repeats, seed, fabric, prices, congestion_control, data, settings.
    The runs that were finished are written even if a later one fails or is interrupted. The report quotes `command`.
    """
    points = sweep_points(scenario := _varied(scenario, changes))
    if len(points) > 1:
        raise InputError(f"the scenario {scenario.name} sweeps {', '.join(scenario.sweep)}; run it with run_sweep")
    runs = _planned(points, simulate, ray, command)
    _carry_out(runs, results := runs[0].point.results, out, ray)
    return results


def run_sweep(
    scenario: Scenario | str | Path,
    out: str | Path | None = None,
    *,
    simulate: bool = False,
    ray: str | None = None,
    command: str | None = None,
    **changes: Any,
) -> SweepResults:
    """`run_experiment` for every point of the scenario's sweep, or of `sweep={KEY: [VALUE, ...]}`."""
    points = sweep_points(scenario := _varied(scenario, changes))
    if len(points) == 1:
        raise InputError("a sweep needs a key with two or more values")
    runs = _planned(points, simulate, ray, command)
    results = SweepResults(scenario, list({run.point.label: run.point for run in runs}.values()))
    _carry_out(runs, results, out, ray)
    return results


def _varied(scenario: Scenario | str | Path, changes: dict[str, Any]) -> Scenario:
    return vary(scenario if isinstance(scenario, Scenario) else load_scenario(scenario), **changes)


def _planned(points: Sequence[SweepPoint], simulate: bool, ray: str | None, command: str | None) -> list[_PlannedRun]:
    """All are drawn and checked before the first starts."""
    if ray and not simulate:
        raise InputError("only simulated runs go to a Ray cluster; add --simulate")
    if sum(len(scenario.arms) * scenario.repeats for _, scenario in points) > MAX_RUNS:
        raise InputError(
            f"arms times repeats{' times points' * (len(points) > 1)} is past the limit of {MAX_RUNS:,} runs"
        )
    runs = []
    for values, scenario in points:
        try:
            trials = _trials(scenario, simulate)
            point = PointResults(values, Results(scenario, simulate, origin=origin_of(scenario, trials, command)))
        except InputError as error:
            raise InputError(f"with {label(values)}: {error}" if values else str(error)) from None
        runs += [_PlannedRun(trial, point) for trial in trials]
    return runs


def _trials(scenario: Scenario, simulate: bool) -> list[Trial]:
    """Seed by seed, so that whatever else the machine does over time is spread over the arms."""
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


def _carry_out(
    runs: Sequence[_PlannedRun], results: Results | SweepResults, out: str | Path | None, ray: str | None
) -> None:
    results.folder = Path(out) if out else fresh_folder(results.scenario.name)
    with reserved(results.folder) as make_room, _ending_on_signals() as ignore_signals:
        try:
            with progress_bar("") as progress:
                if runs[0].point.results.simulated:
                    _simulate(runs, results, progress, ray)
                else:
                    _measure(runs, results, progress)
        except (KeyboardInterrupt, SystemExit):
            results.error = "it was interrupted"
            raise
        except Exception as error:
            results.error = str(error).partition("\n")[0] or type(error).__name__
            raise
        finally:
            ignore_signals()
            make_room()
            if results.records:
                keep(results)
            if results.records and results.error:
                where = [f"Their report: {results.folder / 'report.html'}"] if results.folder else []
                finished = f"{len(results.records)} of {len(runs)} runs were finished."
                print(finished, *results.warnings, *where, sep="\n", file=sys.stderr)


@contextmanager
def _ending_on_signals() -> Iterator[Callable[[], None]]:
    """SIGTERM and SIGHUP end the experiment as Ctrl-C does, unless the program has its own use for them."""
    armed = True

    def disarm() -> None:
        nonlocal armed
        armed = False

    def end(number: int, _: object) -> None:
        if armed:
            disarm()
            raise SystemExit(128 + number)

    with ExitStack() as stack:
        for number in (signal.SIGTERM, signal.SIGHUP):
            if threading.current_thread() is threading.main_thread() and signal.getsignal(number) == signal.SIG_DFL:
                stack.callback(signal.signal, number, signal.signal(number, end))
        yield disarm


def _simulate(
    runs: Sequence[_PlannedRun], results: Results | SweepResults, progress: ProgressBar, ray: str | None
) -> None:
    waiting, kept_s = list(reversed(runs)), time.monotonic()

    def done(record: Record) -> None:
        nonlocal kept_s
        waiting.pop().point.results.records.append(record)
        if waiting:
            progress.title = _title(runs, len(runs) - len(waiting))
            progress(0, 1)
        if time.monotonic() > kept_s + _CHECKPOINT_S:
            checkpoint(results)
            kept_s = time.monotonic()

    progress.title = _title(runs, 0)
    simulate = run_simulated if ray else lambda trial: run_simulated(trial, progress)
    run_all(simulate, [run.trial for run in runs], ray, done)


def _measure(runs: Sequence[_PlannedRun], results: Results | SweepResults, progress: ProgressBar) -> None:
    for number, run in enumerate(runs, 1):
        assert results.folder
        progress.title = _title(runs, number - 1)
        progress.say(f"{progress.title}: starting the lab")
        record = run_live(run.trial, results.folder / "logs" / f"{number}-{file_name(run.trial.arm)}", progress)
        run.point.results.records.append(record)
        checkpoint(results)
        if run.trial.scenario.predict:
            record.predicted = run_simulated(run.trial).jobs
        _sum_up(record, progress)


def _title(runs: Sequence[_PlannedRun], done: int) -> str:
    return f"[{done + 1}/{len(runs)}] {runs[done].name}"


def _sum_up(record: Record, progress: ProgressBar) -> None:
    """A live run, with its changes of circuits if they are few."""
    changes = [event for event in record.events if event.kind in CHANGES]
    counts = Counter({"rewire": 0})
    counts.update(event.kind for event in changes)
    counted = ", ".join(f"{count} {kind}(s)" for kind, count in counts.items())
    progress.say(f"{progress.title}: {record.seconds:.1f} s, {counted}")
    for event in changes if len(changes) <= _LISTED_CHANGES else ():
        progress.say(f"  at {event.time_s:.1f} s: {event.text}")
