"""Which links really work, from carrier and probes.

A circuit counts once a probe has crossed it each way, so a mirror that points elsewhere than it was told misleads
no packet. A fixed link counts while it has carrier, unless probes show that it is cabled elsewhere or drops all.

Lost probes condemn a link only if the same two switches send and receive probes on other links. Otherwise the
fault may lie in the probes: the link stays in use, or is taken to be as the OCS says, and is `unverified`.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from types import MappingProxyType

from netmodel.control.actions import SendProbes
from netmodel.control.forwarding.switches import Switches
from netmodel.control.observations import ProbeHeard
from netmodel.control.part import Part
from netmodel.control.step import Step
from netmodel.fabric.model import Circuit, Fabric, Port
from netmodel.fabric.topology import Topology

_SEEKING_S = 0.015  # Between the first probes from an uplink that has just lit.
_DOUBTING_S = 0.07  # Between probes, once one is overdue.
_ROUND_S = 0.5  # Between rounds of probes over all links.
_PORT_S = 0.002  # On a large fabric rounds are further apart, so that probes take a bounded part of a processor.
_BUSY_S, _BUSY_PORT_S = 0.06, 0.006  # They are further apart still while most switches take this long to answer.

# Counts of probes lost in a row. An overloaded queue drops probes too, but not this many.
_CALL_WITNESSES, _HEAR_WITNESSES, _CONDEMN = 8, 12, 16


class Discovery(Part):
    def __init__(self, fabric: Fabric, rounds: bool) -> None:
        self.fabric = fabric
        self.round_s = max(_ROUND_S, _PORT_S * len(fabric.trunks)) if rounds else math.inf
        self.busy_round_s = max(self.round_s, _BUSY_PORT_S * len(fabric.trunks))
        self.dark: set[Port] = set()
        """Ports without carrier. Those of an absent switch are taken to be as their far ends are."""
        self.reaches: dict[Port, Port] = {}
        """Where each port's probes arrive."""
        self.dropping: set[Port] = set()
        """Ports that have carrier, but whose packets are lost."""
        self._unverified: set[Port] = set()
        self._cabled = MappingProxyType({a: b for k in fabric.links for a, b in ((k.a, k.b), (k.b, k.a))})
        self._topology: Topology | None = Topology(fabric, frozenset())
        self._last_topology = self._topology
        self._stale_until: dict[Port, int] = {}
        self._busy = self._seeking = False
        self._lost: dict[Port, int] = {}
        self._called_s: dict[Port, float] = {}
        self._due_s: dict[Port, float] = {}
        self._sent_s: dict[str, float] = {}
        self._received_s: dict[str, float] = {}

    def refit(self, fabric: Fabric) -> None:
        self._last_topology = replace(self.topology, fabric=fabric)
        self.fabric, self._topology = fabric, self._last_topology

    def arrive(self, step: Step, switch: str, ports_up: Collection[int]) -> None:
        for port in (port for port in self.fabric.rate_mbps if port.node == switch and port == port.physical):
            self.carrier(step, port, port.number in ports_up)
        self.seek(switch)

    def seek(self, switch: str) -> None:
        """The switch can report probes from now on. Any untraced uplink may lead to it."""
        own, self._seeking = self.fabric.trunks_of[switch], True
        near = [self._cabled.get(port) or self.reaches.get(port, port) for port in own]
        self._probe_anew((*own, *near))

    def _probe_anew(self, ports: Iterable[Port]) -> None:
        for port in ports:
            self._due_s[port], self._lost[port] = -math.inf, 0

    def leave(self, switch: str) -> None:
        self.dark = {port for port in self.dark if port.node != switch}
        self._topology = None

    def carrier(self, step: Step, port: Port, up: bool) -> None:
        if port in self.fabric.rate_mbps and up == (port in self.dark):
            self.dark ^= {port}
            self.forget(step, [port, self._cabled.get(port, port)])

    def forget(self, step: Step, ports: Iterable[Port]) -> None:
        """These ports may lead somewhere else now. Probes that are still on their way prove nothing."""
        doubted = self.fabric.trunks.intersection(ports)
        for port in doubted.union(sender for sender, receiver in self.reaches.items() if receiver in doubted):
            self.reaches.pop(port, None)
            self.dropping.discard(port)
            self._unverified.discard(port)
            self._stale_until[port], self._due_s[port], self._lost[port] = step.last_id, -math.inf, 0
        self._topology = None

    def look_again(self) -> None:
        """Probes that went unanswered while nobody watched were not lost."""
        self._lost.clear()

    def heard(self, step: Step, probe: ProbeHeard) -> None:
        sender, receiver = probe.sender, probe.receiver
        stale_until = max(self._stale_until.get(sender, 0), self._stale_until.get(receiver, 0))
        if not {sender, receiver} <= self.fabric.trunks or not stale_until < probe.request <= step.last_id:
            return
        self._sent_s[sender.node] = self._received_s[receiver.node] = step.now_s
        self._lost[sender], self._due_s[sender] = 0, self._next_round_s(step)
        self._unverified.discard(sender)
        if self.reaches.get(sender) != receiver:
            self._trace(sender, receiver)
            if receiver not in self.reaches:
                self._due_s[receiver] = -math.inf

    def advance(self, step: Step, switches: Switches, claimed: Mapping[Port, Port], quiet: Collection[Port]) -> None:
        """Send the probes that are due. `claimed` is the OCS's word, and `quiet` ports send none."""
        if self._seeking:
            self._seeking = False
            self._probe_anew(self.fabric.uplink.keys() - self.reaches.keys())
        if not step.reached(min(self._due_s.values(), default=math.inf)):
            return
        self._busy = switches.round_trip_s > _BUSY_S
        behind = {name for name, switch in switches.connected.items() if switch.awaits(SendProbes)}
        probes: dict[str, list[int]] = defaultdict(list)
        for port in sorted(port for port, due_s in self._due_s.items() if due_s <= step.now_s):
            far = self._far(port, claimed)
            if port in self.dark or port.node not in switches.connected:
                del self._due_s[port]
            elif port in quiet or (far and (far in self.dark or far.node not in switches.connected)):
                self._due_s[port] = self._next_round_s(step)
            elif port.node not in behind:
                self._count_loss(step, switches, port, far)
                probes[port.node].append(port.number)
        for name, numbers in probes.items():
            switches.send(step, SendProbes(name, step.new_id(), tuple(numbers)))
        step.reached(min((due_s for due_s in self._due_s.values() if due_s > step.now_s), default=math.inf))

    def explored(self, switches: Switches, claimed: Mapping[Port, Port]) -> bool:
        """Whether every lit uplink has been traced, or has had its chance."""
        untraced = self.fabric.uplink.keys() - self.reaches.keys() - self.dark - self.dropping - self._unverified
        links = ((port, claimed.get(port, port)) for port in untraced)
        return not any({a.node, b.node} <= switches.connected.keys() and b not in self.dark for a, b in links)

    def faulty(self, circuit: Circuit) -> bool:
        """Whether there is evidence against the circuit: no light, dropped packets, or light that goes elsewhere."""
        a, b = circuit
        astray = self.reaches.get(a, b) != b or self.reaches.get(b, a) != a
        return astray or not self.dark.isdisjoint(circuit) or not self.dropping.isdisjoint(circuit)

    @property
    def unverified(self) -> list[Port]:
        """The ports of links that are in use though no probe crosses them."""
        return sorted(port for port in self._unverified if port in self.topology.peer)

    @property
    def miscabled(self) -> dict[Port, Port]:
        """Fixed ports whose probes arrive elsewhere than the fabric says, and where."""
        return {port: far for port, far in self.reaches.items() if self._cabled.get(port, far) != far}

    @property
    def topology(self) -> Topology:
        """The links that work. It stays the same object while they do, since it caches distances."""
        if self._topology is None:
            uplinks = self.fabric.uplink
            lit = {a: b for a, b in self.reaches.items() if a in uplinks and b in uplinks and a not in self.dark}
            circuits = frozenset(Circuit(a, b) for a, b in lit.items() if a.node < b.node and lit.get(b) == a)
            # An uplink without a circuit is dark too, which is no fault.
            down = frozenset((self.dark | self.dropping) - uplinks.keys()).union(self.miscabled)
            if (circuits, down) != (self._last_topology.circuits, self._last_topology.down):
                self._last_topology = Topology(self.fabric, circuits, down)
            self._topology = self._last_topology
        return self._topology

    def _far(self, port: Port, claimed: Mapping[Port, Port]) -> Port | None:
        return self.reaches.get(port) or self._cabled.get(port) or claimed.get(port)

    def _next_round_s(self, step: Step) -> float:
        """All ports keep the same beat, so that a switch gets its probes in one batch."""
        beat_s = self.busy_round_s if self._busy else self.round_s
        return ((step.now_s + 1e-6) // beat_s + 1) * beat_s if beat_s < math.inf else math.inf

    def _trace(self, sender: Port, receiver: Port) -> None:
        if receiver in self.reaches.values():
            self.reaches = {a: b for a, b in self.reaches.items() if b != receiver}
        self.reaches[sender] = receiver
        self.dropping.discard(sender)
        self._topology = None

    def _count_loss(self, step: Step, switches: Switches, port: Port, far: Port | None) -> None:
        """A probe is about to be sent. It counts as lost until it is heard."""
        lost = self._lost.get(port, 0)
        if lost == _CALL_WITNESSES and far:
            self._call_witnesses(step, port, far)
        elif lost == _HEAR_WITNESSES:
            called_s = self._called_s.get(port, step.now_s)
            if far and not switches.heard_since(step, far.node, called_s):
                lost -= 1  # The probes may be waiting at a switch that is slow to report them.
            elif not far or not self._witnessed(port, far, called_s):
                lost = 0
                self._keep_unverified(port, far)
        elif lost == _CONDEMN:
            lost = 0
            self.reaches.pop(port, None)
            self._unverified.discard(port)
            self.dropping.add(port)
            self._topology = None
        self._lost[port] = lost + 1
        if port in self.dropping or port in self._unverified:
            self._due_s[port] = self._next_round_s(step)
        else:
            seeking = port in self.fabric.uplink and port not in self.reaches and lost < _CALL_WITNESSES
            # A busy switch is slow to pass probes on, and more of them would only make it slower.
            busy_s = 0.0 if seeking else 2 * switches.connected[port.node].round_trip_s
            self._due_s[port] = step.now_s + max(_SEEKING_S if seeking else _DOUBTING_S, busy_s)

    def _call_witnesses(self, step: Step, port: Port, far: Port) -> None:
        """Probe the sender's other links, and the other links into the receiver."""
        self._called_s[port] = step.now_s
        for sender, receiver in self.reaches.items():
            if (sender.node == port.node or receiver.node == far.node) and not self._lost.get(sender):
                self._due_s[sender] = step.now_s + _SEEKING_S

    def _witnessed(self, port: Port, far: Port, since_s: float) -> bool:
        return min(self._sent_s.get(port.node, -math.inf), self._received_s.get(far.node, -math.inf)) > since_s

    def _keep_unverified(self, port: Port, far: Port | None) -> None:
        if port not in self.dropping:
            self._unverified.add(port)
            if far and port not in self.reaches and far not in self.reaches.values():
                self._trace(port, far)
