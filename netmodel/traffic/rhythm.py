"""A job's steps and phases, as far as they show in its flows' rates over time."""

from typing import NamedTuple

import numpy as np

SLOT_S = 0.2
"""Series of rates have a value for each slot of time. Phases shorter than three slots blur into each other."""

MAX_PHASES = 8

_SHORTEST_STEP = 4  # Slots.
_TURNS = 0.5  # Two flows take turns if they overlap less than this part of what unrelated ones would.
_BY_CHANCE = 0.06  # Of all pairs of rows.
_REPEATS = 0.45  # The least autocorrelation at which traffic repeats itself.
_SILENT = 0.25  # Of a flow's high rates.
_STEADY = 3.5  # Rates that stay within this factor are never silent, and cannot take turns.


class Rhythm(NamedTuple):
    phases: tuple[frozenset[int], ...]
    """The rows that send together. One that always sends is in every phase."""
    step_slots: int | None
    """None until the traffic has been seen to repeat."""
    idle: float
    """The part of the time in which nothing is sent."""
    recurs: bool
    """Whether most flows have come back after a silence, however unevenly."""


def find_rhythm(mbps: np.ndarray) -> Rhythm | None:
    """From one row for each of a job's flows, and one column for each slot. None if they just send steadily."""
    if mbps.shape[1] < _SHORTEST_STEP + 2:
        return None
    smooth = (mbps[:, 1:] + mbps[:, :-1]) / 2
    if (smooth.max(1) < _STEADY * smooth.min(1)).all():
        return None
    active = smooth > _SILENT * np.quantile(smooth, 0.9, axis=1, keepdims=True)
    turns = _take_turns(smooth)
    phases = _phases(turns, mbps.sum(1)) if turns.any() else (frozenset(range(len(mbps))),)
    step_slots = _period(smooth) if active.mean(1).min() < 0.8 else None
    if len(phases) > MAX_PHASES or (len(phases) == 1 and not step_slots):
        return None
    bursts = active[:, 0] + (active[:, 1:] > active[:, :-1]).sum(1)
    idle = float(1 - active[:, -(step_slots or 0) :].any(0).mean())
    return Rhythm(phases, step_slots, idle, bool(np.median(bursts) >= 2))


def _take_turns(mbps: np.ndarray) -> np.ndarray:
    """For each two rows, whether they seldom send at once, beyond what the noise of sampling would explain.

    Among many rows, noise makes a few pairs look so all the same. A job's phases set far more pairs apart.
    """
    slots, means = mbps.shape[1], mbps.mean(1, keepdims=True)
    swings = (mbps - means) / np.maximum(means, 1e-12)
    scores = swings / np.maximum(swings.std(1, keepdims=True), 1e-12)
    turns = (swings @ swings.T < (_TURNS - 1) * slots) & (scores @ scores.T < -2 * np.sqrt(slots))
    return turns & (turns.mean() >= _BY_CHANCE)


def _phases(turns: np.ndarray, sizes: np.ndarray) -> tuple[frozenset[int], ...]:
    """Each row that is in no phase yet begins one, which every row joins that takes turns with none of its members."""
    phases: list[frozenset[int]] = []
    order, placed = np.argsort(-sizes, kind="stable").tolist(), set[int]()
    for first in order:
        if first not in placed and len(phases) <= MAX_PHASES:
            members, barred = {first}, turns[first].copy()
            for row in sorted(order, key=placed.__contains__):
                if not barred[row]:
                    members.add(row)
                    barred |= turns[row]
            placed |= members
            phases.append(frozenset(members))
    return tuple(sorted(phases, key=sorted))


def _period(mbps: np.ndarray) -> int | None:
    """The first lag at which the rows are like themselves again, after having been unlike."""
    centred = mbps - mbps.mean(1, keepdims=True)
    lags = range(1, mbps.shape[1] // 2 + 2)
    products = centred.T @ centred / len(centred) / max(centred.var(), 1e-12)
    alike = np.array([products.trace(lag) / (len(products) - lag) for lag in lags])
    if not (unlike := np.flatnonzero(alike < -0.1)).size:
        return None
    for i in range(max(unlike[0] + 1, _SHORTEST_STEP - 1), len(alike) - 1):
        by_chance = 4.5 / np.sqrt(centred[:, lags[i] :].size)
        if alike[i] >= max(_REPEATS, by_chance, alike[i - 1], alike[i + 1], 0.7 * alike[unlike[0] :].max()):
            return lags[i]
    return None
