"""Mistill as a distributed protocol on a fat tree, message by message (the paper's Appendix C).

Each switch multicasts its advertisement to the pods that send it traffic, keeps the newest one from each other
switch in a database, and decides from that database alone.
"""

import heapq
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from agents.routers.exact.layout import AGGREGATION, CORE, States
from agents.routers.mistill.evaluation import advertise, installed
from agents.routers.mistill.model import Model

HOP_S = 5e-6
HOLD_PERIODS = 3.5
"""A switch that has been silent for this long counts as advertising all its links down."""

History = Callable[[np.ndarray], States]
"""One state, in which each switch's row is what that switch sees at its own one of the given times."""


class Hnsa(NamedTuple):
    origin: int
    sent_s: float
    pods: frozenset[int]
    content: int


class Protocol:
    def __init__(
        self, model: Model, history: History, period_s: float, senders: np.ndarray, rng: np.random.Generator
    ) -> None:
        """`senders[a, b]` says whether pod `a` sends traffic to pod `b`: the paper's receiver database."""
        layout = model.layout
        self.model, self.history, self.period_s = model, history, period_s
        self._tier, self._pod, _ = (part.tolist() for part in layout.address)
        everywhere, hosts = np.arange(layout.switches), np.arange(len(layout.host_switch))
        picks = model.picks(hosts, np.tile(everywhere, (len(hosts), 1)))
        self._origins = np.unique(picks[picks != everywhere[:, None]]).tolist()  # Only these need to advertise.
        self._pods = [frozenset(np.flatnonzero(column).tolist()) for column in (*senders.T, senders.any(axis=1))]
        self._phase_s = rng.random(layout.switches) * period_s
        self._queue: list[tuple[float, int, int, Hnsa]] = []
        self.rounds = 0
        self.contents = np.zeros((layout.switches,) * 2, dtype=np.uint64)
        self.sent_s = np.full((layout.switches,) * 2, -np.inf)
        """With `contents`, the network state databases: by holder and origin, the newest message that has arrived."""
        self.carried = np.zeros(layout.ports.shape, dtype=np.int64)
        """The messages that have left by each port."""

    @property
    def now_s(self) -> float:
        return self.rounds * self.period_s

    @property
    def message_bits(self) -> int:
        """With its headers and the array of pods, as in the paper's equation 1."""
        return 54 * 8 + self.model.layout.arity

    def run(self, rounds: int) -> None:
        """In each round every switch advertises once, at a moment of its own. Links fail between rounds."""
        for _ in range(rounds):
            times_s = self.now_s + self._phase_s
            contents = advertise(self.model, self.history(times_s))[0].tolist()
            far = self.history(np.full_like(times_s, self.now_s)).far[0].tolist()
            for origin in self._origins:
                message = Hnsa(origin, float(times_s[origin]), self._pods[self._pod[origin]], contents[origin])
                heapq.heappush(self._queue, (message.sent_s, origin, origin, message))
            self.rounds += 1
            while self._queue and self._queue[0][0] <= self.now_s:
                self._receive(far, *heapq.heappop(self._queue))

    def _receive(self, far: list[list[int]], time_s: float, here: int, sender: int, message: Hnsa) -> None:
        if message.sent_s <= self.sent_s[here, message.origin]:
            return  # A copy that came another way.
        self.sent_s[here, message.origin], self.contents[here, message.origin] = message.sent_s, message.content
        for slot, there in enumerate(far[here]):
            if there not in (sender, len(far)) and self._passes(here, there, message):
                self.carried[here, slot] += 1
                heapq.heappush(self._queue, (time_s + HOP_S, there, here, message))

    def _passes(self, here: int, there: int, message: Hnsa) -> bool:
        """The multicast rules of Appendix C.3."""
        home = self._pod[message.origin]
        if self._tier[here] == CORE:
            return self._pod[there] in message.pods
        if self._tier[here] == AGGREGATION:
            return self._tier[there] != CORE or self._pod[here] == home
        return here == message.origin

    def decide(self, hosts: np.ndarray) -> tuple[np.ndarray, float]:
        """Each switch's shares for the hosts, from what it holds now, and the mean age of the messages they read."""
        layout = self.model.layout
        everywhere, state = np.arange(layout.switches), self.history(np.full(layout.switches, self.now_s))
        silence = advertise(self.model, States(np.zeros_like(state.live), state.far, state.sent, state.received))
        age_s = self.now_s - self.sent_s
        fresh = age_s < HOLD_PERIODS * self.period_s
        known = np.where(fresh, self.contents, silence)
        np.fill_diagonal(known, advertise(self.model, state))
        np.fill_diagonal(fresh, False)
        host, here = hosts.repeat(layout.switches), np.tile(everywhere, len(hosts))[:, None]
        shares = installed(self.model, self.model.decide(known, here[:, 0], host, here), host, here)
        picks = self.model.picks(host, here)[:, 0]
        ages_s = age_s[here, picks][fresh[here, picks]]
        return shares.reshape(len(hosts), *layout.ports.shape), float(ages_s.mean()) if ages_s.size else 0.0
