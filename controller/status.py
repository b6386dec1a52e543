"""What is degraded, and counts of what has happened."""

import logging
import threading

log = logging.getLogger(__name__)

PARTS = ("switches", "links", "rules", "ocs", "circuits", "collector", "agent", "journal")

STARTING = "starting"

COUNTERS = {
    "rewires": "Changes of circuits made for speed or on request",
    "reroutes": "Turns in which heavy flows were moved",
    "repairs": "Changes of circuits made to restore the desired ones",
    "rollbacks": "Rewires undone because traffic got slower",
    "failed_rewires": "Changes of circuits that could not be completed",
    "refused_plans": "Plans that did not pass the controller's check",
    "fallbacks": "Routes that came from ksp because the router's own was unsound or missing",
    "flow_changes": "Flow and group modifications sent to switches",
}


class Status:
    def __init__(self) -> None:
        self.health: dict[str, str | None] = dict.fromkeys(PARTS)
        """For each part, what is wrong with it, or None."""
        self.counters = dict.fromkeys(COUNTERS, 0)
        self._lock = threading.Lock()

    def report(self, part: str, fault: str | None) -> None:
        before, self.health[part] = self.health[part], fault
        if fault != before and fault != STARTING:
            log.log(logging.WARNING if fault else logging.INFO, "%s: %s", part, fault or "well")

    def count(self, counter: str, amount: int = 1) -> None:
        with self._lock:
            self.counters[counter] += amount
