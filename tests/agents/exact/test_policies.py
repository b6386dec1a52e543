import random
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agents.routers.exact import Lcp, MinMax, Wcmp
from netmodel.fabric.builtin import builtin
from netmodel.fabric.model import Circuit, Port
from netmodel.fabric.topology import Topology
from netmodel.routing.routes import delivers, walk

FABRICS = {name: builtin(name) for name in ("fattree:4", "fattree:6", "paper", "optical:6x3")}
cases = given(st.sampled_from(sorted(FABRICS)), st.integers(0, 10**6))


def random_case(name, seed):
    """Parallel circuits, free uplinks, failures, and loads that are often tied."""
    rng, fabric = random.Random(seed), FABRICS[name]
    ends = rng.sample(sorted(fabric.uplink), len(fabric.uplink))
    circuits = [Circuit.between(a, b) for a, b in zip(ends[::2], ends[1::2], strict=True) if a.node != b.node]
    ports = sorted(fabric.rate_mbps)
    topology = Topology(fabric, frozenset(circuits)).without(rng.sample(ports, rng.randint(0, len(ports) // 8)))
    draw = rng.choice([lambda: rng.uniform(0, 0.99), lambda: rng.choice([0, 0, 0.5, 0.9])])
    return topology, {port: draw() for port in ports}, rng.choice(fabric.hosts)


def all_paths(topology, switch, host, seen=()):
    """Every path that the policies may take, by plain enumeration."""
    if switch == host.switch:
        return [(host.port,)] if host.port in topology.peer else []
    hops = None if topology.fabric.uplinks else INTACT[topology.fabric.name].distances(host.switch)
    return [
        (port, *rest)
        for port, there in topology.neighbours[switch]
        if there not in seen and (hops is None or hops[there] < hops[switch])
        for rest in all_paths(topology, there, host, (*seen, switch))
    ]


INTACT = {name: Topology.initial(fabric) for name, fabric in FABRICS.items()}


@pytest.mark.parametrize("router", [Lcp(), MinMax()], ids=["lcp", "minmax"])
@settings(max_examples=40)
@cases
def test_paths_cost_the_least_of_all_and_unreachable_traffic_is_dropped_at_once(router, name, seed):
    topology, loads, host = random_case(name, seed)
    hop = 0.1 if topology.fabric.uplinks else 0

    def cost(path):
        return sum(hop + loads[port] for port in path) if isinstance(router, Lcp) else max(map(loads.get, path))

    table = router.tables(topology, loads, [host.name])[host.name]
    for switch in topology.fabric.index:
        path, choices = router.path(topology, loads, switch, host.name), all_paths(topology, switch, host)
        assert path == walk(topology, table, switch)
        if choices:
            assert len(table[switch]) == 1 and delivers(topology, path, switch, host.name)
            assert cost(path) == pytest.approx(min(map(cost, choices)))
        else:
            assert switch not in table


@settings(max_examples=40)
@cases
def test_wcmp_splits_by_the_bandwidth_left_downstream(name, seed):
    topology, loads, host = random_case(name, seed)

    def bandwidths(switch):
        paths = all_paths(topology, switch, host)
        ports = {path[0] for path in paths if len(path) == min(map(len, paths))}
        left = {port: (1 - loads[port]) * topology.fabric.rate_mbps[port] for port in ports}
        if switch != host.switch:
            left = {port: min(mbps, sum(bandwidths(topology.peer[port].node).values())) for port, mbps in left.items()}
        return left

    table = Wcmp().tables(topology, loads, [host.name])[host.name]
    for switch in topology.fabric.index:
        left = bandwidths(switch)
        assert table.get(switch, {}) == pytest.approx({p.number: mbps / sum(left.values()) for p, mbps in left.items()})


def test_wcmp_still_splits_when_every_link_is_full():
    topology = INTACT["fattree:4"]
    assert Wcmp().tables(topology, dict.fromkeys(topology.peer, 1.0), ["h16"])["h16"]["e1"] == {3: 0.5, 4: 0.5}


def test_minmax_avoids_a_hot_trunk_even_if_the_host_link_is_hotter():
    topology = INTACT["fattree:4"]
    for hot, cool in ((3, 4), (4, 3)):
        loads = {topology.fabric.host["h16"].port: 0.9, Port("e1", hot): 0.5}
        assert MinMax().path(topology, loads, "e1", "h16")[0] == Port("e1", cool)


def test_an_idle_fabric_spreads_its_routes_over_all_cores():
    topology = INTACT["fattree:4"]
    paths = [Lcp().path(topology, {}, tor, f"h{n}") for tor in topology.fabric.tors[:4] for n in range(9, 17)]
    assert {path[2].node for path in paths} == {"c1", "c2", "c3", "c4"}


def test_a_tree_with_a_cable_missing_from_its_description_may_use_any_path():
    tree = FABRICS["fattree:4"]
    other = replace(tree, links=tuple(link for link in tree.links if link.a != Port("e1", 3)))
    assert len(Lcp().path(Topology.initial(other), {}, "a1", "h1")) == 4
    assert Lcp().path(Topology.initial(tree).without([Port("e1", 3)]), {}, "a1", "h1") == ()
