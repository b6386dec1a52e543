from dataclasses import replace

import numpy as np
import pytest

from netmodel.fabric.circuits import counted
from netmodel.fabric.model import Port
from netmodel.fabric.topology import Topology
from netmodel.formats.fabric_file import load_fabric
from netmodel.planning.bound import mlu_bound
from netmodel.planning.choice import routed
from netmodel.planning.mlu import mlu
from netmodel.planning.planner import Problem
from netmodel.planning.proposal import must_be_hitless, prepare
from netmodel.planning.search import CircuitSearch, matched, search
from netmodel.planning.sketch import sketch
from netmodel.steps.loads import LinkLoads
from netmodel.traffic.demand import estimate_demand
from netmodel.traffic.flows import Flow, Sending, demand_matrix
from netmodel.traffic.workloads import PATTERNS, draw_demand
from tests.agents.test_planners import AWKWARD


def initial(name):
    return Topology.initial(load_fabric(name))


def rings(racks, size, **more):
    order = np.random.default_rng(0).permutation(racks).reshape(-1, size) + 1
    return [Flow(f"h{ring[i - 1]}", f"h{ring[i]}", 1, **more) for ring in order for i in range(size)]


def live(topology, flows):
    flows = estimate_demand(topology.fabric, flows)
    return Problem(topology, demand_matrix(topology.fabric, flows), tuple(flows))


def planned(problem, method=search):
    circuits, staging = prepare(problem.topology, method(problem))
    return problem.topology.rewired(circuits), staging


def circuits_of_hops(topology, flows):
    have, host = counted(circuit.pair for circuit in topology.circuits), topology.fabric.host
    return [have[tuple(sorted((host[flow.src].switch, host[flow.dst].switch)))] for flow in flows]


@pytest.mark.parametrize("method", [matched, search])
@pytest.mark.parametrize("fabric", ["optical:64x4", "optical:64x4/2", "optical:64x4/4"])
def test_rings_of_eight_get_direct_circuits_in_few_safe_stages(fabric, method):
    topology, flows = initial(fabric), rings(64, 8)
    after, staging = planned(Problem(topology, demand_matrix(topology.fabric, flows)), method)
    assert np.mean(np.array(circuits_of_hops(after, flows)) > 0) >= 0.95
    assert after.connected and staging.hitless and len(staging.stages) <= 8


@pytest.mark.parametrize(("connections", "circuits"), [(1, 1), (16, 2)])
def test_a_ring_through_all_racks_gets_as_many_circuits_as_it_can_use(connections, circuits):
    problem = live(initial("optical:32x4"), rings(32, 32, connections=connections))
    after, staging = planned(problem)
    assert np.median(circuits_of_hops(after, problem.flows)) == circuits and staging.hitless
    assert routed(after, problem).speed() == pytest.approx(1 / circuits, abs=0.03)


def test_a_new_job_leaves_running_ones_their_speed_and_changes_few_circuits():
    running = [replace(f, sending=Sending(f"job {k // 16}", (20.0,), 0.1)) for k, f in enumerate(rings(64, 16))]
    hosts = [f"h{number}" for number in range(65, 129, 4)]
    hops = [(hosts[i - 1], hosts[i]) for i in range(16)]
    both = [
        *running,
        *(Flow(a, b, 1, sending=Sending("new", (20.0,), 0.1)) for hop in hops for a, b in (hop, hop[::-1])),
    ]
    before, _ = planned(live(initial("optical:64x4"), running))
    assert planned(live(before, running))[0] == before
    after, _ = planned(problem := live(before, both))
    assert routed(before, problem).speed() < 0.95 and routed(after, problem).speed() > 0.97
    assert len(after.circuits - before.circuits) <= 2 * 16


def test_a_ring_is_made_in_one_stage_where_the_circuits_that_stay_connect_the_fabric():
    _, staging = planned(live(initial("optical:64x4"), rings(64, 64)))
    assert staging.hitless and len(staging.stages) == 1


def test_a_cost_for_each_circuit_leaves_small_gains_alone():
    topology = initial("optical:32x4")
    demand = draw_demand(topology.fabric, "pipelines", np.random.default_rng(0))
    assert planned(Problem(topology, demand, circuit_cost=1.0))[0] == topology


@pytest.mark.parametrize("method", [matched, search])
@pytest.mark.parametrize("case", AWKWARD)
def test_every_fabric_gets_a_safe_plan(case, method):
    topology = AWKWARD[case]
    after, staging = planned(Problem(topology, draw_demand(topology.fabric, "mixed", np.random.default_rng(0))), method)
    assert len(after.islands) == 1 + (case == "a dead ToR")
    assert staging.hitless or not must_be_hitless(topology)


@pytest.mark.parametrize("kind", PATTERNS)
def test_the_cost_kept_up_through_swaps_is_that_of_the_same_paths_counted_afresh(kind):
    topology = initial("optical:12x3").without([Port("s1", 1)])
    problem = Problem(topology, draw_demand(topology.fabric, kind, np.random.default_rng(3)))
    state, (jobs, phases, lanes) = CircuitSearch(problem, lambda: False), sketch(problem)
    state.try_starts([], 1)
    state.try_swaps(0.3)
    wiring, fresh = state.wiring, LinkLoads(jobs, phases, state.wiring.rate_mbps)
    for lane, path in zip(lanes, state.paths.paths, strict=True):
        fresh.add(path, lane.mbps)
        assert [lane.src, *map(wiring.ahead, path)] == [*(wiring.owner[port] for port in path), lane.dst]
    for loads in (fresh, state.loads):
        loads.sharpen([0], 8)
    assert fresh.cost() == pytest.approx(state.loads.cost())


@pytest.mark.parametrize("kind", PATTERNS)
def test_the_bound_on_the_mlu_is_a_little_above_it(kind):
    topology = initial("optical:16x4")
    demand = draw_demand(topology.fabric, kind, np.random.default_rng(5))
    assert 0.9999 <= mlu_bound(topology, demand) / mlu(topology, demand) <= 1.1
    assert mlu_bound(topology.rewired(()), demand) == np.inf and mlu_bound(topology, 0 * demand) == 0
