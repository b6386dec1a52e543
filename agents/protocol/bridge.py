"""One agent's only ways to the world: its own bridge's management socket, and a packet socket on each of its ports."""

import ctypes
import socket
import struct
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any

from os_ken.ofproto import ofproto_parser, ofproto_protocol
from os_ken.ofproto import ofproto_v1_3 as ofp
from os_ken.ofproto import ofproto_v1_3_parser as parser

from agents.protocol.agent import FlowId, ProtocolAgent, Route
from agents.protocol.switch import SwitchAgent
from netmodel.formats.hnsa import ETHERTYPE
from netmodel.routing.deployment import FABRIC_PORT, FIRST_LABEL, FLOW_TABLE, STATIC_TABLE, WATCH_TABLE

FLOWLET_GAP_S = 1  # The shortest idle timeout that OpenFlow has.
_LEASE_S = 2
_OVERLOOK_S = 5
_FLOW_PRIORITY, _MISS_PRIORITY = 200, 100
_IP, _MPLS, _ALL_TYPES = 0x0800, 0x8847, 3
_TRANSPORTS = {6: "tcp", 17: "udp"}
_SOL_PACKET, _PACKET_QDISC_BYPASS, _PACKET_IGNORE_OUTGOING, _SO_ATTACH_FILTER = 263, 20, 23, 26
_ANY_SWITCH = ofproto_protocol.ProtocolDesc(ofp.OFP_VERSION)
_HEADER = struct.Struct("!BBHI")
# Classic BPF: load the ethertype, and keep 128 bytes of the frame if it is ours.
_FILTER = b"".join(
    struct.pack("HBBI", *op) for op in ((0x28, 0, 0, 12), (0x15, 0, 1, ETHERTYPE), (6, 0, 0, 128), (6, 0, 0, 0))
)


class OwnBridge:
    """A `Datapath`. The socket is the one that `ovs-ofctl` uses, so the bridge has no controller."""

    def __init__(self, management: str, interfaces: Mapping[int, str], pushes_labels: bool) -> None:
        self.links = {port: _packet_socket(name) for port, name in interfaces.items()}
        self.control = socket.socket(socket.AF_UNIX)
        self.control.connect(management)
        self._pushes_labels, self._buffer = pushes_labels, bytearray()
        self._say(parser.OFPHello(_ANY_SWITCH))
        self._say(parser.OFPSetConfig(_ANY_SWITCH, 0, ofp.OFPCML_NO_BUFFER))  # This asks for its events.
        self._say(parser.OFPPortDescStatsRequest(_ANY_SWITCH))
        # An earlier agent's flows, which this one could not move. The rule at priority 0 has no match, and stays.
        anywhere = {"out_port": ofp.OFPP_ANY, "out_group": ofp.OFPG_ANY, "match": parser.OFPMatch(eth_type=_IP)}
        self._say(parser.OFPFlowMod(_ANY_SWITCH, table_id=FLOW_TABLE, command=ofp.OFPFC_DELETE, **anywhere))

    def close(self) -> None:
        for own in (self.control, *self.links.values()):
            own.close()

    def send(self, port: int, frame: bytes) -> None:
        with suppress(OSError):  # The link has just gone down.
            self.links[port].send(frame)

    def install(self, flow: FlowId, route: Route) -> None:
        fields = {"eth_type": _IP, "ipv4_src": flow.src, "ipv4_dst": flow.dst, "ip_proto": flow.protocol}
        if transport := _TRANSPORTS.get(flow.protocol):
            fields |= {f"{transport}_src": flow.src_port, f"{transport}_dst": flow.dst_port}
        timed = {"idle_timeout": FLOWLET_GAP_S, "flags": ofp.OFPFF_SEND_FLOW_REM}
        self.control.sendall(_rule(FLOW_TABLE, _FLOW_PRIORITY, fields, _apply(self._actions(route, False)), **timed))

    def release(self, in_port: int, frame: bytes, route: Route, opens: bool) -> None:
        self._say(parser.OFPPacketOut(_ANY_SWITCH, ofp.OFP_NO_BUFFER, in_port, self._actions(route, opens), frame))

    def renew(self) -> None:
        self.control.sendall(_leases(watches=not self._pushes_labels))

    def overlook(self, pod: int) -> None:
        self.control.sendall(_overlooking(pod))

    def count(self) -> None:
        self._say(parser.OFPPortStatsRequest(_ANY_SWITCH, 0, ofp.OFPP_ANY))

    def read_link(self, agent: ProtocolAgent, port: int, clock: Callable[[], float]) -> None:
        with suppress(OSError):  # The link has gone down.
            agent.heard(clock(), port, self.links[port].recv(128))

    def read_control(self, agent: ProtocolAgent, clock: Callable[[], float]) -> None:
        if not (data := self.control.recv(1 << 14)):
            raise ConnectionError("its bridge has gone")
        buffer = self._buffer
        buffer += data
        while len(buffer) >= _HEADER.size and len(buffer) >= (header := _HEADER.unpack_from(buffer))[2]:
            message = ofproto_parser.msg(_ANY_SWITCH, *header, bytes(buffer[: header[2]])) if header[1] else None
            del buffer[: header[2]]
            self._tell(agent, clock(), message)

    def _tell(self, agent: ProtocolAgent, now_s: float, message: Any) -> None:
        match message, agent:
            case parser.OFPPacketIn(table_id=table), _ if table == FLOW_TABLE:
                agent.punted(now_s, message.match["in_port"], bytes(message.data))
            case parser.OFPPacketIn(), SwitchAgent():
                agent.seen(now_s, message.match["in_port"], bytes(message.data))
            case parser.OFPFlowRemoved(match=fields, reason=ofp.OFPRR_IDLE_TIMEOUT), _ if "ip_proto" in fields:
                ports = (fields.get(f"{_TRANSPORTS.get(fields['ip_proto'])}_{end}", 0) for end in ("src", "dst"))
                agent.ended(FlowId(fields["ipv4_src"], fields["ipv4_dst"], fields["ip_proto"], *ports))
            case parser.OFPPortStatsReply(), SwitchAgent():
                agent.counted(now_s, {port.port_no: (port.tx_bytes, port.rx_bytes) for port in message.body})
            case parser.OFPPortStatus() | parser.OFPPortDescStatsReply(), SwitchAgent():
                for port in [message.desc] if isinstance(message, parser.OFPPortStatus) else message.body:
                    down = port.state & ofp.OFPPS_LINK_DOWN or port.config & ofp.OFPPC_PORT_DOWN
                    agent.port_changed(now_s, port.port_no, not down)
            case parser.OFPEchoRequest(), _:
                self._say(parser.OFPEchoReply(_ANY_SWITCH, message.data))
            case parser.OFPErrorMsg(), _:
                agent.counts["refusals"] += 1

    def _actions(self, route: Route, opens: bool) -> list[Any]:
        if not self._pushes_labels:
            return [parser.OFPActionGroup(route[0]) if route else parser.NXActionResubmitTable(table_id=STATIC_TABLE)]
        actions = []
        for port in reversed(route):
            fields = {"mpls_label": FIRST_LABEL + port, "mpls_tc": int(opens)}
            actions += [
                parser.OFPActionPushMpls(_MPLS),
                *(parser.OFPActionSetField(**{k: v}) for k, v in fields.items()),
            ]
        return [*actions, parser.OFPActionOutput(FABRIC_PORT)]

    def _say(self, message: Any) -> None:
        self.control.sendall(_encoded(message))


def _encoded(message: Any) -> bytes:
    message.xid = 0
    message.serialize()
    return bytes(message.buf)


def _apply(actions: list[Any]) -> list[Any]:
    return [parser.OFPInstructionActions(ofp.OFPIT_APPLY_ACTIONS, actions)]


def _rule(table: int, priority: int, fields: Mapping[str, Any], steps: list[Any], **more: int) -> bytes:
    place = {"table_id": table, "priority": priority, "match": parser.OFPMatch(**fields)}
    return _encoded(parser.OFPFlowMod(_ANY_SWITCH, instructions=steps, **place, **more))


@lru_cache
def _leases(watches: bool) -> bytes:
    """The rules that hand packets to the agent. They run out if it dies."""
    to_agent, leased = _apply([parser.OFPActionOutput(ofp.OFPP_CONTROLLER, ofp.OFPCML_NO_BUFFER)]), _LEASE_S
    rule = partial(_rule, priority=_MISS_PRIORITY, fields={"eth_type": _IP}, hard_timeout=leased)
    onward = [*to_agent, parser.OFPInstructionGotoTable(STATIC_TABLE)]
    return rule(FLOW_TABLE, steps=to_agent) + rule(WATCH_TABLE, steps=onward) * watches


@lru_cache
def _overlooking(pod: int) -> bytes:
    fields = {"eth_type": _IP, "ipv4_src": (f"10.{pod}.0.0", "255.255.0.0")}
    onward = [parser.OFPInstructionGotoTable(STATIC_TABLE)]
    return _rule(WATCH_TABLE, _FLOW_PRIORITY, fields, onward, hard_timeout=_OVERLOOK_S)


def _packet_socket(interface: str) -> socket.socket:
    """It listens for all types, since the kernel's datapath takes frames before a socket for one type sees them."""
    link, program = socket.socket(socket.AF_PACKET, socket.SOCK_RAW), ctypes.create_string_buffer(_FILTER)
    link.setsockopt(
        socket.SOL_SOCKET, _SO_ATTACH_FILTER, struct.pack("HP", len(_FILTER) // 8, ctypes.addressof(program))
    )
    for option in (_PACKET_QDISC_BYPASS, _PACKET_IGNORE_OUTGOING):
        link.setsockopt(_SOL_PACKET, option, 1)
    link.bind((interface, _ALL_TYPES))
    link.setblocking(False)
    return link
