"""One fault after another, each followed by the checks that the controller must pass."""

import re
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice

import requests

from mirrorplane.experiments.chaos.injection import FaultInjector, Phases
from mirrorplane.experiments.chaos.inspection import difference
from mirrorplane.experiments.running.live import LiveRun
from netmodel.errors import InputError

RECOVERY_S = 2.0

_TIMEOUT_S = 20.0
_REST_S = 0.1  # Longer than the time between probes, so that a gap closes in the phase that it belongs to.
_REPORTED_S = 0.8  # Until the probes have reported their last gap.


@dataclass(frozen=True)
class _Window:
    """A stretch of the run, in its own time, and when recovery began to count in it."""

    name: str
    from_s: float
    due_from_s: float
    to_s: float


def drive(run: LiveRun) -> None:
    if not run.last_heard():
        raise InputError("chaos needs traffic of kind probes")
    injector, windows = FaultInjector(run), []
    harmless = injector.harmless()
    lossless = harmless | injector.lossless()
    faults = lossless | injector.harmful()
    for number, name in enumerate(islice(_shuffled(run, list(faults)), run.steps), 1):
        run.note("chaos", label := f"fault {number}, {name}")
        run.count("faults")
        watch = _check_unchanged if name in harmless else _check_recovery
        windows.append((name in lossless, watch(run, injector, label, faults[name])))
        run.progress(number, run.steps)
    run.sleep(_REPORTED_S)
    slowest_s = [_judge(run, phases, no_loss) for no_loss, phases in windows]
    for seconds in slowest_s:
        run.measure("Median recovery (s)", seconds)
    run.measure("Slowest recovery (s)", max(slowest_s))


def _shuffled(run: LiveRun, names: list[str]) -> Iterator[str]:
    """Every kind once before any comes again, so that a short run has as many kinds as it can."""
    while True:
        yield from run.rng.sample(names, len(names))


def _check_recovery(run: LiveRun, injector: FaultInjector, label: str, fault: Callable[[], Phases]) -> list[_Window]:
    windows, from_s = [], run.now_s
    for due_from in fault():
        due_from_s = run.now_s - (time.time() - due_from)
        _wait(run, label, lambda: _problem(run, injector, repaired=False))
        windows.append(_Window(label, from_s, due_from_s, from_s := run.now_s))
    _wait(run, label, lambda: _problem(run, injector, repaired=True))
    return [*windows, _Window(label, from_s, windows[-1].due_from_s, run.now_s)]


def _check_unchanged(run: LiveRun, injector: FaultInjector, label: str, fault: Callable[[], Phases]) -> list[_Window]:
    started, before = _changes_at_rest(run, label)
    windows = _check_recovery(run, injector, label, fault)
    restarted, after = _changes_at_rest(run, label)
    sent = after if restarted != started else after - before
    run.check(not sent, f"{label}: {sent} flow changes were sent to an unchanged network")
    return [_Window(label, windows[0].from_s, windows[0].due_from_s, run.now_s)]


def _changes_at_rest(run: LiveRun, label: str) -> tuple[float, int]:
    """When the controller started, and its count of flow changes, after a whole healthy turn that made none.

    A service that has just come back is reported well before the loop has acted on what it says.
    """
    turns = defaultdict[int, set[float]](set)

    def unsettled() -> str | None:
        status = run.lab.api("GET", "/api/status")
        if not status["healthy"]:
            turns.clear()
            return f"still degraded: {status['degraded']}"
        seen = turns[status["counters"]["flow_changes"]]
        seen.add(status["turn_ms"])
        return None if len(seen) > 2 else "the flows keep changing"

    _wait(run, label, unsettled)
    status = run.lab.api("GET", "/api/status")
    return status["started"], status["counters"]["flow_changes"]


def _problem(run: LiveRun, injector: FaultInjector, repaired: bool) -> str | None:
    """What is wrong now, if anything is: a table, a circuit, the status, or a connected pair that does not talk."""
    run.sleep(_REST_S)
    since, truth = time.time(), injector.topology()
    if wrong := difference(run.lab, truth, injector.absent, repaired):
        return wrong
    for part, pattern in injector.expected.items():
        if not re.search(pattern, reason := run.lab.api("GET", "/api/status")["degraded"].get(part, "")):
            return f"the status of {part} does not report the fault: {reason or 'it is healthy'}"
    run.sleep(max(0.0, since + 2 * _REST_S - time.time()))
    host = truth.fabric.host
    plugged = {name for name in host if host[name].port in truth.peer}
    for (src, dst), heard in run.last_heard().items():
        if {src, dst} <= plugged and host[src].switch in truth.distances(host[dst].switch) and heard < since:
            return f"{dst} does not hear {src}"
    return None


def _wait(run: LiveRun, label: str, problem: Callable[[], str | None]) -> None:
    """The controller may be waiting for light meanwhile, for as long as its status says."""
    started_s, limit_s = run.now_s, _TIMEOUT_S
    while True:
        try:
            if wrong := problem():
                limit_s = max(limit_s, _TIMEOUT_S + run.lab.api("GET", "/api/status")["light_timeout_s"])
        except requests.RequestException as error:
            wrong = f"the controller does not answer: {error}"
        if wrong is None or run.now_s > started_s + limit_s:
            run.check(wrong is None, f"{label}: after {limit_s:.0f} s, {wrong}")
            return
        run.sleep(0.02)


def _judge(run: LiveRun, windows: list[_Window], lossless: bool) -> float:
    """How long the slowest pair took to talk again. A gap belongs to the window in which it closed."""
    label = windows[0].name
    gaps = [(gap, window) for window in windows for gap in run.record.gaps if window.from_s < gap.to_s <= window.to_s]
    seconds = max([0.0, *(gap.to_s - window.due_from_s for gap, window in gaps)])
    run.check(seconds <= RECOVERY_S, f"{label}: a pair took {seconds:.2f} s to talk again")
    if lossless:
        run.check(not gaps, f"{label}: {sum(gap.lost for gap, _ in gaps)} packets were lost")
    return seconds
