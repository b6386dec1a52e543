"""The core's actions as OpenFlow messages, and what the switches say as observations.

The framework's thread reports what arrives. It is turned into observations on the core's thread, in the same order.
"""

import logging
import struct
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from controller.openflow.arp import Arp, ArpRelay
from controller.openflow.channel import Answer, Channel, describe
from controller.openflow.entries import encode
from controller.openflow.features import ALL_TABLES, described
from controller.openflow.framework import ANY_SWITCH, ofp, parser
from controller.openflow.pipeline import PROBE_ETHERTYPE, Pipeline
from controller.status import Status
from netmodel.control import actions, observations
from netmodel.control.forwarding.abilities import Abilities
from netmodel.control.observations import Observation, Seniority
from netmodel.fabric.model import Fabric, Port

log = logging.getLogger(__name__)

News = Observation | Callable[[], Observation | None]
"""An observation, or work for the core's thread that may give one."""

# Destination (the group address that bridges never forward), source, type; run, switch, port, request; whether the
# controller is still starting, and since when it runs; padding.
_PROBE = struct.Struct("!6s6sHQIIQ?Q13x")
_ADDRESSES = bytes.fromhex("0180c200000e"), bytes.fromhex("024d50000000")


@dataclass
class _Session:
    channel: Channel
    pipeline: Pipeline
    unanswered: int = 0
    """Reads and writes of its tables."""
    features: tuple[Answer | None, Answer] | None = None
    """The answers about its tables and its groups, from its first read until they have been used."""
    read_before: bool = False


class Connections:
    def __init__(
        self,
        fabric: Fabric,
        status: Status,
        tell: Callable[[News], None],
        seniority: Callable[[], Seniority],
        learning: bool,
        beat_heard: Callable[[bytes], None],
    ) -> None:
        self.fabric = fabric
        """Replaced as hosts are learned."""
        self.channels: dict[str, Channel] = {}
        """By switch name. Replaced, never changed, so any thread may read it."""
        self._status, self._tell, self._seniority = status, tell, seniority
        self._beat_heard = beat_heard
        self.macs: dict[str, str] = {}
        """By IP address, the MAC address from which each host last sent ARP."""
        self._learning, self._arp = learning, ArpRelay(learning)
        self._names = {switch.dpid: switch.name for switch in fabric.switches}
        self._sessions: dict[str, _Session] = {}
        self._broadcasts = 0

    def refit(self, fabric: Fabric) -> None:
        """On the core's thread."""
        self.fabric = fabric
        for session in self._sessions.values():
            session.pipeline.fabric = fabric

    def name_of(self, channel: Channel) -> str | None:
        name = self._names.get(channel.dpid, "")
        return name if self.channels.get(name) is channel else None

    def connect(self, channel: Channel) -> None:
        name = self._names.get(channel.dpid)
        if name is None:
            log.warning("datapath %#x is not in fabric %s, and is left alone", channel.dpid, self.fabric.name)
            return
        if (older := self.channels.get(name)) and not older.closed:
            log.warning("%s connected again, or a second switch has its datapath id %#x", name, channel.dpid)
            older.hang_up()
        self.channels = self.channels | {name: channel}
        edge = any(n <= ofp.OFPP_MAX and Port(name, n) not in self.fabric.trunks for n in channel.ports_up)
        learning = self._learning and edge
        self._tell(lambda: self._sessions.update({name: _Session(channel, Pipeline(self.fabric, name, learning))}))
        self._tell(observations.Connected(name, frozenset(n for n, up in channel.ports_up.items() if up)))

    def disconnect(self, channel: Channel) -> None:
        if name := self.name_of(channel):
            self.channels = {other: kept for other, kept in self.channels.items() if other != name}
            self._tell(observations.Disconnected(name))

    def port_changed(self, channel: Channel, number: int) -> None:
        if name := self.name_of(channel):
            self._tell(observations.PortChanged(Port(name, number), channel.ports_up[number]))

    def flow_removed(self, channel: Channel, flow: Any) -> None:
        if name := self.name_of(channel):
            self._tell(lambda: observations.RuleRemoved(name, self._sessions[name].pipeline.match_of(flow)))

    def packet_in(self, channel: Channel, number: int, frame: bytes) -> None:
        name = self.name_of(channel)
        if name and number == ofp.OFPP_CONTROLLER:
            self._beat_heard(frame)
            return
        if name and (arp := Arp.of(frame)):
            self._arp_in(arp, Port(name, number), frame)
        if name is None or len(frame) < _PROBE.size or Port(name, number) not in self.fabric.trunks:
            return
        _, _, kind, run, index, port, request, starting, started_ms = _PROBE.unpack_from(frame)
        if kind != PROBE_ETHERTYPE:
            return
        if run != self._seniority().run:
            self._tell(observations.RivalHeard(Seniority(starting, started_ms, run)))
        elif index < len(self.fabric.switches):
            sender = Port(self.fabric.switches[index].name, port)
            self._tell(observations.ProbeHeard(sender, request, Port(name, number)))

    def _arp_in(self, arp: Arp, port: Port, frame: bytes) -> None:
        fabric, channels, session = self.fabric, self.channels, self._sessions.get(port.node)
        if not session or self._seniority().starting or (port not in fabric.trunks and self._arp.is_echo(arp, port)):
            return
        if arp.sender in fabric.host_at:
            self.macs[arp.sender] = frame[6:12].hex(":")
        if self._arp.is_news(fabric, arp, port):
            self._tell(observations.HostHeard(arp.sender, port))
        for leaving in self._arp.exits(fabric, channels, arp, port, session.pipeline.abilities.arp_match):
            if leaving.node in channels:
                channels[leaving.node].send(_packet_out(leaving.number, frame))

    def broadcast(self, frames: list[bytes]) -> None:
        """To all controllers, by the first switch and by one more in turn, since any may be stalled."""
        channels, self._broadcasts = list(self.channels.values()), self._broadcasts + 1
        data = b"".join(_packet_out(ofp.OFPP_CONTROLLER, frame) for frame in frames)
        for channel in {channels[0], channels[self._broadcasts % len(channels)]} if channels else ():
            channel.send_at_once(data)

    def carry_out(self, action: actions.SwitchAction) -> None:
        session = self._sessions[action.switch]
        channel = session.channel
        match action:
            case actions.SendProbes():
                probes = [self._probe(action, number) for number in action.ports]
                # A probe that is refused is a lost one, and nothing else is wrong.
                self._then(channel.barrier(probes), lambda _: observations.Confirmed(action.switch, action.request))
            case actions.WriteRules():
                messages = session.pipeline.messages(action.rules, action.prepare)
                messages += [] if action.bypass is None else session.pipeline.bypass_messages(action.bypass)
                self._status.flow_changes += sum(message[1] != ofp.OFPT_BARRIER_REQUEST for message in messages)
                session.unanswered += 1
                self._then(
                    channel.barrier(messages), partial(self._written, session, action, session.pipeline.abilities)
                )
            case actions.ReadTables():
                session.unanswered += 1
                if not session.read_before:
                    session.features = _ask_features(channel)
                groups = channel.ask(parser.OFPGroupDescStatsRequest(ANY_SWITCH))
                flows = channel.ask(parser.OFPFlowStatsRequest(ANY_SWITCH))
                groups.done.add_done_callback(lambda _: self._then(flows, partial(_read, session, action, groups)))
            case actions.CountPackets():
                counters = channel.ask(parser.OFPPortStatsRequest(ANY_SWITCH, 0, ofp.OFPP_ANY))
                self._then(counters, partial(_counted, action))
            case actions.HangUp():
                log.warning("%s has not answered for seconds, and is hung up on", action.switch)
                channel.hang_up()

    def _then(self, answer: Answer, observe: Callable[[Answer], Observation]) -> None:
        """An answer that a lost connection cut short says nothing."""
        answer.done.add_done_callback(lambda _: self._tell(lambda: None if answer.channel.closed else observe(answer)))

    def _probe(self, action: actions.SendProbes, number: int) -> bytes:
        starting, started_ms, run = self._seniority()
        fields = run, self.fabric.index[action.switch], number, action.request, starting, started_ms
        return _packet_out(number, _PROBE.pack(*_ADDRESSES, PROBE_ETHERTYPE, *fields))

    def _written(
        self, session: _Session, write: actions.WriteRules, sent_for: Abilities, answer: Answer
    ) -> Observation:
        session.unanswered -= 1
        if answer.errors and write.bypass is not None:
            return observations.Refused(write.switch, write.request, describe(answer.errors[0]))
        if answer.errors:
            adapted = session.pipeline.refused(answer.errors, sent_for)
            full = any(_no_place(error) for error in answer.errors)
            group = any(_about_group(error) for error in answer.errors)
            return observations.Refused(write.switch, write.request, describe(answer.errors[0]), group, full, adapted)
        if not session.unanswered and (deletions := session.pipeline.sweep()):
            self._status.flow_changes += len(deletions)
            session.channel.barrier(deletions)
        return observations.Confirmed(write.switch, write.request)


def _packet_out(number: int, frame: bytes) -> bytes:
    output = [parser.OFPActionOutput(number, ofp.OFPCML_NO_BUFFER)]
    return encode(parser.OFPPacketOut(ANY_SWITCH, ofp.OFP_NO_BUFFER, ofp.OFPP_CONTROLLER, output, frame))


def _ask_features(channel: Channel) -> tuple[Answer | None, Answer]:
    """Nothing waits for these answers. A switch that gives them does so before it reports its rules."""
    few = channel.table_count < ALL_TABLES
    tables = channel.ask(parser.OFPTableFeaturesStatsRequest(ANY_SWITCH)) if few else None
    return tables, channel.ask(parser.OFPGroupFeaturesStatsRequest(ANY_SWITCH))


def _read(session: _Session, read: actions.ReadTables, groups: Answer, flows: Answer) -> Observation:
    session.unanswered -= 1
    if flows.errors:
        return observations.Refused(read.switch, read.request, describe(flows.errors[0]))
    pipeline = session.pipeline
    if session.features:
        (tables, kinds), session.features, session.read_before = session.features, None, True
        kinds_body = kinds.parts[0].body if kinds.parts else None
        pipeline.adapt(described(session.channel.table_count, tables.entries if tables else (), kinds_body))
        pipeline.resume(flows.entries)
    found, abilities = pipeline.load(flows.entries, groups.entries), pipeline.abilities
    splits = abilities.groups and not groups.errors
    return observations.TablesRead(
        read.switch,
        read.request,
        found.rules,
        splits,
        found.prepared,
        found.foreign,
        abilities,
        found.room,
        found.bypassed,
    )


def _counted(count: actions.CountPackets, answer: Answer) -> Observation:
    if answer.errors:
        return observations.Refused(count.switch, count.request, describe(answer.errors[0]))
    asked = (port for port in answer.entries if port.port_no in count.ports)
    packets = {Port(count.switch, port.port_no): port.tx_packets for port in asked}
    return observations.PacketsCounted(count.switch, count.request, packets)


def _no_place(error: Any) -> bool:
    """A switch that cannot match a connection's ports has no place for its rule either."""
    return error.type == ofp.OFPET_BAD_MATCH or (error.type, error.code) == (
        ofp.OFPET_FLOW_MOD_FAILED,
        ofp.OFPFMFC_TABLE_FULL,
    )


def _about_group(error: Any) -> bool:
    """An error begins to quote the message that caused it, whose second byte is its type."""
    return error.type == ofp.OFPET_GROUP_MOD_FAILED or bytes(error.data[1:2]) == bytes([ofp.OFPT_GROUP_MOD])
