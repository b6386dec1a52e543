"""Announces a live run's jobs to the controller, starts each once it has its answer, and withdraws it at its end."""

import time
from collections.abc import Iterator
from concurrent.futures import Executor, Future
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import quote

import requests

from mirrorplane.experiments.record import Record
from mirrorplane.experiments.running.workload_runners import JobRunner
from mirrorplane.experiments.scenarios.trial import PlacedJob
from mirrorplane.lab import Lab
from netmodel.jobs.job import Ring


def launched_late(placed: PlacedJob) -> bool:
    """Whether its workers can only be started once the controller has said where."""
    job = placed.job
    return job.announce and (
        job.choose_hosts or job.flexible or (job.reorder and not (job.trains and job.kind == "llm"))
    )


@dataclass
class _Waiting:
    workers: JobRunner
    placed: PlacedJob
    answer: Future[tuple[dict[str, Any], float]]
    """The reply, and the seconds that it took."""
    in_place: bool = False


class Announcer:
    def __init__(self, lab: Lab, record: Record, executor: Executor, ports: Iterator[int]) -> None:
        self.waiting: list[_Waiting] = []
        self._lab, self._record, self._executor, self._ports = lab, record, executor, ports
        self._running: list[str] = []

    def announce(self, workers: JobRunner, placed: PlacedJob) -> None:
        self.waiting.append(_Waiting(workers, placed, self._executor.submit(self._post, placed, time.monotonic())))

    def poll(self, origin: float) -> None:
        """`origin` is the wall-clock time at which the run began."""
        for name in [name for name in self._running if self._record.jobs[name].finished]:
            self._running.remove(name)
            self._executor.submit(self._lab.api, "DELETE", f"/api/jobs/{quote(name, safe='')}")
        for job in [job for job in self.waiting if job.answer.done()]:
            (reply, waited_s), name = job.answer.result(), job.placed.job.name
            if not job.in_place:
                self._place(job, reply)
            if job.workers.ready:
                self.waiting.remove(job)
                self._running.append(name)
                job.workers.start(origin)
                record = self._record.jobs[name]
                record.waited_s, record.predicted_step_s = waited_s, reply.get("predicted_step_s")

    def _post(self, placed: PlacedJob, asked_s: float) -> tuple[dict[str, Any], float]:
        """A job that cannot be announced starts all the same. Workers connect once, so they keep their rings."""
        body = placed.announcement.model_dump(mode="json", exclude_none=True)
        try:
            reply = self._lab.api("POST", "/api/jobs", body | {"keeps_rings": True})
        except requests.RequestException as error:
            self._record.failures.append(f"the job {placed.job.name} could not be announced: {error}")
            reply = {}
        return reply, time.monotonic() - asked_s

    def _place(self, job: _Waiting, reply: dict[str, Any]) -> None:
        job.in_place, hosts = True, tuple(reply.get("hosts", job.placed.hosts))
        rings = tuple(Ring(ring["group"], tuple(ring["ranks"]), ring["share"]) for ring in reply.get("rings", ()))
        if launched_late(job.placed):
            job.workers.launch(replace(job.placed, hosts=hosts, rings=rings), self._ports)
        elif hosts != job.placed.hosts:
            job.workers.reorder(hosts)
