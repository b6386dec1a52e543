"""Proof that ports have stopped sending. A barrier says that rules have changed, not that queues and caches are empty.

Some switches cache their counters, so two equal readings prove nothing. Each port therefore sends one probe after a
reading, and is drained once its counter has gone up by that one packet alone.
"""

from collections import Counter
from collections.abc import Iterable

from netmodel.control.actions import CountPackets, SendProbes
from netmodel.control.forwarding.switches import Switches
from netmodel.control.observations import PacketsCounted, Refused
from netmodel.control.part import Part
from netmodel.control.step import Step
from netmodel.fabric.model import Port

_LIMIT_S = 1.0
_TRIES = 3  # Before a port counts as busy, however long its switch takes to refresh a counter.


class Drain(Part):
    def __init__(self, step: Step, ports: Iterable[Port], drain_s: float) -> None:
        self.waiting = set(ports)
        self._drain_s = drain_s
        self._requests: set[int] = set()
        self._read: dict[Port, int] | None = None
        self._marked: dict[Port, tuple[int, float]] = {}
        """Each port's reading before its last probe, and when that probe was sent."""
        self._tries: dict[Port, int] = {}
        self._count_s = step.now_s
        self.look_again(step)

    def look_again(self, step: Step) -> None:
        self._deadline_s = step.now_s + _LIMIT_S + self._drain_s

    def counted(self, answer: PacketsCounted | Refused) -> None:
        if answer.request in self._requests:
            self._requests.remove(answer.request)
            self._read = {**(self._read or {}), **(answer.packets if isinstance(answer, PacketsCounted) else {})}

    def busy(self, step: Step) -> list[Port]:
        """The ports that go on sending, once they have had their time."""
        late = step.now_s >= self._deadline_s
        return sorted(port for port in self.waiting if late and self._tries.get(port, 0) > _TRIES)

    def advance(self, step: Step, switches: Switches) -> bool:
        """Returns whether all ports are drained."""
        if not self._requests and self._read is not None:
            self._compare(step, switches, self._read)
            self._read, self._count_s = None, step.now_s + max(self._drain_s, 0.001)
        if self.waiting and not self._requests and step.reached(self._count_s):
            for name, numbers in _by_switch(self.waiting):
                self._requests.add(request := step.new_id())
                switches.send(step, CountPackets(name, request, numbers))
        return not self.waiting

    def _compare(self, step: Step, switches: Switches, read: dict[Port, int]) -> None:
        """A switch that will not count has had `drain_s` all the same."""
        marking, packets = [], Counter(read)
        for port in sorted(self.waiting):
            before, marked_s = self._marked.get(port, (None, step.now_s))
            cache_s = switches.connected[port.node].abilities.counter_cache_s
            still = packets[port] == before and (port not in read or step.now_s >= marked_s + cache_s)
            if still or packets[port] - 1 == before:
                self.waiting.remove(port)
            elif packets[port] != before:
                self._marked[port], self._tries[port] = (packets[port], step.now_s), self._tries.get(port, 0) + 1
                marking.append(port)
        for name, numbers in _by_switch(marking):
            switches.send(step, SendProbes(name, step.new_id(), numbers))


def _by_switch(ports: Iterable[Port]) -> list[tuple[str, tuple[int, ...]]]:
    ports = sorted(ports)
    return [(name, tuple(p.number for p in ports if p.node == name)) for name in dict.fromkeys(p.node for p in ports)]
