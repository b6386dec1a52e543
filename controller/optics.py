"""Keeps the OCS's circuits as they should be: finishes or undoes half-done work, and works round bad ports."""

import time
from collections.abc import Iterable, Mapping

from controller.forwarding import Forwarding
from controller.journal import Journal
from controller.ocs.client import OcsClient, OcsError
from controller.patching import Patch, attainable, ends
from controller.rewiring import RewireError, Rewirer
from controller.status import STARTING, Status
from netmodel.fabric.circuits import cross_connects
from netmodel.fabric.model import Circuit, Fabric, Port
from netmodel.planning.staging import Staging, stage
from netmodel.routing.routes import Routes
from runtime.settings import Address, Settings

_RETRY_S = 1.0


def named(circuits: Iterable[Circuit]) -> list[str]:
    return [str(circuit) for circuit in sorted(circuits)]


def read_patch(ocs: OcsClient, fabric: Fabric, check_size: bool) -> Patch:
    if check_size and (size := ocs.size()[0]) != fabric.ocs_size:
        raise OcsError(f"the OCS has {size} ingress ports, and fabric {fabric.name} expects {fabric.ocs_size}")
    return Patch.of(fabric, ocs.connections(), ocs.unusable_ports())


class Optics:
    def __init__(self, settings: Settings, forwarding: Forwarding, journal: Journal, status: Status) -> None:
        self.fabric = forwarding.switches.fabric
        self.ocs = OcsClient(Address.parse(settings.ocs))
        self.rewirer = Rewirer(settings, forwarding, self.ocs)
        self.patch: Patch | None = None
        """What the OCS last reported, or None while it cannot be reached."""
        self.desired = journal.intent(self.fabric)
        """None until the OCS has been read, unless the journal holds a rewire that was cut short."""
        self.in_step = not self.fabric.uplinks
        """Whether the OCS holds the desired circuits, as far as they can work."""
        self._settings = settings
        self._forwarding = forwarding
        self._journal = journal
        self._status = status
        self._unfinished = self.desired is not None
        self._failed: dict[Circuit, float] = {}
        self._dark_since: dict[Circuit, float] = {}
        self._connections: Mapping[int, int] = {}
        self._outside = False
        self._retry_s = 0.0
        status.report("ocs", STARTING if self.fabric.uplinks else None)

    @property
    def suspect(self) -> frozenset[Port]:
        """Uplinks that no rewire should touch for now."""
        return ends(list(self._failed)) | (self.patch.unusable if self.patch else frozenset())

    def reconcile(self, now_s: float) -> None:
        if not self.fabric.uplinks or not (patch := self._read()):
            return
        fresh, self._connections = patch.connections != self._connections, patch.connections
        if self.desired is None:
            self.desired = patch.circuits or frozenset(self.fabric.circuits)
        self._note_failures(patch, now_s)
        target = self._target(patch)
        was_in_step, self.in_step = self.in_step, patch.connections == cross_connects(self.fabric, target)
        # Someone else's change may take several commands, so it is given a turn to end before it is undone.
        outside = self._outside = fresh and (was_in_step or self._outside) and not self.in_step
        if outside and self._sound(patch):
            self._journal.record(
                "adopt", "someone else changed the circuits, and they are sound", circuits=named(patch.circuits)
            )
            self.desired, self.in_step = patch.circuits, True
        if self.in_step:
            self._finished()
        elif not self._settings.advise_only and now_s >= self._retry_s and not outside:
            self._repair(patch, target)
        faults = [f"{circuit} has no light" for circuit in sorted(self._failed)]
        faults += [f"the OCS port of {port} is failed, disabled or taken" for port in sorted(patch.unusable)]
        self._status.report("circuits", "; ".join(faults[:8]) or (None if self.in_step else "not as desired"))

    def rewire(self, circuits: frozenset[Circuit], staging: Staging, routes: Routes) -> None:
        """Make these the desired circuits, and go to them. If that fails, the old ones are desired again."""
        self._journal.intend(self.fabric, circuits)
        self._unfinished, self.in_step = True, False
        try:
            self._carry_out(staging, routes)
        except RewireError:
            self._journal.intend(self.fabric, self.desired)
            raise
        self.desired = circuits
        self.reconcile(time.monotonic())

    def _read(self) -> Patch | None:
        try:
            self.patch = read_patch(self.ocs, self.fabric, check_size=self.patch is None)
            self._status.report("ocs", None)
        except OcsError as error:
            self.patch = None
            self._status.report("ocs", str(error))
        return self.patch

    def _note_failures(self, patch: Patch, now_s: float) -> None:
        working, absent = self._forwarding.switches.topology().circuits, self._forwarding.switches.absent()
        dark = (c for c in patch.circuits - working if c.a.node not in absent and c.b.node not in absent)
        self._dark_since = {circuit: self._dark_since.get(circuit, now_s) for circuit in dark}
        for circuit, since_s in self._dark_since.items():
            if now_s - since_s > self._settings.light_timeout_s:
                self._failed.setdefault(circuit, now_s + self._settings.quarantine_s)
        self._failed = {
            circuit: until_s
            for circuit, until_s in self._failed.items()
            if circuit not in working & patch.circuits and (now_s < until_s or circuit in patch.circuits)
        }

    def _target(self, patch: Patch) -> frozenset[Circuit]:
        assert self.desired is not None
        switches = self._forwarding.switches
        # Without its switch a circuit cannot be checked, so it is left as it is.
        unseen = frozenset(port for port in self.fabric.uplink if port.node not in switches.channels)
        frozen = frozenset(circuit for circuit in patch.circuits if unseen.intersection(circuit))
        barred = patch.unusable | unseen | ends(frozen)
        target = attainable(switches.topology(), self.desired, self._failed, barred) | frozen
        # A circuit that went dark stays in place, ready for its fibre to be mended, until it is time to remake it.
        taken, now_s = ends(target) | patch.unusable, time.monotonic()
        waiting = (c for c in self.desired & patch.circuits if self._failed.get(c, 0.0) > now_s)
        return target.union(circuit for circuit in waiting if not taken.intersection(circuit))

    def _sound(self, patch: Patch) -> bool:
        assert self.desired is not None
        whole = len(patch.connections) == 2 * len(patch.circuits) >= 2 * len(self.desired)
        usable = not self.suspect & ends(patch.circuits)
        return whole and usable and self._forwarding.switches.topology().rewired(patch.circuits).connected

    def _repair(self, patch: Patch, target: frozenset[Circuit]) -> None:
        started_s, working = time.monotonic(), self._forwarding.switches.topology()
        start = working.rewired(working.circuits & patch.circuits)
        dark = (target & patch.circuits) - start.circuits
        try:
            self._carry_out(stage(start, target - dark), None)
            self.rewirer.connect(self.fabric.uplink.keys() - ends(target), ())
        except (RewireError, OcsError) as error:
            self._retry_s = 0.0 if getattr(error, "unlit", None) else started_s + _RETRY_S
            self._journal.record("failure", f"could not restore the circuits: {error}")
            return
        removed, added = named(patch.circuits - target), named(target - patch.circuits)
        self._status.count("repairs")
        self._journal.record(
            "repair",
            f"removed [{', '.join(removed)}] and added [{', '.join(added)}] to restore the desired circuits as far "
            f"as they can work, in {(time.monotonic() - started_s) * 1000:.0f} ms",
            removed=removed,
            added=added,
        )

    def _carry_out(self, staging: Staging, routes: Routes | None) -> None:
        try:
            self.rewirer.carry_out(staging, routes)
        except RewireError as error:
            self._status.count("failed_rewires")
            self._failed |= dict.fromkeys(error.unlit, time.monotonic() + self._settings.quarantine_s)
            raise

    def _finished(self) -> None:
        if self._unfinished:
            self._journal.intend(self.fabric, None)
            self._unfinished = False
