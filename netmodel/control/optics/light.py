"""How long this fabric's circuits take to light: from the order to the mirrors until probes cross both ways."""

import statistics
from collections.abc import Collection

from netmodel.control.part import Part
from netmodel.control.settings import ControlSettings
from netmodel.control.step import Step
from netmodel.fabric.model import Circuit

GUESS_S = 6.0
"""Published transceivers take about this long to regain a link."""

_FIRST_TIMEOUT_S = 15.0
_LONGEST_S = 60.0
_MARGIN = 2
_KEPT = 5
_SLOW_S = 1.0
_USUAL_TIMEOUT_S = ControlSettings.model_fields["light_timeout_s"].default


class LightTimes(Part):
    def __init__(self, settings: ControlSettings, measured_s: tuple[float, ...]) -> None:
        self.measured_s = measured_s
        """Of the latest stages, oldest first."""
        self._least_s = settings.light_timeout_s
        self._timeout_given = settings.light_timeout_s != _USUAL_TIMEOUT_S
        guess_s = min(GUESS_S, self._least_s / _MARGIN) if self._timeout_given else GUESS_S
        self._guess_s = guess_s if settings.light_s is None else settings.light_s
        self._told_s = () if settings.light_s is None else (settings.light_s,)
        self._lighting: tuple[float, frozenset[Circuit]] | None = None
        """When the last stage's mirrors moved, and its circuits that are still dark."""
        self._partly_s: float | None = None

    @property
    def usual_s(self) -> float:
        return statistics.median_low(self._known_s) if self.measured_s else self._guess_s

    @property
    def slow(self) -> bool:
        return self.usual_s >= _SLOW_S

    @property
    def timeout_s(self) -> float:
        """For a circuit that has just been made."""
        if not self.measured_s and not self._timeout_given:
            return max(_FIRST_TIMEOUT_S, self.relight_s)
        # One late stage may be a fault that was mended meanwhile, such as a cable that was out. Two are the optics.
        longest_s = min(sorted(self._known_s)[-2:], default=0.0)
        return max(self.relight_s, min(_MARGIN * longest_s, _LONGEST_S))

    @property
    def relight_s(self) -> float:
        """For a circuit that has gone dark by itself."""
        return max(self._least_s, min(_MARGIN * self.usual_s, _LONGEST_S))

    @property
    def _known_s(self) -> tuple[float, ...]:
        """The time in the settings counts as the first stage's."""
        return (*self._told_s, *self.measured_s)[-_KEPT:]

    def moved(self, step: Step, circuits: Collection[Circuit]) -> None:
        self._lighting = (step.now_s, frozenset(circuits)) if circuits else None
        self._partly_s = None

    def look(self, step: Step, lit: frozenset[Circuit]) -> None:
        """A stage is timed even if it lights after it was given up on."""
        if self._lighting and not self._lighting[1].isdisjoint(lit):
            moved_s, dark = self._lighting
            self._lighting, self._partly_s = (moved_s, dark - lit), step.now_s - moved_s
            if dark <= lit:
                self.take_as_it_is()
                self._lighting = None

    def take_as_it_is(self) -> None:
        """Those of the stage's circuits that have lit show how long light takes, whatever becomes of the others."""
        if self._partly_s is not None and self._partly_s <= _LONGEST_S:
            self.measured_s = (*self.measured_s, round(self._partly_s, 3))[-_KEPT:]
        self._partly_s = None

    def look_again(self) -> None:
        """The light may have come at any time while nobody watched."""
        self._lighting = None
