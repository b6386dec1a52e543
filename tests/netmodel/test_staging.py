from itertools import permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from netmodel.errors import InputError
from netmodel.fabric.builtin import optical, paper
from netmodel.fabric.circuits import realise
from netmodel.fabric.model import Circuit, Port
from netmodel.fabric.topology import Topology
from netmodel.formats.fabric_file import load_fabric
from netmodel.planning.choice import fresh_routes
from netmodel.planning.detours import FixedLoad
from netmodel.planning.planner import Planner, Problem
from netmodel.planning.proposal import prepare, propose
from netmodel.planning.staging import Staging, keeps_together, stage
from netmodel.traffic.flows import Flow
from netmodel.traffic.tracker import Traffic


def pairs(text):
    return [(f"s{pair[0]}", f"s{pair[1]}") for pair in text.split()]


def wired(fabric, text):
    dark = Topology(fabric, frozenset())
    return dark.rewired(realise(dark, pairs(text)))


def replay(topology, staging):
    """The topology during each stage, and the circuits at the end. No port may be used twice on the way."""
    circuits, during = set(topology.circuits), []
    for step in staging.stages:
        assert circuits >= set(step.remove)
        circuits -= set(step.remove)
        during.append(topology.rewired(circuits))
        circuits |= set(step.add)
        assert len({end for circuit in circuits for end in circuit}) == 2 * len(circuits)
    return during, circuits


@st.composite
def changes(draw, sizes):
    fabric = optical(*draw(st.sampled_from(sizes)))
    ports = sorted(fabric.uplink)

    def circuits():
        order = draw(st.permutations(ports))
        return frozenset(
            Circuit.between(a, b) for a, b in zip(order[::2], order[1::2], strict=False) if a.node != b.node
        )

    down = frozenset(draw(st.lists(st.sampled_from(ports), max_size=2)))
    return Topology(fabric, circuits(), down), circuits()


@given(changes([(4, 2), (5, 3), (8, 3), (8, 4)]))
def test_stages_end_at_the_target_and_a_hitless_one_cuts_nobody_off(change):
    topology, target = change
    staging = stage(topology, target)
    during, end = replay(topology, staging)
    assert end == target
    if staging.hitless:
        assert all(keeps_together(topology, now) and keeps_together(topology.rewired(target), now) for now in during)


@given(changes([(4, 2), (4, 3), (3, 4)]))
def test_it_gives_up_only_where_no_order_keeps_the_fabric_connected(change):
    topology, target = change

    def works(order):
        circuits = set(topology.circuits)
        for new in order:
            circuits = {old for old in circuits if set(old).isdisjoint(new)}
            if not topology.rewired(circuits).connected:
                return False
            circuits.add(new)
        return True

    if topology.connected and topology.rewired(target).connected:
        assert stage(topology, target).hitless == any(map(works, permutations(target - topology.circuits)))


@pytest.mark.parametrize("fabric", ["optical:8x4", "optical:16x4/2", "optical:33x4", "optical:64x4", "optical:64x4/2"])
@pytest.mark.parametrize("seed", range(3))
def test_changing_all_circuits_takes_few_stages_and_each_stays_connected(fabric, seed):
    topology = Topology.initial(load_fabric(fabric))
    order = np.random.default_rng(seed).permutation(len(topology.fabric.switches))
    name = {f"s{i + 1}": f"s{k + 1}" for i, k in enumerate(order)}
    circuits, staging = prepare(topology, [(name[c.a.node], name[c.b.node]) for c in sorted(topology.circuits)])
    during, end = replay(topology, staging)
    assert staging.hitless and len(staging.stages) <= 4 and end == circuits
    assert all(now.connected for now in during)


@pytest.mark.parametrize("seed", range(3))
def test_stages_are_even_so_that_none_leaves_the_fabric_barely_connected(seed):
    topology = Topology.initial(optical(64, 4))
    name = {f"s{i + 1}": f"s{k + 1}" for i, k in enumerate(np.random.default_rng(seed).permutation(64))}
    _, staging = prepare(topology, [(name[c.a.node], name[c.b.node]) for c in sorted(topology.circuits)])
    during, _ = replay(topology, staging)
    assert min(len(now.circuits) for now in during) > 70  # A tree of 64 racks has 63.


def test_stages_are_smaller_where_fixed_traffic_needs_the_circuits():
    topology = Topology.initial(optical(8, 4))
    name = {f"s{i + 1}": f"s{k + 1}" for i, k in enumerate(np.random.default_rng(1).permutation(8))}
    circuits, bold = prepare(topology, [(name[c.a.node], name[c.b.node]) for c in sorted(topology.circuits)])
    flows = [Flow(f"h{i}", f"h{i + 3}", 16, "udp") for i in range(1, 13)]
    load = FixedLoad.of(topology, fresh_routes(topology, flows, topology.fabric.host), Traffic(tuple(flows)))

    def has_room(staging, load=load):
        for now in replay(topology, staging)[0]:
            yield (load := load and load.around(now))

    gentle = stage(topology, circuits, load)
    assert not all(has_room(bold)) and all(has_room(gentle)) and gentle.hitless and not gentle.overloads


@pytest.mark.parametrize("measured_mbps", [16, 19.9, 23])
def test_a_flow_that_noise_makes_as_large_as_a_link_gets_a_detour_of_its_own(measured_mbps):
    topology = Topology.initial(optical(8, 4))
    flows = [Flow(f"h{i}", f"h{i % 8 + 1}", measured_mbps if i == 1 else 16, "udp") for i in range(1, 9)]
    load = FixedLoad.of(topology, fresh_routes(topology, flows, topology.fabric.host), Traffic(tuple(flows)))
    first = load.pins[flows[0].key][0]
    paths = load.around(topology.without([first, topology.peer[first]])).pins.values()
    ports = [port for path in paths for port in path]
    assert first not in ports and len(set(ports)) == len(ports)


def test_with_two_uplinks_everything_moves_at_once():
    _, staging = prepare(Topology.initial(paper()), pairs("12 23 34 41"))
    assert not staging.hitless
    assert [(len(step.remove), len(step.add)) for step in staging.stages] == [(2, 2)]


def test_fixed_links_make_two_uplinks_hitless():
    assert prepare(Topology.initial(load_fabric("examples/hybrid.yaml")), pairs("13 13 24 24"))[1].hitless


def test_no_change_needs_no_stage():
    topology = Topology.initial(paper())
    assert stage(topology, topology.circuits) == Staging((), True)


def test_healing_a_split_fabric_keeps_each_island_whole():
    topology = wired(optical(4, 3), "12 12 12 34 34 34")
    _, staging = prepare(topology, pairs("12 34 13 24 14 23"))
    assert not staging.hitless
    assert all(len(now.islands) <= 2 for now in replay(topology, staging)[0])


class Fixed(Planner):
    def __init__(self, answer):
        self.answer = answer

    def plan(self, problem):
        return self.answer


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (pairs("12 12 34 34"), "partitions the fabric into s1 s2 | s3 s4"),
        (pairs("12 13 14 23"), "s1 has no uplink left"),
        (pairs("11"), "to itself"),
        (pairs("19"), "not a pair of the fabric's switch names"),
        ([(0, 1)], "not a pair"),
        (None, "must return pairs"),
    ],
)
def test_an_unsafe_plan_is_refused_with_its_cause(answer, cause):
    with pytest.raises(InputError, match="the plan of Fixed is refused") as refusal:
        propose(Fixed(answer), Problem(Topology.initial(paper()), np.zeros((4, 4))))
    assert cause in str(refusal.value)


def test_a_tor_that_failures_have_cut_off_does_not_block_a_plan():
    topology = Topology.initial(paper()).without([Port("s4", 1), Port("s4", 2)])
    circuits, staging = prepare(topology, pairs("12 23 31"))
    assert len(circuits) == 3 and staging.hitless
