"""The traced steps, played again on networks of other speeds.

With a network that takes no time, a step is all the job's computing, a pipeline's bubbles included. With a slow one,
the chain of events that decides its length shows which transfers take turns, and how much computing they hide.
Only each rank's own durations are used, so the machines' clocks need not agree.
"""

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from netmodel.formats.profiler_traces.exchanges import Exchange, exchange_of, sent_bytes
from netmodel.formats.profiler_traces.operations import Operation, RankSteps

_SLOW = 4.0  # On the slow network, the busiest group sends for this many traced steps in each.


class StepTiming(NamedTuple):
    compute_s: float
    overlap_s: float
    chain_bytes: Mapping[Exchange, float]
    """Of each exchange, what lies on the deciding chain in one step."""


class _Turn(NamedTuple):
    """The nth operation of an exchange. Its members meet in it."""

    exchange: Exchange
    number: int


class _Action(NamedTuple):
    at_us: float
    """On the rank's own clock, which stands still while it waits."""
    traced_us: float
    """It orders those that the clock cannot tell apart."""
    waits: bool
    turn: _Turn


class _Moment(NamedTuple):
    time_us: float
    turn: _Turn | None = None
    before: "_Moment | None" = None
    """With `turn`, the chain of transfers that led to it."""


def replay(traces: Sequence[RankSteps], step_us: float, is_local: Callable[[Sequence[int]], bool]) -> StepTiming:
    """What stays inside a server, as `is_local` says, keeps its traced time and counts as computing."""
    traced, steps = {trace.rank for trace in traces}, len(traces[0].steps)
    sizes: dict[_Turn, float] = defaultdict(float)
    plans = [_Plan(trace, traced, is_local, sizes) for trace in traces]
    totals: dict[Exchange, float] = defaultdict(float)
    for turn, size in sizes.items():
        totals[turn.exchange] += size
    us_per_byte = _SLOW * steps * step_us / max([1.0, *totals.values()])
    computing_us = _Playback(plans, sizes, 0.0).end().time_us
    moment: _Moment | None = _Playback(plans, sizes, us_per_byte).end()
    assert moment
    exposed_us, chain = moment.time_us, defaultdict[Exchange, float](float)
    while moment:
        if moment.turn:
            exposed_us -= us_per_byte * sizes[moment.turn]
            chain[moment.turn.exchange] += sizes[moment.turn] / steps
        moment = moment.before
    computing_s = min(computing_us / steps, step_us) / 1e6
    compute_s = min(max(exposed_us / steps / 1e6, 0.0), computing_s)
    return StepTiming(compute_s, computing_s - compute_s, chain)


class _Plan:
    """When one rank begins each operation, and when it needs it to have ended."""

    def __init__(
        self, trace: RankSteps, traced: set[int], is_local: Callable[[Sequence[int]], bool], sizes: dict[_Turn, float]
    ) -> None:
        by_exchange = defaultdict(list)
        for operation in trace.operations:
            if len(operation.ranks) > 1:
                by_exchange[exchange_of(operation)].append(operation)
        turns: list[tuple[Operation, _Turn, float]] = []
        waits: list[tuple[float, float]] = []
        sends = [each for exchange, own in by_exchange.items() if exchange.operation == "send" for each in own]
        for exchange, own in by_exchange.items():
            if not is_local(exchange.ranks):
                alike = sends if exchange.operation == "send" else own
                part = 1.0 if traced.issuperset(exchange.ranks) else _sending_part(alike)
                waits += [(each.end_us, part * each.waited_us) for each in own if each.waited_us]
                turns += [(each, _Turn(exchange, number), part) for number, each in enumerate(own)]
        waits.sort()
        self._wait_ends_us = [end_us for end_us, _ in waits]
        self._waited_us = [0.0, *accumulate(waited_us for _, waited_us in waits)]
        before_us = accumulate((end - start for start, end in trace.steps), initial=0.0)
        self._origins_us = [start - before for (start, _), before in zip(trace.steps, before_us, strict=False)]
        self.computing_us = max(len(trace.steps) * trace.step_us - self._waited_us[-1], 0.0)
        self.actions = sorted(self._actions(turns), key=lambda action: action[:3])
        self._fit(self.actions)
        for operation, turn, _ in turns:
            sizes[turn] = max(sizes[turn], sent_bytes(operation))

    def _clock_us(self, step: int, time_us: float) -> float:
        """It stands still between steps too."""
        return round(time_us - self._origins_us[step] - self._waited_us[bisect_right(self._wait_ends_us, time_us)])

    def _actions(self, turns: Sequence[tuple[Operation, _Turn, float]]) -> Iterable[_Action]:
        """One that ended unnoticed is taken to be needed by the next wait or send, or when its step's last one ends."""
        sends_us = [each.start_us for each, _, _ in turns if each.call.operation == "send"]
        needs_us = sorted([*self._wait_ends_us, *sends_us])
        last_ends_us: dict[int, float] = {}
        for operation, _, _ in turns:
            last_ends_us[operation.step] = max(last_ends_us.get(operation.step, -np.inf), operation.end_us)
        for operation, turn, sending_part in turns:
            following = bisect_left(needs_us, operation.end_us)
            needed_us = min([last_ends_us[operation.step], *needs_us[following : following + 1]])
            begun_us = self._clock_us(operation.step, operation.start_us) + (1 - sending_part) * operation.waited_us
            yield _Action(begun_us, operation.start_us, False, turn)
            yield _Action(max(self._clock_us(operation.step, needed_us), begun_us), operation.end_us, True, turn)

    def _fit(self, actions: list[_Action]) -> None:
        """A GPU may run most of a step behind the CPU that marks the steps."""
        late_us = actions[-1].at_us - self.computing_us if actions else 0.0
        if late_us > 0:
            actions[:] = [action._replace(at_us=max(action.at_us - late_us, 0.0)) for action in actions]


def _sending_part(operations: Sequence[Operation]) -> float:
    """Of the waits for these. What their bytes do not need at the usual rate went to waiting for an untraced rank."""
    sizes = np.array([sent_bytes(each) for each in operations])
    waited_us = sum(each.waited_us for each in operations)
    if not sizes.any() or not waited_us:
        return 0.0
    us_per_byte = np.array([each.end_us - each.start_us for each in operations]) / np.maximum(sizes, 1)
    usual = np.quantile(us_per_byte, 0.5, weights=sizes, method="inverted_cdf")
    return min(1.0, float(usual * sizes.sum()) / waited_us)


class _Playback:
    def __init__(self, plans: Sequence[_Plan], sizes: Mapping[_Turn, float], us_per_byte: float) -> None:
        self._plans, self._sizes, self._us_per_byte = plans, sizes, us_per_byte
        self._missing = Counter(action.turn for plan in plans for action in plan.actions if not action.waits)
        self._begun: dict[_Turn, _Moment] = {}
        self._ended: dict[_Turn, _Moment] = {}
        self._free: dict[Exchange, _Moment] = {}
        self._delays = [_Moment(0.0)] * len(plans)
        """How far each rank is behind its own clock."""
        self._done = [0] * len(plans)

    def end(self) -> _Moment:
        going = list(range(len(self._plans)))
        while going:
            moved = [self._advance(rank) for rank in going]
            going = [rank for rank in going if self._done[rank] < len(self._plans[rank].actions)]
            if going and not any(moved):  # The traces disagree on the order, so one goes ahead without the others.
                self._transfer(self._plans[going[0]].actions[self._done[going[0]]].turn)
        ends = (_later_by(delay, plan.computing_us) for delay, plan in zip(self._delays, self._plans, strict=True))
        return _latest(*ends)

    def _advance(self, rank: int) -> bool:
        actions, first = self._plans[rank].actions, self._done[rank]
        while self._done[rank] < len(actions):
            at_us, _, waits, turn = actions[self._done[rank]]
            if not waits:
                self._arrive(turn, _later_by(self._delays[rank], at_us))
            elif turn in self._ended:
                self._delays[rank] = _latest(self._delays[rank], _later_by(self._ended[turn], -at_us))
            else:
                break
            self._done[rank] += 1
        return self._done[rank] > first

    def _arrive(self, turn: _Turn, now: _Moment) -> None:
        self._begun[turn] = _latest(now, self._begun.get(turn, now))
        self._missing[turn] -= 1
        if not self._missing[turn] and turn not in self._ended:
            self._transfer(turn)

    def _transfer(self, turn: _Turn) -> None:
        """The operations of one exchange use the same links, so they go one after another."""
        start = _latest(self._begun[turn], self._free.get(turn.exchange, self._begun[turn]))
        end = _Moment(start.time_us + self._us_per_byte * self._sizes[turn], turn, start)
        self._ended[turn] = self._free[turn.exchange] = end


def _latest(*moments: _Moment) -> _Moment:
    return max(moments, key=lambda moment: moment.time_us)


def _later_by(moment: _Moment, more_us: float) -> _Moment:
    return _Moment(moment.time_us + more_us, moment.turn, moment.before)
