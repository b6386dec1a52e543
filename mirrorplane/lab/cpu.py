"""Whether the processor, and not the links, set a run's pace."""

import time
from dataclasses import dataclass
from pathlib import Path

MAX_BUSY = 0.95
MAX_LAG_MS = 6.0  # Half of what a link's queue holds, so that beyond it queues run dry while packets wait.


@dataclass(frozen=True)
class CpuUse:
    switch: float
    """Cores used by ovs-vswitchd. On the userspace datapath any traffic at all brings this near 1."""
    machine: float
    """The busy share of all cores, 0..1."""
    lag_ms: float = 0.0
    """How long ovs-vswitchd took, on average, to begin on a packet."""

    @property
    def limited(self) -> bool:
        return self.machine > MAX_BUSY or self.lag_ms > MAX_LAG_MS


@dataclass(frozen=True)
class CpuMark:
    time_s: float
    idle_ticks: int
    all_ticks: int
    switch_s: float
    lag_count: int
    lag_s: float

    @classmethod
    def now(cls, switch_s: float, lag_count: int, lag_s: float) -> "CpuMark":
        # user, nice, system, idle, iowait, irq, softirq, steal
        ticks = [int(field) for field in Path("/proc/stat").read_text().split()[1:9]]
        return cls(time.monotonic(), ticks[3] + ticks[4], sum(ticks), switch_s, lag_count, lag_s)

    def since(self, earlier: "CpuMark") -> CpuUse:
        ticks = self.all_ticks - earlier.all_ticks
        return CpuUse(
            switch=(self.switch_s - earlier.switch_s) / (self.time_s - earlier.time_s),
            machine=(ticks - (self.idle_ticks - earlier.idle_ticks)) / max(ticks, 1),
            lag_ms=1e3 * (self.lag_s - earlier.lag_s) / max(self.lag_count - earlier.lag_count, 1),
        )
