"""Carrying out a change of circuits. For each stage: drain, switch, wait for light and probes, undrain."""

import time
from collections.abc import Iterable
from typing import Literal, NamedTuple

from controller.forwarding import Forwarding
from controller.ocs.client import OcsClient, OcsError
from controller.openflow.channel import SwitchError
from controller.patching import Patch, ends
from netmodel.fabric.circuits import cross_connects
from netmodel.fabric.model import Circuit, Port
from netmodel.planning.staging import Stage, Staging
from netmodel.routing.routes import Routes
from runtime.settings import Settings

Phase = Literal["drain", "switch", "undrain", "done", "failed"]

_DRAIN_LIMIT_S = 1.0
_POLL_S = 0.002
_MARKS = 60


class Mark(NamedTuple):
    """The beginning of a phase, in seconds since the epoch."""

    time: float
    phase: Phase
    stage: Stage


class RewireError(Exception):
    """A change stopped part-way. Traffic is back on whichever circuits work."""

    def __init__(self, reason: str, unlit: Iterable[Circuit] = ()) -> None:
        super().__init__(reason)
        self.unlit = frozenset(unlit)


class Rewirer:
    def __init__(self, settings: Settings, forwarding: Forwarding, ocs: OcsClient) -> None:
        self.marks: tuple[Mark, ...] = ()
        """The latest phases, oldest first."""
        self._settings = settings
        self._forwarding = forwarding
        self._switches = forwarding.switches
        self._ocs = ocs

    @property
    def busy(self) -> bool:
        return any(mark.phase not in ("done", "failed") for mark in self.marks[-1:])

    def carry_out(self, staging: Staging, routes_after: Routes | None) -> None:
        stages = staging.stages
        end: Phase = "failed"
        if not self._settings.staged:
            remove, add = {c for s in stages for c in s.remove}, {c for s in stages for c in s.add}
            stages = (Stage(tuple(sorted(remove - add)), tuple(sorted(add - remove))),)
        try:
            for number, stage in enumerate(stages, 1):
                ports = ends(stage.remove + stage.add)
                now = self._forwarding.desired.topology
                # Draining circuits that the fabric cannot do without would only start the outage early.
                if self._settings.staged and len(now.without(ports).islands) == len(now.islands):
                    self._drain(stage, ports)
                self._switch(stage, ports)
                self._mark("undrain", stage)
                last = number == len(stages)
                self._forwarding.request(routes_after if last else self._forwarding.desired.routes, avoid=())
            end = "done"
        except (OcsError, SwitchError) as error:
            raise RewireError(str(error)) from None
        finally:
            self._switches.silent = frozenset()
            self._forwarding.request(avoid=())
            if self.busy:
                self._mark(end, self.marks[-1].stage)

    def connect(self, ports: Iterable[Port], circuits: Iterable[Circuit]) -> None:
        """Break our connections on these uplinks, but for these circuits, which are made."""
        fabric = self._switches.fabric
        wanted = cross_connects(fabric, circuits)
        numbers = {number for port in ports for number in (fabric.uplink[port].ingress, fabric.uplink[port].egress)}
        ours = Patch.of(fabric, self._ocs.connections(), ()).connections
        self._ocs.change({i: e for i, e in ours.items() if {i, e} & numbers and wanted.get(i) != e}, wanted)

    def _mark(self, phase: Phase, stage: Stage) -> None:
        self.marks = (*self.marks, Mark(time.time(), phase, stage))[-_MARKS:]

    def _drain(self, stage: Stage, ports: frozenset[Port]) -> None:
        self._mark("drain", stage)
        self._switches.silent = ports
        if not self._forwarding.request(avoid=ports):
            raise RewireError("the switches did not confirm the routes round the circuits")
        # A barrier says that the rules have changed, not that queues and cached flows have emptied.
        deadline_s, counts = time.monotonic() + _DRAIN_LIMIT_S + self._settings.drain_s, self._switches.packets(ports)
        while True:
            time.sleep(self._settings.drain_s)
            before, counts = counts, self._switches.packets(ports)
            if counts == before:
                return
            if time.monotonic() > deadline_s:
                busy = ", ".join(str(port) for port in sorted(counts) if counts[port] != before.get(port))
                raise RewireError(f"traffic that is not ours to move stays on {busy}")

    def _switch(self, stage: Stage, ports: frozenset[Port]) -> None:
        self._mark("switch", stage)
        self.connect(ports, stage.add)
        self._switches.silent = frozenset()
        self._switches.forget(ports)
        deadline_s = time.monotonic() + self._settings.light_timeout_s
        while unlit := set(stage.add) - self._switches.topology().circuits:
            if time.monotonic() > deadline_s:
                self.connect(ends(unlit), ())  # Their light may be going to somebody else's port.
                raise RewireError(f"no probe crossed {', '.join(map(str, sorted(unlit)))}", unlit)
            time.sleep(_POLL_S)
