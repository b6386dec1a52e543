"""The rates of one definition's flows, at each data source.

Samples arrive in batches, up to a second late. Decaying a rate by the clock would make it a sawtooth that
sags between batches. So a batch is spread over the time since the one before it, and a rate is read as of the
time up to which its switch has reported.

Datagrams that are lost, as by a collector that has fallen behind, are known from their numbers. A switch's rates are
scaled by those that it has lately sent over those that have arrived.
"""

import heapq
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from math import exp, expm1
from operator import itemgetter
from typing import Any, NamedTuple

from collector.agents import Batch, SubAgent
from collector.definition import Definition, compile_filter
from collector.packet import KEYS, POSITIONS, Packet

MAX_FLOWS = 100_000
_FADED = 7  # A flow expires after this many smoothing times without a sample, when its rate is below 0.1%.

Source = tuple[str, int]  # An agent and an ifIndex.
Sighting = tuple[Source, int, int, Packet]  # A sample's data source, sampling rate, frame size and flow keys.


class Rate(NamedTuple):
    value: float  # Bytes or frames a second.
    key: str
    updated_s: float


class LoggedFlow(NamedTuple):
    """An entry of the flow log."""

    source: Source
    key: str
    total: int
    start_s: float
    end_s: float


@dataclass(slots=True)
class _Flow:
    key: str
    stream: SubAgent
    updated_s: float
    start_s: float  # With `total`, the part of the flow that has not been logged yet.
    total: int = 0
    rate: float = 0.0


class _Delivery(NamedTuple):
    """A stream's datagrams a second, smoothed as its flows' rates are."""

    updated_s: float
    sent: float
    arrived: float


class FlowTable:
    def __init__(self, definition: Definition, log: Callable[[LoggedFlow], None]) -> None:
        self.definition = definition
        self.refused = 0  # Samples of new flows that found the table full.
        self._log = log
        self._writers = [KEYS[name] for name in definition.key_names]
        positions = [POSITIONS[name] for name in definition.key_names]
        # Given a single position, itemgetter returns a bare value; a slice keeps it a tuple.
        few = slice(positions[0], positions[0] + 1) if positions else slice(0)
        self._key_of: Callable[[Packet], Any] = itemgetter(*positions) if positions[1:] else itemgetter(few)
        self._filter = compile_filter(definition.filter) if definition.filter else None
        self._sources: dict[Source, dict[Packet, _Flow]] = {}
        self._delivery: dict[SubAgent, _Delivery] = {}
        self._size = 0

    def add(self, batch: Batch, samples: Iterable[Sighting]) -> None:
        stream, span_s, sent = batch
        now_s, t, in_bytes = stream.heard_s, self.definition.t, self.definition.value == "bytes"
        weight = -expm1(-span_s / t) / span_s if span_s > 0 else 1 / t
        lately = self._delivery.get(stream) or _Delivery(now_s, 0.0, 0.0)
        kept = exp((lately.updated_s - now_s) / t)
        self._delivery[stream] = _Delivery(now_s, lately.sent * kept + sent * weight, lately.arrived * kept + weight)
        key_of, keep, sources = self._key_of, self._filter, self._sources
        for source, frames, frame_bytes, packet in samples:
            if keep and not keep(packet):
                continue
            key, amount = key_of(packet), frames * frame_bytes if in_bytes else frames
            try:
                flow = sources[source][key]
            except KeyError:
                if None in key or not (new := self._begin(source, key, stream, amount)):
                    continue
                flow = new
            flow.rate = flow.rate * exp((flow.updated_s - now_s) / t) + amount * weight
            flow.stream, flow.updated_s = stream, now_s
            flow.total += amount

    def largest(self, now_s: float) -> Iterator[tuple[Source, list[Rate]]]:
        """Each data source with its `n` largest flows, largest first. Only the call needs the store's lock."""
        t, most = self.definition.t, self.definition.n
        sources = [(source, list(flows.values())) for source, flows in self._sources.items()]

        def rate(flow: _Flow) -> Rate:
            decay = exp(min(flow.updated_s - flow.stream.known_until(now_s), 0.0) / t)
            # Samples go on arriving during a long listing, so the scale must be of the same moment as the rate.
            lately = self._delivery.get(flow.stream)
            scale = max(lately.sent / lately.arrived, 1.0) if lately else 1.0
            return Rate(flow.rate * decay * scale, flow.key, flow.updated_s)

        return ((source, heapq.nlargest(most, map(rate, flows))) for source, flows in sources)

    def sweep(self, now_s: float) -> None:
        """Remove expired flows. Log them, and the flows that have reached the active timeout."""
        definition = self.definition
        faded_s = now_s - 2 * _FADED * definition.t
        self._delivery = {stream: lately for stream, lately in self._delivery.items() if lately.updated_s > faded_s}
        for source, flows in list(self._sources.items()):
            for key, flow in list(flows.items()):
                ended = flow.stream.known_until(now_s) - flow.updated_s > _FADED * definition.t
                if ended or now_s - flow.start_s >= definition.activeTimeout:
                    if definition.log and flow.total and not definition.flowStart:
                        self._log(LoggedFlow(source, flow.key, flow.total, flow.start_s, flow.updated_s))
                    flow.start_s, flow.total = now_s, 0
                if ended:
                    del flows[key]
                    self._size -= 1
            if not flows:
                del self._sources[source]

    def _begin(self, source: Source, key: Packet, stream: SubAgent, amount: int) -> _Flow | None:
        if self._size >= MAX_FLOWS:
            self.refused += 1
            return None
        self._size += 1
        text = self.definition.fs.join(write(value) for write, value in zip(self._writers, key, strict=True))
        if self.definition.log and self.definition.flowStart:
            self._log(LoggedFlow(source, text, amount, stream.heard_s, stream.heard_s))
        flow = self._sources.setdefault(source, {})[key] = _Flow(text, stream, stream.heard_s, stream.heard_s)
        return flow
