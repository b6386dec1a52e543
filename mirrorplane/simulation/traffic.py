"""Connections on simulated switches. Time jumps from event to event, and rates are steady in between."""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from mirrorplane.simulation.collector import SimulatedCollector
from mirrorplane.simulation.equipment import Equipment
from mirrorplane.simulation.timeline import Timeline
from netmodel.control.automation.policy import OUTAGE_S
from netmodel.fabric.model import Port
from netmodel.steps.prediction import ACKS
from netmodel.traffic.flows import ROCE_PORT, ConnectionKey, Flow, Key
from netmodel.traffic.heavy import Measured
from netmodel.traffic.sharing import share_cells


class _Footprint(NamedTuple):
    """How often some connections cross each link. Links are numbered as in `Fabric.rate_mbps`."""

    links: np.ndarray = np.zeros(0, dtype=int)
    parts: np.ndarray = np.zeros(0)
    with_data: np.ndarray = np.zeros(0, dtype=bool)
    """False for a link that only their acknowledgements cross."""


_CUT = _Footprint()


@dataclass(eq=False)
class Sender:
    """Connections that keep one pace: a collective's, which waits for the slowest, or one stream's."""

    keys: tuple[ConnectionKey, ...]
    wanted_mbps: float
    left_megabits: float = math.inf
    """This and the rates are of each connection, headers included."""
    done: Callable[[], object] = lambda: None
    rate_mbps: float = 0.0
    timed_out: bool = False
    """Whether TCP or RoCE has lost its path, and waits to retransmit."""
    footprint: _Footprint = _CUT
    unreported_s: float = 0.0

    @property
    def flow(self) -> Flow:
        first = self.keys[0]
        return Flow("", "", self.wanted_mbps, first.protocol, roce=first.dst_port == ROCE_PORT)


class SimulatedTraffic:
    def __init__(self, equipment: Equipment, timeline: Timeline, seed: int) -> None:
        self.senders: list[Sender] = []
        self.collector = SimulatedCollector(equipment.fabric, timeline.now_s)
        self._equipment, self._timeline, self._seed = equipment, timeline, seed
        self.watched = True
        """Whether the collector hears of what is sent."""
        self._link = {port: number for number, port in enumerate(equipment.fabric.rate_mbps)}
        self._rates_mbps = np.array(list(equipment.fabric.rate_mbps.values()))
        self._paths: dict[Key, tuple[Port, ...]] = {}
        self._footprints: dict[tuple[ConnectionKey, ...], _Footprint] = {}
        self._traced_for = -1
        self._shared_for: tuple[object, ...] = (-1,)

    def path(self, key: Key) -> tuple[Port, ...]:
        self._forget_old_paths()
        if key not in self._paths:
            self._paths[key] = self._equipment.path(key, f"{self._seed} {key if key.protocol == 'tcp' else key.pair}")
        return self._paths[key]

    def remove(self, sender: Sender) -> None:
        self._report(sender)
        self.senders.remove(sender)

    def measure(self, now_s: float) -> list[Measured]:
        for sender in self.senders:
            self._report(sender)
        return self.collector.read(now_s)

    def share(self) -> None:
        """Work out every sender's rate, if anything that it depends on has changed."""
        if (state := (self._equipment.changes, *self.senders)) == self._shared_for:
            return
        self._shared_for = state
        if not self.senders:
            return
        footprints = [self._footprint(sender) for sender in self.senders]
        flows = [sender.flow for sender in self.senders]
        links, parts, data = (np.concatenate(arrays) for arrays in zip(*footprints, strict=True))
        owners = np.arange(len(footprints)).repeat([len(footprint.links) for footprint in footprints])
        share = partial(share_cells, flows, links[data], owners[data], parts[data])
        rates = share(self._rates_mbps)
        # Acknowledgements take room on a full link, but it does not hold their sender to a fair share.
        acks_mbps = np.bincount(links[~data], (parts * np.array(rates)[owners])[~data], len(self._rates_mbps))
        if acks_mbps[links[data]].any():
            rates = share(np.maximum(self._rates_mbps - acks_mbps, self._rates_mbps / 2))
        for sender, footprint, rate_mbps in zip(self.senders, footprints, rates, strict=True):
            if footprint is not sender.footprint or rate_mbps != sender.rate_mbps:
                self._report(sender)
                sender.footprint, sender.rate_mbps = footprint, rate_mbps

    def until_done_s(self) -> float:
        """How long until the next sender has sent all."""
        return min((s.left_megabits / s.rate_mbps for s in self.senders if s.rate_mbps), default=math.inf)

    def advance(self, seconds: float) -> list[Sender]:
        """Returns the senders that have now sent all, and are gone."""
        for sender in self.senders:
            sender.left_megabits -= sender.rate_mbps * seconds
            sender.unreported_s += seconds * self.watched
        done = [sender for sender in self.senders if sender.left_megabits < 1e-9]
        for sender in done:
            self.remove(sender)
        return done

    def _report(self, sender: Sender) -> None:
        if seconds := sender.unreported_s:
            sent_mbps = sender.rate_mbps if sender.flow.elastic else sender.wanted_mbps
            for key in sender.keys:
                self.collector.add(key, sent_mbps * seconds, sender.rate_mbps * seconds)
            self.collector.count(sender.footprint.links, sender.footprint.parts * sender.rate_mbps * seconds)
            sender.unreported_s = 0.0

    def _forget_old_paths(self) -> None:
        equipment, known_as = self._equipment, self._equipment.fabric.destination
        if self._traced_for != equipment.changes:
            changed = {name for name, count in equipment.changed.items() if count > self._traced_for}
            stale = {key for key in self._paths if None in changed or known_as[key.dst] in changed}
            self._paths = {key: path for key, path in self._paths.items() if key not in stale}
            hosts = {key.dst for key in stale}
            self._footprints = {
                keys: footprint
                for keys, footprint in self._footprints.items()
                if not any(k.src in hosts or k.dst in hosts for k in keys)
            }
            self._traced_for = equipment.changes

    def _footprint(self, sender: Sender) -> _Footprint:
        """It crosses no link if one of its connections is cut, or TCP is waiting to retransmit."""
        self._forget_old_paths()
        if (footprint := self._footprints.get(sender.keys)) is None:
            footprint = self._footprints[sender.keys] = self._trace(sender.keys)
        if footprint is _CUT and not sender.timed_out and sender.flow.elastic:
            sender.timed_out = True
            self._timeline.after(OUTAGE_S, partial(self._retransmit, sender))
        return _CUT if sender.timed_out else footprint

    def _trace(self, keys: tuple[ConnectionKey, ...]) -> _Footprint:
        parts: dict[int, float] = defaultdict(float)
        for key in keys:
            src, dst, protocol, src_port, dst_port = key
            back = [(ConnectionKey(dst, src, protocol, dst_port, src_port), ACKS)] if protocol == "tcp" else []
            for direction, part in [(key, 1.0), *back]:
                if not (path := self.path(direction)):
                    return _CUT
                for port in path:
                    parts[self._link[port]] += part
        with_data = {self._link[port] for key in keys for port in self.path(key)}
        return _Footprint(np.array(list(parts)), np.array(list(parts.values())), np.isin(list(parts), list(with_data)))

    def _retransmit(self, sender: Sender) -> None:
        sender.timed_out, self._shared_for = False, (-1,)
