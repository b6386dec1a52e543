"""The step times of jobs whose phases take turns, on given routes.

A phase lasts as long as its busiest link needs. Jobs do not keep time with each other, so a phase meets the others'
mean: on each link it gets its fair part against the connections that are there on average, or all that their mean
load leaves if that is more. Times and means depend on each other, and are iterated until they agree.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from netmodel.fabric.model import Port
from netmodel.traffic.flows import Flow

ACKS = 66 / (2 * 1514)
"""What flows back for each byte of TCP, with every second segment acknowledged."""

_ROUNDS = 16
_LOST_S = 1e6  # The phase of a flow that has no route.


def step_times(
    flows: Sequence[Flow],
    ways: Sequence[Mapping[Port, float]],
    capacity_mbps: Mapping[Port, float],
    peer: Mapping[Port, Port],
) -> list[float]:
    """For each elastic flow, the step of its job. One that sends all the time is a job with steps of one megabit."""
    column = {port: i for i, port in enumerate(dict.fromkeys(port for way in ways for port in way))}
    owners = [flow.sending.job if flow.sending else flow.key for flow in flows]
    number = {owner: i for i, owner in enumerate(dict.fromkeys(owners))}
    sizes = [flow.sending.megabits if flow.sending else (1.0,) for flow in flows]
    phases = dict.fromkeys((number[o], p) for o, size in zip(owners, sizes, strict=True) for p in range(len(size)))
    row = {phase: i for i, phase in enumerate(phases)}
    job = np.array([owner for owner, _ in phases])
    megabits, connections = np.zeros((2, len(row), max(len(column), 1)))
    least_s, compute_s = np.zeros(len(row)), np.zeros(len(number))
    for flow, way, owner, size in zip(flows, ways, owners, sizes, strict=True):
        compute_s[number[owner]] = flow.sending.compute_s if flow.sending else 0.0
        for phase, amount in ((row[number[owner], p], amount) for p, amount in enumerate(size) if amount):
            own_pace_s = 0.0 if flow.sending else amount / max(flow.mbps, 1 / _LOST_S)
            least_s[phase] = max(least_s[phase], own_pace_s if way else _LOST_S)
            for port, part in way.items():
                megabits[phase, column[port]] += amount * part
                connections[phase, column[port]] += flow.connections * part
                if (back := peer[port]) in column:
                    megabits[phase, column[back]] += ACKS * amount * part
    capacity = np.array([capacity_mbps[port] for port in column] or [1.0])

    member = (np.arange(len(number))[:, None] == job).astype(float)

    def of_others(by_phase: np.ndarray) -> np.ndarray:
        by_job = member @ by_phase
        return (by_job.sum(0) - by_job)[job]

    phase_s = np.maximum((megabits / capacity).max(1), least_s)
    for _ in range(_ROUNDS if len(number) > 1 else 0):
        step_s = (compute_s + np.bincount(job, phase_s))[job, None]
        rivals = of_others(connections * phase_s[:, None] / step_s)
        fair = np.where(connections > 0, connections / np.maximum(connections + rivals, 1e-9), 1.0)
        got_mbps = np.maximum(fair * capacity, capacity - of_others(megabits / step_s))
        phase_s = np.sqrt(phase_s * np.maximum((megabits / got_mbps).max(1), least_s))
    steps_s = compute_s + np.bincount(job, phase_s)
    return [float(steps_s[number[owner]]) for owner in owners]
