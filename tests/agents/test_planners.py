from functools import cache
from itertools import permutations

import numpy as np
import pytest

from agents.catalogue import load_planner
from agents.planners.baselines.milp import Milp, solve
from agents.planners.radrl.problems import JOB, shuffled
from netmodel.errors import InputError
from netmodel.fabric.builtin import optical, paper
from netmodel.fabric.circuits import realise
from netmodel.fabric.model import Port
from netmodel.fabric.topology import Topology
from netmodel.formats.fabric_file import load_fabric
from netmodel.planning.choice import routed
from netmodel.planning.mlu import mlu
from netmodel.planning.planner import Problem
from netmodel.planning.proposal import must_be_hitless, propose
from netmodel.traffic.flows import Flow, demand_matrix
from netmodel.traffic.workloads import PATTERNS, draw_demand, paper_flows

PLANNERS = ["matching", "search", "milp", "drl", "radrl"]
ENOUGH_S = 60


@cache
def planner(name, limit_s=0.2):
    """The solver's limit is in wall time, so a test that needs it to find something gives it `ENOUGH_S`."""
    return Milp(limit_s) if name == "milp" else load_planner(name)


def ring(order):
    start = Topology.initial(paper())
    return start.rewired(realise(start, [(f"s{order[i]}", f"s{order[i - 1]}") for i in range(4)]))


def live(topology, flows, protected=frozenset()):
    return Problem(topology, demand_matrix(topology.fabric, flows), tuple(flows), protected)


def initial(name):
    return Topology.initial(load_fabric(name))


def split_in_two():
    dark = initial("optical:6x3").rewired(())
    return dark.rewired(realise(dark, [(f"s{i}", f"s{i + 1}") for i in (1, 3, 5) for _ in range(3)]))


AWKWARD = {
    "two ToRs": initial("optical:2x1"),
    "a spare uplink": initial("optical:5x3"),
    "a long ring": initial("optical:24x2"),
    "hybrid": initial("examples/hybrid.yaml"),
    "no uplinks": initial("fattree:4"),
    "down uplinks": initial("optical:6x3").without([Port("s1", 1), Port("s4", 3)]),
    "a dead ToR": initial("optical:6x3").without(Port("s2", number) for number in (1, 2, 3)),
    "split": split_in_two(),
    "dark": initial("optical:6x3").rewired(()),
}


@pytest.mark.parametrize("name", ["matching", "milp", "radrl"])
@pytest.mark.parametrize("case", AWKWARD)
def test_every_fabric_gets_a_safe_plan_that_is_no_worse(name, case):
    topology = AWKWARD[case]
    demand = draw_demand(topology.fabric, "mixed", np.random.default_rng(0))
    circuits, staging = propose(planner(name), Problem(topology, demand))
    after = topology.rewired(circuits)
    assert len(after.islands) == 1 + (case == "a dead ToR")
    assert staging.hitless or not must_be_hitless(topology)
    if name != "matching":
        assert mlu(after, demand) <= 1.02 * mlu(topology, demand)


@pytest.mark.parametrize("name", ["static", *PLANNERS])
def test_without_demand_the_circuits_stay(name):
    topology = initial("optical:5x3")
    assert propose(planner(name), Problem(topology, np.zeros((5, 5))))[0] == topology.circuits


@pytest.mark.parametrize("name", PLANNERS)
def test_demand_in_two_halves_does_not_split_the_fabric(name):
    topology, demand = initial("optical:8x3"), np.kron(np.eye(2), np.roll(np.eye(4), 1, 1))
    circuits, staging = propose(planner(name), Problem(topology, demand))
    assert topology.rewired(circuits).connected and staging.hitless


@pytest.mark.parametrize("name", ["search", "milp", "drl", "radrl"])
@pytest.mark.parametrize("udp_share", [0.5, 0.9])
def test_the_papers_congestion_is_cured_with_flows_or_from_demand_alone(name, udp_share):
    problem = live(ring("1324"), paper_flows(20, ("h5", "h6"), udp_share), JOB)
    for asked in (problem, Problem(problem.topology, problem.demand_mbps)):
        assert propose(planner(name, ENOUGH_S), asked)[0] == ring("1234").circuits


@pytest.mark.parametrize("background", [None, *permutations(["h5", "h6", "h3", "h4"], 2)], ids=str)
def test_radrl_finds_the_best_ring_for_any_background_and_stays_if_it_has_it(background):
    flows, rings = paper_flows(20, background), [ring(order) for order in ("1324", "1234", "1243")]
    speeds = [routed(topology, live(topology, flows)).speed(JOB) for topology in rings]
    for topology, speed in zip(rings, speeds, strict=True):
        circuits, _ = propose(planner("radrl"), live(topology, flows, JOB))
        assert routed(topology.rewired(circuits), live(topology, flows)).speed(JOB) == pytest.approx(max(speeds))
        assert (circuits == topology.circuits) == (speed == pytest.approx(max(speeds)))


def test_radrl_gives_two_rings_their_full_speed():
    orders = ([1, 4, 7, 2, 5, 8, 3, 6], [9, 11, 13, 15, 10, 12, 14, 16])
    problem = live(initial("optical:8x3"), [Flow(f"h{o[i]}", f"h{o[i - 1]}", 20) for o in orders for i in range(8)])
    after = problem.topology.rewired(propose(planner("radrl"), problem)[0])
    assert routed(problem.topology, problem).speed() <= 0.5
    assert routed(after, problem).speed() >= 0.7


@pytest.mark.parametrize("kind", PATTERNS)
def test_search_and_radrl_come_near_the_proven_optimum(kind):
    fabric, rng = optical(6, 3), np.random.default_rng(9)
    problem = shuffled(Problem(Topology.initial(fabric), draw_demand(fabric, kind, rng)), rng)
    optimum = solve(problem, limit_s=120)
    assert optimum.proven
    for pairs in (optimum.pairs, planner("search").plan(problem), planner("radrl").plan(problem)):
        reached = mlu(problem.topology.rewired(realise(problem.topology, pairs)), problem.demand_mbps)
        assert 0.9999 <= reached / optimum.bound <= (1.001 if pairs is optimum.pairs else 1.03)


@pytest.mark.parametrize("name", ["search", "milp", "radrl"])
def test_a_cost_for_each_circuit_leaves_small_gains_alone(name):
    topology = initial("optical:6x3")
    demand = draw_demand(topology.fabric, "pipelines", np.random.default_rng(0))
    assert propose(planner(name, ENOUGH_S), Problem(topology, demand))[0] != topology.circuits
    assert propose(planner(name), Problem(topology, demand, circuit_cost=1.0))[0] == topology.circuits


def test_a_fabric_past_the_limit_is_refused():
    with pytest.raises(InputError, match="at most 1,024"):
        planner("radrl").plan(Problem(initial("optical:1025x2"), np.ones((1025, 1025))))


@pytest.mark.parametrize("name", PLANNERS)
@pytest.mark.parametrize("fabric", ["optical:8x3", "optical:40x4"])
def test_a_planner_whose_time_is_up_still_gives_a_safe_plan(name, fabric):
    topology, looks = initial(fabric), []
    demand = draw_demand(topology.fabric, "rings", np.random.default_rng(0))
    problem = Problem(topology, demand, time_left_s=lambda: looks.append(1) or 0.0)
    circuits, staging = propose(planner(name, ENOUGH_S), problem)
    assert topology.rewired(circuits).connected and staging.hitless
    assert len(looks) <= 10, "it did not go on searching"
