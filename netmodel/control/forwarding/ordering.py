"""Which rules towards one destination can be changed now, so that no packet loops or is lost.

A switch gets its new rule for a destination once every way on from there, by old rules or new, reaches the host and
does not come back. That takes a few rounds, however long the routes are. A narrower rule is written only once every
switch ahead has confirmed its own, so a flow takes its old path or its new one. A change that is not confirmed may or
may not have been made, and must be safe either way. Where a connection has no rule it follows its flow's, where a flow
has none it follows its host's, and where a host has none it follows its prefix's.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import cached_property, partial
from itertools import repeat

from netmodel.control.forwarding.switches import SwitchState
from netmodel.fabric.model import Port
from netmodel.fabric.topology import Topology
from netmodel.routing.rules import HALT, SLOTS, Match, Outputs, wider

Entries = Mapping[str, Outputs]
"""Each switch's rule for one match."""

_NOWHERE = ""


class DestinationUpdate:
    """The rules for a prefix or a lone host, and for all narrower matches, as they are and as they should be."""

    def __init__(
        self,
        name: str,
        wanted: Mapping[Match, Entries],
        switches: Mapping[str, SwitchState],
        working: Topology,
        last_peer: Mapping[Port, Port],
        among: Collection[str] | None = None,
    ) -> None:
        """`switches` are those that have been read. `last_peer` also has the links that may come back.

        If it is known that only some switches can differ from what they should hold, `among` names them.
        """
        self._fabric = fabric = working.fabric
        hosts = fabric.destinations[name]
        self._name, self._tor, self._hosts = name, hosts[0].switch, {host.name for host in hosts}
        self._last = self._tor if name in fabric.prefixes else name
        """Where the rules for the destination itself end."""
        self._may_fall = hosts[0].learned and bool(fabric.prefixes)
        """Whether its packets may follow some prefix where they have no rule."""
        self._wanted, self._switches = wanted, switches
        self._ahead, self._last_peer = working.ahead, last_peer
        self._narrower = [match for match in wanted if match != name]
        self._planned: dict[tuple[str, Match], Outputs | None] = {}
        self._onward: dict[str, list[str] | None] = {}
        self._stuck: Collection[str] = ()
        self.differing = {m: names for m in wanted if (names := self._differing(m, wanted[m], among))}
        """For each match, the switches that are not known to hold what they should."""
        self._apart = [key for key in self._narrower if not self._only_on_tor(key)]
        """The narrower matches whose packets may leave the way of the destination's rules."""

    @property
    def broken(self) -> bool:
        """Whether a rule sends traffic into a link that has failed."""
        return any(self._dead_end(match, switch) for match, names in self.differing.items() for switch in names)

    @property
    def urgent(self) -> bool:
        """Whether traffic is being lost until the update is done."""
        name = self._name
        return self.broken or any(self._possible(name, switch) == (None,) for switch in self.differing.get(name, ()))

    def changes(
        self, writable: Callable[[str, Match], bool], stuck: Mapping[Match, Collection[str]], usable: Topology
    ) -> dict[tuple[str, Match], Outputs | None]:
        """The changes that are safe now, in any order. Routes go round the `stuck` switches, or do without them."""
        name = self._name
        table, differing = self._wanted[name], self.differing.get(name, [])
        if any(switch in stuck.get(name, ()) for switch in differing):
            self._stuck = stuck[name]
            table = self._detour(usable)
            differing = [switch for switch in self._differing(name, table) if switch in table]
        free = [switch for switch in differing if writable(switch, name)]
        if self._is_first(table, free):
            self._planned = dict(zip(zip(table, repeat(name)), table.values(), strict=True))
        else:
            self._write(name, table, free)
            self._remove(name, table, [switch for switch in free if switch not in table])
        for key in self._narrower:
            path, differing = self._wanted[key], self.differing.get(key, [])
            if any(s in stuck.get(key, ()) for s in differing) and any(self._dead_end(key, s) for s in differing):
                path = {s: outputs for s, outputs in path.items() if s == self._tor and key in self._hosts}
                differing = self._differing(key, path)
            self._write(key, path, [switch for switch in differing if writable(switch, key)])
            self._remove(key, table, [switch for switch in differing if switch not in path and writable(switch, key)])
        return self._planned

    def _is_first(self, table: Entries, free: list[str]) -> bool:
        """Whether no switch has a rule for the destination yet, and all can be given theirs. Nothing is lost then."""
        if len(free) != len(table) or self._may_fall or self._apart or table.keys() != set(free):
            return False
        return not any(self._name in (self._switches[switch].confirmed or ()) for switch in free)

    def _write(self, match: Match, target: Entries, switches: Iterable[str]) -> None:
        done: set[str] = set()
        harmless: set[str] = set()
        for switch in switches:
            if switch not in target:
                continue
            ahead = self._next(switch, target[switch])
            # Where there is no rule, nothing can be lost, so it is enough that no old rule lies ahead.
            if match == self._name and not self._may_fall and self._possible(match, switch) == (None,):
                ready = self._all_ahead(ahead, harmless, lambda node: self._new_or_none(target, node))
            else:
                ready = self._all_ahead(ahead, done, lambda node: self._new(match, target, node))
            ready = ready or (match == self._name and self._leads_home(switch, ahead))
            if ready and not any(self._returns(key, switch, [target[switch]]) for key in self._falling(match, switch)):
                self._planned[switch, match] = target[switch]
                self._onward.pop(switch, None)

    def _leads_home(self, switch: str, ahead: list[str]) -> bool:
        """Whether every way from `ahead`, by any rule for the destination that a switch may hold, avoids the switch."""

        def onward(node: str) -> list[str] | None:
            if node == self._last:
                return []
            if node not in self._onward:
                rules = self._possible(self._name, node)
                self._onward[node] = self._next(node, *rules) if all(rules) else None
            return None if node == switch else self._onward[node]

        last_hop_known = self._last == self._tor or self._tor in self._switches
        return last_hop_known and self._all_ahead(ahead, set(), onward)

    def _remove(self, match: Match, table: Entries, switches: Collection[str]) -> None:
        """A rule that still delivers goes after those that lead to it, and a pin only once wider rules are right."""
        if not switches:
            return
        name, routed = self._name, set[str]()
        holders = self._switches.keys() & {*self._wanted[match], *self.differing.get(match, ())}
        entered = {node for switch in holders for node in self._next(switch, *self._possible(match, switch))}
        for switch in switches:
            wider_new = partial(self._wider_new, match, table)
            needs_wider = match != name and switch in table
            waits = switch in entered or (needs_wider and not self._all_ahead([switch], routed, wider_new))
            if waits and self._delivers(match, switch):
                continue
            if match == name or not any(
                self._returns(key, switch, self._followed(wider(self._fabric, match), switch))
                for key in (match, *self._falling(match, switch))
            ):
                self._planned[switch, match] = None

    def _detour(self, usable: Topology) -> dict[str, Outputs]:
        """A table that needs nothing of the stuck switches. It grows from the host, by the wanted rule where it can."""
        name, table = self._name, dict[str, Outputs]()
        reached = {self._last} if self._tor in self._switches else {self._last, self._tor}

        def leads_in(switch: str, *rules: Outputs | None) -> bool:
            return all(rules) and reached.issuperset(self._next(switch, *rules))

        def first_choice(switch: str) -> tuple[Outputs | None, ...]:
            return self._possible(name, switch) if switch in self._stuck else (self._wanted[name].get(switch),)

        while left := [switch for switch in self._switches if switch not in reached]:
            free = [switch for switch in left if switch not in self._stuck]
            found = {switch: first_choice(switch)[0] for switch in left if leads_in(switch, *first_choice(switch))}
            held = ((switch, self._possible(name, switch)[0]) for switch in free)
            found = found or {switch: outputs for switch, outputs in held if leads_in(switch, outputs)}
            exits = (port for switch in free for port, there in usable.neighbours[switch] if there in reached)
            if not found and (port := next(exits, None)):
                found = {port.node: ((port.number, SLOTS),)}
            if not found:
                break
            reached.update(found)
            table |= {switch: outputs for switch, outputs in found.items() if outputs and switch not in self._stuck}
        self._stuck = reached.intersection(self._stuck)
        return table

    def _all_ahead(self, starts: Iterable[str], passed: set[str], onward: Callable[[str], list[str] | None]) -> bool:
        """Whether every way from these switches ends at the host. `onward` gives None where a switch will not do."""
        seen, stack = set(), list(starts)
        while stack:
            node = stack.pop()
            if node in passed or node in seen or node in self._hosts:
                continue
            if node not in self._switches:
                if node == self._tor:  # It cannot be asked, and is trusted to reach its own host.
                    continue
                return False
            if (following := onward(node)) is None:
                return False
            seen.add(node)
            stack += following
        passed |= seen
        return True

    def _new(self, match: Match, target: Entries, switch: str) -> list[str] | None:
        if match == self._name and switch == self._last:
            return []
        rules = self._possible(match, switch)
        if rules == (target.get(switch, ()),) or (switch in self._stuck and match == self._name):
            return self._next(switch, *rules) or None
        return None

    def _wider_new(self, match: Match, table: Entries, switch: str) -> list[str] | None:
        """As `_new`, for the rule that the match's packets follow once it has none of its own."""
        host = self._name if isinstance(match, str) else match.dst
        if host != self._name and (switch in self._wanted[host] or self._possible(host, switch) != (None,)):
            return self._new(host, self._wanted[host], switch)
        return self._new(self._name, table, switch)

    def _new_or_none(self, target: Entries, switch: str) -> list[str] | None:
        if switch in target and {None, target[switch]}.issuperset(self._possible(self._name, switch)):
            return self._next(switch, target[switch])
        return self._new(self._name, target, switch)

    def _delivers(self, match: Match, switch: str) -> bool:
        """Whether the confirmed rules for the match lead from the switch to the host, and never back to it."""

        def onward(node: str) -> list[str] | None:
            if match == self._name and node == self._last:
                return []
            return self._next(node, self._possible(match, node)[0]) or None

        ahead = onward(switch)
        return bool(ahead) and self._all_ahead(ahead or (), set(), lambda n: None if n == switch else onward(n))

    def _returns(self, key: Match, switch: str, rules: Iterable[Outputs | None]) -> bool:
        """Whether a pinned flow that leaves the switch by one of these rules could come back to it."""

        def beyond(node: str, rules: Iterable[Outputs | None]) -> list[str]:
            ends = (self._last_peer.get(Port(node, number)) for outputs in rules for number, _ in outputs or ())
            return [end.node for end in ends if end]

        def onward(node: str) -> list[str] | None:
            return None if node == switch else beyond(node, self._followed((key, *wider(self._fabric, key)), node))

        return not self._all_ahead(beyond(switch, rules), set(), onward)

    def _followed(self, matches: Iterable[Match], switch: str) -> list[Outputs | None]:
        """Each rule that a packet may follow at the switch, given the matches that it fits, narrowest first."""
        rules: list[Outputs | None] = []
        for match in matches:
            rules += (possible := self._possible(match, switch))
            if None not in possible:
                break
        return rules

    def _falling(self, match: Match, switch: str) -> list[Match]:
        """The narrower matches whose packets may fall through to this one's rule at the switch."""
        chains = self._narrower_than.get(match, ())
        return [chain[0] for chain in chains if all(None in self._possible(narrower, switch) for narrower in chain)]

    @cached_property
    def _narrower_than(self) -> dict[Match, list[tuple[Match, ...]]]:
        """For each match, the chains that lead down to it: a narrower match, and all between the two."""
        found = defaultdict(list)
        for key in self._apart:
            chain = key, *wider(self._fabric, key)
            for place in range(1, len(chain)):
                found[chain[place]].append(chain[:place])
        return found

    def _only_on_tor(self, match: Match) -> bool:
        return match in self._hosts and {self._tor}.issuperset((*self._wanted[match], *self.differing.get(match, ())))

    def _differing(self, match: Match, target: Entries, among: Collection[str] | None = None) -> list[str]:
        switches = (
            self._switches.items() if among is None else [(n, self._switches[n]) for n in among if n in self._switches]
        )
        return [
            name
            for name, switch in switches
            if switch.confirmed.get(match) != target.get(name) or match in switch.sent  # type: ignore[union-attr]
        ]

    def _possible(self, match: Match, switch: str) -> tuple[Outputs | None, ...]:
        rules = self._switches[switch].possible(match)
        return (*rules, self._planned[switch, match]) if (switch, match) in self._planned else rules

    def _next(self, switch: str, *rules: Outputs | None) -> list[str]:
        ahead = self._ahead[switch]
        return [ahead.get(number, _NOWHERE) for rule in rules if rule and rule != HALT for number, _ in rule]

    def _dead_end(self, match: Match, switch: str) -> bool:
        return _NOWHERE in self._next(switch, *self._possible(match, switch))
