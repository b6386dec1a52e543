"""Rules and their order, on switches that apply the real messages."""

import itertools
import random
from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from controller.openflow.framework import ofp
from controller.openflow.pipeline import Pipeline
from netmodel.control.forwarding.desired import Desired
from netmodel.control.forwarding.ordering import DestinationUpdate
from netmodel.control.forwarding.switches import SwitchState
from netmodel.fabric.topology import Topology
from netmodel.formats.fabric_file import load_fabric
from netmodel.routing.routes import Routes
from netmodel.routing.rules import SLOTS, destination, outputs_of, routes_of, rules_of
from netmodel.routing.shortest import Ecmp, shortest_paths
from netmodel.traffic.flows import FlowKey
from tests.controller.fake_switch import FakeNetwork
from tests.netmodel.control.world import by_rack


class HeldTables:
    def __init__(self, fabric):
        self.topology = Topology.initial(load_fabric(fabric) if isinstance(fabric, str) else fabric)
        self.network = FakeNetwork(self.topology.fabric)
        self.network.leads = dict(self.topology.peer)
        self.restart()

    def restart(self):
        self.pipelines = {name: Pipeline(self.topology.fabric, name) for name in self.network.switch}
        self.states = {}
        for name, switch in self.network.switch.items():
            found = self.pipelines[name].load(list(switch.flows.values()), list(switch.groups.values()))
            self.send(name, self.pipelines[name].messages({}, prepare=True))
            self.states[name] = SwitchState(found.rules)

    @property
    def installed(self):
        matches = {match for state in self.states.values() for match in state.confirmed}
        return {m: {n: s.confirmed[m] for n, s in self.states.items() if m in s.confirmed} for m in matches}

    def send(self, name, messages, check=lambda: None):
        for message in messages:
            if message[1] != ofp.OFPT_BARRIER_REQUEST:
                self.network.switch[name].modify(message)
                check()

    def install(self, routes, rng, check=lambda: None, by_host=False):
        """Changes are made one at a time, in any order, and more are sent as soon as they are safe."""
        topology, fabric, desired = self.topology, self.topology.fabric, Desired(self.topology)
        desired.update(routes, topology, frozenset(), frozenset(), frozenset(), {})
        rules = rules_of(routes) if by_host else desired.rules
        for host in {fabric.destination[name] for name in routes.tables}:
            wanted = {m: rules.get(m, {}) for m in (host, *self.installed, *rules) if destination(fabric, m) == host}
            while (update := DestinationUpdate(host, wanted, self.states, topology, topology.peer)).differing:
                changes = update.changes(lambda name, match: match not in self.states[name].sent, {}, topology)
                for (name, match), outputs in changes.items():
                    self.states[name] = self.states[name]._replace(sent={**self.states[name].sent, match: outputs})
                self.carry_out(*rng.choice([(n, match) for n, s in self.states.items() for match in s.sent]), check)

    def carry_out(self, name, match, check):
        confirmed, sent = dict(self.states[name].confirmed), dict(self.states[name].sent)
        confirmed[match] = sent.pop(match)
        self.send(name, self.pipelines[name].messages({match: confirmed[match]}), check)
        self.send(name, self.pipelines[name].sweep(), check)
        self.states[name] = SwitchState({match: outputs for match, outputs in confirmed.items() if outputs}, sent)

    def behaviour(self):
        packets = [self.network.packet(src, "h1", kind) for src in ("h2", "h3") for kind in ("tcp", "udp", "arp")]
        return {name: [switch.outputs(p) for p in packets] for name, switch in self.network.switch.items()}


def random_routes(topology, rng, dst="h1"):
    """Loop-free but otherwise wild routes to one host, with splits, detours and pinned flows."""
    fabric, host = topology.fabric, topology.fabric.host[dst]
    table = {host.switch: {host.port.number: 1.0}}
    while len(table) < len(fabric.switches):
        switch = rng.choice([name for name in fabric.index if name not in table])
        if ports := [port.number for port, there in topology.neighbours[switch] if there in table]:
            chosen = rng.sample(ports, rng.randint(1, len(ports)))
            table[switch] = dict.fromkeys(chosen, 1 / len(chosen))
    pins = {
        FlowKey(src, dst): (*rng.choice(shortest_paths(topology, fabric.host[src].switch, host.switch, 12)), host.port)
        for src in ("h2", "h3", "h4")
        if rng.random() < 0.6
    }
    return Routes({dst: table}, pins)


@settings(max_examples=60)
@given(st.sampled_from(["paper", "optical:8x3", "optical:6x4", "examples/hybrid.yaml"]), st.integers(0, 2**32))
def test_no_packet_loops_or_is_lost_between_any_two_messages(fabric, seed):
    rng, tables = random.Random(seed), HeldTables(fabric)
    tables.install(random_routes(tables.topology, rng), rng)

    def check():
        for src in tables.topology.fabric.host.keys() - {"h1"}:
            assert tables.network.fates(src, "h1") == tables.network.fates(src, "h1", "arp") == {"h1"}

    for _ in range(3):
        tables.install(random_routes(tables.topology, rng), rng, check)


@settings(max_examples=15)
@given(st.sampled_from(["optical:6x3", "optical:6x4"]), st.integers(0, 2**32))
def test_rules_by_host_give_way_to_a_prefix_and_come_back_with_no_loss(fabric, seed):
    rng, tables = random.Random(seed), HeldTables(by_rack(load_fabric(fabric)))

    def draw(apart):
        first, second = (random_routes(tables.topology, rng, dst) for dst in ("h1", "h7"))
        return Routes({**first.tables, **(second.tables if apart else {})}, {**first.pins, **second.pins})

    def check():
        for src, dst in itertools.product(("h2", "h3", "h4", "h5", "h6"), ("h1", "h7")):
            assert tables.network.fates(src, dst) == tables.network.fates(src, dst, "arp") == {dst}

    tables.install(draw(apart=True), rng, by_host=True)
    for apart in (False, True, False):
        tables.restart()
        tables.install(draw(apart), rng, check)
    tables.restart()
    assert (tables.installed["h1"].keys(), tables.installed["h7"].keys()) == ({"s1"}, {"s1"})
    assert tables.installed["10.1.0.0/29"].keys() == tables.topology.fabric.index.keys() - {"s1"}


@settings(max_examples=25)
@given(st.integers(0, 2**32))
def test_replaying_changes_nothing_and_reverting_restores_the_tables(seed):
    rng, tables = random.Random(seed), HeldTables("optical:8x3")
    first, second = random_routes(tables.topology, rng), random_routes(tables.topology, rng)
    tables.install(first, rng)
    sizes = [(len(switch.flows), len(switch.groups)) for switch in tables.network.switch.values()]
    behaviour, sent = tables.behaviour(), tables.network.modifications()

    tables.restart()
    assert routes_of(tables.topology, tables.installed).pins == first.pins
    tables.install(first, rng)
    assert tables.network.modifications() == sent

    tables.install(second, rng)
    tables.install(first, rng)
    assert tables.behaviour() == behaviour
    assert [(len(switch.flows), len(switch.groups)) for switch in tables.network.switch.values()] == sizes


@given(st.dictionaries(st.integers(1, 48), st.floats(0.001, 1), min_size=1, max_size=24))
def test_slots_are_within_one_of_the_shares(weights):
    slots = dict(outputs_of(weights))
    assert sum(slots.values()) == SLOTS
    for port, weight in weights.items():
        assert abs(slots.get(port, 0) - SLOTS * weight / sum(weights.values())) < 1 + 1e-6


def test_one_hash_for_all_tiers_still_reaches_every_core():
    tables = HeldTables("fattree:4")
    tables.install(Routes(Ecmp().tables(tables.topology, {}, ["h16"])), random.Random(0))
    cores, packet = Counter(), tables.network.packet("h1", "h16")
    for slot in range(SLOTS):
        node = "e1"
        for _ in range(2):
            node = tables.network.leads[node, tables.network.switch[node].outputs(packet)[slot]].node
        cores[node] += 1
    assert cores.keys() == {"c1", "c2", "c3", "c4"}


def test_nothing_is_flooded():
    tables = HeldTables("paper")
    tables.install(Routes(Ecmp().tables(tables.topology, {}, ["h1", "h2"])), random.Random(0))
    strangers = [{"eth_type": 0x86DD}, {"eth_type": 0x88CC}]
    assert not any(switch.outputs(packet) for switch in tables.network.switch.values() for packet in strangers)
    arp = {"eth_type": 0x0806, "arp_tpa": "10.9.9.9"}
    assert all(switch.outputs(arp) == [ofp.OFPP_CONTROLLER] for switch in tables.network.switch.values())
