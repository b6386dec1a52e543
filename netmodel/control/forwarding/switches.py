"""What each switch has been sent, has confirmed and has refused. No switch's state depends on another's."""

import math
from collections.abc import Iterator, Mapping
from itertools import filterfalse
from statistics import median_low
from typing import NamedTuple

from netmodel.control.actions import CountPackets, HangUp, ReadTables, SendProbes, WriteRules
from netmodel.control.forwarding.abilities import Abilities
from netmodel.control.forwarding.bypass import UNKNOWN, Bypass
from netmodel.control.observations import Confirmed, Refused, SwitchAnswer, TablesRead
from netmodel.control.part import Part
from netmodel.control.step import Step
from netmodel.routing.rules import Match, Outputs

RETRY_S = 1.0
"""How long to wait before sending a switch what it has just refused."""

SILENT_S = 1.0
HANG_UP_S = 5.0
HANG_UP_ON_MANY_S = 30.0
"""If many are late at once, the cause is shared, such as one busy machine. Connecting them anew would add to it."""

_MANY = 8
_SILENT_ROUND_TRIPS = 20
_FULL_S = 60.0  # After this long, a table that was full may have room again.
_AUDIT_S = 2.0  # To read every switch's tables once, on a small fabric.
_AUDIT_RULE_S = 0.01  # On a large one, reading is spread out, since a rule takes about 0.3 ms to parse.

_Request = ReadTables | WriteRules | SendProbes | CountPackets


class SwitchState(NamedTuple):
    """One connection to one switch."""

    confirmed: Mapping[Match, Outputs] | None = None
    """The rules that it is known to hold. None until its tables have been read."""
    sent: Mapping[Match, Outputs | None] = {}
    """Changes that it may or may not have made."""
    refused: frozenset[Match] = frozenset()
    """Matches whose last change it refused."""
    refusal: str = ""
    refused_s: float = -math.inf
    groups: bool = True
    abilities: Abilities = Abilities()
    room: int | None = None
    """How many flows and connections can have a rule of their own, by the size that it gives for its table."""
    full_s: float = -math.inf
    """When it last had no place for a rule."""
    found_room: int | None = None
    """How many it had room for then."""
    prepared: bool = False
    bypass: Bypass = Bypass()
    """The last that it was sent, whether or not it took it."""
    foreign: tuple[str, ...] = ()
    doubted: bool = True
    """Whether there is reason to think that its tables are not as confirmed."""
    reading: bool = False
    requests: Mapping[int, tuple[float, _Request]] = {}
    """Those that await an answer, oldest first, with the time of sending."""
    answered_s: float = -math.inf
    """When the newest request that it has answered was sent. All that it had to report by then has arrived."""
    round_trip_s: float = 0.0

    @property
    def waiting_since_s(self) -> float:
        return next(iter(self.requests.values()))[0] if self.requests else math.inf

    def awaits(self, kind: type) -> bool:
        return any(isinstance(request, kind) for _, request in self.requests.values())

    def possible(self, match: Match) -> tuple[Outputs | None, ...]:
        """Each rule that it may hold for the match."""
        held = self.confirmed.get(match) if self.confirmed is not None else ()
        return (held, self.sent[match]) if match in self.sent else (held,)


class Switches(Part):
    def __init__(self, names: tuple[str, ...], audits: bool) -> None:
        self.names = names
        self.connected: dict[str, SwitchState] = {}
        self._audit_s = 0.0 if audits else math.inf
        self._audited = 0

    def absent(self) -> list[str]:
        return [name for name in self.names if name not in self.connected]

    def unread(self) -> frozenset[str]:
        """Those whose rules are not known, the absent ones included."""
        absent = self.absent() if len(self.connected) < len(self.names) else []
        return frozenset(absent + [name for name, switch in self.connected.items() if switch.confirmed is None])

    def silent(self, now_s: float) -> list[str]:
        """Those that are late, even by the pace of the others."""
        if not (late := self._late(now_s)):
            return []
        limit_s = HANG_UP_S if self._many(late) else min(_SILENT_ROUND_TRIPS * self.round_trip_s, HANG_UP_S)
        return sorted(name for name in late if now_s >= self.connected[name].waiting_since_s + limit_s)

    def _late(self, now_s: float) -> list[str]:
        return [name for name, switch in self.connected.items() if now_s >= switch.waiting_since_s + SILENT_S]

    def _many(self, names: list[str]) -> bool:
        return len(names) >= max(_MANY, len(self.connected) / 4)

    @property
    def round_trip_s(self) -> float:
        """That of most switches."""
        return median_low([switch.round_trip_s for switch in self.connected.values()] or [0.0])

    def refusing(self) -> list[str]:
        return sorted(name for name, switch in self.connected.items() if switch.refused)

    def rooms(self, now_s: float) -> dict[str, int]:
        """For the switches with small tables, how many flows and connections can have a rule of their own."""
        rooms = {}
        for name, switch in self.connected.items():
            if switch.room is None and switch.found_room is None:
                continue
            found = switch.found_room if now_s < switch.full_s + _FULL_S else None
            if known := [room for room in (switch.room, found) if room is not None]:
                rooms[name] = min(known)
        return rooms

    def update(self, name: str, **changes: object) -> None:
        if name in self.connected:
            self.connected[name] = self.connected[name]._replace(**changes)  # type: ignore[arg-type]

    def send(self, step: Step, request: _Request) -> None:
        switch = self.connected[request.switch]
        sent = {**switch.sent, **request.rules} if isinstance(request, WriteRules) else switch.sent
        self.update(request.switch, requests={**switch.requests, request.request: (step.now_s, request)}, sent=sent)
        if isinstance(request, WriteRules) and request.bypass is not None:
            self.update(request.switch, bypass=request.bypass)
        step.do(request)

    def heard_since(self, step: Step, name: str, time_s: float) -> bool:
        """Whether the switch has reported all that happened until then. If that is not known, it is asked."""
        switch = self.connected.get(name)
        if switch and switch.answered_s < time_s and not switch.requests:
            self.send(step, SendProbes(name, step.new_id(), ()))
        return switch is not None and switch.answered_s >= time_s

    def answer(self, step: Step, answer: SwitchAnswer) -> _Request | None:
        """Take a switch's answer, and return what it answers. None if that was asked on an earlier connection."""
        name = answer.switch
        if name not in self.connected or answer.request not in (switch := self.connected[name]).requests:
            return None
        requests = dict(switch.requests)
        sent_s, request = requests.pop(answer.request)
        # The estimate grows slowly, so that one stall does not pass for the switch's usual pace.
        round_trip_s = min(step.now_s - sent_s, max(2 * switch.round_trip_s, 0.005))
        switch = switch._replace(
            requests=requests, answered_s=max(sent_s, switch.answered_s), round_trip_s=round_trip_s
        )
        match answer, request:
            case TablesRead(), _:
                switch = _read(switch, answer)
            case Confirmed(), WriteRules():
                switch = _written(switch, request)
            case Refused(), WriteRules(bypass=Bypass()):
                pass  # A switch that lacks room or matches for a bypass does without.
            case Refused(group=True), WriteRules():
                switch = switch._replace(groups=False, doubted=True)
            case Refused(adapted=True), WriteRules():
                switch = switch._replace(doubted=True)
            case Refused(), WriteRules():
                # Which of the changes were made is found by reading. Until then they stay among the `sent`.
                refused = switch.refused.union(request.rules)
                switch = switch._replace(refused=refused, refusal=answer.reason, refused_s=step.now_s, doubted=True)
                switch = switch._replace(full_s=step.now_s, found_room=None) if answer.full else switch
            case Refused(), ReadTables():
                switch = SwitchState(refusal=answer.reason, refused_s=step.now_s, requests=requests)
        self.connected[name] = switch
        return request

    def look_again(self, step: Step, reread: bool) -> None:
        """After a time in which nobody watched, each switch gets its full time to answer anew."""
        for name, switch in self.connected.items():
            requests = {number: (step.now_s, request) for number, (_, request) in switch.requests.items()}
            self.connected[name] = switch._replace(requests=requests, doubted=switch.doubted or reread)

    def advance(self, step: Step) -> Iterator[str]:
        """Read the tables that are in doubt, and restore the fixed rules. Yields the switches that were hung up on."""
        for name, switch in list(self.connected.items()):
            if switch.requests and self._given_up(step, switch):
                step.do(HangUp(name))
                yield name
            elif switch.reading:
                continue
            elif switch.doubted:
                if switch.sent or step.reached(switch.refused_s + RETRY_S):
                    self._read(step, name)
            elif not switch.prepared and not switch.awaits(WriteRules) and step.reached(switch.refused_s + RETRY_S):
                self.send(step, WriteRules(name, step.new_id(), {}, prepare=True))
        if self.connected and step.reached(self._audit_s):
            self._audit(step)

    def _given_up(self, step: Step, switch: SwitchState) -> bool:
        if not step.reached(switch.waiting_since_s + HANG_UP_S):
            return False
        return not self._many(self._late(step.now_s)) or step.reached(switch.waiting_since_s + HANG_UP_ON_MANY_S)

    def _audit(self, step: Step) -> None:
        """A switch does not say when someone overwrites a rule or adds one, so each is read in turn."""
        self._audited = (self._audited + 1) % len(self.names)
        switch = self.connected.get(name := self.names[self._audited])
        rules = len(switch.confirmed or ()) if switch else 0
        self._audit_s = step.now_s + max(_AUDIT_S / len(self.names), _AUDIT_RULE_S * rules)
        step.reached(self._audit_s)
        if switch and not switch.reading and not switch.doubted and not switch.awaits(WriteRules):
            self._read(step, name)

    def _read(self, step: Step, name: str) -> None:
        self.update(name, reading=True)
        self.send(step, ReadTables(name, step.new_id()))


def _read(switch: SwitchState, found: TablesRead) -> SwitchState:
    """Nothing is written during a read, so it shows the outcome of all that was sent."""
    if switch.found_room is None and switch.full_s > -math.inf:
        # A host's two rules come before any route of a flow's own.
        hosts_missing = sum(isinstance(match, str) and match not in found.rules for match in switch.refused)
        own_routes = sum(not isinstance(match, str) for match in found.rules)
        switch = switch._replace(found_room=max(0, own_routes - 2 * hosts_missing))
    return switch._replace(
        abilities=found.abilities,
        room=found.room,
        confirmed=found.rules,
        sent={},
        groups=switch.groups and found.groups,
        prepared=found.prepared,
        bypass=UNKNOWN if found.bypassed and not switch.bypass.exits else switch.bypass,
        foreign=found.foreign,
        doubted=False,
        reading=False,
    )


def _written(switch: SwitchState, write: WriteRules) -> SwitchState:
    confirmed = {**(switch.confirmed or {}), **write.rules}
    for match in filterfalse(write.rules.get, write.rules):
        del confirmed[match]
    return switch._replace(
        confirmed=confirmed,  # type: ignore[arg-type]
        sent={match: switch.sent[match] for match in filterfalse(write.rules.__contains__, switch.sent)},
        refused=switch.refused.difference(write.rules),
        prepared=switch.prepared or write.prepare,
    )
