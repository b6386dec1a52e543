"""Whether the processor, and not the links, set a run's pace."""

import time
from dataclasses import dataclass
from pathlib import Path

SATURATED = 0.9


@dataclass(frozen=True)
class CpuUse:
    switch: float
    """Cores used by ovs-vswitchd. Its userspace datapath forwards on one thread, so 1 is its ceiling."""
    machine: float
    """The busy share of all cores, 0..1."""

    @property
    def limited(self) -> bool:
        return max(self.switch, self.machine) > SATURATED


@dataclass(frozen=True)
class CpuMark:
    time_s: float
    switch_s: float
    idle_ticks: int
    all_ticks: int

    @classmethod
    def now(cls, switch_s: float) -> "CpuMark":
        # user, nice, system, idle, iowait, irq, softirq, steal
        ticks = [int(field) for field in Path("/proc/stat").read_text().split()[1:9]]
        return cls(time.monotonic(), switch_s, ticks[3] + ticks[4], sum(ticks))

    def since(self, earlier: "CpuMark") -> CpuUse:
        ticks = self.all_ticks - earlier.all_ticks
        busy = ticks - (self.idle_ticks - earlier.idle_ticks)
        return CpuUse(
            (self.switch_s - earlier.switch_s) / (self.time_s - earlier.time_s), busy / max(ticks, 1)
        )
