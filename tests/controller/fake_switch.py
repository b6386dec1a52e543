"""Switches that apply real OpenFlow messages, joined by links and by the real OCS emulator's light."""

import struct
import threading
from contextlib import contextmanager
from functools import partial
from ipaddress import IPv4Address, IPv4Network
from types import SimpleNamespace

from controller.openflow.channel import Channel
from controller.openflow.framework import ANY_SWITCH, ofp, parser
from controller.openflow.pipeline import PROBE_ETHERTYPE
from netmodel.fabric.model import Port
from netmodel.fabric.topology import Topology


def split(data):
    while data:
        length = struct.unpack_from("!H", data, 2)[0]
        yield data[:length]
        data = data[length:]


def table_full(message):
    return (ofp.OFPET_FLOW_MOD_FAILED, ofp.OFPFMFC_TABLE_FULL) if message[1] == ofp.OFPT_FLOW_MOD else None


def no_groups(message):
    if message[1] == ofp.OFPT_MULTIPART_REQUEST and int.from_bytes(message[8:10]) == ofp.OFPMP_GROUP_DESC:
        return ofp.OFPET_BAD_REQUEST, ofp.OFPBRC_BAD_MULTIPART
    return (ofp.OFPET_BAD_REQUEST, ofp.OFPBRC_BAD_TYPE) if message[1] == ofp.OFPT_GROUP_MOD else None


def out_of_groups(message):
    """A flow that points to a group that was refused is refused too."""
    if message[1] == ofp.OFPT_GROUP_MOD:
        return ofp.OFPET_GROUP_MOD_FAILED, ofp.OFPGMFC_OUT_OF_GROUPS
    if message[1] == ofp.OFPT_FLOW_MOD and FakeSwitch.groups_of(flow_of(message)):
        return ofp.OFPET_BAD_ACTION, ofp.OFPBAC_BAD_OUT_GROUP
    return None


def flow_of(message):
    return parser.OFPFlowMod.parser(ANY_SWITCH, *struct.unpack_from("!BBHI", message), message)


def fits(packet, field, wanted):
    if isinstance(wanted, tuple) and field in packet:
        return IPv4Address(packet[field]) in IPv4Network(wanted)
    return packet.get(field) == wanted


class FakeSwitch:
    def __init__(self):
        self.flows = {}
        self.groups = {}
        self.modifications = 0
        self.refuses = lambda message: None
        """Gives the type and the code of the error with which it answers a message, if it does."""

    def modify(self, data):
        kind = data[1]
        self.modifications += 1
        if kind == ofp.OFPT_GROUP_MOD:
            return self._modify_group(data)
        assert kind == ofp.OFPT_FLOW_MOD
        flow = flow_of(data)
        place = flow.table_id, flow.priority, tuple(sorted(flow.match.items()))
        if flow.command == ofp.OFPFC_ADD:
            assert self.groups_of(flow) <= self.groups.keys(), "a flow arrived before its group"
            self.flows[place] = flow
        else:
            assert flow.command == ofp.OFPFC_DELETE_STRICT
            if place in self.flows and not (self.flows[place].cookie ^ flow.cookie) & flow.cookie_mask:
                del self.flows[place]
        return None

    def _modify_group(self, data):
        command, kind, number = struct.unpack_from("!HBxI", data, 8)
        if command == ofp.OFPGC_DELETE:
            assert not any(number in self.groups_of(flow) for flow in self.flows.values()), "a group in use went"
            del self.groups[number]
            return
        assert command == ofp.OFPGC_ADD and number not in self.groups, "group exists"
        buckets, offset = [], 16
        while offset < len(data):
            buckets.append(parser.OFPBucket.parser(data, offset))
            offset += buckets[-1].len
        self.groups[number] = SimpleNamespace(group_id=number, type=kind, buckets=buckets)

    @staticmethod
    def groups_of(flow):
        actions = [action for step in flow.instructions for action in getattr(step, "actions", ())]
        return {action.group_id for action in actions if isinstance(action, parser.OFPActionGroup)}

    def outputs(self, packet, table=0):
        """Every port by which the packet may leave, whatever its hash."""
        hits = [f for (t, _, fields), f in self.flows.items() if t == table and all(fits(packet, *x) for x in fields)]
        if not hits or not (steps := max(hits, key=lambda flow: flow.priority).instructions):
            return []
        if isinstance(steps[0], parser.OFPInstructionGotoTable):
            return self.outputs(packet, steps[0].table_id)
        action, *copies = steps[0].actions
        assert all(copy.port == ofp.OFPP_CONTROLLER for copy in copies)
        if isinstance(action, parser.OFPActionGroup):
            return [bucket.actions[0].port for bucket in self.groups[action.group_id].buckets]
        return [action.port]


class FakeNetwork:
    """Also the `Fibres` of an emulated OCS. `watch` is called after every message and every move of a mirror."""

    def __init__(self, fabric):
        self.fabric = fabric
        self.switch = {name: FakeSwitch() for name in fabric.index}
        self.leads = {a: b for link in fabric.links for a, b in ((link.a, link.b), (link.b, link.a))}
        self.leads |= {host.port: host.nic for host in fabric.hosts}
        self.at_ocs = {number: u.port for u in fabric.uplinks for number in (u.ingress, u.egress)}
        self.watch = lambda: None
        self.lock = threading.RLock()
        self.channels = {}
        self.controller = None
        self._backlog = {}

    def packet(self, src, dst, protocol="tcp"):
        hosts = self.fabric.host
        if protocol == "arp":
            return {"eth_type": 0x0806, "arp_tpa": hosts[dst].ip}
        number = {"tcp": 6, "udp": 17}[protocol]
        return {"eth_type": 0x0800, "ip_proto": number, "ipv4_src": hosts[src].ip, "ipv4_dst": hosts[dst].ip}

    def fates(self, src, dst, protocol="tcp"):
        """What may become of a packet: a host's name, "dropped" or "loop"."""
        packet = self.packet(src, dst, protocol)

        def follow(node, seen):
            if node in self.fabric.host or node in seen:
                return {"loop" if node in seen else node}
            ends = [self.leads.get(Port(node, number)) for number in set(self.switch[node].outputs(packet))]
            return set().union(*(follow(end.node, {*seen, node}) if end else {"dropped"} for end in ends)) or {
                "dropped"
            }

        with self.lock:
            return follow(self.fabric.host[src].switch, set())

    def path(self, src, dst, protocol):
        path, node = [], self.fabric.host[src].switch
        with self.lock:
            while node in self.switch and len(path) < 20:
                ports = self.switch[node].outputs(self.packet(src, dst, protocol))
                if not ports or Port(node, ports[0]) not in self.leads:
                    break
                path.append(Port(node, ports[0]))
                node = self.leads[path[-1]].node
        return tuple(path)

    def broken(self, protocols=("tcp",)):
        hosts = self.fabric.host
        trips = ((a, b, protocol) for a in hosts for b in hosts for protocol in protocols if a != b)
        return [trip for trip in trips if self.fates(*trip) != {trip[1]}]

    def modifications(self):
        return sum(switch.modifications for switch in self.switch.values())

    def connect(self, controller, names=None):
        self.controller = controller
        for switch in self.fabric.switches:
            if names is None or switch.name in names:
                channel = Channel(switch.dpid, partial(self._receive, switch.name), lambda: None)
                channel.hang_up = partial(self._hung_up_on, switch.name, channel)
                with self.lock:
                    channel.ports_up = {p.number: self._lit(p) for p in self.fabric.rate_mbps if p.node == switch.name}
                    self.channels[switch.name] = channel
                    controller.connections.connect(channel)

    def _hung_up_on(self, name, channel):
        """The switch may have made a new connection meanwhile, which stays."""
        with self.lock:
            if self.channels.get(name) is channel:
                self.disconnect(name)
            channel.close()

    def disconnect(self, name):
        """The switch hangs up, or is hung up on."""
        with self.lock:
            if channel := self.channels.pop(name, None):
                channel.close()
                self.controller.connections.disconnect(channel)

    @contextmanager
    def stalled(self, name):
        """The switch forwards, but what it is told and what it has to say both wait."""
        self._backlog[name] = []
        yield
        with self.lock:
            for step in self._backlog.pop(name):
                step()

    def cut(self, port):
        with self.lock:
            far = self.leads.pop(port)
            self.leads.pop(far, None)
            self._announce([port, far])

    def mend(self, port):
        with self.lock:
            far = Topology.initial(self.fabric).peer[port]
            self.leads |= {port: far, far: port}
            self._announce([port, far])

    def darken(self, egresses):
        with self.lock:
            ports = [self.at_ocs[egress] for egress in egresses if egress in self.at_ocs]
            self.leads = {a: b for a, b in self.leads.items() if b not in ports}
            self._announce(ports)

    def light(self, connections):
        with self.lock:
            ours = {self.at_ocs[i]: self.at_ocs[e] for i, e in connections.items() if {i, e} <= self.at_ocs.keys()}
            self.leads |= ours
            self._announce(ours.values())

    def _lit(self, port):
        return port in self.leads.values() or self.leads.get(port, port).node in self.fabric.host

    def _announce(self, ports):
        self.watch()
        for port in ports:
            if channel := self.channels.get(port.node):
                channel.ports_up[port.number] = self._lit(port)
                self.controller.connections.port_changed(channel, port.number)

    def _receive(self, name, data):
        with self.lock:
            if name in self._backlog:
                self._backlog[name].append(lambda: self._receive(name, data))
                return
            for message in split(data):
                _, kind, _, xid = struct.unpack_from("!BBHI", message)
                if name not in self.channels:
                    return
                if refusal := self.switch[name].refuses(message):
                    error = parser.OFPErrorMsg(ANY_SWITCH, *refusal, message[:64])
                    error.xid = xid
                    self.channels[name].receive(error)
                elif kind == ofp.OFPT_PACKET_OUT:
                    self._probe(Port(name, struct.unpack_from("!I", message, 28)[0]), message[40:])
                elif kind in (ofp.OFPT_BARRIER_REQUEST, ofp.OFPT_MULTIPART_REQUEST):
                    body = self._statistics(self.switch[name], message[8:10])
                    self.channels[name].receive(SimpleNamespace(xid=xid, body=body))
                else:
                    self.switch[name].modify(message)
                    self.watch()

    @staticmethod
    def _statistics(switch, kind):
        return {
            ofp.OFPMP_FLOW: list(switch.flows.values()),
            ofp.OFPMP_GROUP_DESC: list(switch.groups.values()),
        }.get(int.from_bytes(kind), [])

    def _probe(self, port, frame):
        far = self.leads.get(port)
        if far and far.node in self._backlog:
            self._backlog[far.node].append(lambda: self._probe(port, frame))
        elif far and far.node in self.channels:
            packet = {"eth_type": PROBE_ETHERTYPE, "in_port": far.number}
            if self.switch[far.node].outputs(packet) == [ofp.OFPP_CONTROLLER]:
                self.controller.connections.packet_in(self.channels[far.node], far.number, frame)
