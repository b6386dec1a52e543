"""The faults that a lab gives its switches, as seen on the wire by a bare OpenFlow listener."""

import re
import socket
import struct

import pytest

from controller.openflow.pipeline import PROBE_ETHERTYPE
from mirrorplane import InputError, Lab, Port, Settings
from runtime.settings import Address
from tests.topo.live import LIMIT_S, eventually
from topo import errors

pytestmark = pytest.mark.mininet

HELLO, ERROR, PACKET_IN, FLOW_MOD, GROUP_MOD, MULTIPART, MULTIPART_REPLY, BARRIER = 0, 1, 10, 14, 15, 18, 19, 20
TABLE_FULL, OUT_OF_GROUPS, BAD_MULTIPART = (5, 1), (6, 3), (1, 2)
ADD_GROUP, ASK_GROUPS = struct.pack("!HBxI", 0, 1, 7), struct.pack("!HH4x", 7, 0)


def add_flow(priority):
    return struct.pack("!QQBBHHHIIIH2xHH4x", 0, 0, 0, 0, 0, 0, priority, *[2**32 - 1] * 3, 0, 1, 4)


class BareController:
    """The controller's end of one switch's connection."""

    def __init__(self, connection):
        self.connection = connection
        connection.settimeout(LIMIT_S)
        self.send(HELLO)

    def send(self, kind, body=b"", xid=1):
        self.connection.sendall(struct.pack("!BBHI", 4, kind, 8 + len(body), xid) + body)

    def until_barrier(self):
        """Each message before the next barrier reply, as its type, xid and body."""
        messages = []
        while True:
            _, kind, length, xid = struct.unpack("!BBHI", self.read(8))
            if kind == BARRIER + 1:
                return messages
            messages.append((kind, xid, self.read(length - 8)))

    def read(self, count):
        data = b""
        while len(data) < count:
            data += (chunk := self.connection.recv(count - len(data)))
            assert chunk, "the switch hung up"
        return data

    def errors(self, kind, body):
        self.send(kind, body, xid=77)
        self.send(BARRIER)
        replies = self.until_barrier()
        return [struct.unpack_from("!HH", body) for kind, xid, body in replies if (kind, xid) == (ERROR, 77)]


@pytest.fixture(scope="module")
def shared():
    with Lab(Settings(fabric="fattree:2"), controller=None, services=False) as lab:
        for name in lab.fabric.index.keys() - {"e1"}:
            lab.set_control(name, False)
        yield lab


@pytest.fixture
def lab(shared):
    """Two hosts at the ends of a line of five switches, which forward by static rules."""
    for name in shared.fabric.index:
        shared.ofctl(name, "del-flows")
        for near, far in ((1, 2), (2, 1)):
            shared.ofctl(name, "add-flow", f"priority=1,in_port={near},actions=output:{far}")
    return shared


@pytest.fixture
def peer(lab):
    with socket.create_server(Address.parse(lab.settings.openflow)) as listener:
        listener.settimeout(LIMIT_S)
        with listener.accept()[0] as connection:
            yield BareController(connection)


def test_a_full_table_refuses_only_new_rules(lab, peer):
    assert peer.errors(FLOW_MOD, add_flow(0)) == []
    lab.set_flow_limit("e1", 3)
    assert peer.errors(FLOW_MOD, add_flow(5)) == [TABLE_FULL]
    assert peer.errors(FLOW_MOD, add_flow(0)) == []
    with pytest.raises(errors.TestbedError, match="TABLE_FULL"):
        lab.ofctl("e1", "add-flow", "priority=6,actions=drop")
    lab.set_flow_limit("e1", None)
    assert peer.errors(FLOW_MOD, add_flow(5)) == []


def test_a_refusal_carries_the_xid_and_precedes_the_barrier_reply(lab, peer):
    before = lab.flows("e1")
    lab.set_refusing_flows("e1", True)
    lab.set_refusing_groups("e1", True)
    requests = (FLOW_MOD, add_flow(5)), (GROUP_MOD, ADD_GROUP), (MULTIPART, ASK_GROUPS)
    assert [peer.errors(*request) for request in requests] == [[TABLE_FULL], [OUT_OF_GROUPS], [BAD_MULTIPART]]
    assert (lab.flows("e1"), lab.groups("e1")) == (before, [])
    lab.set_refusing_flows("e1", False)
    lab.set_refusing_groups("e1", False)
    assert [peer.errors(*request) for request in requests] == [[], [], []]
    assert len(lab.flows("e1")) == 3 and len(lab.groups("e1")) == 1


def test_a_stalled_switch_forwards_and_answers_afterwards(lab, peer):
    assert peer.errors(FLOW_MOD, add_flow(0)) == []
    lab.set_stalled("e1", True)
    peer.send(MULTIPART, ASK_GROUPS, xid=5)
    peer.send(BARRIER)
    assert lab.unreachable(timeout_s=LIMIT_S) == []
    peer.connection.settimeout(0.3)
    with pytest.raises(TimeoutError):
        peer.until_barrier()
    lab.set_stalled("e1", False)
    peer.connection.settimeout(LIMIT_S)
    assert (MULTIPART_REPLY, 5) in [message[:2] for message in peer.until_barrier()]


def test_only_probes_are_swallowed(lab, peer):
    def reported():
        """The ethertypes that reach the controller, of a probe and then an ARP frame."""
        for ethertype in (PROBE_ETHERTYPE, 0x0806):
            lab.ofctl("e1", "packet-out", "1", "controller", f"{'02' * 12}{ethertype:04x}{'00' * 46}")
        seen = []
        while 0x0806 not in seen:
            peer.send(BARRIER)
            seen += [int.from_bytes(body[-48:-46]) for kind, _, body in peer.until_barrier() if kind == PACKET_IN]
        return seen

    assert peer.errors(FLOW_MOD, add_flow(0)) == []
    lab.set_swallowing_probes(None, True)
    assert reported() == [0x0806]
    lab.set_swallowing_probes("e1", False)
    assert reported() == [PROBE_ETHERTYPE, 0x0806]


def test_a_dropping_link_keeps_carrier(lab):
    lab.set_dropping(Port("a1", 2), True)
    assert len(lab.unreachable(timeout_s=0.3)) == 2
    assert [lab.ofctl(name, "dump-ports-desc").count("LIVE") for name in ("a1", "c1")] == [2, 2]
    lab.set_dropping(Port("c1", 1), False)
    assert lab.unreachable(timeout_s=LIMIT_S) == []


def test_a_foreign_rule_drops_until_it_is_deleted(lab):
    before = lab.flows("e1")
    lab.set_foreign_drop("e1", True, priority=9)
    eventually(lambda: len(lab.unreachable(timeout_s=0.3)) == 2)
    lab.set_foreign_drop("e1", False, priority=9)
    assert lab.flows("e1") == before


def test_one_switch_stops_sending_sflow(lab):
    def heard(rounds):
        """The switches that send counters, while c1 sends its own this many times."""
        names = []
        with socket.socket(type=socket.SOCK_DGRAM) as collector:
            collector.bind(Address.parse(lab.settings.sflow))
            collector.settimeout(LIMIT_S)
            while names.count(b"c1") < rounds:
                names += re.findall(rb"([eac]\d)-eth1", collector.recv(65536))
        return {name.decode() for name in names}

    lab.set_sflow("e1", False)
    assert heard(3) == lab.fabric.index.keys() - {"e1"}
    lab.set_sflow("e1", True)
    assert heard(3) == lab.fabric.index.keys()


def test_a_dropping_circuit_keeps_its_light_and_a_second_controller_is_connected():
    with Lab(Settings(fabric="optical:2x1", planner="static", advise_only=True), services=False) as lab:
        lab.wait_ready(LIMIT_S)
        lab.set_dropping(Port("s1", 1), True)
        assert lab.unreachable([("h1", "h2")], 0.3) == [("h1", "h2")]
        assert len(lab.ocs.circuits()) == 1 and lab.ofctl("s2", "dump-ports-desc").count("LIVE") == 3
        lab.set_dropping(Port("s1", 1), False)
        assert lab.unreachable(timeout_s=LIMIT_S) == []
        with lab.second_controller() as second:
            eventually(lambda: second.api("GET", "/api/network")["absent"] == [])
        assert not second.service.running and lab.connected() == ["s1", "s2"]


def test_bad_arguments_are_refused(lab):
    for call in (
        lambda: lab.set_stalled("s9", True),
        lambda: lab.set_sflow("s9", False),
        lambda: lab.set_flow_limit("e1", -1),
        lambda: lab.set_foreign_drop("e1", True, priority=2**16),
        lambda: lab.set_dropping(lab.fabric.host["h1"].port, True),
    ):
        with pytest.raises(InputError):
            call()
