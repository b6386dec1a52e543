"""What the controller would do for announced jobs, worked out with no network: `mirrorplane job try`."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from mirrorplane.simulation.advisor import LocalAdvisor
from netmodel.control.automation.admission import AdmissionQuestion, plan_admission
from netmodel.control.automation.proposal import ProposalQuestion
from netmodel.control.automation.routing import RoutesQuestion, RoutingState
from netmodel.control.settings import ControlSettings
from netmodel.errors import InputError
from netmodel.fabric.model import Circuit
from netmodel.fabric.topology import Topology
from netmodel.jobs.announcement import Announcement
from netmodel.jobs.job import PAYLOAD, AnnouncedJob, Ring, job_on
from netmodel.jobs.ranks import free_servers
from netmodel.routing.routes import Path, Routes, paths_of
from netmodel.steps.bound import least_steps_s
from netmodel.steps.demand import Demand
from netmodel.traffic.tracker import Traffic


@dataclass(frozen=True)
class RoutedTransfer:
    """What one NIC sends another in one phase of a step, along one path."""

    src: str
    dst: str
    phase: str
    megabytes: float
    switches: tuple[str, ...]
    ports: tuple[int, ...]
    """By which it leaves each of them. They tell parallel circuits apart."""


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
    paths: tuple[RoutedTransfer, ...]
    rings: tuple[Ring, ...]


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
    admitted: list[AnnouncedJob] = []
    for job in (job_on(fabric, announcement) for announcement in jobs):
        if any(job.name == other.name for other in outlooks):
            raise InputError(f"two jobs are named {job.name!r}")
        pool = job.hosts or tuple(free_servers(job, topology, admitted))
        if len(pool) < job.size:
            raise InputError(f"the job is too large: it needs {job.size} hosts, and {len(pool)} are free")
        question = AdmissionQuestion(
            ProposalQuestion(present, frozenset(), settings.planner),
            job,
            pool,
            settings,
            may_rewire,
            neighbours=tuple(admitted),
        )
        admission = plan_admission(advisor, question)
        after, rewired = admission.proposal.after, bool(admission.proposal.staging.stages)
        job = admission.job
        step_s = after.steps_s.get(job.label, job.silent_step_s)
        least_s = least_steps_s(Demand(fabric, job.flows(fabric, settings.multipath))).get(job.label, step_s)
        refitted = {other.name: other for other in admission.refitted}
        admitted = [*(refitted.get(other.name, other) for other in admitted), job]
        outlooks.append(
            JobOutlook(
                name=job.name,
                hosts=job.hosts,
                predicted_step_s=step_s,
                rewired=rewired,
                remark=admission.remark,
                circuits=after.topology.circuits,
                unchanged_step_s=admission.unchanged_step_s or step_s,
                least_step_s=least_s,
                paths=tuple(_routed(job, after)),
                rings=job.rings,
            )
        )
        present = replace(present, topology=after.topology, traffic=after.traffic, current=after.routes, last=after)
    return outlooks


def _routed(job: AnnouncedJob, routing: RoutingState) -> Iterator[RoutedTransfer]:
    for flow in routing.traffic.flows:
        if not flow.sending or flow.sending.job != job.label:
            continue
        lanes = [paths_of(routing.topology, routing.routes, keys[0]) for keys in flow.lane_keys]
        for phase, megabits, connections in zip(
            job.phases, flow.sending.megabits, flow.connections_by_phase, strict=True
        ):
            used = lanes[:connections] if megabits else []
            megabytes: dict[Path, float] = defaultdict(float)
            for path, part in (item for lane in used for item in lane.items()):
                megabytes[path] += part * megabits * PAYLOAD / 8 / len(used)
            for path, size in megabytes.items():
                switches, ports = zip(*path, strict=True)
                yield RoutedTransfer(flow.src, flow.dst, phase, size, switches, ports)
