"""Keeps the OCS's circuits as desired: finishes or undoes half-done work, and works round bad ports.

A circuit is given up only on evidence against it. One that cannot be checked stays as it is.
"""

import math
from collections.abc import Mapping

from netmodel.control.actions import Intent, Note
from netmodel.control.forwarding.reconciler import Forwarding
from netmodel.control.observations import OcsRead
from netmodel.control.optics.change import MARKS, ChangeStopped, CircuitChange, Mark
from netmodel.control.optics.light import LightTimes
from netmodel.control.optics.patch import Patch, attainable
from netmodel.control.part import Part
from netmodel.control.settings import ControlSettings
from netmodel.control.step import Step
from netmodel.fabric.circuits import beams, ends, named
from netmodel.fabric.model import Circuit, Fabric, Port
from netmodel.fabric.topology import Topology
from netmodel.planning.proposal import must_be_hitless
from netmodel.planning.staging import Stage, Staging, keeps_together, stage
from netmodel.traffic.tracker import Traffic

_RETRY_S = 1.0


class Optics(Part):
    def __init__(self, fabric: Fabric, settings: ControlSettings, intent: Intent) -> None:
        self.fabric = fabric
        self.patch: Patch | None = None
        """What the optical switches that answer last reported, or None while none does."""
        self.faults: dict[str, str] = {}
        """Why each of the others cannot be reached."""
        self.light = LightTimes(settings, intent.light_s)
        self.desired = intent.circuits
        self.unfinished = intent.unfinished
        """Whether the desired circuits are those of a rewire that has not reached them yet."""
        self.in_sync = not fabric.uplinks
        """Whether the OCS holds the desired circuits, as far as they can work and be reached safely."""
        self.held_back = False
        """Whether restoring them has to wait, since it would split the fabric."""
        self.failed: dict[Circuit, float] = {}
        """Circuits that did not work, and from when their ports may be used for others."""
        self.lost: frozenset[Circuit] = frozenset()
        """Circuits that had worked and went dark by themselves, until they work again or are given up."""
        self.change: CircuitChange | None = None
        self.repairing: tuple[list[str], list[str]] | None = None
        """What the change removes and adds, if it is a repair."""
        self._settings = settings
        self._marks: tuple[Mark, ...] = ()
        self._dark_since: dict[Circuit, float] = {}
        self._worked: frozenset[Circuit] = frozenset()
        self._connections: Mapping[Port, Port] | None = None
        self._patches: dict[str, Patch] = {}
        self._check_due = self._outside = False
        self._retry_s = -math.inf
        self._last_failure = ""

    @property
    def suspect(self) -> frozenset[Port]:
        """Uplinks that no rewire should touch for now."""
        return ends(self.failed) | ends(self.lost) | (self.patch.unusable if self.patch else frozenset())

    @property
    def away(self) -> frozenset[Port]:
        """The uplinks of optical switches that do not answer. Their circuits stay as they are."""
        silent = self.fabric.ocs.keys() - self._patches.keys()
        return frozenset(uplink.port for ocs in silent for uplink in self.fabric.uplinks_on(ocs))

    @property
    def marks(self) -> tuple[Mark, ...]:
        """The latest phases, oldest first."""
        return (*self._marks, *self.change.marks)[-MARKS:] if self.change else self._marks

    def read(self, news: OcsRead) -> None:
        self.faults.pop(news.ocs, None)
        before, self._check_due = self._patches.pop(news.ocs, None), True
        if news.patch:
            self._patches[news.ocs] = news.patch
        else:
            self.faults[news.ocs] = news.fault or ""
        if news.patch != before:
            self.patch = Patch.joined(self._patches.values()) if self._patches else None
        if self.change:
            self.change.switched(news)

    def look_again(self, step: Step) -> None:
        self._dark_since.clear()
        self.light.look_again()
        if self.change:
            self.change.look_again(step)

    def begin(self, step: Step, start: Topology, staging: Staging, strays: frozenset[Port] = frozenset()) -> None:
        self.change, self.in_sync = CircuitChange(step, self._settings, start, staging, strays), False

    def go_on(self, step: Step, forwarding: Forwarding, traffic: Traffic | None, obstacle: str | None) -> bool:
        """Returns whether the change's last stage is lit, or raises `ChangeStopped`."""
        assert self.change
        if not obstacle and (away := self.away & self.change.ports_left):
            obstacle = self.out_of_reach(min(away))
        return self.change.advance(step, forwarding, self.light, traffic, obstacle)

    def out_of_reach(self, port: Port) -> str:
        return f"{self.fabric.uplink[port].ocs if len(self.fabric.ocs) > 1 else 'the OCS'} cannot be reached"

    def end(self, step: Step, forwarding: Forwarding, stopped: ChangeStopped | None) -> None:
        """The change is over, one way or the other."""
        assert self.change
        if marks := self.change.marks:
            self._marks = (*self.marks, Mark(step.now_s, "failed" if stopped else "done", marks[-1].stage))[-MARKS:]
        if stopped:
            self.light.take_as_it_is()
            # A circuit that is only late gets as long again before its ports are given to others.
            self.failed |= dict.fromkeys(sorted(stopped.unlit), step.now_s + self.light.relight_s)
        if self.patch:
            self._connections = self._assumed(forwarding, self.patch).connections
        self.change, self.repairing, self._check_due = None, None, True
        forwarding.release()

    def advance(self, step: Step, forwarding: Forwarding, traffic: Traffic | None) -> None:
        if self.repairing:
            self._go_on_repairing(step, forwarding, traffic)
        if not self.change:
            self.light.look(step, forwarding.discovery.topology.circuits)
        all_asked = len(self._patches) + len(self.faults) == len(self.fabric.ocs)
        if self._check_due and self.patch and all_asked and not self.change:
            self._check_due = False
            self._check(step, forwarding, self._assumed(forwarding, self.patch))
            if self.repairing:
                self._go_on_repairing(step, forwarding, traffic)

    def _assumed(self, forwarding: Forwarding, patch: Patch) -> Patch:
        """An OCS that does not answer is taken to hold the circuits that probes cross."""
        if not (away := self.away):
            return patch
        return Patch.joined([patch, Patch(beams(c for c in forwarding.discovery.topology.circuits if c.a in away))])

    def _check(self, step: Step, forwarding: Forwarding, patch: Patch) -> None:
        working = forwarding.discovery.topology
        if self._connections is None:
            self._choose_desired(patch, working)
        changed, self._connections = patch.connections != self._connections, patch.connections
        self._note_failures(step, forwarding, patch)
        target = self._target(step, forwarding, patch)
        matches = patch.connections == beams(target)
        # Someone else's change may take several commands, so it is given a turn to end before it is undone.
        self._outside = changed and (self.in_sync or self._outside) and not matches
        self.in_sync, self.held_back = matches, False
        if self._outside and self._acceptable(patch, working):
            summary = "someone else changed the circuits, and they connect the fabric"
            step.do(Note("adopt", summary, {"circuits": named(patch.circuits)}))
            self.desired, self.in_sync = patch.circuits, True
        if self.in_sync:
            self.unfinished, self._last_failure = False, ""
        elif not self._settings.advise_only and not self._outside and step.now_s >= self._retry_s:
            self._repair(step, forwarding, patch, target)

    def _choose_desired(self, patch: Patch, working: Topology) -> None:
        """At start-up. A whole set of circuits is someone's choice, and a part of one is not."""
        if self.desired is None:
            in_use = {self.fabric.uplink[circuit.a].ocs for circuit in patch.circuits}
            first = (c for c in self.fabric.circuits if self.fabric.uplink[c.a].ocs not in in_use)
            self.desired = patch.circuits.union(first)
        elif not self.unfinished and self._acceptable(patch, working):
            self.desired = patch.circuits

    def _acceptable(self, patch: Patch, working: Topology) -> bool:
        whole = len(patch.connections) == 2 * len(patch.circuits) >= 2 * len(self.desired or ())
        return whole and self.suspect.isdisjoint(ends(patch.circuits)) and working.rewired(patch.circuits).connected

    def _note_failures(self, step: Step, forwarding: Forwarding, patch: Patch) -> None:
        working = forwarding.discovery.topology.circuits
        self._dark_since = {c: self._dark_since.get(c, step.now_s) for c in sorted(patch.circuits - working)}
        for circuit, since_s in self._dark_since.items():
            deadline_s = since_s + self.light.relight_s
            overdue = circuit not in self.failed and step.now_s > deadline_s
            if overdue and forwarding.condemns(step, circuit, deadline_s):
                self.failed[circuit] = step.now_s
        self.failed = {
            circuit: since_s
            for circuit, since_s in self.failed.items()
            if circuit not in working & patch.circuits
            and (self._quarantined(step, since_s) or circuit in patch.circuits)
        }
        self._worked = (self._worked | working) & patch.circuits
        went_dark = filter(forwarding.discovery.faulty, self._worked - working)
        self.lost = (self.lost.union(went_dark) - working) & patch.circuits.union(self.failed)

    def _quarantined(self, step: Step, since_s: float) -> bool:
        return step.now_s < since_s + self._settings.quarantine_s

    def _target(self, step: Step, forwarding: Forwarding, patch: Patch) -> frozenset[Circuit]:
        assert self.desired is not None
        working = forwarding.discovery.topology
        unseen = forwarding.switches.unread().union(forwarding.switches.silent(step.now_s))
        unseen_ports = frozenset(port for port in self.fabric.uplink if port.node in unseen) | self.away
        unchecked = frozenset(circuit for circuit in patch.circuits if not unseen_ports.isdisjoint(circuit))
        in_place = self.desired & patch.circuits
        given_up = [c for c, since_s in self.failed.items() if c not in in_place or step.now_s >= since_s]
        barred = patch.unusable | unseen_ports | ends(unchecked)
        presumed = frozenset(circuit for circuit in unchecked if not forwarding.discovery.faulty(circuit))
        target = attainable(working, self.desired, given_up, barred, presumed) | unchecked
        # A dark circuit stays in place, to be used as soon as it lights, until it is time to make it anew.
        taken = ends(target) | patch.unusable
        dark = (c for c, since_s in self.failed.items() if c in in_place and self._quarantined(step, since_s))
        return target.union(circuit for circuit in dark if taken.isdisjoint(circuit))

    def _repair(self, step: Step, forwarding: Forwarding, patch: Patch, target: frozenset[Circuit]) -> None:
        start = forwarding.reachable()
        if any(circuit.a in start.peer for circuit in start.circuits - patch.circuits):
            return  # The probes and the OCS disagree, so neither can be trusted yet.
        unlit = (target & patch.circuits) - start.circuits
        stale = start.circuits - patch.circuits  # Between switches that cannot be asked.
        staging = stage(start, target - unlit | stale)
        if staging.stages and not staging.hitless and not self._may_split(start, target - unlit):
            free = (c for c in sorted(target - patch.circuits) if ends(start.circuits).isdisjoint(c))
            staging = Staging((Stage((), additions),) if (additions := tuple(free)) else (), True)
            target = frozenset(start.circuits & patch.circuits | unlit).union(additions)
            if patch.connections == beams(target):
                self.in_sync = self.held_back = True
                return
        strays = frozenset(port for pair in patch.connections.items() - beams(target).items() for port in pair)
        self.begin(step, start, staging, strays)
        self.repairing = named(patch.circuits - target), named(target - patch.circuits)

    def _may_split(self, start: Topology, after: frozenset[Circuit]) -> bool:
        """Whether traffic may stop for a moment: to join a split fabric, or to finish where nothing is broken."""
        if not start.connected:
            return len(start.rewired(after).islands) < len(start.islands) or keeps_together(start, start.rewired(after))
        intact = after == self.desired and not start.down
        return intact and start.rewired(after).connected and not (self.failed and must_be_hitless(start))

    def _go_on_repairing(self, step: Step, forwarding: Forwarding, traffic: Traffic | None) -> None:
        assert self.change and self.repairing
        change, (removed, added) = self.change, self.repairing
        took = {"took_ms": step.ms_since(change.started_s)}
        ends_at = {port.node for port in change.ports}
        lost = sorted(ends_at & forwarding.switches.unread())
        refusing = [name for name in forwarding.switches.refusing() if name in ends_at]
        obstacle = f"{lost[0]} is not connected" if lost else None
        if refusing and forwarding.uses(change.ports):
            obstacle = f"{refusing[0]} refuses rules"
        try:
            if not self.go_on(step, forwarding, traffic, obstacle):
                return
        except ChangeStopped as stopped:
            self.end(step, forwarding, stopped)
            self._retry_s = step.now_s + (0.0 if stopped.unlit else _RETRY_S)
            step.count("failed_rewires")
            if str(stopped) != self._last_failure:
                step.do(Note("failure", f"could not restore the circuits: {stopped}", took))
            self._last_failure = str(stopped)
            return
        self.end(step, forwarding, None)
        step.count("repairs")
        summary = (
            f"removed [{', '.join(removed)}] and added [{', '.join(added)}] to restore the desired circuits as far "
            f"as they can work, in {took['took_ms']:.0f} ms"
        )
        step.do(Note("repair", summary, {"removed": removed, "added": added} | took))
