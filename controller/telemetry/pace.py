"""How often switches report, which differs a thousandfold between Open vSwitch on a laptop and hardware."""

import statistics
from collections.abc import Hashable, Mapping

from netmodel.traffic.heavy import SMOOTHING_S

STALE_S = 2.5  # Switches that poll their counters every second are never silent for this long.
PATIENT_S = 65.0  # Two of the longest polling intervals in common use.
LONGEST_SMOOTHING_S = 16

_FRAME_BITS = 12_000
_SPARSE_SAMPLING = 50
_FEWEST_SAMPLES, _WANTED_SAMPLES = 4, 12  # Of a full link, in one smoothing time.
_EVIDENCE, _MEMORY = 12, 20_000  # The fewest and the most samples from which their rate is estimated.


class Periods:
    """Each source's polling period, which is the age that its counters reach before new ones come."""

    def __init__(self) -> None:
        self._periods_s: dict[Hashable, float] = {}
        self._seen: tuple[float, Mapping[tuple[Hashable, Hashable], float]] = (0.0, {})

    def update(self, now_s: float, ages_s: Mapping[tuple[Hashable, Hashable], float]) -> None:
        """Take the age of the counters of each source and port."""
        (then_s, before), self._seen = self._seen, (now_s, ages_s)
        reached: dict[Hashable, float] = {}
        for key in ages_s.keys() & before.keys():
            if ages_s[key] < before[key] + now_s - then_s - 0.5:
                reached[key[0]] = max(before[key], reached.get(key[0], 0.0))
        sources = {source for source, _ in ages_s}
        self._periods_s = {source: s for source, s in self._periods_s.items() if source in sources} | reached

    def limit_s(self, source: Hashable) -> float:
        """How long it may be silent. One whose period is not known yet is taken to be like most."""
        usual_s = statistics.median_high(self._periods_s.values()) if self._periods_s else PATIENT_S
        return min(max(STALE_S, 2 * self._periods_s.get(source, usual_s)), PATIENT_S)

    @property
    def longest_s(self) -> float:
        return max(map(self.limit_s, self._periods_s), default=self.limit_s(None))


class Sampling:
    """The smoothing that the switches' sampling calls for. Its rate is estimated as frames over samples."""

    def __init__(self, link_mbps: float) -> None:
        self._frames_per_s = link_mbps * 1e6 / _FRAME_BITS
        self._last: tuple[float, float, float, float] | None = None
        self._frames = self._samples = 0.0

    def smoothing_s(self, present_s: float, now_s: float, samples: float, frames_per_s: float) -> float:
        """`samples` is the collector's running total, and `frames_per_s` its sum over all flows and hops."""
        last, self._last = self._last, (now_s, samples, frames_per_s, present_s)
        if last is None or samples < last[1] or now_s - last[0] > 2 * present_s or present_s != last[3]:
            self._frames = self._samples = 0.0
            return present_s
        # A smoothed rate trails its samples. What has not shown yet is the rate times the smoothing time.
        self._frames += last[2] * (now_s - last[0]) + (frames_per_s - last[2]) * present_s
        self._samples += samples - last[1]
        if self._samples > _MEMORY:
            self._frames, self._samples = self._frames / 2, self._samples / 2
        if self._samples < _EVIDENCE:
            return present_s
        one_in = self._frames / self._samples
        sample_s = one_in / self._frames_per_s
        if one_in < _SPARSE_SAMPLING or _FEWEST_SAMPLES * sample_s <= SMOOTHING_S:
            return present_s if one_in < 1 else SMOOTHING_S
        wanted_s = min(max(round(_WANTED_SAMPLES * sample_s), 2), LONGEST_SMOOTHING_S)
        return present_s if present_s / 2 <= wanted_s <= 2 * present_s else wanted_s
