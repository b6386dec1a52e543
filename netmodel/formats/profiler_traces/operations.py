"""From a rank's events to its whole steps and their operations: each once, with the time that it held the rank up."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import median
from typing import NamedTuple

import numpy as np

from netmodel.errors import InputError
from netmodel.formats.profiler_traces.events import Call, CallEvent, RankEvents

HOW_TO_RECORD = "record it with torch.profiler.profile(record_shapes=True), and call its step() after each step"

_WARM_UP = 1.25  # A first step that is this many times as long as any other is left out.
_SURE_WAIT_US = 1000.0  # A GPU's stream has gaps between its kernels, in which an operation may just happen to end.
_LATE_US = 20_000.0  # The longest that a thread of gloo is taken to wait for a core.


@dataclass(slots=True)
class Operation:
    call: Call
    step: int
    start_us: float
    end_us: float
    """Of its kernel, if it has one."""
    channel: int | None
    """gloo's worker thread or NCCL's stream. Each process group has its own."""
    waited_us: float = 0.0
    """Before its end, with nothing being computed."""
    ranks: tuple[int, ...] = ()
    """Its group, once that is known. A send or a receive has its sender and its receiver."""


class RankSteps(NamedTuple):
    rank: int
    world: int | None
    gpus: int
    process_groups: list[tuple[int, ...]]
    steps: list[tuple[float, float]]
    operations: list[Operation]
    notes: list[str]

    @property
    def step_us(self) -> float:
        return sum(end - start for start, end in self.steps) / len(self.steps)


def rank_steps(trace: RankEvents) -> RankSteps:
    calls = list(_each_once(trace.calls))
    if not calls:
        raise InputError(f"the trace has no collective of NCCL or gloo; if the job has some, {HOW_TO_RECORD}")
    if any(event.call.size_bytes is None and event.call.operation != "barrier" for event in calls):
        raise InputError(f"the trace has no shapes, so the bytes that it sends are unknown; {HOW_TO_RECORD}")
    steps, notes = _marked_steps(trace, calls)
    steps = _whole_steps(steps, [event.start_us for event in calls])
    operations = list(_in_steps(trace, calls, steps))
    _measure_waits(operations, _computing(trace))
    return RankSteps(trace.rank, trace.world, trace.gpus, trace.process_groups, steps, operations, notes)


def _each_once(events: list[CallEvent]) -> Iterator[CallEvent]:
    """The record if there is one, and otherwise the backend's event, with what their operator adds."""
    on_cpu = [event for event in events if event.call.layer in ("record", "backend")]
    if not on_cpu:
        yield from sorted(event for event in events if event.call.layer == "kernel")
        return
    operator_on: dict[int, CallEvent] = {}
    operator_of: dict[int | None, Call] = {}  # By its values. gloo does the work later, on another thread.
    recorded_until: dict[int, float] = {}
    layers = {"c10d": 0, "record": 1, "backend": 2, "kernel": 3}
    for event in sorted(events, key=lambda event: (event.start_us, layers[event.call.layer])):
        call = event.call
        if call.layer == "c10d":
            operator_on[event.thread], operator_of[call.values] = event, call
        elif call.layer != "kernel" and event.start_us >= recorded_until.get(event.thread, -np.inf):
            if call.layer == "record":
                recorded_until[event.thread] = event.end_us
            outer = operator_on.get(event.thread)
            operator = outer.call if outer and event.start_us <= outer.end_us else operator_of.get(call.values)
            yield event._replace(call=_with_arguments(call, operator)) if operator else event


def _with_arguments(call: Call, operator: Call) -> Call:
    if operator.group_size is None and operator.peer is None:
        return call
    peer = operator.peer if call.peer is None and operator.operation == call.operation else call.peer
    return call._replace(group_size=call.group_size or operator.group_size, peer=peer)


def _marked_steps(trace: RankEvents, calls: Sequence[CallEvent]) -> tuple[list[tuple[float, float]], list[str]]:
    if trace.steps:
        return sorted(trace.steps), []
    for ends_us in trace.optimizer_ends_us.values():
        if len(ends_us) > 1:
            return list(pairwise(sorted(ends_us))), [
                "The trace marks no steps, so they are taken from the optimizer's."
            ]
    times_us = np.concatenate([trace.operators_us, trace.kernels_us, *([event[:2]] for event in calls)], axis=None)
    whole = float(times_us.min()), float(times_us.max()) + 1
    return [whole], [f"The trace marks no steps, so all of it is taken for one. Otherwise, {HOW_TO_RECORD}."]


def _whole_steps(steps: list[tuple[float, float]], starts_us: Sequence[float]) -> list[tuple[float, float]]:
    """Without the parts of a step that the profiler's start and end leave, and without a slow first step."""

    def calls_in(step: tuple[float, float]) -> int:
        return bisect_left(starts_us, step[1]) - bisect_left(starts_us, step[0])

    def is_part(step: tuple[float, float], others: list[tuple[float, float]]) -> bool:
        if not calls_in(step) and all(map(calls_in, others)) and len(others) > 1:
            return True
        fewer = calls_in(step) < median(map(calls_in, others))
        return fewer and step[1] - step[0] < 0.8 * min(end - start for start, end in others)

    if len(steps) > 1 and is_part(steps[-1], steps[:-1]):
        steps = steps[:-1]
    if len(steps) > 1:
        slow = steps[0][1] - steps[0][0] > _WARM_UP * max(end - start for start, end in steps[1:])
        if is_part(steps[0], steps[1:]) or (slow and calls_in(steps[1])):
            steps = steps[1:]
    if not any(map(calls_in, steps)):
        raise InputError(f"no step of the trace has a collective; {HOW_TO_RECORD}")
    return steps


def _in_steps(
    trace: RankEvents, calls: Sequence[CallEvent], steps: Sequence[tuple[float, float]]
) -> Iterator[Operation]:
    """An operation belongs to the step in which it was called, and lasts as long as the kernel that it launched."""
    launches = np.frombuffer(trace.launches).reshape(-1, 2)
    launches = launches[np.isin(launches[:, 1], np.array(list(trace.nccl_kernels), float))]
    launches = launches[launches[:, 0].argsort()]
    launches_us, step_starts_us = launches[:, 0].tolist(), [start for start, _ in steps]
    for start_us, end_us, thread, call in calls:
        step = bisect_right(step_starts_us, start_us) - 1
        if step < 0 or start_us >= steps[step][1]:
            continue
        launch = bisect_left(launches_us, start_us)
        batched = call.operation in ("send", "recv")  # One kernel, launched after them all, serves a batch.
        if not call.gloo and launch < len(launches_us) and (batched or launches_us[launch] <= end_us):
            yield Operation(call, step, *trace.nccl_kernels[int(launches[launch, 1])])
        else:
            yield Operation(call, step, start_us, end_us, thread if call.gloo and not batched else None)


def _computing(trace: RankEvents) -> np.ndarray:
    """Starts and ends. An operator that calls a collective may hold the wait for it, so only its parts count."""
    if trace.nccl_kernels:
        return np.frombuffer(trace.kernels_us).reshape(-1, 2)
    operators = np.frombuffer(trace.operators_us).reshape(-1, 2)
    called_us = np.sort([event.start_us for event in trace.calls if event.call.layer == "c10d"])
    calls_before = called_us.searchsorted(operators)
    return np.vstack(
        [operators[calls_before[:, 0] == calls_before[:, 1]], np.frombuffer(trace.kernels_us).reshape(-1, 2)]
    )


def _measure_waits(operations: list[Operation], computing: np.ndarray) -> None:
    """A rank waited for an operation if it had stopped computing, and starting others, when that one ended."""
    starts_us = np.array([operation.start_us for operation in operations])
    busy = np.vstack([computing, np.column_stack([starts_us, starts_us])])
    busy = busy[busy[:, 0].argsort()]
    busy_until_us = np.maximum.accumulate(busy[:, 1])
    long_gaps = np.flatnonzero(busy[1:, 0] - busy_until_us[:-1] > _SURE_WAIT_US)
    _mend_late_ends(operations, zip(busy_until_us[long_gaps].tolist(), busy[long_gaps + 1, 0].tolist(), strict=True))
    by_end = sorted(operations, key=lambda operation: operation.end_us)
    last_busy = np.ascontiguousarray(busy[:, 0]).searchsorted([operation.end_us for operation in by_end]) - 1
    previous_end_us = -np.inf
    for operation, idle_since_us in zip(by_end, busy_until_us[last_busy].tolist(), strict=True):
        idle_us = operation.end_us - idle_since_us
        if idle_us > min(_SURE_WAIT_US, (operation.end_us - operation.start_us) / 2):
            operation.waited_us = operation.end_us - max(idle_since_us, previous_end_us)
            previous_end_us = operation.end_us


def _mend_late_ends(operations: Sequence[Operation], gaps: Iterable[tuple[float, float]]) -> None:
    """gloo's worker wakes the rank first, and records the operation's end when it next gets to run."""
    by_end = sorted((each for each in operations if each.call.gloo), key=lambda each: each.end_us)
    ends_us = [operation.end_us for operation in by_end]
    for idle_us, woken_us in gaps:
        first = bisect_left(ends_us, woken_us - _SURE_WAIT_US)
        for operation in by_end[first : first + 1]:
            late_us = operation.end_us - woken_us
            if operation.start_us < woken_us and 0 < late_us < min(_LATE_US, (woken_us - idle_us) / 2):
                operation.end_us = woken_us
