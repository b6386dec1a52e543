"""The fabric's switches as they come and go, and the probes that trace the links between them."""

import logging
import secrets
import struct
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable

from controller.openflow.channel import Answer, Channel
from controller.openflow.framework import ANY_SWITCH, ofp, parser
from controller.openflow.pipeline import PROBE_ETHERTYPE, encode
from controller.wiring import Wiring
from controller.worker import Worker
from netmodel.fabric.model import Fabric, Port
from netmodel.fabric.topology import Topology

log = logging.getLogger(__name__)

# Destination (the group address that bridges never forward), source, type, run, switch, port, serial, padding.
_PROBE = struct.Struct("!6s6sH8sIIQ22x")
_ADDRESSES = bytes.fromhex("0180c200000e"), bytes.fromhex("024d50000000")


class Switches:
    def __init__(self, fabric: Fabric, changed: Callable[[], None]) -> None:
        self.fabric = fabric
        self.channels: dict[str, Channel] = {}
        """By switch name. Replaced, never changed, so any thread may read it."""
        self.silent: frozenset[Port] = frozenset()
        """Ports that send no probes, because their counters are being watched."""
        self.prober = Worker("probing", self._probe)
        self._changed = changed
        self._names = {switch.dpid: switch.name for switch in fabric.switches}
        self._wiring = Wiring(fabric)
        self._topology: Topology | None = None
        self._receipts: dict[str, Answer] = {}
        self._lock = threading.RLock()
        self._run = secrets.token_bytes(8)

    def name_of(self, channel: Channel) -> str | None:
        name = self._names.get(channel.dpid, "")
        return name if self.channels.get(name) is channel else None

    def connect(self, channel: Channel) -> None:
        name = self._names.get(channel.dpid)
        if name is None:
            log.warning("datapath %#x is not in fabric %s, and is left alone", channel.dpid, self.fabric.name)
            return
        with self._lock:
            if (older := self.channels.get(name)) and not older.closed:
                log.warning("%s connected again, or a second switch has its datapath id %#x", name, channel.dpid)
                older.hang_up()
            self.channels = self.channels | {name: channel}
            self._wiring.arrive(name, [number for number, up in channel.ports_up.items() if up])
            self._touch()

    def disconnect(self, channel: Channel) -> None:
        with self._lock:
            if name := self.name_of(channel):
                self.channels = {other: kept for other, kept in self.channels.items() if other != name}
                self._wiring.leave(name)
                self._touch()

    def port_changed(self, channel: Channel, number: int) -> None:
        with self._lock:
            if name := self.name_of(channel):
                self._wiring.carrier(Port(name, number), channel.ports_up[number])
                self._touch()

    def packet_in(self, channel: Channel, number: int, frame: bytes) -> None:
        name = self.name_of(channel)
        if name is None or len(frame) < _PROBE.size:
            return
        *_, run, index, port, serial = _PROBE.unpack_from(frame)
        if run == self._run and index < len(self.fabric.switches):
            sender = Port(self.fabric.switches[index].name, port)
            with self._lock:
                if self._wiring.heard(time.monotonic(), sender, serial, Port(name, number)):
                    self._touch()

    def forget(self, ports: Iterable[Port]) -> None:
        with self._lock:
            self._wiring.forget(ports)
            self._touch()

    def topology(self) -> Topology:
        """The links that are known to work."""
        with self._lock:
            self._topology = self._topology or self._wiring.topology()
            return self._topology

    def explored(self) -> bool:
        with self._lock:
            return self._wiring.explored

    def miscabled(self) -> dict[Port, Port]:
        with self._lock:
            return self._wiring.miscabled

    def absent(self) -> list[str]:
        return [name for name in self.fabric.index if name not in self.channels]

    def packets(self, ports: Iterable[Port]) -> dict[Port, int]:
        """How many packets each port has sent and received, from its switch's counters."""
        channels = self.channels
        answers = {
            port: channels[port.node].ask(parser.OFPPortStatsRequest(ANY_SWITCH, 0, port.number))
            for port in ports
            if port.node in channels
        }
        return {port: sum(s.tx_packets + s.rx_packets for s in answer.body()) for port, answer in answers.items()}

    def _touch(self) -> None:
        self._topology = None
        self.prober.wake()
        self._changed()

    def _probe(self) -> float:
        behind = {name for name, receipt in self._receipts.items() if not receipt.done.done()}
        with self._lock:
            known = len(self._wiring.reaches)
            probes, channels = self._wiring.probes(time.monotonic(), self.silent, behind), self.channels
            next_s = self._wiring.next_probe_s()
            if len(self._wiring.reaches) != known:
                self._touch()
        messages = defaultdict[str, bytes](bytes)
        for port, serial in probes:
            index = self.fabric.index[port.node]
            frame = _PROBE.pack(*_ADDRESSES, PROBE_ETHERTYPE, self._run, index, port.number, serial)
            actions = [parser.OFPActionOutput(port.number)]
            message = parser.OFPPacketOut(ANY_SWITCH, ofp.OFP_NO_BUFFER, ofp.OFPP_CONTROLLER, actions, frame)
            messages[port.node] += encode(message)
        for name, data in messages.items():
            if self.fabric.uplinks:  # Only circuits are judged by lost probes.
                self._receipts[name] = channels[name].barrier(data)
            else:
                channels[name].send(data)
        return 1.0 if next_s is None else max(next_s - time.monotonic(), 0.01)
