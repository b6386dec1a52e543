"""Switches, links and optical switches that carry out the core's actions, and fail in the ways that real ones do."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial

from mirrorplane.simulation.timeline import Timeline
from netmodel.control import actions, observations
from netmodel.control.forwarding.bypass import Bypass
from netmodel.control.observations import Observation
from netmodel.control.optics.patch import Patch
from netmodel.fabric.circuits import beams
from netmodel.fabric.model import Circuit, Port
from netmodel.fabric.topology import Topology
from netmodel.routing.routes import Path, Shares, delivers, walk
from netmodel.routing.rules import Match, Outputs, destination, destinations, wider
from netmodel.traffic.flows import ConnectionKey, Key

SWITCHING_S = 0.025
"""How long a circuit is dark after its mirrors are told to move."""

CARRIER_S = 0.03
"""How long a switch takes to report that a port has gone dark or lit. It is the testbed's gap after a failure."""

_RECONNECT_S = 1.0


@dataclass
class SimulatedSwitch:
    rules: dict[Match, Outputs] = field(default_factory=dict)
    prepared: bool = False
    bypass: Bypass = Bypass()  # noqa: RUF009
    connection: object | None = None
    refuses: Callable[[Match, Outputs | None], bool] = lambda match, outputs: False
    groups: bool = True
    swallows_probes: bool = False
    reachable: bool = True
    """Whether it connects again after the controller hangs up."""
    backlog: list[Callable[[], object]] | None = None
    """While it is stalled, what it has been told and what it has to say."""
    delay_s: float = 0.0
    """Of each message to or from the controller."""
    busy_until_s: float = float("-inf")


class _Followed(Mapping[str, Shares]):
    """The rule that a packet follows at each switch, given the matches that it fits, narrowest first."""

    def __init__(self, switches: Mapping[str, SimulatedSwitch], matches: tuple[Match, ...]) -> None:
        self._switches, self._matches = switches, matches

    def __getitem__(self, name: str) -> Shares:
        return dict(next(filter(None, map(self._switches[name].rules.get, self._matches)), ()))

    def __iter__(self) -> Iterator[str]:
        return iter(self._switches)

    def __len__(self) -> int:
        return len(self._switches)


class Equipment:
    def __init__(self, topology: Topology, timeline: Timeline, switching_s: float = SWITCHING_S) -> None:
        self.fabric = topology.fabric
        self.switch = {name: SimulatedSwitch() for name in self.fabric.index}
        self.topology = topology
        """The links that have carrier."""
        self.circuits = topology.circuits
        """Those that the OCS holds, lit or not."""
        self.dropping: set[Port] = set()
        """Ports that have carrier, and lose all that they send."""
        self.switching_s: dict[Port, float] = {}
        """For uplinks that take another time than the usual one to light."""
        self.usual_switching_s = switching_s
        self.ocs_up = True
        self.ocs_away: set[str] = set()
        """Optical switches that do not answer while the others do."""
        self.packets: Counter[Port] = Counter()
        """What each port has sent. Only probes are counted."""
        self.counter: Callable[[Port], int] = self.packets.__getitem__
        """What a switch reports of that."""
        self.changes = 0
        """Counts the changes of rules and links, so that users know when to trace their paths again."""
        self.changed: dict[str | None, int] = {}
        """What that count was after the last change of each destination's rules and, under None, of links."""
        self.tell: Callable[[Observation], object] = lambda news: None
        self.watch: Callable[[Iterable[Match] | None], object] = lambda matches: None
        """Called after each change of a rule with its match, and after each change of links with None."""
        self._timeline = timeline
        self._unreported: Counter[Port] = Counter()
        self._made: dict[Circuit, object] = {}

    def path(self, key: Key, salt: str) -> Path:
        """The way of a connection from its host, as the switches hash it. Empty if it is lost."""
        host = self.fabric.host[key.src]
        table = _Followed(self.switch, (key, *wider(self.fabric, key)))
        bypassed = self.switch[host.switch].bypass.exits
        path = self._by_bypass(key, table, salt) if bypassed else walk(self.topology, table, host.switch, salt)
        works = host.nic in self.topology.peer and delivers(self.topology, path, host.switch, key.dst)
        return (host.nic, *path) if works and self.dropping.isdisjoint(path) else ()

    def _by_bypass(self, key: Key, table: _Followed, salt: str) -> Path:
        name, path = destination(self.fabric, key), list[Port]()
        here, arrival = self.fabric.host[key.src].switch, None
        while here in self.switch and here not in (port.node for port in path):
            switch = self.switch[here]
            exits = {name: port for name, port in switch.bypass.exits if port or arrival}
            if (
                name not in exits
                or key in switch.rules
                or (isinstance(key, ConnectionKey) and key.pair in switch.rules)
            ):
                path += walk(self.topology, table, here, salt)[:1]
            elif exits[name] and switch.bypass.halts_roce and key.protocol == "udp":
                break
            elif arrival:
                path += (port for port in self.fabric.trunks_of[here] if port != arrival)
            else:
                path.append(Port(here, exits[name]))
            if not path or path[-1].node != here or path[-1] == arrival or path[-1] not in self.topology.peer:
                break
            arrival = self.topology.peer[path[-1]]
            here = arrival.node
        return tuple(path)

    def connect(self, name: str) -> None:
        switch = self.switch[name]
        if switch.connection is None and switch.reachable:
            switch.connection = object()
            lit = frozenset(self.topology.ahead[name])
            self._say(name, observations.Connected(name, lit))

    def disconnect(self, name: str) -> None:
        """Messages that are on their way, in either direction, are lost."""
        if self.switch[name].connection is not None:
            self.switch[name].connection = None
            self.tell(observations.Disconnected(name))

    def stall(self, name: str, stalled: bool) -> None:
        switch = self.switch[name]
        backlog = switch.backlog or []
        switch.backlog = backlog if stalled else None
        for event in () if stalled else backlog:
            event()

    def set_down(self, ports: Iterable[Port]) -> None:
        self._relink(Topology(self.fabric, self.topology.circuits, frozenset(ports)))

    def set_circuits(self, circuits: frozenset[Circuit]) -> None:
        for circuit in sorted(circuits - self.circuits):
            making = self._made[circuit] = object()
            delay_s = max(self.switching_s.get(end, self.usual_switching_s) for end in circuit)
            self._timeline.after(delay_s, partial(self._light, circuit, making))
        self.circuits = circuits
        self._relink(self.topology.rewired(self.topology.circuits & circuits))

    def read_ocs(self, ocs: str, request: int | None = None) -> observations.OcsRead:
        if not self.ocs_up or ocs in self.ocs_away:
            return observations.OcsRead(ocs, None, "no answer from the OCS", request)
        held = (circuit for circuit in self.circuits if self.fabric.uplink[circuit.a].ocs == ocs)
        return observations.OcsRead(ocs, Patch(beams(held)), None, request)

    def carry_out(self, action: actions.SwitchAction | actions.MoveMirrors) -> None:
        if isinstance(action, actions.MoveMirrors):
            if self.read_ocs(action.ocs).patch:
                kept = (circuit for circuit in self.circuits if action.ports.isdisjoint(circuit))
                self.set_circuits(frozenset(kept).union(action.circuits))
            self.tell(self.read_ocs(action.ocs, action.request))
        elif isinstance(action, actions.HangUp):
            self.disconnect(action.switch)
            self._timeline.after(_RECONNECT_S, partial(self.connect, action.switch))
        else:
            self._pass(action.switch, partial(self._obey, action))

    def _obey(self, action: actions.SwitchAction) -> None:
        name, switch = action.switch, self.switch[action.switch]
        match action:
            case actions.ReadTables(request=request):
                rules, bypassed = dict(switch.rules), bool(switch.bypass.exits)
                self._say(name, observations.TablesRead(name, request, rules, True, switch.prepared, bypassed=bypassed))
            case actions.WriteRules():
                self._say(name, self._write(switch, action))
            case actions.CountPackets(request=request):
                counts = {Port(name, number): self.counter(Port(name, number)) for number in action.ports}
                self._say(name, observations.PacketsCounted(name, request, counts))
            case actions.SendProbes(request=request):
                for port in (Port(name, number) for number in action.ports):
                    far = self.topology.peer.get(port)
                    self.packets[port] += 1
                    if far and port not in self.dropping and self._reports_probes(far):
                        self._say(far.node, observations.ProbeHeard(port, request, far))
                self._say(name, observations.Confirmed(name, request))

    def _reports_probes(self, port: Port) -> bool:
        switch = self.switch[port.node]
        return switch.prepared and not switch.swallows_probes and not self._unreported[port]

    def _write(self, switch: SimulatedSwitch, write: actions.WriteRules) -> Observation:
        answer: Observation = observations.Confirmed(write.switch, write.request)
        switch.prepared |= write.prepare
        if write.bypass is not None:
            switch.bypass = write.bypass
            self.changes = self.changed[None] = self.changes + 1
        self.changes += bool(write.rules)
        self.changed |= dict.fromkeys(destinations(self.fabric, write.rules), self.changes)
        for match, outputs in write.rules.items():
            if outputs and outputs[1:] and not switch.groups:
                answer = observations.Refused(write.switch, write.request, "OFPBRC_BAD_TYPE", group=True)
            elif switch.refuses(match, outputs):
                answer = observations.Refused(write.switch, write.request, "OFPFMFC_TABLE_FULL", full=True)
            else:
                if outputs is None:
                    switch.rules.pop(match, None)
                else:
                    switch.rules[match] = outputs
                self.watch([match])
        return answer

    def _light(self, circuit: Circuit, making: object) -> None:
        if circuit in self.circuits and self._made[circuit] is making:
            self._relink(self.topology.rewired(self.topology.circuits | {circuit}))

    def _relink(self, topology: Topology) -> None:
        before, self.topology = self.topology.peer, topology
        if before != topology.peer:
            self.changes = self.changed[None] = self.changes + 1
            self.watch(None)
        for port in sorted(before.keys() ^ topology.peer.keys()):
            if port.node in self.switch:
                news = observations.PortChanged(port, port in topology.peer)
                self._unreported[port] += 1
                self._timeline.after(CARRIER_S, partial(self._report_carrier, news, self.switch[port.node].connection))

    def _report_carrier(self, news: observations.PortChanged, connection: object) -> None:
        self._unreported[news.port] -= 1
        if self.switch[news.port.node].connection is connection:
            self._say(news.port.node, news)

    def _say(self, name: str, news: Observation) -> None:
        self._pass(name, lambda: self.tell(news))

    def _pass(self, name: str, event: Callable[[], object]) -> None:
        """Send a message over the switch's connection, which keeps their order."""
        switch, connection = self.switch[name], self.switch[name].connection

        def arrive() -> None:
            if switch.backlog is not None:
                switch.backlog.append(arrive)
            elif connection is not None and switch.connection is connection:
                event()

        switch.busy_until_s = max(switch.busy_until_s, self._timeline.now_s + switch.delay_s)
        self._timeline.at(switch.busy_until_s, arrive)
