"""What the controller would do for announced jobs, worked out with no network: `mirrorplane job try`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from mirrorplane.simulation.advisor import LocalAdvisor
from netmodel.control.automation.admission import AdmissionQuestion, plan_admission
from netmodel.control.automation.proposal import ProposalQuestion
from netmodel.control.automation.routing import RoutesQuestion
from netmodel.control.settings import ControlSettings
from netmodel.errors import InputError
from netmodel.fabric.model import Circuit
from netmodel.fabric.topology import Topology
from netmodel.jobs.announcement import Announcement
from netmodel.jobs.job import job_on
from netmodel.routing.routes import Routes
from netmodel.traffic.tracker import Traffic


@dataclass(frozen=True)
class JobOutlook:
    name: str
    hosts: tuple[str, ...]
    """By rank."""
    predicted_step_s: float
    rewired: bool
    remark: str
    circuits: frozenset[Circuit]
    unchanged_step_s: float
    """With the ranks as given, or on the first free hosts, and the circuits as they were."""


def try_jobs(
    topology: Topology, jobs: Sequence[Announcement], settings: ControlSettings | None = None
) -> list[JobOutlook]:
    """Admit the jobs one after another to a network that has no other traffic."""
    settings, fabric, outlooks = settings or ControlSettings(), topology.fabric, list[JobOutlook]()
    if not topology.connected:
        raise InputError("these circuits split the fabric")
    advisor, may_rewire = LocalAdvisor(settings), bool(fabric.uplinks) and settings.planner != "static"
    advisor.planner(settings.planner if may_rewire else "static")  # A wrong name is an error, not a remark.
    present = RoutesQuestion(topology, Traffic(), Routes(), settings.reroute, frozenset(settings.protect))
    for job in (job_on(fabric, announcement) for announcement in jobs):
        if any(job.name == other.name for other in outlooks):
            raise InputError(f"two jobs are named {job.name!r}")
        taken = {host for other in outlooks for host in other.hosts}
        pool = job.hosts or tuple(host for host in fabric.host if host not in taken)
        if len(pool) < job.size:
            raise InputError(f"the job is too large: it needs {job.size} hosts, and {len(pool)} are free")
        question = AdmissionQuestion(
            ProposalQuestion(present, frozenset(), settings.planner), job, pool, settings, may_rewire
        )
        as_given = replace(question, job=replace(job, hosts=pool[: job.size], reorder=False), may_rewire=False)
        admission = plan_admission(advisor, question)
        after, unchanged = admission.proposal.after, plan_admission(advisor, as_given).proposal.after
        step_s, unchanged_s = (routing.steps_s.get(job.label, job.compute_s) for routing in (after, unchanged))
        rewired, circuits = bool(admission.proposal.staging.stages), after.topology.circuits
        outlooks.append(
            JobOutlook(job.name, admission.job.hosts, step_s, rewired, admission.remark, circuits, unchanged_s)
        )
        present = replace(present, topology=after.topology, traffic=after.traffic, current=after.routes, last=after)
    return outlooks
