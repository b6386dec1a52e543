"""Paths for the flows of jobs that move in phases, chosen together for the shortest steps.

A flow that seeks only its own best path takes detours that cost the others more than it gains. So each is charged
what it adds to the steps of all jobs. A phase's time is taken as a norm of its links' times, which unlike their
maximum falls when one of several equal bottlenecks is eased.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from netmodel.fabric.topology import Topology, Utilization
from netmodel.routing.routes import Path, Routes, spread
from netmodel.traffic.flows import Flow, Key
from netmodel.traffic.simulator import STARVED, simulate

MARGIN = 0.03
"""The gain in speed for which flows that have paths of their own are moved."""

_POWERS = (2, 3, 4, 6)  # Of the norm, sweep by sweep. Low ones first find short paths.

Candidates = Callable[[Topology, str, str], Sequence[Path]]
"""The paths from a switch to a host."""


def balance(
    topology: Topology, light: Utilization, flows: Sequence[Flow], routes: Routes, candidates: Candidates
) -> Routes:
    """The routes with the phased flows moved, if that is clearly better. The others stay, and count as load."""
    hosts = topology.fabric.host
    phased = [
        f for f in flows if f.sending and f.key not in routes.splits and hosts[f.src].switch != hosts[f.dst].switch
    ]
    choices = {f.key: paths for f in phased if (paths := candidates(topology, hosts[f.src].switch, f.dst))}
    if not choices:
        return routes
    links = _Links(topology, light, flows, routes, choices)
    best = links.cost(), dict(links.paths)
    for power in _POWERS:
        links.sweep(power)
        best = min(best, (links.cost(), dict(links.paths)), key=lambda found: found[0])
    balanced = replace(routes, pins={**routes.pins, **best[1]})
    if balanced == routes or not choices.keys() <= routes.pins.keys():
        return balanced
    before, after = (simulate(topology, option, flows).speed() for option in (routes, balanced))
    return balanced if after > before * (1 + MARGIN) else routes


class _Choice(NamedTuple):
    key: Key
    paths: Sequence[Path]
    links: np.ndarray
    """The columns of the links that any of the paths takes."""
    takes: np.ndarray
    """For each path and each of those links, 1 if it takes it."""
    needs_s: np.ndarray
    """For each phase and each of those links, the seconds that the flow would need."""
    others: np.ndarray
    """For each phase, 1 if it is another job's."""
    row: int
    """One of its own phases."""


class _Links:
    """The seconds that each phase needs of each link. An elastic flow with no phases is a job of its own."""

    def __init__(
        self,
        topology: Topology,
        light: Utilization,
        flows: Sequence[Flow],
        routes: Routes,
        choices: dict[Key, Sequence[Path]],
    ) -> None:
        rate_mbps = topology.fabric.rate_mbps
        column = {port: i for i, port in enumerate(rate_mbps)}
        self.paths = {key: routes.pins.get(key, own[0]) for key, own in choices.items()}
        start = replace(routes, pins={**routes.pins, **self.paths})
        left_mbps = np.array([mbps * (1 - light.get(port, 0.0)) for port, mbps in rate_mbps.items()])
        jobs: dict[object, int] = {}
        rows: dict[tuple[int, int], int] = {}
        sizes: dict[Key, dict[int, float]] = {}
        cells: dict[tuple[int, int], float] = defaultdict(float)
        compute_s, pairs = {}, set()
        for flow in (flow for flow in flows if flow.mbps > 0):
            way = [(column[port], part) for port, part in spread(topology, start, flow.key).items()]
            if not flow.elastic:
                for link, part in way:
                    left_mbps[link] -= part * flow.mbps
                continue
            job = jobs.setdefault(flow.sending.job if flow.sending else flow.key, len(jobs))
            megabits = enumerate(flow.sending.megabits if flow.sending else (flow.mbps,))
            sizes[flow.key] = {rows.setdefault((job, phase), len(rows)): size for phase, size in megabits if size}
            compute_s[job] = flow.sending.compute_s if flow.sending else 0.0
            pairs.add((job, flow.pair))
            for (row, size), (link, part) in itertools.product(sizes[flow.key].items(), way):
                cells[row, link] += part * size
        left_mbps = np.maximum(left_mbps, STARVED * np.array(list(rate_mbps.values())))
        self._job = np.array([job for job, _ in rows])
        self._others = (self._job[:, None] != self._job).astype(float)
        self._compute_s, self._weight = np.array(list(compute_s.values())), np.bincount([job for job, _ in pairs])
        self._least_s = np.array([1e-12 if isinstance(name, str) else 1.0 for name in jobs])[self._job]
        self._busy_s = np.zeros((len(rows), len(column)))
        for (row, link), size in cells.items():
            self._busy_s[row, link] = size / left_mbps[link]
        self._choices = []
        for key in sorted(choices, key=lambda key: -sum(sizes[key].values())):
            paths = list(dict.fromkeys([self.paths[key], *choices[key]]))
            if len(paths) == 1:
                continue
            links, place = np.unique([column[port] for path in paths for port in path], return_inverse=True)
            takes, sent, row = np.zeros((len(paths), len(links))), np.zeros(len(rows)), min(sizes[key])
            takes[np.arange(len(paths)).repeat([len(path) for path in paths]), place] = 1
            sent[list(sizes[key])] = list(sizes[key].values())
            needs_s = np.outer(sent, 1 / left_mbps[links])
            self._choices.append(_Choice(key, paths, links, takes, needs_s, self._others[row, :, None], row))
        self._phase_s = self._step_s = np.maximum(self._busy_s.max(1), self._least_s)
        self._stretch = np.ones_like(self._busy_s)
        """By how much the other jobs' mean load slows each phase on each link."""

    def cost(self) -> float:
        """The sum of the steps' logarithms, in which each pair of hosts counts once."""
        for _ in range(3):
            self._phase_s = np.maximum((self._busy_s * self._stretch).max(1), self._least_s)
            steps_s = self._compute_s + np.bincount(self._job, self._phase_s, len(self._compute_s))
            self._step_s = steps_s[self._job]
            self._stretch = 1 + self._others @ (self._busy_s / self._step_s[:, None])
        return float(self._weight @ np.log(steps_s))

    def sweep(self, power: int) -> None:
        """Give each flow, the largest first, the path that adds least. Call `cost` first, which sets the scales."""
        scale = 1 / self._phase_s[:, None]
        norms = ((self._busy_s * self._stretch * scale) ** power).sum(1)
        worth = self._weight[self._job] * self._phase_s / self._step_s / np.maximum(norms, 1)
        for key, paths, links, takes, needs_s, others, row in self._choices:
            held = paths.index(self.paths[key])
            slows = others * (needs_s.sum(0) / self._step_s[row])
            busy_s = self._busy_s[:, links] - needs_s * takes[held]
            stretch = self._stretch[:, links] - slows * takes[held]
            met = busy_s.any(1) | needs_s.any(1)  # On a large fabric, most phases use none of these links.
            after, before = ((busy_s + needs_s) * (stretch + slows) * scale)[met], (busy_s * stretch * scale)[met]
            costs = takes @ (worth[met] @ (after**power - before**power))
            if costs[best := int(costs.argmin())] < 0.99 * costs[held]:
                self.paths[key] = paths[best]
                self._busy_s[:, links] = busy_s + needs_s * takes[best]
                self._stretch[:, links] = stretch + slows * takes[best]
