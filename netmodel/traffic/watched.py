"""Jobs that were not announced, recognized from their flows: elastic flows that share hosts, and their phases."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from netmodel.traffic.flows import FlowKey, Sending, host_groups
from netmodel.traffic.heavy import WINDOW_S, HeavyFlows
from netmodel.traffic.rhythm import SLOT_S, find_rhythm

_FEW_FLOWS = 64
_WATCHED_STEPS = 5  # Older ones would hide a change of pace.
_DESCRIBED_STEPS = 3  # Between one description of a job and the next, each of which makes the router run.


class WatchedJob(NamedTuple):
    flows: frozenset[FlowKey]
    phases: frozenset[frozenset[FlowKey]] = frozenset()
    """Empty if the flows just send steadily."""
    sendings: Mapping[FlowKey, Sending] = {}
    step_s: float | None = None
    described_s: float = 0.0
    """When `sendings` were measured."""


def watch_jobs(now_s: float, heavy: HeavyFlows, keys: Sequence[FlowKey], old: Sequence[WatchedJob]) -> list[WatchedJob]:
    known, row_of = {job.flows: job for job in old}, {key: row for row, key in enumerate(heavy.keys)}
    mbps = heavy.rates_mbps(now_s - SLOT_S * np.arange(int(WINDOW_S / SLOT_S), -1, -1))
    jobs = []
    for group in host_groups(key for key in keys if heavy.elastic[row_of[key]]):
        rows = [row_of[key] for key in group]
        jobs.append(_watch(now_s, group, mbps[rows], now_s - heavy.first_s[rows].min(), known.get(frozenset(group))))
    return jobs


def _watch(now_s: float, keys: list[FlowKey], mbps: np.ndarray, age_s: float, before: WatchedJob | None) -> WatchedJob:
    window_s = min(WINDOW_S, _WATCHED_STEPS * before.step_s) if before and before.step_s else WINDOW_S
    slots = int(min(window_s, age_s) / SLOT_S)
    rhythm = find_rhythm(mbps[:, mbps.shape[1] - slots :])
    # Until it repeats, one set of flows that follows another may as well be one job that follows another.
    young = age_s < WINDOW_S / 2 and len(keys) <= _FEW_FLOWS
    if not rhythm or not (rhythm.step_slots or young or rhythm.recurs):
        return WatchedJob(frozenset(keys))
    step_s = rhythm.step_slots and rhythm.step_slots * SLOT_S
    phases = frozenset(frozenset(keys[row] for row in phase) for phase in rhythm.phases)
    if before and step_s and before.step_s and now_s < before.described_s + _DESCRIBED_STEPS * step_s:
        return before._replace(step_s=step_s)
    if before and not step_s and not before.step_s and before.phases == phases:
        return before
    slots = rhythm.step_slots or slots
    sendings = {}
    for row, key in enumerate(keys):
        sending_in = np.array([row in phase for phase in rhythm.phases])
        megabits = max(mbps[row, -slots:].sum() * SLOT_S, 1e-3) * sending_in / sending_in.sum()
        sendings[key] = Sending(f"hosts of {keys[0].src}", tuple(megabits.tolist()), rhythm.idle * slots * SLOT_S)
    return WatchedJob(frozenset(keys), phases, sendings, step_s, now_s)
