"""The circuits and routes that jobs get, against what bytes and links allow."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from agents.planners.baselines.search import Search
from mirrorplane import Announcement, Flow, Topology, load_fabric, mlu, simulate
from mirrorplane.simulation.advisor import LocalAdvisor
from mirrorplane.simulation.jobs import try_jobs
from netmodel.control.automation.admission import AdmissionQuestion, plan_admission
from netmodel.control.automation.proposal import ProposalQuestion
from netmodel.control.automation.routing import RoutesQuestion
from netmodel.control.settings import ControlSettings
from netmodel.fabric.circuits import realise
from netmodel.jobs.job import PAYLOAD, job_on
from netmodel.planning.choice import fresh_routes, routed
from netmodel.planning.planner import Problem
from netmodel.planning.proposal import propose
from netmodel.routing.routes import Routes
from netmodel.routing.search import PathSearch
from netmodel.routing.shortest import Ecmp, Ksp
from netmodel.steps.bound import least_mlu
from netmodel.steps.demand import Demand
from netmodel.steps.prediction import ACKS
from netmodel.traffic.demand import estimate_demand
from netmodel.traffic.flows import demand_matrix
from netmodel.traffic.tracker import Traffic
from netmodel.traffic.workloads import PATTERNS, draw_demand
from tests.netmodel.control.world import World

LINK_MBPS = 20


def initial(name):
    return Topology.initial(load_fabric(name))


def on_racks(topology, racks):
    return [f"h{rack + 1 + k * len(topology.fabric.tors)}" for rack in racks for k in (0, 1)]


def job(name, hosts, kind, megabytes, connections=1, **more):
    group = {"kind": kind, "ranks": range(len(hosts)), "megabytes": megabytes, "connections": connections}
    return Announcement.model_validate({"name": name, "hosts": hosts, "groups": [group]} | more)


def seconds(megabytes, links):
    return 8 * megabytes / PAYLOAD / (links * LINK_MBPS)


def test_an_all_to_all_on_a_few_racks_gets_their_uplinks():
    topology = initial("optical:16x24")
    [outlook] = try_jobs(topology, [job("a", on_racks(topology, range(4)), "all-to-all", 100, 8)])
    assert outlook.least_step_s == pytest.approx(seconds(150, 24))
    assert outlook.least_step_s <= outlook.predicted_step_s <= seconds(150, 23) == pytest.approx(2.73, abs=0.01)


def test_a_job_with_experts_does_at_least_as_well_as_on_a_matching():
    model = {"parameters": 7e10, "hidden": 8192, "layers": 80, "sequence": 4096, "microbatches": 8, "top_k": 2}
    layout = {"parallel": {"dp": 32, "pp": 2, "tp": 8, "ep": 16}, "model": model, "ranks_per_host": 16}
    moe = Announcement.model_validate({"name": "moe", "hosts": 32, "transport": "roce"} | layout)
    topology = initial("optical:16x24@400000")
    [default], [matching] = (try_jobs(topology, [moe], s) for s in (None, ControlSettings(planner="matching")))
    assert default.predicted_step_s <= min(matching.predicted_step_s, 0.7 * default.unchanged_step_s)


@pytest.mark.parametrize("racks", [8, 16, 24])
def test_rings_on_eight_racks_each_get_three_links_whatever_the_size_of_the_fabric(racks):
    topology = initial(f"optical:{racks}x6")
    order = np.random.default_rng(racks).permutation(racks).reshape(-1, 8).tolist()
    rings = [job(f"ring{k}", on_racks(topology, own), "ring", 10, 6) for k, own in enumerate(order)]
    flows = [flow for ring in rings for flow in job_on(topology.fabric, ring).flows(topology.fabric)]
    after = topology.rewired(try_jobs(topology, rings, ControlSettings(planner="search"))[-1].circuits)
    steps_s = simulate(after, fresh_routes(after, flows, list(after.fabric.host)), flows).steps_s
    assert max(steps_s.values()) <= 1.03 * seconds(2 * 10 * 15 / 16, 3)


@pytest.mark.parametrize("quiet", [False, True])
def test_a_quiet_job_does_not_dilute_the_gain_of_other_traffic(quiet):
    world = World("optical:12x2")
    if quiet:
        hosts = [f"h{number}" for number in range(13, 25)]
        world.response(world.announce(job("quiet", hosts, "all-to-all", 0.001, compute_s=1).model_dump()))
    world.flows = [Flow(f"h{number}", f"h{number + 4}", LINK_MBPS) for number in range(1, 5)]
    world.run(12)
    rates = simulate(world.equipment.topology, world.state.forwarding.installed(), world.flows).rates_mbps
    assert sum(rates.values()) == pytest.approx(4 * LINK_MBPS)


def test_three_jobs_on_the_same_two_hosts_take_three_times_as_long():
    outlooks = try_jobs(initial("paper"), [job(name, ["h1", "h3"], "ring", 10) for name in "abc"])
    alone_s = seconds(10, 1) * (1 + ACKS)
    assert [outlook.predicted_step_s for outlook in outlooks] == pytest.approx(
        [alone_s, 2 * alone_s, 3 * alone_s], 1e-3
    )


def test_heavy_traffic_gets_the_fast_circuits():
    fabric = load_fabric("optical:6x3@20/200")
    fast = [replace(uplink, rate_mbps=100) if uplink.port.number == 3 else uplink for uplink in fabric.uplinks]
    topology = Topology.initial(replace(fabric, uplinks=tuple(fast)))
    flows = estimate_demand(topology.fabric, [Flow("h1", "h2", 0), Flow("h3", "h4", 0), Flow("h5", "h6", 0)])
    demand = demand_matrix(topology.fabric, flows)
    for problem in (Problem(topology, demand, tuple(flows)), Problem(topology, demand)):
        after = topology.rewired(propose(Search(), problem)[0])
        assert list(routed(after, replace(problem, flows=tuple(flows))).rates_mbps.values()) == [100] * 3


@pytest.mark.parametrize("router", [Ksp(1), Ecmp()], ids=["k=1", "ecmp"])
def test_a_plan_is_scored_on_the_paths_that_its_router_will_install(router):
    """The detour that serves both flows under the default router is not one that these take."""
    paper = initial("paper")
    ring = paper.rewired(realise(paper, [("s1", "s2"), ("s2", "s3"), ("s3", "s4"), ("s1", "s4")]))
    flows = (Flow("h1", "h2", LINK_MBPS), Flow("h5", "h6", LINK_MBPS))
    problem = Problem(ring, demand_matrix(ring.fabric, flows), flows)
    assert propose(Search(), problem)[0] == ring.circuits and routed(ring, problem).speed() == 1
    limited = replace(problem, router=router)
    after = ring.rewired(propose(Search(), limited)[0])
    assert (routed(ring, limited).speed(), routed(after, limited).speed()) == (0.5, 1)


def test_admitting_a_job_searches_paths_for_that_job_alone_however_many_run(monkeypatch):
    topology, settings = initial("optical:256x4"), ControlSettings()
    present, searched = RoutesQuestion(topology, Traffic(), Routes(), True, frozenset()), []
    begin = PathSearch.__init__
    monkeypatch.setattr(PathSearch, "__init__", lambda *given: searched.append(len(given[3])) or begin(*given))
    for k in range(24):
        ring = job_on(topology.fabric, job(f"ring{k}", [f"h{10 * k + i}" for i in range(1, 9)], "ring", 10))
        question = AdmissionQuestion(ProposalQuestion(present, frozenset(), ""), ring, ring.hosts, settings, False)
        after = plan_admission(LocalAdvisor(settings), question).proposal.after
        assert present.current.pins.items() < after.routes.pins.items()
        present = replace(present, traffic=after.traffic, current=after.routes, last=after)
    assert searched == [8] * 24


def test_a_running_job_makes_way_for_a_new_one_where_both_can_run_at_their_best():
    ring = job("a", ["h4", "h11", "h2", "h5", "h14", "h7", "h8", "h9"], "ring", 1)
    pipeline = job("b", ["h12", "h13", "h1", "h15"], "pipeline", 1)
    outlook = try_jobs(initial("optical:8x3"), [ring, pipeline], ControlSettings(planner="static"))[-1]
    assert outlook.predicted_step_s <= 1.05 * outlook.least_step_s


def test_phases_and_connections_are_counts():
    groups = [
        {"kind": "all-to-all", "ranks": range(16), "megabytes": 1 + phase, "phase": str(phase), "connections": 12}
        for phase in range(64)
    ]
    topology = initial("optical:8x4")
    many = Announcement.model_validate({"name": "a", "hosts": 16, "transport": "roce", "groups": groups})
    [outlook] = try_jobs(topology, [many], ControlSettings(planner="static"))
    flows = replace(job_on(topology.fabric, many), hosts=outlook.hosts).flows(topology.fabric)
    assert (len(flows), len(Demand(topology.fabric, flows).phases)) == (16 * 15, 1)
    assert outlook.least_step_s <= outlook.predicted_step_s <= 1.1 * outlook.least_step_s


@pytest.mark.parametrize(("racks", "uplinks", "connections"), [(8, 3, 4), (8, 14, 8), (12, 4, 1), (16, 5, 1)])
def test_an_all_to_all_on_all_racks_is_near_its_bound(racks, uplinks, connections):
    topology = initial(f"optical:{racks}x{uplinks}")
    everyone = job("a", on_racks(topology, range(racks)), "all-to-all", 10, connections)
    [outlook] = try_jobs(topology, [everyone], ControlSettings(planner="search"))
    assert outlook.least_step_s <= outlook.predicted_step_s <= 1.1 * outlook.least_step_s * (1 + ACKS)


@given(
    st.sampled_from(sorted(PATTERNS)), st.integers(0, 99), st.sampled_from(["optical:6x3", "leafspine:4x2", "paper"])
)
def test_no_mlu_is_below_the_bound(kind, seed, name):
    topology = initial(name)
    demand = draw_demand(topology.fabric, kind, np.random.default_rng(seed))
    assert 0 < least_mlu(topology.fabric, demand) <= mlu(topology, demand) * 1.0001


def test_jobs_on_the_same_hosts_are_all_seen_to_run():
    world = World(planner="static")
    for name in "ab":
        world.response(world.announce(job(name, ["h1", "h3"], "ring", 1).model_dump()))
    world.flows = [Flow("h1", "h3", LINK_MBPS), Flow("h3", "h1", LINK_MBPS)]
    world.run(20)
    for known in world.state.rerouting.jobs.known.values():
        assert (known.state, known.measured_step_s) == ("running", pytest.approx(2 * seconds(1, 1), rel=0.05))
