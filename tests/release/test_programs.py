"""Programs that were written for the release get the same answers."""

import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from pytest import approx

from mirrorplane import (
    Circuit,
    Flow,
    FlowKey,
    InputError,
    Lab,
    Planner,
    Port,
    Problem,
    RewiringEnv,
    Router,
    Routes,
    Settings,
    Topology,
    demand_matrix,
    draw_demand,
    load_fabric,
    load_planner,
    load_router,
    load_scenario,
    mlu,
    plan,
    propose,
    read_circuits,
    read_demand,
    read_links,
    read_pairs,
    route,
    simulate,
)

pytestmark = pytest.mark.xdist_group("release")

PAPER = Topology.initial(load_fabric("paper"))
TO_THE_NEXT_MBPS = 20 * np.roll(np.eye(4), 1, axis=1)
RING = [("s1", "s2"), ("s1", "s4"), ("s2", "s3"), ("s3", "s4")]


class InOrder(Planner):
    def plan(self, problem):
        tors = problem.topology.fabric.tors
        return [(tors[i - 1], tors[i]) for i in range(len(tors))]


class Halves(Planner):
    def plan(self, problem):
        return 2 * [("s1", "s2"), ("s3", "s4")]


class LastPort(Router):
    """Of the ports that lead closer, the highest."""

    adapts = False

    def tables(self, topology, utilization, hosts):
        return {name: self.table(topology, topology.fabric.host[name]) for name in hosts}

    def table(self, topology, host):
        hops = topology.distances(host.switch)
        closer = {s: [p.number for p, far in topology.neighbours[s] if hops[far] < hops[s]] for s in hops}
        return {switch: {max(ports, default=host.port.number): 1.0} for switch, ports in closer.items()}


class Silent(Router):
    def tables(self, topology, utilization, hosts):
        return {}


def pairs(circuits):
    return sorted(circuit.pair for circuit in circuits)


@pytest.mark.parametrize(
    ("name", "counts", "mbps"),
    [("paper", (4, 6, 0, 4), 20), ("optical:8x3@10", (8, 16, 0, 12), 10), ("fattree:4", (20, 16, 32, 0), 20)],
)
def test_built_in_fabrics(name, counts, mbps):
    fabric = load_fabric(name)
    assert tuple(map(len, (fabric.switches, fabric.hosts, fabric.links, fabric.circuits))) == counts
    assert {fabric.rate_mbps[port] for port in fabric.trunks} == {mbps}


def test_built_in_routers_planners_and_scenarios():
    for name in ("ksp", "ecmp", "lcp", "minmax", "wcmp", "mistill-lcp", "mistill-minmax", "mistill-wcmp"):
        assert isinstance(load_router(name), Router)
    for name in ("static", "matching", "search", "milp", "drl", "radrl"):
        assert isinstance(load_planner(name), Planner)
    for name in ("paper", "routing", "shifting", "hitless", "failover", "chaos", "soak"):
        assert load_scenario(name).name == name


def test_a_topology_and_its_failures():
    assert pairs(PAPER.circuits) == [("s1", "s3"), ("s1", "s4"), ("s2", "s3"), ("s2", "s4")]
    assert Circuit.between(Port("s3", 1), Port("s1", 1)) in PAPER.circuits
    assert PAPER.neighbours["s1"] == [(("s1", 1), "s3"), (("s1", 2), "s4")]
    assert PAPER.distances("s1") == {"s1": 0, "s3": 1, "s4": 1, "s2": 2}
    cut = PAPER.without([Port("s1", 1), Port("s1", 2)])
    assert (PAPER.connected, cut.connected, cut.islands) == (True, False, [{"s1"}, {"s2", "s3", "s4"}])


def test_tcp_gets_what_udp_leaves():
    flows = [Flow("h1", "h2", 20), Flow("h5", "h6", 15, "udp")]
    outcome = simulate(PAPER, Routes(LastPort().tables(PAPER, {}, ["h2", "h6"])), flows)
    assert outcome.rates_mbps == approx({FlowKey("h1", "h2"): 5, FlowKey("h5", "h6", "udp"): 15})
    assert outcome.load_mbps[Port("s1", 2)] == approx(20)
    assert set(outcome.contended) == {Port("s1", 2), Port("s4", 1)}
    assert (outcome.speed(), outcome.speed(frozenset({"h1", "h2"}))) == approx((0.5, 0.25))
    assert demand_matrix(PAPER.fabric, flows)[0].tolist() == [0, 35, 0, 0]


def test_a_pinned_flow_takes_its_own_path():
    flow = Flow("h1", "h2", 8)
    routes = Routes(pins={flow.key: (Port("s1", 1), Port("s3", 2), Port("s2", 3))})
    assert simulate(PAPER, routes, [flow]).load_mbps[Port("s3", 2)] == approx(8)


def test_routing():
    [found] = route(PAPER, load_router("ksp"), [("h1", "h2")], {Port("s1", 1): 0.9})
    assert (found.nodes, found.ports) == (("h1", "s1", "s4", "s2", "h2"), (0, 2, 1, 3))
    assert (found.outcome, found.fell_back) == ("delivered", False)
    assert route(PAPER, load_router("ecmp"), [("h1", "h2")])[0].shares["s1"] == {1: 0.5, 2: 0.5}


def test_a_router_of_ones_own_is_followed_and_checked():
    [own], [replaced] = (route(PAPER, router, [("s1", "h2")]) for router in (LastPort(), Silent()))
    assert (own.nodes, own.fell_back) == (("s1", "s4", "s2", "h2"), False)
    assert (replaced.outcome, replaced.fell_back) == ("delivered", True)
    assert route(PAPER, Silent(), [("s1", "h2")], raw=True)[0].outcome == "dropped"


def test_planning():
    found = plan(PAPER, load_planner("search"), TO_THE_NEXT_MBPS)
    assert pairs(found.circuits) == RING
    assert (found.mlu_before, found.mlu_after) == approx((1.0, 0.75))
    assert plan(PAPER, load_planner("search"), TO_THE_NEXT_MBPS, min_gain=0.5).circuits == PAPER.circuits


def test_a_planner_of_ones_own_is_staged_and_checked():
    circuits, staging = propose(InOrder(), Problem(PAPER, TO_THE_NEXT_MBPS))
    [stage] = staging.stages
    assert (pairs(circuits), staging.hitless) == (RING, False)
    assert (pairs(stage.remove), pairs(stage.add)) == ([("s1", "s3"), ("s2", "s4")], [("s1", "s2"), ("s3", "s4")])
    assert mlu(PAPER.rewired(circuits), TO_THE_NEXT_MBPS) == approx(0.75)
    with pytest.raises(InputError):
        propose(Halves(), Problem(PAPER, TO_THE_NEXT_MBPS))


def test_plugins_are_found_by_entry_point(tmp_path, monkeypatch):
    (package := tmp_path / "plugin-1.dist-info").mkdir()
    (package / "METADATA").write_text("Name: plugin\nVersion: 1\n")
    (package / "entry_points.txt").write_text(
        f"[mirrorplane.planners]\nmine = {__name__}:InOrder\n[mirrorplane.routers]\nmine = {__name__}:LastPort\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    assert isinstance(load_planner("mine"), InOrder)
    assert isinstance(load_router("mine"), LastPort)


def test_tables_are_read(tmp_path):
    def table(*rows):
        (path := tmp_path / "table.csv").write_text("\n".join(rows))
        return path

    fabric = PAPER.fabric
    assert read_pairs(table("src,dst", "s1,h2"), fabric) == [("s1", "h2")]
    assert pairs(read_circuits(table("a,b", *map(",".join, RING)), fabric)) == RING
    assert read_demand(table("src,dst,mbps", "h1,s2,3", "s1,s2,4"), fabric)[0].tolist() == [0, 7, 0, 0]
    topology, utilization = read_links(table("src,dst,utilization,up", "s1,s3,45%,1", "s1,s4,0,0"), PAPER)
    assert utilization[Port("s1", 1)] == approx(0.45)
    assert topology.neighbours["s1"] == [(("s1", 1), "s3")]


@pytest.mark.parametrize("kind", ["rings", "pipelines", "all-to-all", "heavy-tailed", "mixed"])
def test_demands_are_drawn(kind):
    demand_mbps = draw_demand(load_fabric("optical:8x3"), kind, np.random.default_rng(0))
    assert demand_mbps.shape == (8, 8)
    assert demand_mbps.min() == demand_mbps.trace() == 0 < demand_mbps.max()


def test_the_gymnasium_environment():
    env = RewiringEnv("paper")
    check_env(env, skip_render_check=True)
    observation, info = env.reset(seed=0, options={"problem": Problem(PAPER, TO_THE_NEXT_MBPS)})
    assert (observation["slots"].shape, observation["pairs"].shape, env.action_space.n) == ((4, 2), (4, 4, 10), 13)
    swaps = info["action_mask"].nonzero()[0][1:]
    rewards = env.preview(swaps).rewards
    _, reward, ended, _, after = env.step(swaps[rewards.argmax()])
    assert reward == approx(rewards.max()) == approx(after["score"] - info["score"] - 0.004)
    assert (reward > 0, ended, after["failed"]) == (True, False, False)
    assert pairs(env.problem.topology.circuits) == RING
    assert env.step(0)[1:3] == (0, True)


def test_a_simulated_experiment(experiment):
    assert (experiment.simulated, experiment.baseline, experiment.failures) == (True, "reroute", [])
    assert [record.seed for record in experiment.arms["search"]] == [0, 1, 2]
    assert len(experiment.records[0].jobs["training"].step_seconds) == 20
    assert experiment.counts("reroute")["rewires"] == 0 < experiment.counts("search")["rewires"]
    value, low, high = experiment.figures("search")["step_s_ratio"]
    assert 0.2 < value < 0.9
    assert low - 1e-9 <= value <= high + 1e-9
    assert {"report.html", "timeline.png"} <= {path.name for path in experiment.folder.iterdir()}
    for name, header in {
        "summary": "arm,metric,value,low,high",
        "steps": "arm,seed,job,step,end_s,seconds",
        "events": "arm,seed,time_s,kind,text",
        "series": "arm,seed,name,time_s,value",
    }.items():
        assert (experiment.folder / f"{name}.csv").read_text().startswith(header)


def test_a_lab_takes_the_testbeds_options():
    options = {"congestion_control": "cubic", "switching_s": 0.1, "datapath": "userspace", "sampling": 20}
    lab = Lab(Settings(fabric="fattree:4"), **options, switch_key="switch.key", switch_cert="switch.crt")
    assert lab.fabric.name == "fattree:4"
    with pytest.raises(InputError):
        Lab(no_such_option=1)
