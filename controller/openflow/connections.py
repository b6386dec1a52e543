"""The core's actions as OpenFlow messages, and what the switches say as observations.

The framework's thread reports what arrives. It is turned into observations on the core's thread, in the same order.
"""

import logging
import struct
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from controller.openflow.channel import Answer, Channel, describe
from controller.openflow.framework import ANY_SWITCH, ofp, parser
from controller.openflow.pipeline import PROBE_ETHERTYPE, Pipeline, encode
from controller.status import Status
from netmodel.control import actions, observations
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


class Connections:
    def __init__(
        self, fabric: Fabric, status: Status, tell: Callable[[News], None], seniority: Callable[[], Seniority]
    ) -> None:
        self.fabric = fabric
        self.channels: dict[str, Channel] = {}
        """By switch name. Replaced, never changed, so any thread may read it."""
        self._status, self._tell, self._seniority = status, tell, seniority
        self._names = {switch.dpid: switch.name for switch in fabric.switches}
        self._sessions: dict[str, _Session] = {}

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
        self._tell(partial(self._sessions.update, {name: _Session(channel, Pipeline(self.fabric, name))}))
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
                self._status.flow_changes += sum(message[1] != ofp.OFPT_BARRIER_REQUEST for message in messages)
                session.unanswered += 1
                self._then(channel.barrier(messages), partial(self._written, session, action))
            case actions.ReadTables():
                session.unanswered += 1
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
        frame, output = _PROBE.pack(*_ADDRESSES, PROBE_ETHERTYPE, *fields), [parser.OFPActionOutput(number)]
        return encode(parser.OFPPacketOut(ANY_SWITCH, ofp.OFP_NO_BUFFER, ofp.OFPP_CONTROLLER, output, frame))

    def _written(self, session: _Session, write: actions.WriteRules, answer: Answer) -> Observation:
        session.unanswered -= 1
        if answer.errors:
            session.pipeline.refused()
            group = any(_about_group(error) for error in answer.errors)
            return observations.Refused(write.switch, write.request, describe(answer.errors[0]), group)
        if not session.unanswered and (deletions := session.pipeline.sweep()):
            self._status.flow_changes += len(deletions)
            session.channel.barrier(deletions)
        return observations.Confirmed(write.switch, write.request)


def _read(session: _Session, read: actions.ReadTables, groups: Answer, flows: Answer) -> Observation:
    session.unanswered -= 1
    if flows.errors:
        return observations.Refused(read.switch, read.request, describe(flows.errors[0]))
    found = session.pipeline.load(flows.entries, groups.entries)
    return observations.TablesRead(
        read.switch, read.request, found.rules, not groups.errors, found.prepared, found.foreign
    )


def _counted(count: actions.CountPackets, answer: Answer) -> Observation:
    if answer.errors:
        return observations.Refused(count.switch, count.request, describe(answer.errors[0]))
    asked = (port for port in answer.entries if port.port_no in count.ports)
    packets = {Port(count.switch, port.port_no): port.tx_packets + port.rx_packets for port in asked}
    return observations.PacketsCounted(count.switch, count.request, packets)


def _about_group(error: Any) -> bool:
    """An error begins to quote the message that caused it, whose second byte is its type."""
    return error.type == ofp.OFPET_GROUP_MOD_FAILED or bytes(error.data[1:2]) == bytes([ofp.OFPT_GROUP_MOD])
