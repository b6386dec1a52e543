"""One change of circuits, for a rewire or a repair. Each stage: drain, move the mirrors, wait for light and probes.

A stage is checked against the links that work at every step until its mirrors move, since any may fail meanwhile.
"""

from typing import Literal, NamedTuple

from netmodel.control.actions import CountPackets, MoveMirrors
from netmodel.control.forwarding.reconciler import Forwarding
from netmodel.control.observations import OcsRead, PacketsCounted, Refused
from netmodel.control.part import Part, Step, listed
from netmodel.control.settings import ControlSettings
from netmodel.fabric.circuits import ends
from netmodel.fabric.model import Circuit, Port
from netmodel.fabric.topology import Topology
from netmodel.planning.staging import Stage, Staging, keeps_together, stage

Phase = Literal["drain", "switch", "undrain", "done", "failed"]

_RULES_LIMIT_S = 10.0
_DRAIN_LIMIT_S = 1.0
_PROBES_LIMIT_S = 2.0  # Beyond `light_timeout_s`, for a circuit that has light but that no probe has crossed yet.
MARKS = 60


class Mark(NamedTuple):
    """The beginning of a phase."""

    time_s: float
    phase: Phase
    stage: Stage


class ChangeStopped(Exception):
    """A change cannot go on. Traffic goes back to whichever circuits work."""

    def __init__(self, reason: str, unlit: frozenset[Circuit] = frozenset()) -> None:
        super().__init__(reason)
        self.unlit = unlit


class CircuitChange(Part):
    def __init__(
        self, step: Step, settings: ControlSettings, start: Topology, staging: Staging, strays: frozenset[Port]
    ) -> None:
        """`strays` are uplinks with connections that carry nothing and are not wanted."""
        self.started_s = step.now_s
        self.moved = False
        """Whether any mirror has been told to move."""
        self.marks: tuple[Mark, ...] = ()
        self.stages = staging.stages if settings.staged and staging.stages else (_at_once(staging.stages),)
        """Those that are left, the present one first."""
        self._settings = settings
        self._may_split = not staging.hitless or not settings.staged
        self._planned_for = start
        self._strays = strays
        self._waiting_for: Literal["start", "rules", "counters", "mirrors", "light"] = "start"
        self._deadline_s = step.now_s
        self._count_s: float | None = None
        """When to read the counters next. None while a reading is on its way."""
        self._requests: set[int] = set()
        self._packets: dict[Port, int] = {}
        self._last_packets: dict[Port, int] | None = None
        self._ocs_fault: str | None = None
        self._unwatched = False

    @property
    def ports(self) -> frozenset[Port]:
        return ends(self.stages[0].remove + self.stages[0].add)

    @property
    def quiet(self) -> frozenset[Port]:
        """Ports that must send no probes, since their counters are watched or their mirrors are moving."""
        return self.ports if self._waiting_for in ("rules", "counters", "mirrors") else frozenset()

    @property
    def mirrors_moving(self) -> bool:
        return self._waiting_for in ("mirrors", "light")

    def counted(self, answer: PacketsCounted | Refused) -> None:
        """A switch that will not count has had `drain_s` all the same."""
        if answer.request in self._requests:
            self._requests.remove(answer.request)
            self._packets |= answer.packets if isinstance(answer, PacketsCounted) else {}

    def switched(self, answer: OcsRead) -> None:
        if answer.request in self._requests:
            self._requests.clear()
            self._ocs_fault = answer.fault

    def look_again(self, step: Step) -> None:
        """A deadline that passed while nobody watched proves nothing, so it starts again."""
        limits_s = {"rules": _RULES_LIMIT_S, "counters": _DRAIN_LIMIT_S + self._settings.drain_s}
        self._deadline_s = step.now_s + limits_s.get(self._waiting_for, self._settings.light_timeout_s)
        self._unwatched = self._waiting_for == "mirrors"

    def advance(self, step: Step, forwarding: Forwarding, obstacle: str | None) -> bool:
        """Go as far as is possible now. Returns whether the last stage is lit, or raises `ChangeStopped`."""
        if self._waiting_for == "mirrors" and not self._requests:
            self._mirrors_moved(step, forwarding)
        if self._waiting_for == "light" and self._lit(step, forwarding):
            self._mark(step, "undrain")
            if not self.stages[1:]:
                return True
            done, self.stages, self._waiting_for = self.stages[0], self.stages[1:], "start"
            self._planned_for = self._planned_for.rewired(self._planned_for.circuits - {*done.remove} | {*done.add})
            forwarding.requested = forwarding.desired.routes
        if not self.mirrors_moving:
            if obstacle:
                raise ChangeStopped(obstacle)
            self._check_stages(forwarding.reachable())
            if self._drained(step, forwarding):
                self._move_mirrors(step, forwarding)
        return False

    def _check_stages(self, now: Topology) -> None:
        """If links have come or gone, cut what is left into stages anew."""
        if now == self._planned_for:
            return
        remove, add = {c for s in self.stages for c in s.remove}, {c for s in self.stages for c in s.add}
        kept = {circuit for circuit in now.circuits - remove if ends(add).isdisjoint(circuit)}
        target = frozenset(kept | add)
        staging = stage(now, target)
        lost_links = not self._planned_for.peer.items() <= now.peer.items()
        if not keeps_together(now, now.rewired(target)) or not (staging.hitless or self._may_split):
            raise ChangeStopped("a link failed, and the remaining stages would split the fabric")
        if lost_links and not staging.hitless and self._settings.staged and now.connected:
            raise ChangeStopped("a link failed while the change was being prepared")
        stages = staging.stages if self._settings.staged and staging.stages else (_at_once(staging.stages),)
        if stages[0] != self.stages[0]:
            self._waiting_for = "start"
            self._requests.clear()
        self.stages, self._planned_for = stages, now

    def _drained(self, step: Step, forwarding: Forwarding) -> bool:
        ports = self.ports
        if not self._settings.staged:
            return True
        if self._waiting_for == "start":
            self._mark(step, "drain")
            self._waiting_for, self._deadline_s = "rules", step.now_s + _RULES_LIMIT_S
            # A stage that splits the fabric stops traffic from here on, so nothing waits for queued packets.
            now = self._planned_for
            forwarding.avoided, forwarding.hurried = ports, not keeps_together(now, now.without(ports))
        if forwarding.uses(ports):
            if step.reached(self._deadline_s):
                raise ChangeStopped("the switches did not confirm the routes round the circuits")
            return False
        if forwarding.hurried or ports.isdisjoint(self._planned_for.peer):
            return True
        if self._waiting_for == "rules":
            self._waiting_for, self._last_packets = "counters", None
            self._deadline_s = step.now_s + _DRAIN_LIMIT_S + self._settings.drain_s
            self._count_packets(step, forwarding)
        return self._counters_still(step, forwarding)

    def _counters_still(self, step: Step, forwarding: Forwarding) -> bool:
        """A barrier says that the rules have changed, not that queues and cached flows have emptied."""
        if self._requests:
            if step.reached(self._deadline_s + _RULES_LIMIT_S):
                raise ChangeStopped("the switches did not report their counters")
            return False
        if self._count_s is None:
            if self._packets == self._last_packets:
                return True
            if self._last_packets is not None and step.now_s >= self._deadline_s:
                busy = sorted(port for port, count in self._packets.items() if count != self._last_packets.get(port))
                raise ChangeStopped(f"traffic that is not ours to move stays on {listed(busy)}")
            self._last_packets, self._count_s = dict(self._packets), step.now_s + self._settings.drain_s
        if step.reached(self._count_s):
            self._count_packets(step, forwarding)
        return False

    def _count_packets(self, step: Step, forwarding: Forwarding) -> None:
        self._packets, self._count_s = {}, None
        for name in sorted({port.node for port in self.ports}):
            request = CountPackets(name, step.new_id(), tuple(sorted(p.number for p in self.ports if p.node == name)))
            self._requests.add(request.request)
            forwarding.switches.send(step, request)

    def _move_mirrors(self, step: Step, forwarding: Forwarding) -> None:
        if self._waiting_for != "mirrors":
            self._mark(step, "switch")
        strays = self._strays - ends(forwarding.discovery.topology.circuits)
        request = MoveMirrors(step.new_id(), self.ports | strays, self.stages[0].add)
        self._waiting_for, self._requests, self._strays, self.moved = "mirrors", {request.request}, frozenset(), True
        step.do(request)

    def _mirrors_moved(self, step: Step, forwarding: Forwarding) -> None:
        unwatched, self._unwatched = self._unwatched, False
        if self._ocs_fault and unwatched:
            self._move_mirrors(step, forwarding)  # The OCS may well have answered in time. A change can be repeated.
            return
        forwarding.discovery.forget(step, self.ports)
        if self._ocs_fault:
            raise ChangeStopped(self._ocs_fault)
        self._waiting_for, self._deadline_s = "light", step.now_s + self._settings.light_timeout_s

    def _lit(self, step: Step, forwarding: Forwarding) -> bool:
        unlit = sorted(set(self.stages[0].add) - forwarding.discovery.topology.circuits)
        if not unlit or not step.reached(self._deadline_s):
            return not unlit
        faulty = frozenset(circuit for circuit in unlit if forwarding.condemns(step, circuit, self._deadline_s))
        if len(faulty) == len(unlit) or step.reached(self._deadline_s + _PROBES_LIMIT_S):
            raise ChangeStopped(f"no probe crossed {', '.join(map(str, unlit))}", faulty)
        return False

    def _mark(self, step: Step, phase: Phase) -> None:
        self.marks = (*self.marks, Mark(step.now_s, phase, self.stages[0]))[-MARKS:]


def _at_once(stages: tuple[Stage, ...]) -> Stage:
    remove, add = {c for s in stages for c in s.remove}, {c for s in stages for c in s.add}
    return Stage(tuple(sorted(remove - add)), tuple(sorted(add - remove)))
