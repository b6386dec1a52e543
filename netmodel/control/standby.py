"""What a controller knows of another that is in charge of its switches, and whether it may take that one's place."""

from typing import Literal

from netmodel.control.actions import Intent
from netmodel.control.observations import Seniority
from netmodel.control.part import Part
from netmodel.control.step import Step
from netmodel.fabric.model import Fabric

STANDING_BY = "another controller runs these switches, so this one changes nothing"
UNINFORMED = (
    "the other controller has gone, but this one does not have its latest pause, jobs and circuits, so it changes "
    "nothing; start the other again, or restart this one to go by its own journal"
)


class Standby(Part):
    def __init__(self, seniority: Seniority) -> None:
        self.seniority = seniority
        """This controller's own."""
        self.rival_s: float | None = None
        """When another controller was last heard, while this one stands by."""
        self.alone = False
        """Whether that one has gone, and this one still cannot take over."""
        self._intent: Literal["own", "lacking", "inherited"] = "own"
        self._rival_started_ms = seniority.started_ms

    @property
    def lacks_intent(self) -> bool:
        return self._intent == "lacking"

    @property
    def reason(self) -> str:
        if self.alone:
            return UNINFORMED
        return STANDING_BY + "; it does not have that one's pause, jobs and circuits yet" * self.lacks_intent

    def heard(self, step: Step, rival: Seniority) -> None:
        self.rival_s, self.alone = step.now_s, False
        self._rival_started_ms = min(self._rival_started_ms, rival.started_ms)
        if not rival.starting and self._intent == "own":
            self._intent = "lacking"

    def inherits(self, intent: Intent | None, fabric: Fabric) -> bool:
        """An intent for another fabric is as good as none."""
        if self.rival_s is None:
            return False
        fits = intent is not None and _fits(intent, fabric)
        self._intent = "inherited" if fits else "lacking"
        return fits

    def deaf(self) -> None:
        """No switch is connected, so the intent may change unheard."""
        if self._intent == "inherited":
            self._intent = "lacking"

    def takes_over(self, step: Step, limit_s: float) -> bool:
        """It then counts as older than the one that it replaces, which gives way if it was only slow."""
        if self.rival_s is None or not step.reached(self.rival_s + limit_s):
            return False
        self.alone = self.lacks_intent
        if not self.alone:
            self.rival_s, self._intent = None, "own"
            self.seniority = self.seniority._replace(started_ms=max(self._rival_started_ms - 1, 0))
        return not self.alone


def _fits(intent: Intent, fabric: Fabric) -> bool:
    hosts = {*fabric.host, *dict(intent.hosts)}
    ports = {port for circuit in intent.circuits or () for port in circuit}
    return ports <= fabric.uplink.keys() and all(hosts.issuperset(job.nics) for job in intent.jobs)
