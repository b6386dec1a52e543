"""State for each sFlow agent: datagram statistics, and the time up to which each sub-agent has reported."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from collector.datagram import Datagram

# A switch flushes its buffered samples at least once a second. The extra 0.2 s allows for a late timer.
HOLD_S = 1.2
_REORDER_WINDOW = 64
# What was lost over a longer time is too old to count, and a larger jump is a counter that was reset.
_OUTAGE_S, _MOST_LOST = 2 * HOLD_S, 100_000


@dataclass(slots=True, eq=False)
class SubAgent:
    """The datagrams of one sub-agent, which in Open vSwitch is one bridge."""

    sequence: int
    uptime_ms: int
    heard_s: float

    def known_until(self, now_s: float) -> float:
        """Samples taken after this time may still be buffered in the switch, which holds none for over `HOLD_S`."""
        return max(self.heard_s, now_s - HOLD_S)


class Batch(NamedTuple):
    """One datagram's place in its stream."""

    stream: SubAgent
    span_s: float
    """The time over which its samples were gathered."""
    sent: int
    """The datagrams that it stands for: itself, and those that were lost just before it."""


@dataclass
class Agent:
    first_seen_s: float
    last_seen_s: float
    sender: str = ""
    uptime_ms: int = 0
    streams: dict[int, SubAgent] = field(default_factory=dict)
    counts: Counter[str] = field(default_factory=Counter)

    def hear(self, datagram: Datagram, sender: str, now_s: float) -> Batch | None:
        """None for a duplicate."""
        self.last_seen_s, self.sender, self.uptime_ms = now_s, sender, datagram.uptime_ms
        self.counts["sFlowDatagramsReceived"] += 1
        if not (stream := self.streams.get(datagram.sub_agent)):
            stream = self.streams[datagram.sub_agent] = SubAgent(datagram.sequence - 1, 0, now_s - HOLD_S)
        ahead = (datagram.sequence - stream.sequence + 2**31) % 2**32 - 2**31
        # A restart moves the sequence number and uptime far back. A reordered datagram is only slightly behind.
        restarted = ahead < -_REORDER_WINDOW or datagram.uptime_ms < stream.uptime_ms - 2000
        if ahead == 0 and not restarted:
            self.counts["sFlowDatagramsDuplicates"] += 1
            return None
        sent = 1
        if ahead < 0 and not restarted and datagram.sequence > 1:
            sent = 0
            self.counts["sFlowDatagramsOutOfOrder"] += 1
            self.counts["sFlowDatagramsLost"] = max(self.counts["sFlowDatagramsLost"] - 1, 0)
        else:
            if ahead > 1 and not restarted:
                self.counts["sFlowDatagramsLost"] += ahead - 1
                sent = ahead if now_s - stream.heard_s < _OUTAGE_S and ahead < _MOST_LOST else 1
            stream.sequence, stream.uptime_ms = datagram.sequence, datagram.uptime_ms
        self.counts["sFlowFlowSamples"] += len(datagram.flows)
        self.counts["sFlowCounterSamples"] += len(datagram.counters)
        span_s, stream.heard_s = min(now_s - stream.heard_s, HOLD_S), now_s
        return Batch(stream, span_s, sent)

    def report(self, now_s: float) -> dict[str, object]:
        names = ("Received", "Lost", "OutOfOrder", "Duplicates")
        counted = (*(f"sFlowDatagrams{name}" for name in names), "sFlowFlowSamples", "sFlowCounterSamples")
        return {
            "firstSeen": age_ms(self.first_seen_s, now_s),
            "lastSeen": age_ms(self.last_seen_s, now_s),
            "uptime": self.uptime_ms,
            "sFlowDatagramSource": [self.sender],
        } | {name: self.counts[name] for name in counted}


def age_ms(then_s: float, now_s: float) -> int:
    return round(1000 * (now_s - then_s))
