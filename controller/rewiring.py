"""Carrying out a change of circuits. For each stage: drain, switch, wait for light and probes, undrain."""

import time
from collections.abc import Iterable
from typing import Literal

from controller.channel import SwitchError
from controller.forwarding import Forwarding
from controller.ocs_client import OcsClient, OcsError
from controller.patching import Patch, cross_connects, ends
from netmodel.fabric import Circuit, Port
from netmodel.planning.staging import Stage, Staging
from netmodel.routes import Routes
from netmodel.settings import Settings

Phase = Literal["drain", "switch", "undrain"]

_DRAIN_LIMIT_S = 1.0
_POLL_S = 0.002


class RewireError(Exception):
    """A change stopped part-way. Traffic is back on whichever circuits work."""

    def __init__(self, reason: str, unlit: Iterable[Circuit] = ()) -> None:
        super().__init__(reason)
        self.unlit = frozenset(unlit)


class Rewirer:
    def __init__(self, settings: Settings, forwarding: Forwarding, ocs: OcsClient) -> None:
        self.phases: dict[Circuit, Phase] = {}
        """The circuits of the stage in progress."""
        self._settings = settings
        self._forwarding = forwarding
        self._switches = forwarding.switches
        self._ocs = ocs

    def carry_out(self, staging: Staging, routes_after: Routes | None) -> None:
        stages = staging.stages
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
                self.phases = dict.fromkeys(stage.add, "undrain")
                last = number == len(stages)
                self._forwarding.request(routes_after if last else self._forwarding.desired.routes, avoid=())
        except (OcsError, SwitchError) as error:
            raise RewireError(str(error)) from None
        finally:
            self.phases, self._switches.silent = {}, frozenset()
            self._forwarding.request(avoid=())

    def connect(self, ports: Iterable[Port], circuits: Iterable[Circuit]) -> None:
        """Break our connections on these uplinks, but for these circuits, which are made."""
        fabric = self._switches.fabric
        wanted = cross_connects(fabric, circuits)
        numbers = {number for port in ports for number in (fabric.uplink[port].ingress, fabric.uplink[port].egress)}
        ours = Patch.of(fabric, self._ocs.connections(), ()).connections
        self._ocs.change({i: e for i, e in ours.items() if {i, e} & numbers and wanted.get(i) != e}, wanted)

    def _drain(self, stage: Stage, ports: frozenset[Port]) -> None:
        self.phases, self._switches.silent = dict.fromkeys(stage.remove, "drain"), ports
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
        self.phases = dict.fromkeys(stage.remove + stage.add, "switch")
        self.connect(ports, stage.add)
        self._switches.silent = frozenset()
        self._switches.forget(ports)
        deadline_s = time.monotonic() + self._settings.light_timeout_s
        while unlit := set(stage.add) - self._switches.topology().circuits:
            if time.monotonic() > deadline_s:
                self.connect(ends(unlit), ())  # Their light may be going to somebody else's port.
                raise RewireError(f"no probe crossed {', '.join(map(str, sorted(unlit)))}", unlit)
            time.sleep(_POLL_S)
