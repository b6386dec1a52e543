"""Whether this controller may still act. After a silence, such as a frozen process, another may have taken over."""

import math
import time
from collections.abc import Callable

BEAT_S = 0.25

_SILENCE_S = 1.5  # A standby waits for 2 s, and then listens.
_LISTEN_S = 3 * BEAT_S


class Charge:
    """While it is in doubt, messages to the switches and orders to the optics wait."""

    def __init__(self, clock: Callable[[], float], decided_s: Callable[[], float]) -> None:
        """`decided_s` gives the time of the core's latest step, by which it had taken in all that was heard."""
        self.losses = 0
        """How often another controller has been found in charge."""
        self._clock, self._decided_s = clock, decided_s
        self._beat_s, self._doubted_until_s = math.inf, -math.inf

    @property
    def certain(self) -> bool:
        return self._clock() < self._beat_s + _SILENCE_S and self._decided_s() >= self._doubted_until_s

    def beat(self) -> None:
        now_s = self._clock()
        if now_s >= self._beat_s + _SILENCE_S:
            self._doubted_until_s = now_s + _LISTEN_S
        self._beat_s = now_s

    def kept_since(self, losses: int) -> bool:
        """Waits for any doubt to end."""
        while not self.certain and self.losses == losses:
            time.sleep(0.01)
        return self.losses == losses
