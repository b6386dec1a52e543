"""When to rewire.

Each turn, once rerouting has done what it can, tell `due` whether trouble remains. If a plan is due, get one
and ask whether it `pays`; then report it as `rewired` or `declined`.
"""

import math
from collections.abc import Hashable, Iterable
from typing import Literal

from netmodel.control.part import Part
from netmodel.control.settings import ControlSettings
from netmodel.fabric.topology import Topology
from netmodel.planning.staging import Staging

STAGE_S = 0.22
"""How long a stage takes, apart from the wait for light: the drain, and the new routes."""

OUTAGE_S = 0.3
"""What a partition costs all traffic beyond the dark time: TCP's retransmission timeout."""

SHORTEST_S = 2.0
"""Traffic that will end sooner is not worth a plan. Its end is seen a second late, and TCP takes as long to gain."""

Verdict = Literal["better", "same", "worse", "unclear"]

_MAX_BACKOFF, _MAX_PATIENCE = 64, 8  # In cooldowns.
_NEW_S = 2.0  # Traffic of this age gets `horizon_s`. What has lasted longer is expected to go on longer, in proportion.


def duration_s(staging: Staging, light_s: float) -> float:
    return sum(STAGE_S + light_s * bool(stage.add) for stage in staging.stages)


def cost_s(topology: Topology, staging: Staging, light_s: float, gain: float) -> float:
    """What a change costs, as seconds of traffic at its new speed, which is `gain` times the present one.

    Until its last stage is lit, traffic keeps at best its present speed, on the share of the links that is not dark.
    """
    whole_s = duration_s(staging, light_s)
    if not staging.hitless:
        return whole_s + OUTAGE_S
    links, circuits, lit = len(topology.circuits) + len(topology.fabric.links), 0, 0.0
    for stage in staging.stages:
        lit += (links + circuits - len(stage.remove)) / max(links, 1) / len(staging.stages)
        circuits += len(stage.add) - len(stage.remove)
    return whole_s * (1 - min(lit, 1.0) / max(gain, 1.0))


class RewirePolicy(Part):
    def __init__(self, settings: ControlSettings) -> None:
        self._settings = settings
        self._trouble: Hashable | None = None
        self._troubled_since = self._steady_since = 0.0
        self._rested_at = self._retry_at = -math.inf
        self._backoff = 1
        self._in_vain = False
        self._declines = 0

    def could_gain(self, slowdowns: Iterable[float]) -> bool:
        """Whether any job is so slow that there is room for a gain worth having."""
        return max(slowdowns, default=1.0) > 1 + self._settings.min_gain

    def due(self, now_s: float, trouble: Hashable | None) -> bool:
        """Whether to ask for a plan. `trouble` is None when all is well, or else names the present flows.

        Trouble must last, and its flows must hold still, so that a job is seen whole before it is planned for.
        """
        if self._trouble is None:
            self._troubled_since = now_s
        if trouble != self._trouble:
            self._steady_since, self._retry_at, self._declines = now_s, -math.inf, 0
        self._trouble = trouble
        patience_s = self._settings.patience_s
        lasted = now_s - self._steady_since >= patience_s or now_s - self._troubled_since >= 5 * patience_s
        return trouble is not None and lasted and now_s >= max(self._rested_at, self._retry_at)

    def waits_for(self, now_s: float) -> str | None:
        """Why no plan is due for the present trouble. None if that is because one was declined."""
        if now_s < self._rested_at:
            after = "a rewire that did not help" if self._in_vain else "the last rewire"
            return f"it rests for another {math.ceil(self._rested_at - now_s)} s after {after}"
        return None if now_s < self._retry_at else "it waits to see whether the contention lasts"

    def pays(self, gain: float, cost_s: float, lasting_s: float = math.inf, age_s: float = 0.0) -> bool:
        """Whether, over the horizon and net of its cost, the change clearly beats staying as we are."""
        horizon_s = min(self._settings.horizon_s * max(1.0, age_s / _NEW_S), lasting_s)
        return gain * (horizon_s - cost_s) > horizon_s * (1 + self._settings.min_gain)

    def declined(self, now_s: float) -> None:
        """No plan paid. The same trouble is not looked at again for a while, and for longer each time."""
        wait_s = self._settings.cooldown_s * min(2**self._declines, _MAX_PATIENCE)
        self._troubled_since, self._retry_at, self._declines = now_s, now_s + wait_s, min(self._declines + 1, 8)

    def planned_ahead(self, now_s: float, flows: Hashable) -> None:
        """These flows were announced, and have had their plan. Any trouble among them is no news."""
        self._trouble, self._declines = flows, _MAX_PATIENCE
        self.declined(now_s)

    def rewired(self, now_s: float) -> None:
        self._trouble, self._rested_at = None, max(self._rested_at, now_s + self._settings.cooldown_s)

    def judged(self, now_s: float, verdict: Verdict) -> None:
        """How the last rewire turned out. A bad one doubles the wait before the next, as does a second in vain."""
        if verdict == "better":
            self._backoff = 1
        elif verdict == "worse" or self._in_vain:
            self._backoff = min(2 * self._backoff, _MAX_BACKOFF)
            self._rested_at = now_s + self._backoff * self._settings.cooldown_s
        self._in_vain = verdict != "better"
