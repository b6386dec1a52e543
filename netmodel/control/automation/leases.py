"""Who may change an announced job, and when one that is no longer renewed runs out."""

from collections.abc import Iterable

from netmodel.control.actions import Respond
from netmodel.control.observations import JobRequest
from netmodel.control.part import Part
from netmodel.control.step import Step
from netmodel.jobs.job import AnnouncedJob


class Leases(Part):
    def __init__(self) -> None:
        self._renewed_s: dict[str, float] = {}

    def renew(self, step: Step, name: str) -> None:
        self._renewed_s[name] = step.now_s

    def restart(self) -> None:
        """No renewal could be heard for a while, so each lease begins anew."""
        self._renewed_s = {}

    def expired(self, step: Step, jobs: Iterable[AnnouncedJob]) -> list[str]:
        lengths_s = {job.name: job.lease_s for job in jobs if job.lease_s}
        self._renewed_s = {name: self._renewed_s.get(name, step.now_s) for name in lengths_s}
        return [name for name, length_s in lengths_s.items() if step.reached(self._renewed_s[name] + length_s)]


def denial(request: JobRequest, job: AnnouncedJob | None) -> Respond | None:
    """The answer, if the request is not for this job or not by one who may change it."""
    ticket, name = request.ticket, request.name
    if job is None:
        return Respond(ticket, error=f"there is no job named {name!r}", bad_input=True, denied="missing")
    if request.owner not in ("", job.owner):
        return Respond(ticket, error=f"the job {name!r} was announced with another token", denied="foreign")
    if request.digest not in ("", job.digest):
        return Respond(ticket, error=f"another job has taken the name {name!r}", denied="replaced")
    return None
