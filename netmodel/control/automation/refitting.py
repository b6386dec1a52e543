"""When a running flexible job should have its rings chosen anew: after links or other jobs have come or gone."""

import math
from typing import NamedTuple

from netmodel.control.automation.admission import NOTICEABLE
from netmodel.control.automation.rerouting import Rerouting
from netmodel.control.part import Part
from netmodel.control.step import Step
from netmodel.fabric.model import Port
from netmodel.fabric.topology import Topology
from netmodel.jobs.job import AnnouncedJob

_STEADY_S = 0.5  # For which links and jobs must have stayed the same.


class _Conditions(NamedTuple):
    links: frozenset[tuple[Port, Port]] = frozenset()
    jobs: frozenset[str] = frozenset()


class _Fit(NamedTuple):
    conditions: _Conditions
    step_s: float


class Refitting(Part):
    def __init__(self) -> None:
        self._fits: dict[str, _Fit] = {}
        self._topology: Topology | None = None
        self._conditions, self._since_s = _Conditions(), -math.inf

    def fitted(self, step: Step, rerouting: Rerouting, job: AnnouncedJob, step_s: float) -> None:
        self._look(step, rerouting)
        self._fits[job.name] = _Fit(self._conditions, step_s)

    def due(self, step: Step, rerouting: Rerouting, topology: Topology) -> AnnouncedJob | None:
        """A job that has become slower, or that may have been given room."""
        known = rerouting.jobs.known
        self._fits = {name: fit for name, fit in self._fits.items() if name in known}
        jobs = [each.job for each in known.values() if each.job.follows_fabric and each.state in ("waiting", "running")]
        if not jobs or not rerouting.may_move or not rerouting.routing or rerouting.routing.topology != topology:
            return None
        now = self._look(step, rerouting)
        for job in jobs:
            then, then_s = self._fits.get(job.name, _Fit(_Conditions(), 0.0))
            step_s = rerouting.predicted_step_s(job)
            if then == now or step_s is None or not step.reached(self._since_s + _STEADY_S):
                continue
            self._fits[job.name] = _Fit(now, min(then_s, step_s) or step_s)
            if step_s > NOTICEABLE * then_s or len(now.links) > len(then.links) or not now.jobs >= then.jobs:
                return job
        return None

    def _look(self, step: Step, rerouting: Rerouting) -> _Conditions:
        now = self._conditions._replace(jobs=frozenset(job.digest for job in rerouting.jobs.announced))
        if rerouting.routing and rerouting.routing.topology is not self._topology:
            self._topology = rerouting.routing.topology
            now = now._replace(links=frozenset(self._topology.peer.items()))
        if now != self._conditions:
            self._conditions, self._since_s = now, step.now_s
        return now
