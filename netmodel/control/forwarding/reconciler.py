"""Keeps the switches' tables as desired. Start-up, reconnection, repair and rerouting all take this path.

It depends on nothing but the switches, so a failed link is routed round while the agent, the collector or the OCS
hangs. Each destination's rules are updated on their own, so a slow switch holds up only the routes that wait for it.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping

from netmodel.control.actions import ReadTables, WriteRules
from netmodel.control.forwarding.bypass import Bypass
from netmodel.control.forwarding.desired import Desired
from netmodel.control.forwarding.discovery import Discovery
from netmodel.control.forwarding.interlock import Interlock
from netmodel.control.forwarding.ordering import DestinationUpdate, Entries
from netmodel.control.forwarding.switches import RETRY_S, Switches, SwitchState
from netmodel.control.observations import Connected, RuleRemoved, SwitchAnswer
from netmodel.control.part import Part
from netmodel.control.step import Step
from netmodel.fabric.model import Circuit, Fabric, Port
from netmodel.fabric.topology import Topology
from netmodel.routing.routes import Routes
from netmodel.routing.rules import Match, Outputs, Rules, destination, destinations, routes_of
from netmodel.traffic.flows import Key

_GATHER_S = 2.0  # Switches reconnect within a second. Routing without one would cut off its hosts.
_SLOW_S = 0.25  # How long a switch may take to answer before other switches' changes go ahead without it.
_SLOW_IN_FAILOVER_S = 0.02
_FAILOVER_S = 1.0


class Forwarding(Part):
    def __init__(self, fabric: Fabric, drain_s: float, periodic_checks: bool) -> None:
        self.fabric = fabric
        self.switches = Switches(tuple(fabric.index), periodic_checks)
        self.discovery = Discovery(fabric, periodic_checks)
        self.desired = Desired(self.discovery.topology)
        self._interlock = Interlock(self.discovery.topology, drain_s)
        self.requested = Routes()
        self.avoided: frozenset[Port] = frozenset()
        """Ports that routes keep off, since their mirrors are about to move."""
        self.hurried = False
        """Whether to leave queued packets no time between one change and the next."""
        self.bypasses: Mapping[str, Bypass] = {}
        """Those that the switches should have, while a rewire splits a ring."""
        self.gathering = True
        """Whether rules are left alone while the switches connect, are read and have their links traced."""
        self.left_s = -math.inf
        """When a switch last hung up."""
        self._drain_s = drain_s
        self._arrival_s = self._failure_s = -math.inf
        self._working = self.discovery.topology
        self._last_peer: dict[Port, Port] = dict(self._working.peer)
        self._slow: frozenset[str] = frozenset()
        self._due_s: dict[str, float] = {}
        """The destinations whose rules may not be as desired, and when to look at each."""
        self._confirmed_s: dict[str, float] = {}
        self._unsettled: dict[str, tuple[str, ...]] = {}
        """For those of them where it is known, the only switches that can differ."""
        self._own: dict[str, frozenset[Key]] = {}
        """For each destination, the flows and connections that have rules of their own, or should have."""

    @property
    def in_sync(self) -> bool:
        """Whether the connected switches have confirmed the desired rules."""
        unsure = (switch.doubted or not switch.prepared for switch in self.switches.connected.values())
        return not self.gathering and not self._due_s and not any(unsure)

    @property
    def bypassed(self) -> bool:
        """Whether the switches have answered for the bypasses that they should have."""
        switches = ((self.switches.connected.get(name), bypass) for name, bypass in self.bypasses.items())
        return all(switch and switch.bypass == bypass and not switch.awaits(WriteRules) for switch, bypass in switches)

    def release(self) -> None:
        """No change of circuits is under way any more."""
        self.avoided, self.hurried, self.bypasses = frozenset(), False, {}

    def reachable(self) -> Topology:
        """The working links between switches that we control."""
        unread, working = self.switches.unread(), self.discovery.topology
        return working.without(port for port in self.fabric.trunks if port.node in unread) if unread else working

    def installed(self) -> Routes:
        rules: Rules = defaultdict(dict)
        for name, switch in sorted(self.switches.connected.items()):
            for match, outputs in (switch.confirmed or {}).items():
                rules[match][name] = outputs
        return routes_of(self.discovery.topology, rules)

    def uses(self, ports: Collection[Port]) -> bool:
        """Whether any switch may still send traffic out of these ports."""
        for port in ports:
            switch = self.switches.connected.get(port.node)
            if switch is None or switch.confirmed is None or switch.doubted:
                return True
            rules = {*switch.confirmed.values(), *switch.sent.values()}
            if () in rules or any(number == port.number for outputs in rules for number, _ in outputs or ()):
                return True
        return False

    def condemns(self, step: Step, circuit: Circuit, since_s: float) -> bool:
        """Whether the circuit is faulty by all that both its switches had to report at that time."""
        heard = [self.switches.heard_since(step, end.node, since_s) for end in circuit]
        return all(heard) and self.discovery.faulty(circuit)

    def refit(self, fabric: Fabric) -> None:
        """The same switches and links, with hosts that have been learned or have moved."""
        self.fabric = fabric
        self.discovery.refit(fabric)

    def connect(self, step: Step, news: Connected) -> None:
        self.switches.connected[news.switch] = SwitchState()
        self.discovery.arrive(step, news.switch, news.ports_up)

    def disconnect(self, step: Step, switch: str) -> None:
        if self.switches.connected.pop(switch, None):
            self.left_s = step.now_s
            self.discovery.leave(switch)
            self.gathering = self.gathering or not self.switches.connected

    def removed(self, news: RuleRemoved) -> None:
        """If we did not remove the rule, someone else did."""
        switch = self.switches.connected.get(news.switch)
        if switch and (news.match is None or None not in switch.possible(news.match)):
            self.switches.update(news.switch, doubted=True)

    def answer(self, step: Step, answer: SwitchAnswer) -> None:
        before = self.switches.connected.get(answer.switch)
        request = self.switches.answer(step, answer)
        if isinstance(request, WriteRules):
            names = dict.fromkeys(destinations(self.fabric, request.rules), step.now_s)
            self._due_s |= names
            self._confirmed_s |= names
            self._interlock.confirmed(step, names)
            if request.prepare:
                self.discovery.seek(answer.switch)
        elif isinstance(request, ReadTables) and before:
            if before.doubted:
                self._arrival_s = step.now_s
            if before.confirmed == (found := self.switches.connected[answer.switch].confirmed):
                self._look_again_at_due()
            else:
                self._note_own(found or ())
                self._interlock.forget_turns()
                self._due_s, self._unsettled = dict.fromkeys(self.desired.topology.fabric.destinations, -math.inf), {}

    def look_again(self, step: Step, long_away: bool) -> None:
        """The switches may have hung up on a controller that was long away, or have had another one."""
        self.switches.look_again(step, reread=long_away)
        self.discovery.look_again()
        if long_away:
            self.gathering, self._arrival_s = True, step.now_s

    def take_over(self, step: Step) -> None:
        """Another controller has gone. Nothing that was known before it came still holds."""
        self.look_again(step, long_away=True)
        self.discovery.forget(step, self.fabric.trunks)

    def watch(self, step: Step, claimed: Mapping[Port, Port], quiet: Collection[Port]) -> None:
        """Read the switches and probe the links. `claimed` is the OCS's word, and `quiet` ports send no probes."""
        for name in list(self.switches.advance(step)):
            self.disconnect(step, name)
        self.discovery.advance(step, self.switches, claimed, quiet)
        if self.gathering and len(self.switches.unread()) < len(self.fabric.switches):
            ready = sum(switch.prepared and not switch.doubted for switch in self.switches.connected.values())
            complete = ready == len(self.fabric.switches) and self.discovery.explored(self.switches, claimed)
            self.gathering = not complete and not step.reached(self._arrival_s + _GATHER_S)

    def follow(self, step: Step) -> None:
        """Bring the desired rules up to date with the links, the switches and the requested routes."""
        if (working := self.discovery.topology) is not self._working:
            if not (self._working.peer.items() - working.peer.items()).isdisjoint(self.desired.topology.peer.items()):
                self._failure_s = step.now_s
            self._working = working
            self._last_peer |= working.peer
            self._look_again_at_due()
        groupless = frozenset(name for name, switch in self.switches.connected.items() if not switch.groups)
        limits = self.avoided, self.switches.unread(), groupless, self.switches.rooms(step.now_s)
        changes = self.desired.update(self.requested, working, *limits)
        if self._interlock.follow(working, self.desired.routes.lossless):
            self._note_own(key for own in list(self._own.values()) for key in own)
        self._note_own(changes)
        for match, switches in changes.items():
            name = destination(self.fabric, match)
            if name in self._unsettled or name not in self._due_s:
                self._unsettled[name] = tuple(dict.fromkeys((*self._unsettled.get(name, ()), *switches)))
            self._due_s[name] = -math.inf

    def reconcile(self, step: Step) -> None:
        """Send each switch the changes that are safe now."""
        if self._due_s:
            self._send_routes(step)
        self._send_bypasses(step)

    def _send_routes(self, step: Step) -> None:
        unread, connected = self.switches.unread(), self.switches.connected
        least_s = _SLOW_IN_FAILOVER_S if step.now_s < self._failure_s + _FAILOVER_S else _SLOW_S
        slow = frozenset(
            name
            for name, switch in connected.items()
            if switch.requests and step.reached(switch.waiting_since_s + max(least_s, 4 * switch.round_trip_s))
        )
        if slow != self._slow:
            self._slow = slow
            self._look_again_at_due()
        if self._interlock.waiting:
            self._next_round(step)
        if due := sorted(name for name, due_s in self._due_s.items() if step.reached(due_s)):
            self._update(step, due, {name: connected[name] for name in self.fabric.index if name not in unread})

    def _send_bypasses(self, step: Step) -> None:
        """They go only once the routes under them are in place: first all exits, and then the rest."""
        connected = self.switches.connected
        left = {name: switch.bypass for name, switch in connected.items() if switch.bypass.exits}
        wanted = dict(self.bypasses)
        if left and not wanted and not self._due_s and not any(each.awaits(WriteRules) for each in connected.values()):
            wanted = {name: bypass.without_exits() for name, bypass in left.items()}
            wanted = dict.fromkeys(left, Bypass()) if wanted == left else wanted
        for name, bypass in wanted.items():
            switch = connected.get(name)
            if switch and switch.bypass != bypass and not switch.reading and not switch.doubted:
                self.switches.send(step, WriteRules(name, step.new_id(), {}, bypass=bypass))

    def _next_round(self, step: Step) -> None:
        """Flows that the interlock held back try again. Any of them may have been halted or let go."""
        for key in self._interlock.next_round(step, self._awaited()):
            name = destination(self.fabric, key)
            self._note_own([key])
            self._due_s[name] = -math.inf
            self._unsettled.pop(name, None)

    def _look_again_at_due(self) -> None:
        self._due_s = dict.fromkeys(self._due_s, -math.inf)

    def _note_own(self, matches: Iterable[Match]) -> None:
        for key in (match for match in matches if not isinstance(match, str)):
            if key not in (own := self._own.get(name := destination(self.fabric, key), frozenset())):
                self._own[name] = own | {key}
            self._interlock.note(name, key)

    def _awaited(self) -> set[str]:
        """The destinations whose changes are on their way to a switch that is not slow."""
        prompt = (switch for name, switch in self.switches.connected.items() if name not in self._slow)
        return destinations(self.fabric, set[Match]().union(*(switch.sent for switch in prompt)))

    def _update(self, step: Step, names: list[str], switches: Mapping[str, SwitchState]) -> None:
        fabric, refusing, awaited = self.fabric, self.switches.refusing(), self._awaited()
        writes: dict[str, dict[Match, Outputs | None]] = defaultdict(dict)
        for name in names:
            self._due_s[name] = math.inf
            if name in awaited:
                continue
            wanted, among = self._interlock.with_halts(name, self._wanted(name)), self._unsettled.pop(name, None)
            update = DestinationUpdate(name, wanted, switches, self._working, self._last_peer, among)
            unsettled = set[str]().union(*update.differing.values())
            self._drop_refusals(name, update, refusing)
            drained_s = self._confirmed_s.get(name, -math.inf) + self._drain_s
            if not update.differing and self._interlock.holds(name):
                continue
            if not update.differing:
                del self._due_s[name]
                self._confirmed_s.pop(name, None)
                self._note_own(key for key in self._own.pop(name, ()) if wanted[key])
            elif step.now_s < drained_s and not self.hurried and not update.urgent:
                self._due_s[name] = drained_s  # Packets that are queued on the old route get time to leave it.
            else:
                changes = self._changes(step, name, update, switches, refusing)
                passed = self._interlock.passed(step, name, changes, switches, update.broken)
                for (switch, match), outputs in passed.items():
                    writes[switch][match] = outputs
                    unsettled.add(switch)
            if unsettled:
                self._unsettled[name] = tuple(sorted(unsettled, key=fabric.index.__getitem__))
        step.reached(min((due_s for due_s in self._due_s.values() if due_s > step.now_s), default=math.inf))
        for name, rules in sorted(writes.items()):
            self.switches.send(step, WriteRules(name, step.new_id(), rules))
        if writes:
            step.reached(step.now_s + _SLOW_IN_FAILOVER_S)

    def _changes(
        self, step: Step, dst: str, update: DestinationUpdate, switches: Mapping[str, SwitchState], refusing: list[str]
    ) -> dict[tuple[str, Match], Outputs | None]:
        resting = {n: switches[n] for n in refusing if n in switches and step.now_s < switches[n].refused_s + RETRY_S}
        for switch in resting.values():
            self._due_s[dst] = min(self._due_s[dst], switch.refused_s + RETRY_S)
        slow = self._slow if self._slow and update.broken else frozenset()
        stuck = {match: slow.union(n for n, s in resting.items() if match in s.refused) for match in update.differing}

        def writable(name: str, match: Match) -> bool:
            switch = switches[name]
            return not (switch.reading or switch.doubted or match in switch.sent or name in stuck.get(match, ()))

        return update.changes(writable, stuck, self.desired.topology)

    def _wanted(self, name: str) -> dict[Match, Entries]:
        """A destination's desired rules. A pin that some switch holds and that is no longer desired has none."""
        hosts = (host.name for host in self.fabric.destinations[name])
        return {match: self.desired.rules.get(match, {}) for match in (name, *hosts, *sorted(self._own.get(name, ())))}

    def _drop_refusals(self, dst: str, update: DestinationUpdate, refusing: list[str]) -> None:
        """A refusal no longer matters once the switch holds what it should."""
        for name in refusing:
            refused = self.switches.connected[name].refused
            own = (match for match in refused if destination(self.fabric, match) == dst)
            over = {match for match in own if name not in update.differing.get(match, ())}
            self.switches.update(name, refused=refused - over)
