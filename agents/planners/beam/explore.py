"""Beam search over swaps. Planners differ in which swaps they think worth checking, and in how many."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from agents.planners.beam.estimate import Splitting
from agents.planners.beam.wirings import Wirings, all_swaps, swapped
from netmodel.fabric.model import Pair
from netmodel.planning.choice import penalty
from netmodel.planning.planner import Problem

MAX_SWAPS = 20_000
"""On a fabric that offers more swaps than this, each round considers a random sample."""

SPREAD_WEIGHT = 0.7

APART = 0.6
"""For this part of the rounds the two beams do not compete, since the present wiring starts far behind."""

_SEARCH_SHARE = 0.4  # Of the time. The rest is for the search that goes on from the proposals.
_PROPOSALS, _FINE_ROUNDS = 12, 48
_UPLINKS_WITH_FLOWS, _UPLINKS_WITH_A_MATRIX = 96, 256
_WITH_FLOWS, _WITH_A_MATRIX, _WITH_A_DENSE_MATRIX = 20, 32, 64

Ranker = Callable[[Wirings, np.ndarray, Splitting, np.ndarray], np.ndarray]
"""Given a stack of wirings, their traffic and a list of swaps: how promising each swap is on each wiring."""


@dataclass(frozen=True)
class Budget:
    rounds: int
    width: int
    """Wirings kept from one round to the next."""
    checks: int
    """Swaps checked on each of them."""


def suits_beam(problem: Problem) -> bool:
    """Whether the fabric is so small that a beam's proposals are worth their time.

    It sees how a matrix can be split over many paths, but a check costs the cube of the switches. So it keeps its
    lead longest where racks have more partners than uplinks.
    """
    size, sends, uplinks = len(problem.demand_mbps), problem.demand_mbps > 0, len(problem.topology.fabric.uplinks)
    if problem.flows:
        return size <= _WITH_FLOWS and uplinks <= _UPLINKS_WITH_FLOWS
    dense = np.count_nonzero(sends | sends.T) > 0.75 * uplinks
    return size <= (_WITH_A_DENSE_MATRIX if dense else _WITH_A_MATRIX) and uplinks <= _UPLINKS_WITH_A_MATRIX


def proposals(problem: Problem, rank: Ranker, budget: Callable[[Wirings], Budget]) -> list[list[Pair]]:
    """The wirings that a beam finds most promising, the best first. None for a fabric that does not suit it."""
    if not suits_beam(problem) or (space := Wirings(problem)).settled:
        return []
    return shortlist(space, *explore(space, rank, budget(space)))


def shortlist(space: Wirings, wirings: np.ndarray, estimates: np.ndarray) -> list[list[Pair]]:
    """The best of the wirings by a finer estimate, given their rough MLUs."""
    wirings = wirings[_best_rows(space, wirings, estimates, 6 * _PROPOSALS)]
    rows = _best_rows(space, wirings, space.split(wirings, _FINE_ROUNDS).mlu, _PROPOSALS) if len(wirings) else ()
    return [space.pairs(wirings[row]) for row in rows]


def _best_rows(space: Wirings, wirings: np.ndarray, mlus: np.ndarray, count: int) -> np.ndarray:
    """The best rows, and for a part of the list those that do nearly as well with fewer changes."""
    changes = space.changes(wirings)
    totals = np.log(mlus) + penalty(space.problem) * changes
    order = np.argsort(totals, kind="stable")
    # Single paths can undo a large advantage in MLU, so with flows every size of change gets a hearing.
    slack, modest = (np.inf, 2 * count // 3) if space.problem.flows else (0.015, count // 4)
    close = order[totals[order] <= totals.min(initial=np.inf) + slack]
    groups = [close[changes[close] == size] for size in np.unique(changes[close])]
    in_turn = [group[place] for place in range(modest) for group in groups if place < len(group)]
    chosen = list(dict.fromkeys([*in_turn[:modest], *order[:count]]))[:count]
    return np.array(sorted(chosen, key=totals.__getitem__), dtype=int)


def cost(splitting: Splitting) -> np.ndarray:
    """What the search descends. The MLU alone is flat wherever two bottlenecks are equal."""
    return (1 - SPREAD_WEIGHT) * np.log(splitting.mlu) + SPREAD_WEIGHT * np.log(splitting.spread)


def at_random(seed: int = 0) -> Ranker:
    rng = np.random.default_rng(seed)
    return lambda _, wirings, __, swaps: rng.random((len(wirings), len(swaps)))


def explore(space: Wirings, rank: Ranker, budget: Budget) -> tuple[np.ndarray, np.ndarray]:
    """The wirings that were checked and found connected, and their estimated MLUs.

    One beam sets out from the present wiring and another from a greedy one. No wiring is visited twice, and
    the best results of a round go on even if they are worse than their parents, so beams leave local optima.
    """
    rng, time_up = np.random.default_rng(0), space.problem.time_up(_SEARCH_SHARE)
    beam = space.stack([space.origin, space.greedy()])
    splitting, family = space.split(beam), np.arange(len(beam))
    found, mlus = [beam], [splitting.mlu]
    seen = set(space.keys(beam).tolist())
    every_swap, each = all_swaps(beam.shape[1]), np.log1p(space.problem.circuit_cost)
    for turn in range(budget.rounds):
        costs = cost(splitting) + each * space.changes(beam) if each else cost(splitting)
        kept = _survivors(costs, family if turn < budget.rounds * APART else np.zeros_like(family), budget.width)
        if not len(kept) or time_up():
            break
        beam, splitting, family = beam[kept], splitting[kept], family[kept]
        swaps = every_swap if len(every_swap) <= MAX_SWAPS else rng.choice(every_swap, MAX_SWAPS)
        keys, valid = space.keys_after(beam, swaps)
        promise = np.where(valid, rank(space, beam, splitting, swaps), -np.inf)
        parents, chosen = _most_promising(promise, keys, seen, budget.checks)
        if not parents:
            break
        beam, family = swapped(beam[parents], swaps[chosen]), family[parents]
        splitting = space.split(beam)
        found.append(beam)
        mlus.append(splitting.mlu)
    wirings, estimates = np.concatenate(found), np.concatenate(mlus)
    return wirings[np.isfinite(estimates)], estimates[np.isfinite(estimates)]


def _survivors(costs: np.ndarray, family: np.ndarray, width: int) -> np.ndarray:
    """The cheapest of each family, in equal numbers."""
    order = np.argsort(costs, kind="stable")[: np.isfinite(costs).sum()]
    names = np.unique(family[order])
    return np.array([k for name in names for k in order[family[order] == name][: -(-width // len(names))]])


def _most_promising(promise: np.ndarray, keys: np.ndarray, seen: set[int], count: int) -> tuple[list[int], list[int]]:
    """Up to `count` swaps for each wiring that lead somewhere new, as rows and columns. They join `seen`."""
    rows: list[int] = []
    columns: list[int] = []
    for row, order in enumerate(np.argsort(-promise, axis=1)):
        order = order[: min(np.isfinite(promise[row]).sum(), 8 * count)]
        enough = len(rows) + count
        for column, key in zip(order.tolist(), keys[row, order].tolist(), strict=True):
            if key not in seen:
                seen.add(key)
                rows.append(row)
                columns.append(column)
                if len(rows) == enough:
                    break
    return rows, columns
