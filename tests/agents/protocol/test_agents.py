"""The agents, joined by nothing but the frames that they send."""

import random
import socket
import struct
import subprocess
import sys
from collections import Counter, defaultdict, deque

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from agents.catalogue import load_router
from agents.protocol.database import StateDatabase
from agents.protocol.host import HostAgent
from agents.protocol.network import load_network
from agents.protocol.switch import SwitchAgent
from agents.routers.exact.layout import layout_of
from agents.routers.mistill.evaluation import advertise
from agents.routers.mistill.sampling import Sampler, mixed
from netmodel.errors import InputError
from netmodel.fabric.builtin import builtin
from netmodel.fabric.model import Port
from netmodel.formats.hnsa import ETHERNET_MINIMUM, HnsaFrame, bound_mbps
from netmodel.routing.deployment import FABRIC_PORT, Deployment
from runtime.settings import Settings

FABRIC = builtin("fattree:4")
LAYOUT = layout_of(FABRIC)
NETWORK = load_network(LAYOUT, "mistill-lcp")
FAR = {a: b for link in FABRIC.links for a, b in ((link.a, link.b), (link.b, link.a))}
FAR |= {host.port: Port(host.name, FABRIC_PORT) for host in FABRIC.hosts}


def packet(src, dst, port=1000, syn=False):
    addresses = (socket.inet_aton(FABRIC.host[name].ip) for name in (src, dst))
    return struct.pack("!12xHB5xHxB2x4s4sHH9xB6x", 0x0800, 0x45, 0, 6, *addresses, port, 5001, 2 if syn else 16)


class Deeds:
    """A datapath that only notes what it is asked to do."""

    def __init__(self):
        self.done = []

    def __getattr__(self, name):
        return lambda *arguments: self.done.append((name, *arguments))


def agent_of(name, deployment, network=NETWORK):
    return (HostAgent if name in FABRIC.host else SwitchAgent)(name, network, deployment, Deeds())


class Wires:
    def __init__(self, deployment="switches", **more):
        self.deployment = Deployment.of(FABRIC, Settings(deployment=deployment, **more))
        nodes = {s.name: str(s.address) for s in FABRIC.switches}
        nodes |= {host.name: host.ip for host in FABRIC.hosts if deployment == "edge"}
        self.agents = {name: agent_of(name, self.deployment) for name in nodes if self.deployment.runs_on(nodes[name])}
        self.now_s, self.carried, self.lose = 0.0, Counter(), lambda: False
        self.told, self.deeds = defaultdict(list), defaultdict(list)

    def tell(self, name, method, *arguments):
        queue = deque([(name, method, *arguments)])
        while queue:
            name, method, *arguments = queue.popleft()
            if not (agent := self.agents.get(name)):
                continue
            for call in ((method, self.now_s, *arguments), ("advance", self.now_s)):
                self.told[name].append(call)
                getattr(agent, call[0])(*call[1:])
            for deed in agent.datapath.done[len(self.deeds[name]) :]:
                self.deeds[name].append(deed)
                if deed[0] == "count":
                    queue.append((name, "counted", {}))
                elif deed[0] == "send" and not self.lose():
                    self.carried[far := FAR[Port(name, deed[1])]] += 1
                    queue.append((far.node, "heard", far.number, deed[2]))

    def run(self, seconds):
        for _ in range(round(seconds / 0.05)):
            self.now_s += 0.05
            for name in list(self.agents):
                self.tell(name, "advance")
        return self

    def set_link(self, port, up):
        for end in (port, FAR[port]):
            self.tell(end.node, "port_changed", end.number, up)

    def open(self, src, dst, port=1000):
        first = src if self.deployment.at_edge else FABRIC.host[src].switch
        self.tell(first, "punted", 1, packet(src, dst, port, syn=True))
        self.run(0.1)
        return self.route(first, port)

    def route(self, name, port=1000):
        [route] = (route for flow, route in self.agents[name].flows.items() if flow.src_port == port)
        return route


@pytest.mark.parametrize(("name", "router"), [("fattree:4", "wcmp"), ("fattree:6", "lcp"), ("fattree:8", "minmax")])
def test_numpy_gives_the_messages_and_logits_of_torch(name, router):
    layout, rng = layout_of(builtin(name)), np.random.default_rng(1)
    network, model = load_network(layout, f"mistill-{router}"), load_router(f"mistill-{router}").model(layout)
    states = Sampler(layout, rng).draw(1, mixed)
    database = StateDatabase(network, 1.0, random.Random(0), Counter())
    for switch, content in enumerate(advertise(model, states)[0].tolist()):
        assert network.advertise(states.live[0, switch], states.sent[0, switch], states.received[0, switch]) == content
        database.put(switch, content)
    switches = rng.integers(2 * len(layout.tors), size=300)
    hosts = rng.integers(len(layout.host_switch), size=300)
    with torch.no_grad():
        expected = model(model.advertiser(states), np.zeros(300, int), hosts, switches[:, None])[:, 0].numpy()
    for places, batch in network.batches(switches, hosts):
        assert network.logits(database.row, batch) == pytest.approx(expected[places], abs=0.01)


def test_agents_load_no_torch():
    check = "import sys, agents.protocol.process; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0


@pytest.mark.parametrize("deployment", ["switches", "edge"])
def test_each_agent_does_the_same_alone_when_told_what_reached_it(deployment):
    """So no state passes between them but in frames."""
    wires = Wires(deployment).run(0.5)
    for i in range(1, 9):
        wires.open(f"h{i}", f"h{17 - i}", i)
    wires.set_link(Port("a7", 3), False)
    wires.run(0.5)
    for name, calls in wires.told.items():
        alone = agent_of(name, wires.deployment, load_network(LAYOUT, "mistill-lcp"))
        for method, *arguments in calls:
            getattr(alone, method)(*arguments)
        assert alone.datapath.done == wires.deeds[name] != []


@pytest.mark.parametrize("deployment", ["switches", "edge"])
def test_a_flow_keeps_its_path_until_that_fails_at_the_far_end_or_its_flowlet_ends(deployment):
    wires, first = Wires(deployment).run(0.5), "h1" if deployment == "edge" else "e1"
    route = wires.open("h1", "h16")
    assert wires.open("h1", "h15", 2000)[0] != route[0] or deployment == "edge"
    wires.set_link(Port("e8", 7 - route[0]), False)
    assert wires.route(first) == route
    wires.set_link(Port("e8", 7 - route[0]), True)
    wires.set_link(Port("e8", route[0]), False)
    assert (moved := wires.route(first))[0] != route[0]
    wires.set_link(Port("e8", route[0]), True)
    wires.run(0.5).set_link(Port("e8", route[0]), True)
    assert wires.route(first) == moved
    for flow in list(wires.agents[first].flows):
        wires.agents[first].ended(flow)
    assert not wires.agents[first].flows


def test_messages_reach_a_pod_every_period_only_while_it_sends_here_and_cross_no_link_twice():
    def rounds_heard(wires):
        wires.told.clear()
        frames = (HnsaFrame.of(call[3]) for call in wires.run(2).told["e1"] if call[0] == "heard")
        return len({frame.sequence for frame in frames if frame.origin == FABRIC.index["e8"]})

    wires = Wires().run(0.5)
    assert rounds_heard(wires) == 2
    wires.tell("e8", "seen", 3, packet("h1", "h16"))
    assert rounds_heard(wires) == 8
    for deeds in wires.deeds.values():
        assert max(Counter(deed for deed in deeds if deed[0] == "send").values()) == 1


def test_the_overhead_is_within_equation_1_even_while_connections_open_all_the_time():
    wires, rng = Wires().run(0.5), random.Random(0)
    for port in range(100):
        for switch in FABRIC.switches[:16]:
            wires.tell(switch.name, "seen", rng.choice((3, 4)), packet(f"h{rng.randint(1, 16)}", "h1", port, syn=True))
        wires.run(0.1)
    assert max(wires.carried.values()) * ETHERNET_MINIMUM * 8e-6 / wires.now_s < bound_mbps(4, 0.25)


def test_a_silent_switch_expires_and_is_avoided_until_it_is_heard_again():
    wires = Wires().run(0.5)
    del wires.agents["a7"], wires.deeds["a7"]
    assert wires.run(4.5).agents["e1"].report(wires.now_s)["expired"] == ["a7"]
    assert {wires.open("h1", "h16", port) for port in range(4)} == {(4,)}
    wires.agents["a7"] = agent_of("a7", wires.deployment)
    assert wires.run(0.1).agents["e1"].report(wires.now_s)["expired"] == []


def test_a_failure_whose_message_is_lost_is_learned_from_a_later_one():
    wires = Wires().run(0.5)
    [uplink] = wires.open("h1", "h16")
    wires.lose = lambda: True
    wires.set_link(Port("e8", uplink), False)
    assert wires.route("e1") == (uplink,)
    wires.lose = lambda: False
    assert wires.run(1.1).route("e1") != (uplink,)


def test_late_messages_and_those_of_hosts_change_nothing():
    wires = Wires().run(1)
    agent, origin = wires.agents["e1"], FABRIC.index["e8"]
    row, newest = agent.database.row.copy(), agent.database.heard[origin][1]._replace(content=NETWORK.all_down)
    wires.carried.clear()
    wires.tell("e1", "heard", 3, newest._replace(sequence=newest.sequence - 1).frame())
    wires.tell("e1", "heard", 1, newest._replace(sequence=newest.sequence + 1).frame())
    assert (agent.database.row == row).all() and not wires.carried and agent.counts["hnsas_from_hosts"] == 1


FRAMES = st.builds(HnsaFrame, st.booleans(), st.integers(0, 25), *(st.integers(0, 2**n - 1) for n in (32, 32, 64)))


@settings(max_examples=25)
@given(st.sampled_from(["e1", "a1", "c1"]), st.binary(max_size=70) | FRAMES.map(HnsaFrame.frame))
def test_any_frame_on_a_trunk_dies_out_and_is_forgotten(switch, frame):
    wires = Wires(hnsa_period_s=0.1).run(0.1)
    wires.carried.clear()
    wires.tell(switch, "heard", 3, frame)
    assert max(wires.carried.values(), default=0) <= 1
    assert (wires.run(2.5).agents["e1"].database.row == Wires().run(0.1).agents["e1"].database.row).all()


def test_pods_on_ecmp_get_no_messages_and_can_be_sent_to():
    wires = Wires(mistill_pods="0 1").run(1)
    assert {port.node for port in wires.carried} == set(wires.agents) and "e8" not in wires.agents
    assert wires.open("h1", "h16") in ((3,), (4,))


@pytest.mark.parametrize(
    ("fabric", "more", "message"),
    [
        ("paper", {}, "needs fattree:K"),
        ("fattree:4", {"router": "ecmp"}, "the router is mistill-lcp"),
        ("fattree:4", {"mistill_pods": "1,4"}, "pods 0 to 3, not 4"),
        ("fattree:6", {"router": "mistill-wcmp"}, "train mistill --fabric fattree:6 --policy wcmp"),
        ("fattree:4", {"router": "absent.safetensors"}, "not the weights of a Mistill model"),
    ],
)
def test_what_cannot_run_is_refused_with_the_cause(fabric, more, message):
    with pytest.raises(InputError, match=message):
        deployment = Deployment.of(builtin(fabric), Settings(deployment="Edge", **more))
        load_network(layout_of(builtin(fabric)), deployment.router)
