"""Users' announcements and withdrawals of jobs, one at a time: from the request until the switches are ready."""

from dataclasses import replace
from typing import NamedTuple

from netmodel.control.actions import AskAdmission, JobReady, Note, Respond
from netmodel.control.automation.admission import Admission, AdmissionQuestion
from netmodel.control.automation.leases import Leases, denial
from netmodel.control.automation.refitting import Refitting
from netmodel.control.automation.rerouting import Rerouting
from netmodel.control.automation.rewiring import Network, Rewiring
from netmodel.control.observations import AdmissionPlanned, JobAnnounced, JobRenewed, JobRequest, JobWithdrawn
from netmodel.control.part import ANSWER_LIMIT_S, Part, listed
from netmodel.control.settings import ControlSettings
from netmodel.control.step import Step
from netmodel.jobs.job import AnnouncedJob
from netmodel.jobs.ranks import free_servers
from netmodel.traffic.tracker import Traffic

MAX_JOBS = 256

_ROUTES_LIMIT_S = 5.0  # For the switches to confirm the job's routes, before it is answered all the same.
_ATTEMPTS = 3  # To plan, if links come or go meanwhile.


class _Request(NamedTuple):
    order: JobAnnounced
    asked_s: float
    request: int
    attempts: int = 1
    admission: Admission | None = None
    """Set once the job is among the announced ones."""
    routed_s: float | None = None
    """Set once its circuits are as they will be."""
    running: bool = False
    """Whether it is the controller's own request, for a running job's rings."""


class Announcing(Part):
    def __init__(self, settings: ControlSettings) -> None:
        self.leases = Leases()
        self._refitting = Refitting()
        self._settings = settings
        self._orders: tuple[JobAnnounced | JobWithdrawn, ...] = ()
        self._request: _Request | None = None
        self._answer: AdmissionPlanned | None = None

    @property
    def busy(self) -> bool:
        return bool(self._orders or self._request)

    def order(self, step: Step, rerouting: Rerouting, order: JobAnnounced | JobWithdrawn) -> None:
        if isinstance(order, JobWithdrawn) or not self._renews(step, rerouting, order):
            self._orders += (order,)

    def renew(self, step: Step, rerouting: Rerouting, renewal: JobRenewed) -> None:
        """At once, since a lease might run out behind another job's rewire."""
        job = rerouting.jobs.named(renewal.name)
        if refusal := denial(renewal, job):
            step.do(refusal)
            return
        assert job
        self.leases.renew(step, job.name)
        step_s = rerouting.predicted_step_s(job) or rerouting.jobs.known[job.name].best_step_s
        step.do(Respond(renewal.ticket, ready=JobReady(job, step_s, rewired=False, remark="")))

    def _renews(self, step: Step, rerouting: Rerouting, order: JobAnnounced) -> bool:
        """Answers an announcement that only repeats one that is in force."""
        job, known = order.job, rerouting.jobs.named(order.job.name)
        waiting = (*self._orders, *([self._request.order] if self._request else []))
        pending = any(isinstance(other, JobWithdrawn) or other.job.name == job.name for other in waiting)
        if pending or not order.replacing or not known or known.digest != job.digest:
            return False
        self.renew(step, rerouting, JobRenewed(order.ticket, job.name, job.owner))
        return True

    def planned(self, answer: AdmissionPlanned) -> None:
        if self._request and answer.request == self._request.request:
            self._answer = answer

    def give_up(self, step: Step, network: Network, why: str) -> None:
        """Refuse all who are waiting. A refused job is not kept."""
        if self._request and self._request.running:
            self._request = None
        if self._request and self._request.admission:
            network.rerouting.withdraw(step, self._request.order.job.name)
        for order in (*self._orders, *([self._request.order] if self._request else [])):
            step.do(Respond(order.ticket, error=why))
        self._orders, self._request, self._answer = (), None, None

    def advance(self, step: Step, network: Network, rewiring: Rewiring) -> None:
        if rewiring.rewire or network.optics.change:
            return
        if not self._request:
            for name in self.leases.expired(step, network.rerouting.jobs.announced):
                self._remove(step, network, name, ", since its lease ran out")
        if self._request and not self._request.admission and step.reached(self._request.asked_s + ANSWER_LIMIT_S):
            self._answer = self._answer or AdmissionPlanned(self._request.request, None)
        if self._request and self._answer:
            answer, self._answer = self._answer, None
            self._admit(step, network, rewiring, self._request, answer)
        elif self._request and self._request.admission:
            self._answer_when_ready(step, network, rewiring, self._request, self._request.admission)
        while self._orders and not self._request:
            order, self._orders = self._orders[0], self._orders[1:]
            if isinstance(order, JobWithdrawn):
                self._withdraw(step, network, order)
            elif refusal := self._refusal(network, order):
                step.do(refusal)
            else:
                self._ask(step, network, _Request(order, step.now_s, step.new_id()))
        if not self._request and not self._settings.advise_only:
            job = self._refitting.due(step, network.rerouting, network.forwarding.desired.topology)
            if job:
                self._ask(step, network, _Request(JobAnnounced(0, job), step.now_s, step.new_id(), running=True))

    def _withdraw(self, step: Step, network: Network, order: JobWithdrawn) -> None:
        refusal = denial(order, network.rerouting.jobs.named(order.name))
        if not refusal:
            self._remove(step, network, order.name)
        step.do(refusal or Respond(order.ticket))

    def _remove(self, step: Step, network: Network, name: str, why: str = "") -> None:
        network.rerouting.withdraw(step, name)
        step.do(Note("job", f"job {name} was withdrawn{why}", {"job": name, "state": "withdrawn"}))

    def _refusal(self, network: Network, order: JobAnnounced) -> Respond | None:
        job, known = order.job, network.rerouting.jobs.known
        if job.name in known and order.replacing:
            if refusal := denial(JobRequest(order.ticket, job.name, job.owner), known[job.name].job):
                return refusal
        elif job.name in known:
            return Respond(order.ticket, error=f"a job named {job.name!r} exists; withdraw it first", bad_input=True)
        elif len(known) >= MAX_JOBS:
            return Respond(order.ticket, error=f"there are {MAX_JOBS} jobs, which is the limit; withdraw one first")
        if (free := len(_pool(network, job))) < job.size:
            return Respond(
                order.ticket, error=f"the job is too large for now: it needs {job.size} hosts, and {free} are free"
            )
        return None

    def _ask(self, step: Step, network: Network, request: _Request) -> None:
        forwarding, optics, rerouting = network
        settings, job = self._settings, request.order.job
        present = rerouting.question(forwarding)
        if present.traffic is None:
            present = replace(present, traffic=rerouting.jobs.demand(Traffic()), move=rerouting.may_move)
        may_rewire = bool(optics.fabric.uplinks) and settings.planner != "static"
        asked = replace(network.question(settings.planner), present=present)
        may_rewire = may_rewire and not rerouting.paused and not settings.advise_only and not request.running
        self._request = request
        pool, light_s = _pool(network, job), optics.light.usual_s
        question = AdmissionQuestion(
            asked, job, pool, settings, may_rewire, light_s, request.running, rerouting.jobs.announced
        )
        step.do(AskAdmission(request.request, question))

    def _admit(
        self, step: Step, network: Network, rewiring: Rewiring, request: _Request, answer: AdmissionPlanned
    ) -> None:
        forwarding, _, rerouting = network
        if request.running:
            self._request = None
            self._refit(step, network, request.order.job, answer.admission)
            return
        if not (admission := answer.admission):
            self._request = None
            step.do(Respond(request.order.ticket, error="the controller could not plan for the job"))
            return
        proposal = admission.proposal
        stale = proposal.before.topology != forwarding.desired.topology or (rerouting.paused and proposal.before.placed)
        if stale and request.attempts < _ATTEMPTS:
            self._ask(step, network, request._replace(request=step.new_id(), attempts=request.attempts + 1))
            return
        rerouting.announce(step, admission.job)
        obstacle = "the links keep changing" if stale else network.obstacle(step.now_s)
        if proposal.staging.stages and not obstacle and not rerouting.paused:
            for job in admission.refitted:
                rerouting.announce(step, job)
            rewiring.prepare_for(step, network, admission.job.name, proposal, request.asked_s)
        elif not stale:
            rerouting.adopt(forwarding, proposal.before)
        if proposal.staging.stages and obstacle:
            admission = replace(admission, remark=obstacle)
        self._request, step.wake_s = request._replace(admission=admission), step.now_s

    def _refit(self, step: Step, network: Network, old: AnnouncedJob, admission: Admission | None) -> None:
        """If links have come or gone meanwhile, the job is due again."""
        forwarding, _, rerouting = network
        if not admission or rerouting.paused or admission.proposal.before.topology != forwarding.desired.topology:
            return
        job, routing = admission.job, admission.proposal.before
        step_s = routing.steps_s.get(job.label, job.silent_step_s)
        if job.rings != old.rings:
            rerouting.announce(step, job)
            rerouting.adopt(forwarding, routing)
            summary = f"job {job.name} has new rings, predicted step {admission.unchanged_step_s:.3g} to {step_s:.3g} s"
            step.do(Note("job", summary, {"job": job.name, "rings": len(job.rings), "predicted_step_s": step_s}))
            step.wake_s = step.now_s
        self._refitting.fitted(step, rerouting, job, step_s)

    def _answer_when_ready(
        self, step: Step, network: Network, rewiring: Rewiring, request: _Request, admission: Admission
    ) -> None:
        forwarding, _, rerouting = network
        routed_s = step.now_s if request.routed_s is None else request.routed_s
        self._request, job = request._replace(routed_s=routed_s), admission.job
        step_s = rerouting.predicted_step_s(job)
        if not (forwarding.in_sync and step_s is not None) and not step.reached(routed_s + _ROUTES_LIMIT_S):
            return
        self._request, proposal = None, admission.proposal
        self.leases.renew(step, job.name)
        rewired = bool(proposal.staging.stages) and forwarding.discovery.topology.circuits == proposal.circuits
        remark = admission.remark or "the rewire did not complete" * (bool(proposal.staging.stages) and not rewired)
        remark = remark or "some switches have not confirmed its routes" * (not forwarding.in_sync)
        step_s = proposal.before.steps_s.get(job.label, job.silent_step_s) if step_s is None else step_s
        if not remark and not rerouting.paused and not self._settings.advise_only:
            rewiring.planned_ahead(step, network)
        if job.flexible:
            self._refitting.fitted(step, rerouting, job, step_s)
        took_ms = step.ms_since(request.asked_s)
        summary = (
            f"job {job.name} is ready on {listed(job.hosts)}, predicted step {step_s:.3g} s; took {took_ms:.0f} ms"
        )
        details = {"job": job.name, "state": "waiting", "predicted_step_s": step_s, "took_ms": took_ms}
        step.do(Note("job", summary + f"; {remark}" * bool(remark), details))
        step.do(Respond(request.order.ticket, ready=JobReady(job, step_s, rewired, remark)))


def _pool(network: Network, job: AnnouncedJob) -> tuple[str, ...]:
    """Of the servers that are free, those with traffic are a last resort."""
    if job.hosts:
        return job.hosts
    rerouting, topology = network.rerouting, network.forwarding.discovery.topology
    free = free_servers(job, topology, rerouting.jobs.announced)
    flows = rerouting.demand.flows if rerouting.demand else ()
    others = (flow for flow in flows if not flow.sending or flow.sending.job != job.label)
    busy = {topology.fabric.host[nic].server or nic for flow in others for nic in (flow.src, flow.dst)}
    quiet = [host for host in free if host not in busy]
    return tuple(quiet if len(quiet) >= job.size else sorted(free, key=busy.__contains__)[: job.size])
