"""The network state database: the newest HNSA from each switch, and the decisions that follow from them."""

import math
import random
from collections import Counter
from functools import cache

import numpy as np

from agents.protocol.network import FrozenModel
from agents.routers.exact.layout import CORE, EDGE
from agents.routers.mistill.fields import SYMBOLS
from netmodel.formats.hnsa import HnsaFrame

_SEQUENCES = 2**32
_TIE = 0.05  # Logits this close are taken as equal.


class StateDatabase:
    """A switch that was never heard counts as idle, as in a pod on ECMP. One that has fallen silent is avoided."""

    def __init__(self, network: FrozenModel, hold_s: float, rng: random.Random, counts: Counter[str]) -> None:
        self.heard: dict[int, tuple[float, HnsaFrame]] = {}
        self.expired: set[int] = set()
        self.failures = 0
        """Counts the changes in which links are known to be down."""
        self.urgent_s = -math.inf
        """When a change was last heard of."""
        self._network, self._hold_s, self._rng, self._counts = network, hold_s, rng, counts
        self._question = cache(network.question)
        layout = network.layout
        self._tier, self._pod, self._position = (part.tolist() for part in layout.address)
        self.row = np.zeros(layout.switches * layout.slots * SYMBOLS + 1, dtype=np.float32)
        self._fields = self.row[:-1].reshape(layout.switches, layout.slots, SYMBOLS)
        self._fields[:] = network.fields(network.all_up)
        self._contents = [network.all_up] * layout.switches
        self._dead = [(False,) * network.half] * layout.switches

    def take(self, now_s: float, frame: bytes) -> HnsaFrame | None:
        """The frame's HNSA if it is news. Copies and late ones are not."""
        message = HnsaFrame.of(frame)
        if message is None or message.origin >= len(self._tier) or self._tier[message.origin] == CORE:
            self._counts["hnsas_malformed"] += 1
            return None
        if known := self.heard.get(message.origin):
            ahead = (message.sequence - known[1].sequence) % _SEQUENCES
            if not 0 < ahead < _SEQUENCES // 2:
                return None
        self.heard[message.origin] = now_s, message
        self.expired.discard(message.origin)
        self.urgent_s = now_s if message.urgent else self.urgent_s
        self.put(message.origin, message.content)
        return message

    def put(self, switch: int, content: int) -> None:
        if content != self._contents[switch]:
            self._contents[switch], (self._fields[switch], dead) = content, self._network.read(content)
            self.failures += dead != self._dead[switch]
            self._dead[switch] = dead

    def expire(self, now_s: float) -> None:
        """There is no way round a destination's ToR, so a silent one counts as idle."""
        for origin in [origin for origin, (heard_s, _) in self.heard.items() if now_s - heard_s > self._hold_s]:
            del self.heard[origin]
            self.expired.add(origin)
            self.put(origin, self._network.all_up if self._tier[origin] == EDGE else self._network.all_down)

    def decide(self, switch: int, host: int) -> int | None:
        """The model's uplink, counted from 0. None, which is a fallback, if it drops or goes down from here."""
        network = self._network
        logits = network.logits(self.row, self._question(switch, host))[0].tolist()
        best, slots = max(logits), range(len(logits))
        if network.splits:
            [slot] = self._rng.choices(slots, [math.exp(logit - best) for logit in logits])
        else:
            slot = self._rng.choice([slot for slot in slots if logits[slot] > best - _TIE])
        valid = network.half <= slot < 2 * network.half
        self._counts["decisions"] += 1
        self._counts["fallbacks"] += not valid
        return slot - network.half if valid else None

    def aggregation(self, switch: int, plane: int) -> int:
        """That of this plane in the switch's pod."""
        return len(self._network.layout.tors) + self._pod[switch] * self._network.half + plane

    def leads(self, switch: int, uplink: int, host: int) -> bool:
        """Whether, by all that has been heard, some shortest path goes on from this uplink to the host."""
        tor, dead = int(self._network.layout.host_switch[host]), self._dead
        if dead[switch][uplink]:
            return False
        if self._tier[switch] != EDGE:
            return not dead[self.aggregation(tor, self._position[switch])][uplink]
        onward = (self.leads(self.aggregation(switch, uplink), lane, host) for lane in range(self._network.half))
        return not dead[tor][uplink] and (self._pod[switch] == self._pod[tor] or any(onward))
