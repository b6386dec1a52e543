"""Why circuits are changed, and whose traffic is behind it, in the names that users know."""

from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

from netmodel.control.automation.rerouting import Rerouting
from netmodel.control.part import listed
from netmodel.traffic.flows import FlowKey, host_groups

Trigger = Literal["contention", "job", "request", "undo", "redo", "slowdown"]


class Cause(NamedTuple):
    trigger: Trigger
    text: str
    links: tuple[str, ...] = ()
    """The contended ones, such as `s1>s3`."""
    senders: tuple[str, ...] = ()
    """The jobs on those links, and the flows that belong to no job. Or else the announced job."""

    def details(self) -> dict[str, Any]:
        return {"trigger": self.trigger, "cause": self.text, "links": list(self.links), "senders": list(self.senders)}


REQUEST = Cause("request", "on request")
UNDO = Cause("undo", "on request, to undo the last rewire")
REDO = Cause("redo", "on request, to redo the rewire that was undone")
SLOWDOWN = Cause("slowdown", "the last rewire slowed the traffic")


def announcement(job: str) -> Cause:
    return Cause("job", f"for the announced job {job}", senders=(job,))


def contention(rerouting: Rerouting) -> Cause:
    assert rerouting.routing
    peer, contended, job_of = rerouting.routing.topology.peer, rerouting.routing.contended, job_names(rerouting)
    links = _distinct(f"{port.node}>{peer[port].node}" for port in rerouting.contention)
    senders = _distinct(job_of.get(key, str(key)) for port in rerouting.contention for key in contended[port])
    return Cause("contention", f"contention on {listed(links)} outlasts rerouting", links, senders)


def watched_jobs(rerouting: Rerouting) -> dict[str, list[FlowKey]]:
    """The flows of each job that nobody announced: elastic flows that share hosts, or one that sends in steps."""
    if not (traffic := rerouting.traffic):
        return {}
    announced = _announced(rerouting)
    groups = host_groups(sorted({flow.pair for flow in traffic.flows if flow.elastic} - announced.keys()))
    return {f"job of {keys[0].src}": keys for keys in groups if keys[1:] or keys[0] in traffic.steps_s}


def job_names(rerouting: Rerouting) -> dict[FlowKey, str]:
    """The job, announced or watched, of each flow that has one."""
    return {key: name for name, keys in watched_jobs(rerouting).items() for key in keys} | _announced(rerouting)


def _announced(rerouting: Rerouting) -> dict[FlowKey, str]:
    return {key: job.name for job in rerouting.jobs.announced for key in job.megabits}


def _distinct(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(names))
