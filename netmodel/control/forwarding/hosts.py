"""Learns hosts that the fabric does not list, and follows them when they move."""

import math
from collections.abc import Iterable

from netmodel.control.actions import Note
from netmodel.control.observations import HostHeard
from netmodel.control.part import Part
from netmodel.control.step import Step
from netmodel.fabric.learning import Sighting, learnable, with_learned
from netmodel.fabric.model import Fabric

_STAY_S = 1.0  # Between moves, so that two hosts with one address cannot keep the switches busy.


class LearnedHosts(Part):
    def __init__(self, listed: Fabric, limit: int, stored: Iterable[Sighting]) -> None:
        self.limit = limit
        self.turned_away: str | None = None
        """The latest address that came after the limit was reached."""
        self._listed = listed
        self._ports = dict([(ip, port) for ip, port in stored if learnable(listed, ip, port)][:limit])
        self._moved_s: dict[str, float] = {}
        self._fabric: Fabric | None = None

    @property
    def sightings(self) -> tuple[Sighting, ...]:
        return tuple(self._ports.items())

    @property
    def fabric(self) -> Fabric:
        """With the learned hosts. It stays the same object while they do."""
        self._fabric = self._fabric or with_learned(self._listed, self.sightings)
        return self._fabric

    def heard(self, step: Step, news: HostHeard) -> None:
        ip, port, before = news.ip, news.port, self._ports.get(news.ip)
        if not self.limit or port == before or not learnable(self._listed, ip, port):
            return
        if not before and len(self._ports) >= self.limit:
            self.turned_away = ip
        elif step.now_s >= self._moved_s.get(ip, -math.inf) + _STAY_S:
            self._ports[ip], self._fabric = port, None
            self._moved_s[ip] = step.now_s if before else -math.inf
            summary = f"{ip} moved from {before} to {port}" if before else f"learned {ip} at {port}"
            step.do(Note("host", summary, {"ip": ip, "port": str(port)}))
