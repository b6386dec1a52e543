"""Rules by rack: what they cover, how they take over from rules by host, and that only what changes is redone."""

import itertools
import random
from dataclasses import replace
from ipaddress import IPv4Address, IPv4Network

import pytest
from hypothesis import given
from hypothesis import strategies as st

from netmodel.control.actions import WriteRules
from netmodel.control.forwarding.desired import Desired
from netmodel.control.observations import HostHeard
from netmodel.fabric.model import Host, Port
from netmodel.fabric.prefixes import rack_prefixes
from netmodel.fabric.topology import Topology
from netmodel.formats.fabric_file import load_fabric
from netmodel.routing.routes import Routes
from netmodel.routing.shortest import Ecmp, Ksp
from netmodel.traffic.flows import Flow
from tests.netmodel.control.world import World, by_rack


def racks_of(size):
    fabric = load_fabric("optical:6x3")
    places = itertools.product(fabric.index, range(size))
    return by_rack(replace(fabric, hosts=tuple(Host(f"h{s}-{n}", f"{s} {n}", Port(s, 4 + n), 100) for s, n in places)))


@given(st.dictionaries(st.integers(0, 63).map("10.0.0.{}".format), st.sampled_from("ab")))
def test_a_prefix_holds_exactly_its_addresses_and_all_are_of_one_rack(rack_of):
    for prefix, addresses in rack_prefixes(rack_of).items():
        assert {ip for ip in rack_of if IPv4Address(ip) in IPv4Network(prefix)} == set(addresses)
        assert len(addresses) > len({rack_of[ip] for ip in addresses}) == 1


def test_a_stray_address_divides_a_rack_as_little_as_it_can():
    rack_of = {f"10.0.1.{n}": "a" for n in range(8)} | {"10.0.1.5": "b", "10.0.2.1": "b", "10.0.2.200": "b"}
    assert list(rack_prefixes(rack_of)) == ["10.0.1.0/30", "10.0.1.6/31", "10.0.2.0/24"]


@pytest.mark.parametrize("router", ["ksp", "ecmp", "lcp", "wcmp"])
@pytest.mark.parametrize("size", [2, 8])
def test_a_switch_has_a_rule_for_each_other_rack_and_each_host_of_its_own(router, size):
    world = World(racks_of(size), router=router)
    assert {len(switch.rules) for switch in world.switch.values()} == {5 + size}
    assert world.broken() == []


def test_a_rack_is_still_reached_when_any_of_its_hosts_is_unplugged():
    world = World(racks_of(3))
    for host in world.fabric.hosts[:3]:
        world.equipment.set_down([host.port])
        world.run(0.5)
        assert world.broken() and all(host.name in key for key in world.broken())
    world.equipment.set_down([])
    world.run(0.5)
    assert world.broken() == [] and {len(switch.rules) for switch in world.switch.values()} == {5 + 3}


def test_a_learned_host_inside_another_racks_prefix_is_reached():
    world = World(racks_of(3))
    assert IPv4Address("10.1.0.0") in IPv4Network(world.fabric.destination["hs1-0"])
    world.controller.tell(HostHeard("10.1.0.0", Port("s4", 30)))
    world.run(0.5)
    assert all("10.1.0.0" in switch.rules for switch in world.switch.values())


def test_a_failure_changes_only_rules_that_it_touches():
    world = World("optical:16x4")
    before = len(world.actions)
    world.equipment.set_down([world.fabric.circuits[0].a])
    world.run(1)
    written = sum(len(action.rules) for action in world.actions[before:] if isinstance(action, WriteRules))
    assert world.broken() == [] and 0 < written < 0.15 * 16 * 32


@pytest.mark.parametrize("seed", range(40))
def test_working_out_only_the_changes_gives_the_same_rules_as_starting_afresh(seed):
    rng = random.Random(seed)
    fabric = rng.choice([load_fabric("optical:8x3"), racks_of(3), load_fabric("fattree:4")])
    whole, ports = Topology.initial(fabric), sorted(port for port in fabric.rate_mbps if port.number)
    desired, requested, working, unread, groupless = Desired(whole), Routes(), whole, frozenset(), frozenset()
    for _ in range(12):
        if rng.random() < 0.6:
            working = whole.without(rng.sample(ports, rng.randint(0, 5)))
        if rng.random() < 0.6:
            router, planned_for = rng.choice([Ksp(), Ecmp()]), whole.without(rng.sample(ports, rng.randint(0, 2)))
            odd = {host: {name: {rng.randint(1, 4): 1.0} for name in fabric.index} for host in [fabric.hosts[1].name]}
            requested = Routes(router.idle_tables(planned_for) | (odd if rng.random() < 0.3 else {}))
        if rng.random() < 0.15:
            unread, groupless = (frozenset(rng.sample(list(fabric.index), rng.randint(0, 1))) for _ in range(2))
        before, afresh = dict(desired.rules), Desired(whole)
        changes = desired.update(requested, working, frozenset(), unread, groupless, {})
        afresh.update(requested, working, frozenset(), unread, groupless, {})
        assert (desired.rules, desired.routes) == (afresh.rules, afresh.routes)
        differing = {
            (m, s) for m, rule in desired.rules.items() for s in fabric.index if rule.get(s) != before.get(m, {}).get(s)
        }
        assert {(match, switch) for match, switches in changes.items() for switch in switches} == differing


def test_among_many_flows_a_failure_is_routed_round_a_turn_before_any_flow_is_moved():
    world = World("optical:16x4", planner="static")
    world.flows = [
        Flow(*pair, 5) for pair in random.Random(0).sample(list(itertools.permutations(world.fabric.host, 2)), 220)
    ]
    world.run(1)
    before = world.state.rerouting.routing
    world.equipment.set_down([next(iter(before.routes.pins.values()))[0]])
    world.run(world.settings.interval_s)
    assert not world.broken() and world.state.rerouting.routing.topology == before.topology
    world.run(2 * world.settings.interval_s)
    assert world.state.rerouting.routing.topology != before.topology and world.state.rerouting.routing.placed
