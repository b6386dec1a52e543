import math

import numpy as np
import pytest

from agents.planners.beam.wirings import Wirings, all_swaps, swapped
from netmodel.errors import InputError
from netmodel.fabric.builtin import fattree, optical, paper
from netmodel.fabric.model import Port
from netmodel.fabric.topology import Topology
from netmodel.planning.mlu import mlu
from netmodel.planning.planner import Problem
from netmodel.traffic.workloads import LOAD, PATTERNS, draw_demand, shifting


def one_pair(size, src, dst, mbps):
    demand = np.zeros((size, size))
    demand[src, dst] = mbps
    return demand


@pytest.mark.parametrize("mbps", [1e-9, 10, 1e12])
def test_one_flow_takes_both_ways_round_a_ring_at_any_scale(mbps):
    assert mlu(Topology.initial(paper()), one_pair(4, 0, 2, mbps)) == pytest.approx(mbps / 40)


def test_parallel_circuits_and_fixed_links_all_carry():
    assert mlu(Topology.initial(optical(2, 3)), one_pair(2, 0, 1, 30)) == pytest.approx(0.5)
    assert mlu(Topology.initial(fattree(4)), one_pair(20, 0, 7, 30)) == pytest.approx(0.75)


def test_only_demand_that_is_cut_off_makes_it_infinite():
    topology = Topology.initial(paper()).without([Port("s4", 1), Port("s4", 2)])
    assert mlu(topology, one_pair(4, 0, 3, 1)) == math.inf
    assert mlu(topology, one_pair(4, 0, 1, 10)) == pytest.approx(0.5)
    assert mlu(topology, 5 * np.eye(4)) == 0


def test_a_programme_past_the_limit_is_refused():
    with pytest.raises(InputError, match="past the limit"):
        mlu(Topology.initial(optical(256, 4)), np.ones((256, 256)))


@pytest.mark.parametrize("kind", PATTERNS)
@pytest.mark.parametrize("fabric", [optical(8, 3), optical(16, 4), optical(12, 2)], ids=lambda fabric: fabric.name)
def test_the_estimate_is_near_the_linear_programme(fabric, kind):
    topology, demand = Topology.initial(fabric), draw_demand(fabric, kind, np.random.default_rng(5))
    space = Wirings(Problem(topology, demand))
    estimate = space.split(space.origin[None], rounds=48).mlu[0] * demand.max() / space.unit_mbps
    assert estimate == pytest.approx(mlu(topology, demand), rel=0.12 if fabric.name == "optical:12x2" else 0.04)


def test_swaps_keep_the_ports_and_partitions_are_seen():
    space = Wirings(Problem(Topology.initial(paper()), np.ones((4, 4))))
    swaps = all_swaps(4)
    keys, valid = space.keys_after(space.origin[None], swaps)
    after = swapped(space.origin[None].repeat(valid.sum(), 0), swaps[valid[0]])
    assert (space.counts(after).sum(2) == 2).all()
    assert space.keys(after).tolist() == keys[valid].tolist()
    assert np.isfinite(space.split(after).mlu).tolist().count(True) == 2 and len(after) == 4


@pytest.mark.parametrize("kind", PATTERNS)
@pytest.mark.parametrize("tors", [2, 3, 4, 9])
def test_demand_is_seeded_and_loads_the_busiest_tor_alike(kind, tors):
    first, again = (draw_demand(optical(tors, 2), kind, np.random.default_rng(1)) for _ in range(2))
    assert (first == again).all() and (first >= 0).all() and not first.diagonal().any()
    assert max(first.sum(0).max(), first.sum(1).max()) == pytest.approx(LOAD * 40)


def test_shifting_demand_dwells_and_then_moves():
    series = shifting(optical(8, 3), np.random.default_rng(0), dwell=20)
    matrices = [next(series) for _ in range(200)]
    moves = [np.abs(a - b).sum() / a.sum() > 0.3 for a, b in zip(matrices, matrices[1:], strict=False)]  # noqa: RUF007
    assert 8 <= sum(moves) <= 35
