"""Why circuits are changed, and whose traffic is behind it, in the names that users know."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, NamedTuple

from netmodel.control.automation.rerouting import RECENT_S, Rerouting
from netmodel.control.part import listed
from netmodel.traffic.flows import FlowKey, host_groups

Trigger = Literal["contention", "job", "request", "undo", "redo", "slowdown"]

_TOGETHER_S = 1.5


class Cause(NamedTuple):
    trigger: Trigger
    text: str
    links: tuple[str, ...] = ()
    """The contended ones, such as `s1>s3`."""
    senders: tuple[str, ...] = ()
    """The jobs on those links, and the flows that belong to no job. Or else the announced job."""
    began: tuple[str, ...] = ()
    """The jobs and flows, on any link, that began just before the contention did."""
    failed: tuple[str, ...] = ()
    """The links that have failed, such as `s1-s3`."""

    def details(self) -> dict[str, Any]:
        names = {"links": self.links, "senders": self.senders, "began": self.began, "failed": self.failed}
        return {"trigger": self.trigger, "cause": self.text} | {key: list(value) for key, value in names.items()}


UNDO = Cause("undo", "on request, to undo the last rewire")
REDO = Cause("redo", "on request, to redo the rewire that was undone")
SLOWDOWN = Cause("slowdown", "the last rewire slowed the traffic")


def request(reason: str) -> Cause:
    return Cause("request", f"on request, since {reason}" if reason else "on request")


def announcement(job: str) -> Cause:
    return Cause("job", f"for the announced job {job}", senders=(job,))


def contention(rerouting: Rerouting, failed: tuple[str, ...]) -> Cause:
    assert rerouting.routing
    peer, contended, job_of = rerouting.routing.topology.peer, rerouting.routing.contended, job_names(rerouting)
    links = _distinct(f"{port.node}>{peer[port].node}" for port in rerouting.contention)
    senders = _distinct(job_of.get(key, str(key)) for port in rerouting.contention for key in contended[port])
    began = _newcomers(rerouting, job_of)
    changes = [f"the link {listed(failed)} failed"] * bool(failed) + [f"{listed(began)} began"] * bool(began)
    after = f"after {' and '.join(changes)}, " if changes else ""
    return Cause(
        "contention", f"{after}contention on {listed(links)} outlasts rerouting", links, senders, began, failed
    )


def _newcomers(rerouting: Rerouting, job_of: Mapping[FlowKey, str]) -> tuple[str, ...]:
    """The last senders to begin before traffic got slower. Rerouting may have moved the contention away from them."""
    began_s: dict[str, float] = {}
    for key, since_s in rerouting.since_s.items():
        name = job_of.get(key, str(key))
        began_s[name] = min(since_s, began_s.get(name, since_s))
    for upset_s in reversed(rerouting.upsets_s):
        recent_s = {name: at_s for name, at_s in began_s.items() if -RECENT_S <= at_s - upset_s <= _TOGETHER_S}
        if recent_s:
            last_s = max(recent_s.values())
            return tuple(name for name, at_s in recent_s.items() if at_s >= last_s - _TOGETHER_S)
    return ()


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
