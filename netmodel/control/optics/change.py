"""One change of circuits, for a rewire or a repair. Each stage: drain, move the mirrors, wait for light and probes.

A stage is checked against the links that work at every step until its mirrors move, since any may fail meanwhile.
"""

from dataclasses import replace
from typing import Literal, NamedTuple

from netmodel.control.actions import MoveMirrors
from netmodel.control.forwarding.bypass import bypasses
from netmodel.control.forwarding.reconciler import Forwarding
from netmodel.control.observations import OcsRead, PacketsCounted, Refused
from netmodel.control.optics.drain import Drain
from netmodel.control.optics.light import LightTimes
from netmodel.control.part import Part, listed
from netmodel.control.settings import ControlSettings
from netmodel.control.step import Step
from netmodel.fabric.circuits import ends
from netmodel.fabric.model import Circuit, Port
from netmodel.fabric.topology import Topology
from netmodel.planning.detours import MAX_ROUNDS, FixedLoad
from netmodel.planning.staging import Stage, Staging, keeps_together, stage
from netmodel.traffic.tracker import Traffic

Phase = Literal["drain", "switch", "undrain", "done", "failed"]

_RULES_LIMIT_S = 10.0
_DETOURS_LIMIT_S = 2.0
_PROBES_LIMIT_S = 2.0  # Beyond the wait for light, for a circuit that has light but that no probe has crossed yet.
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
        self._waiting_for: Literal["start", "detours", "rules", "counters", "mirrors", "light"] = "start"
        self._deadline_s = step.now_s
        self._light_timeout_s = settings.light_timeout_s
        self._detours = 0
        self._drain: Drain | None = None
        self._requests: set[int] = set()
        self._ocs_fault: str | None = None
        self._unwatched = False

    @property
    def ports(self) -> frozenset[Port]:
        return ends(self.stages[0].remove + self.stages[0].add)

    @property
    def ports_left(self) -> frozenset[Port]:
        return ends(circuit for one in self.stages for circuit in one.remove + one.add)

    @property
    def detouring(self) -> bool:
        """Whether routes are leaving circuits that are still in use. Rerouting would move them back, or delay them."""
        return self._waiting_for in ("detours", "rules")

    @property
    def quiet(self) -> frozenset[Port]:
        """Ports that must send no probes, since their counters are watched or their mirrors are moving."""
        return self.ports if self._waiting_for in ("rules", "counters", "mirrors") else frozenset()

    @property
    def mirrors_moving(self) -> bool:
        return self._waiting_for in ("mirrors", "light")

    def counted(self, answer: PacketsCounted | Refused) -> None:
        if self._drain:
            self._drain.counted(answer)

    def switched(self, answer: OcsRead) -> None:
        if answer.request in self._requests:
            self._requests.remove(answer.request)
            self._ocs_fault = self._ocs_fault or answer.fault

    def look_again(self, step: Step) -> None:
        """A deadline that passed while nobody watched proves nothing, so it starts again."""
        limits_s = {"detours": _DETOURS_LIMIT_S, "rules": _RULES_LIMIT_S}
        self._deadline_s = step.now_s + limits_s.get(self._waiting_for, self._light_timeout_s)
        self._unwatched = self._waiting_for == "mirrors"
        if self._drain:
            self._drain.look_again(step)

    def advance(
        self, step: Step, forwarding: Forwarding, light: LightTimes, traffic: Traffic | None, obstacle: str | None
    ) -> bool:
        """Go as far as is possible now. Returns whether the last stage is lit, or raises `ChangeStopped`."""
        if self._waiting_for == "mirrors" and not self._requests:
            self._mirrors_moved(step, forwarding, light)
        if self._waiting_for == "light":
            light.look(step, forwarding.discovery.topology.circuits)
        if self._waiting_for == "light" and self._lit(step, forwarding):
            self._mark(step, "undrain")
            if not self.stages[1:]:
                return True
            done, self.stages, self._waiting_for = self.stages[0], self.stages[1:], "start"
            self._planned_for = self._planned_for.rewired(self._planned_for.circuits - {*done.remove} | {*done.add})
            forwarding.requested = replace(forwarding.desired.routes, lossless=forwarding.requested.lossless)
        if not self.mirrors_moving:
            if obstacle:
                raise ChangeStopped(obstacle)
            self._check_stages(forwarding, traffic)
            if self._drained(step, forwarding, traffic):
                self._move_mirrors(step, forwarding, light)
        return False

    def _check_stages(self, forwarding: Forwarding, traffic: Traffic | None) -> None:
        """If links have come or gone, cut what is left into stages anew."""
        if (now := forwarding.reachable()) == self._planned_for:
            return
        remove, add = {c for s in self.stages for c in s.remove}, {c for s in self.stages for c in s.add}
        kept = {circuit for circuit in now.circuits - remove if ends(add).isdisjoint(circuit)}
        target = frozenset(kept | add)
        staging = stage(now, target, FixedLoad.of(now, forwarding.desired.routes, traffic))
        lost_links = any(port in now.fabric.trunks for port, _ in self._planned_for.peer.items() - now.peer.items())
        if not keeps_together(now, now.rewired(target)) or not (staging.hitless or self._may_split):
            raise ChangeStopped("a link failed, and the remaining stages would split the fabric")
        if lost_links and not staging.hitless and self._settings.staged and now.connected:
            raise ChangeStopped("a link failed while the change was being prepared")
        stages = staging.stages if self._settings.staged and staging.stages else (_at_once(staging.stages),)
        if stages[0] != self.stages[0] or lost_links:
            self._waiting_for, self._drain = "start", None
        self.stages, self._planned_for = stages, now

    def _drained(self, step: Step, forwarding: Forwarding, traffic: Traffic | None) -> bool:
        ports, now = self.ports, self._planned_for
        if not self._settings.staged:
            return True
        if self._waiting_for == "start":
            self._mark(step, "drain")
            # A stage that splits the fabric stops traffic from here on, so nothing waits for queued packets.
            forwarding.hurried = not keeps_together(now, now.without(ports))
            self._waiting_for, self._deadline_s, self._detours = "detours", step.now_s, 0
            if forwarding.hurried:
                forwarding.bypasses = bypasses(now, now.without(ports), forwarding.desired.routes)
                self._deadline_s += _DETOURS_LIMIT_S * bool(forwarding.bypasses)
        if self._waiting_for == "detours":
            if not forwarding.bypassed and not step.reached(self._deadline_s):
                return False
            if not forwarding.in_sync and not step.reached(self._deadline_s):
                return False
            if not forwarding.hurried and self._detour(step, forwarding, traffic):
                self._deadline_s, step.wake_s = step.now_s + _DETOURS_LIMIT_S, step.now_s
                return False
            self._waiting_for, self._deadline_s, forwarding.avoided = "rules", step.now_s + _RULES_LIMIT_S, ports
        if forwarding.uses(ports):
            if step.reached(self._deadline_s):
                raise ChangeStopped("the switches did not confirm the routes round the circuits")
            return False
        if forwarding.hurried:
            return True
        self._waiting_for = "counters"
        self._drain = self._drain or Drain(step, ports & now.peer.keys(), self._settings.drain_s)
        drained = self._drain.advance(step, forwarding.switches)
        if busy := self._drain.busy(step):
            raise ChangeStopped(f"traffic that is not ours to move stays on {listed(busy)}")
        return drained

    def _detour(self, step: Step, forwarding: Forwarding, traffic: Traffic | None) -> bool:
        """One more round of moves for flows of fixed rates, since the shortest way round the stage may have no room.

        The first only pins them where they are, so that no change of the tables moves them.
        """
        now, routes = self._planned_for, forwarding.desired.routes
        load = FixedLoad.of(now, routes, traffic) if self._detours <= MAX_ROUNDS else None
        if load and self._detours:
            load = load.after_a_round(now.without(self.ports))
        if not load:
            return False
        self._detours += 1
        pins, lossless = {**routes.pins, **load.pins}, forwarding.requested.lossless
        forwarding.requested, forwarding.avoided = replace(routes, pins=pins, lossless=lossless), frozenset()
        forwarding.follow(step)
        return True

    def _move_mirrors(self, step: Step, forwarding: Forwarding, light: LightTimes) -> None:
        """Each OCS gets its part of the stage at the same time."""
        if self._waiting_for != "mirrors":
            self._mark(step, "switch")
        fabric, add = forwarding.fabric, self.stages[0].add
        ports = self.ports | (self._strays - ends(forwarding.discovery.topology.circuits))
        self._waiting_for, self._drain, self._ocs_fault, self.moved = "mirrors", None, None, True
        self._strays, self._light_timeout_s = frozenset(), light.timeout_s
        light.moved(step, add)
        for ocs in fabric.ocs:
            if own := frozenset(port for port in ports if fabric.uplink[port].ocs == ocs):
                self._requests.add(request := step.new_id())
                step.do(MoveMirrors(request, own, tuple(circuit for circuit in add if circuit.a in own), ocs))
        if not self._requests:
            step.wake_s = step.now_s

    def _mirrors_moved(self, step: Step, forwarding: Forwarding, light: LightTimes) -> None:
        unwatched, self._unwatched = self._unwatched, False
        if self._ocs_fault and unwatched:
            # The OCS may well have answered in time. A change can be repeated.
            self._move_mirrors(step, forwarding, light)
            return
        forwarding.discovery.forget(step, self.ports)
        if self._ocs_fault:
            light.moved(step, ())
            raise ChangeStopped(self._ocs_fault)
        self._waiting_for, self._deadline_s = "light", step.now_s + self._light_timeout_s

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
