"""Holds back each change of rules by which RoCE's links could come to wait for each other in a cycle.

Old routes have no cycle and new ones have none, but a mix may. So a rule is written only if its new turns fit among all
that any confirmed or unconfirmed rule can make. Where changes block each other, their flows are halted at their first
switch until the rest have moved, and their NICs send again what was lost.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping

from netmodel.control.forwarding.ordering import Entries
from netmodel.control.forwarding.switches import SwitchState
from netmodel.control.part import Part
from netmodel.control.step import Step
from netmodel.fabric.circuits import ends
from netmodel.fabric.topology import Topology
from netmodel.fabric.wiring import Wiring
from netmodel.routing.deadlock import Turn, Waits, turns_of
from netmodel.routing.rules import HALT, Match, Outputs, destination, wider
from netmodel.traffic.flows import FlowKey, Key

Writes = dict[tuple[str, Match], Outputs | None]
Switches = Mapping[str, SwitchState]

_LEAST_ROUND_S = 0.005


class Interlock(Part):
    def __init__(self, topology: Topology, drain_s: float) -> None:
        self._working, self._round_s = topology, max(drain_s, _LEAST_ROUND_S)
        self._topology = topology
        """With the links that have failed, since one may come back while rules still lead into it."""
        self._lossless: tuple[FlowKey, ...] = ()
        self._keys: dict[str, frozenset[Key]] = {}
        """For each destination, its lossless pairs and those of their connections that have had rules."""
        self._known: tuple[Wiring, Waits] | None = None
        """All turns that have been possible since the last round."""
        self._blocked: set[Key] = set()
        self._losing: set[Key] = set()
        """Those of the blocked ones whose destination has a rule that leads into a failed link."""
        self._halted: set[Key] = set()
        self._moving: set[str] = set()
        """The destinations that have had lossless traffic moved in this round."""
        self._stirred_s = -math.inf

    @property
    def waiting(self) -> bool:
        return bool(self._blocked or self._halted)

    def follow(self, working: Topology, lossless: tuple[FlowKey, ...]) -> bool:
        """Returns whether other pairs are lossless now."""
        changed = lossless is not self._lossless and lossless != self._lossless
        if changed:
            pairs, keys = set(lossless), defaultdict(set)
            for key in (*lossless, *(key for own in self._keys.values() for key in own if key.pair in pairs)):
                keys[destination(working.fabric, key)].add(key)
            self._keys = {name: frozenset(own) for name, own in keys.items()}
            self._lossless, self._known = lossless, None
        if working is not self._working:
            lit = ends(working.circuits)
            dark = {circuit for circuit in self._topology.circuits if lit.isdisjoint(circuit)}
            self._working, self._known = working, None
            self._topology = Topology(working.fabric, working.circuits | dark)
        return changed

    def confirmed(self, step: Step, names: Iterable[str]) -> None:
        if not self._moving.isdisjoint(names):
            self._stirred_s = step.now_s

    def forget_turns(self) -> None:
        """A switch has turned out to hold other rules."""
        self._known = None

    def note(self, name: str, key: Key) -> None:
        """The flow or connection has a rule of its own, or is to get one."""
        if key.pair in self._keys.get(name, ()) and key not in self._keys[name]:
            self._keys[name] |= {key}

    def with_halts(self, name: str, wanted: dict[Match, Entries]) -> dict[Match, Entries]:
        for key in sorted(self._halted.intersection(self._keys.get(name, ()))):
            wanted[key] = {**wanted.get(key, {}), self._topology.fabric.host[key.src].switch: HALT}
        return wanted

    def holds(self, name: str) -> bool:
        """Whether a flow to the destination is halted."""
        return not self._halted.isdisjoint(self._keys.get(name, ()))

    def passed(self, step: Step, name: str, writes: Writes, switches: Switches, broken: bool) -> Writes:
        """Those of one destination's changes that can close no cycle."""
        if not writes or name not in self._keys:
            return writes
        wiring, waits = self._known or self._survey(switches)
        self._known = wiring, (waits := waits.copy())
        following = defaultdict(list)
        for key in sorted(self._keys[name]):
            for match in (key, *wider(self._topology.fabric, key)):
                following[match].append(key)
        together: dict[tuple[Match, bool], Writes] = defaultdict(dict)
        for (switch, match), outputs in writes.items():
            together[match, outputs == HALT][switch, match] = outputs
        passed: Writes = {}
        for (match, _), own in together.items():
            blocked, tried = [], passed | own
            for key in following[match]:
                before = set(self._turns(wiring, key, switches, passed))
                if not waits.add(turn for turn in self._turns(wiring, key, switches, tried) if turn not in before):
                    blocked.append(key)
            self._blocked.update(blocked)
            self._losing.update(blocked if broken else ())
            if not blocked:
                passed = tried
            if following[match] and not blocked:
                self._moving.add(name)
                self._stirred_s = step.now_s
        if self.waiting:
            step.reached(max(self._stirred_s, step.now_s) + self._round_s)
        return passed

    def next_round(self, step: Step, awaited: Collection[str]) -> list[Key]:
        """The flows that may try again, once the changes of those that moved are confirmed and the queues are empty."""
        if not self._moving.isdisjoint(awaited) or not step.reached(self._stirred_s + self._round_s):
            return []
        fabric, waiting = self._topology.fabric, self._blocked | self._halted
        # While others still move, a flow that is delivered waits for them.
        halting = self._losing if self._moving else self._blocked
        unfinished = self._moving | {destination(fabric, key) for key in halting - self._halted}
        step.count("halts", len(halting - self._halted))
        self._halted = (halting - self._halted) | {k for k in self._halted if destination(fabric, k) in unfinished}
        self._blocked, self._losing, self._moving = set(), set(), set()
        self._known, self._stirred_s = None, step.now_s
        step.reached(step.now_s + self._round_s)
        return sorted(waiting)

    def _survey(self, switches: Switches) -> tuple[Wiring, Waits]:
        wiring = Wiring(self._topology)
        waits = Waits(len(wiring.ports))
        place = {pair: number for number, pair in enumerate(self._lossless)}
        for key in sorted((key for own in self._keys.values() for key in own), key=lambda key: (place[key.pair], key)):
            for turn in self._turns(wiring, key, switches, {}):
                waits.add([turn])
        return wiring, waits

    def _turns(self, wiring: Wiring, key: Key, switches: Switches, writes: Writes) -> Iterable[Turn]:
        """By any rule that a switch may hold, before or after these writes."""
        fabric = self._topology.fabric
        matches = key, *wider(fabric, key)

        def outputs(switch: str) -> Iterable[int]:
            numbers: dict[int, int] = {}
            for match in matches if switch in switches else ():
                rules = switches[switch].possible(match)
                rules += (writes[switch, match],) if (switch, match) in writes else ()
                for rule in rules:
                    numbers.update(rule or ())
                if None not in rules:
                    break
            return numbers

        return turns_of(wiring, fabric.host[key.src].switch, outputs)
