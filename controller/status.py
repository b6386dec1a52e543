"""The health of the services round the controller, and the times of its run. The rest comes from the core."""

import logging
import time
from collections.abc import Mapping

from netmodel.control import core
from netmodel.control.health import STARTING

log = logging.getLogger(__name__)

PARTS = ("switches", "links", "rules", "ocs", "circuits", "collector", "agent", "journal", "controller")

COUNTERS = core.COUNTERS | {"flow_changes": "Flow and group modifications sent to switches"}


class Status:
    def __init__(self) -> None:
        self.health: dict[str, str | None] = dict.fromkeys(PARTS)
        """For each part, what is wrong with it, or None."""
        self.flow_changes = 0
        self.started = time.time()
        self.run = self.started
        """When this run began: the controller started, or switches connected after all had gone."""
        self.last_measured: float | None = None
        """When the traffic was last known."""
        self._had_switches = self._lost_switches = False
        self._logged: Mapping[str, str | None] = {}

    def report(self, part: str, fault: str | None) -> None:
        self.health[part] = fault

    def follow(self, state: core.State) -> None:
        connected = bool(state.forwarding.switches.connected)
        if connected and self._lost_switches:
            self.run = time.time()
        self._had_switches |= connected
        self._lost_switches = self._had_switches and not connected
        if state.rerouting.traffic is not None:
            self.last_measured = time.time()

    def log_changes(self, health: Mapping[str, str | None]) -> None:
        before, self._logged = self._logged, health
        for part, fault in health.items():
            if fault != before.get(part) and fault != STARTING:
                log.log(logging.WARNING if fault else logging.INFO, "%s: %s", part, fault or "well")
