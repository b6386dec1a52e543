"""The fibres between the switches' uplinks and the OCS.

An uplink is a veth whose far end stands for its two OCS ports. A cross-connect is a filter that hands
whatever arrives at one far end to another: one-way and blind to content, like a mirror. A far end is up only
while light reaches it, so the switch sees carrier come and go as it would on a transceiver.
"""

import threading
from collections.abc import Iterable, Mapping, Sequence

from netmodel.fabric.model import Port, Uplink
from topo.system.devices import Devices
from topo.system.isolation import NetworkNamespace
from topo.system.programs import batch


class VethFibres:
    def __init__(self, uplinks: Sequence[Uplink], devices: Devices) -> None:
        """For the uplinks of one OCS."""
        self._end = {uplink.port: devices.fibre[uplink.port] for uplink in uplinks}
        self._sender = {uplink.ingress: uplink.port for uplink in uplinks}
        self._receiver = {uplink.egress: uplink.port for uplink in uplinks}
        self._lock = threading.Lock()
        self._home = NetworkNamespace()  # SCPI clients' threads are in the machine's.
        self._beams: dict[Port, Port] = {}
        self._lit: set[Port] = set()
        self._unplugged: frozenset[Port] = frozenset()
        batch("tc", (f"qdisc add dev {end} ingress" for end in self._end.values()))

    def darken(self, egresses: Iterable[int]) -> None:
        dark = {self._receiver.get(egress) for egress in egresses}
        with self._lock, self._home.entered():
            self._apply({sender: to for sender, to in self._beams.items() if to not in dark})

    def light(self, connections: Mapping[int, int]) -> None:
        """An OCS port that is not cabled to the fabric neither gives light nor takes it."""
        new = {
            self._sender[ingress]: self._receiver[egress]
            for ingress, egress in connections.items()
            if ingress in self._sender and egress in self._receiver
        }
        with self._lock, self._home.entered():
            self._apply(self._beams | new)

    def set_unplugged(self, uplinks: Iterable[Port]) -> None:
        """These uplinks send no light and see none, so the other end of their circuit is dark too."""
        with self._lock, self._home.entered():
            self._unplugged = frozenset(uplinks)
            self._apply(self._beams)

    def _apply(self, beams: dict[Port, Port]) -> None:
        """A port goes down before its filter is removed and up after one is added, so carrier implies a path."""
        lit = {to for sender, to in beams.items() if not {sender, to} & self._unplugged}
        end = self._end
        batch("ip", (f"link set dev {end[port]} down" for port in self._lit - lit))
        filters = [f"filter del dev {end[sender]} ingress pref 1" for sender, _ in self._beams.items() - beams.items()]
        filters += [
            f"filter add dev {end[sender]} ingress pref 1 protocol all u32 match u32 0 0 "
            f"action mirred egress redirect dev {end[to]}"
            for sender, to in beams.items() - self._beams.items()
        ]
        batch("tc", filters)
        batch("ip", (f"link set dev {end[port]} up" for port in lit - self._lit))
        self._beams, self._lit = beams, lit
