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
from netmodel.steps.bound import least_steps_s
from netmodel.steps.demand import Demand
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
    least_step_s: float
    """No circuits give the job a shorter step on these hosts."""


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
        admission = plan_admission(advisor, question)
        after, rewired = admission.proposal.after, bool(admission.proposal.staging.stages)
        step_s, unchanged_s = after.steps_s.get(job.label, job.compute_s), admission.unchanged_step_s or job.compute_s
        least_s = least_steps_s(Demand(fabric, admission.job.flows(fabric, settings.multipath))).get(job.label, step_s)
        result = step_s, rewired, admission.remark, after.topology.circuits, unchanged_s, least_s
        outlooks.append(JobOutlook(job.name, admission.job.hosts, *result))
        present = replace(present, topology=after.topology, traffic=after.traffic, current=after.routes, last=after)
    return outlooks
