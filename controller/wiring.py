"""Which links really work, from carrier and probes.

Forwarding trusts this alone and never the OCS's word, so a mirror that points elsewhere than it was told, or
an OCS that cannot be reached, misleads no packet. A circuit counts once a probe has crossed it each way. A
fixed link counts while it has carrier, unless a probe shows that it is cabled elsewhere.
"""

from collections import Counter
from collections.abc import Collection, Iterable

from netmodel.fabric.model import Circuit, Fabric, Port
from netmodel.fabric.topology import Topology

_SEEKING_S = 0.015
_DOUBTING_S = 0.07
_RESTING_S = 0.5
_SEEKING_PROBES = 30
_LOST_PROBES = 16  # An overloaded queue drops probes too, but not this many in a row.


class Wiring:
    def __init__(self, fabric: Fabric) -> None:
        self.fabric = fabric
        self.present: set[str] = set()
        """The switches that we can talk to. The ports of the others are taken to be as their far ends are."""
        self.reaches: dict[Port, Port] = {}
        """Where each port's probes arrive."""
        self._cabled = {a: b for link in fabric.links for a, b in ((link.a, link.b), (link.b, link.a))}
        self._dark: set[Port] = set()
        self._serial = 0
        self._stale_until: dict[Port, int] = {}
        self._unanswered: Counter[Port] = Counter()
        self._due_s: dict[Port, float] = {}

    def arrive(self, switch: str, ports_up: Collection[int]) -> None:
        self.present.add(switch)
        for port in (port for port in self.fabric.rate_mbps if port.node == switch):
            self.carrier(port, port.number in ports_up)
        # Any untraced uplink may lead to this switch, which could not report its probes until now.
        own = (port for port in self.fabric.trunks if port.node == switch)
        for port in (self.fabric.uplink.keys() - self.reaches.keys()).union(own):
            self._due_s[port], self._unanswered[port] = 0.0, 0

    def leave(self, switch: str) -> None:
        self.present.discard(switch)
        self._dark = {port for port in self._dark if port.node != switch}

    def carrier(self, port: Port, up: bool) -> None:
        if port in self.fabric.rate_mbps and up == (port in self._dark):
            self._dark ^= {port}
            self.forget([port])

    def forget(self, ports: Iterable[Port]) -> None:
        """These ports may lead somewhere else now. Probes that are still on their way prove nothing."""
        doubted = self.fabric.trunks.intersection(ports)
        for port in doubted.union(sender for sender, receiver in self.reaches.items() if receiver in doubted):
            self.reaches.pop(port, None)
            self._stale_until[port], self._due_s[port], self._unanswered[port] = self._serial, 0.0, 0

    def probes(self, now_s: float, silent: Collection[Port], behind: Collection[str]) -> list[tuple[Port, int]]:
        """The probes to send now, each with its serial number. `silent` ports send none.

        Switches that are `behind` have yet to send their last probes, so their silence says nothing of a link.
        """
        due = []
        for port in [port for port, due_s in self._due_s.items() if due_s <= now_s]:
            far = self.reaches.get(port)
            if port in self._dark or port.node not in self.present:
                del self._due_s[port]
            elif port in silent or (far and far.node not in self.present):
                self._due_s[port] = now_s + _DOUBTING_S
            elif port.node in behind:
                continue
            elif far and self._unanswered[port] >= _LOST_PROBES:
                self.forget([port])
            else:
                self._serial += 1
                self._unanswered[port] += not (far and far.node in behind)
                seeking = port in self.fabric.uplink and not far and self._unanswered[port] < _SEEKING_PROBES
                self._due_s[port] = now_s + (_SEEKING_S if seeking else _DOUBTING_S if far else _RESTING_S)
                due.append((port, self._serial))
        return due

    def heard(self, now_s: float, sender: Port, serial: int, receiver: Port) -> bool:
        """A probe arrived. True if that is news."""
        stale_until = max(self._stale_until.get(sender, 0), self._stale_until.get(receiver, 0))
        if not {sender, receiver} <= self.fabric.trunks or not stale_until < serial <= self._serial:
            return False
        self._unanswered[sender], self._due_s[sender] = 0, now_s + _RESTING_S
        if sender in self._cabled:  # Cables do not move without a loss of carrier.
            del self._due_s[sender]
        if self.reaches.get(sender) == receiver:
            return False
        self.reaches = {a: b for a, b in self.reaches.items() if b != receiver} | {sender: receiver}
        return True

    def next_probe_s(self) -> float | None:
        return min(self._due_s.values(), default=None)

    @property
    def explored(self) -> bool:
        """Whether every lit uplink has been traced, or has had its chance."""
        lit = (port for port in self.fabric.uplink if port.node in self.present and port not in self._dark)
        return all(port in self.reaches or self._unanswered[port] >= _SEEKING_PROBES for port in lit)

    @property
    def miscabled(self) -> dict[Port, Port]:
        """Fixed ports whose probes arrive elsewhere than the fabric says, and where."""
        return {port: far for port, far in self.reaches.items() if self._cabled.get(port, far) != far}

    def topology(self) -> Topology:
        uplinks = self.fabric.uplink
        lit = {a: b for a, b in self.reaches.items() if a in uplinks and b in uplinks and a not in self._dark}
        circuits = frozenset(Circuit(a, b) for a, b in lit.items() if a.node < b.node and lit.get(b) == a)
        # An uplink without a circuit is dark too, and none the worse for it.
        return Topology(self.fabric, circuits, frozenset(self._dark - uplinks.keys()).union(self.miscabled))
