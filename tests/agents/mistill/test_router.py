import random
import shlex

import numpy as np
import pytest

from agents.catalogue import load_router
from agents.routers.exact.layout import layout_of
from agents.routers.mistill.evaluation import divergence, evaluate, means
from agents.routers.mistill.fields import SHIPPED
from agents.routers.mistill.runs import Distilled
from agents.routers.mistill.sampling import PATTERNS, Sampler
from agents.routers.mistill.teaching import EXACT, as_topology
from netmodel.errors import InputError
from netmodel.fabric.builtin import builtin
from netmodel.fabric.model import Port
from netmodel.fabric.topology import Topology
from netmodel.routing.repair import repair
from netmodel.routing.routes import Routes, delivers, walk

MODELS = [(fabric, policy) for fabric in ("fattree:4", "fattree:8") for policy in EXACT]
MODELS += [("paper", "lcp"), ("optical:8x3", "lcp")]


def topologies(name, count, pattern="uniform"):
    layout = layout_of(builtin(name))
    states = Sampler(layout, np.random.default_rng(7)).draw(count, PATTERNS[pattern])
    return [as_topology(layout, states, row) for row in range(count)]


@pytest.mark.parametrize(("name", "policy"), MODELS)
def test_shipped_models_meet_their_targets(name, policy):
    layout, rng = layout_of(builtin(name)), np.random.default_rng(99)
    model = load_router(f"mistill-{policy}").model(layout)
    for pattern, loads in PATTERNS.items():
        found = means(evaluate(model, EXACT[policy], Sampler(layout, rng).draw(32, loads), rng))
        assert found["delivered"] >= 0.9999 and found.get("dropped", 1) >= 0.999
        assert found["kl"] <= 0.02 if policy == "wcmp" else found["stretch"] <= 0.005, pattern


@pytest.mark.parametrize("path", sorted(SHIPPED.glob("*.safetensors")), ids=lambda path: path.stem)
def test_a_shipped_model_carries_its_command_and_results(path):
    model = Distilled.load(path)
    assert model.record.command == model.recipe.command
    assert model.fits(layout_of(builtin(shlex.split(model.record.command)[4])))
    assert model.record.results["cpu_s"] <= 30 * 60 and model.record.results["loads"].keys() == PATTERNS.keys()


@pytest.mark.parametrize(("name", "policy"), MODELS)
def test_routers_follow_their_teachers_from_any_switch(name, policy):
    student, teacher, rng = load_router(f"mistill-{policy}"), load_router(policy), random.Random(0)
    same = []
    for topology, loads in topologies(name, 4):
        host = rng.choice(topology.fabric.hosts).name
        ours, exact = (router.tables(topology, loads, [host])[host] for router in (student, teacher))
        assert ours.keys() == exact.keys() and student.splits == teacher.splits
        for switch in rng.sample(sorted(topology.fabric.index), 4):
            path = student.path(topology, loads, switch, host)
            assert path == walk(topology, ours, switch) and delivers(topology, path, switch, host) == (switch in exact)
        for switch, shares in exact.items():
            assert sum(ours[switch].values()) == pytest.approx(1)
            given = [ours[switch].get(port, 0) for port in shares]
            same.append(divergence(np.array(list(shares.values())), np.array(given)) < 0.05)
    assert np.mean(same) > 0.9


@pytest.mark.parametrize("name", ["fattree:4", "optical:8x3"])
def test_after_the_check_every_connected_pair_is_delivered(name):
    router = load_router("mistill-lcp")
    for topology, loads in topologies(name, 10):
        routes, _ = repair(topology, Routes(router.tables(topology, loads, list(topology.fabric.host))))
        for host in (host for host in topology.fabric.hosts if host.port in topology.peer):
            for switch in topology.distances(host.switch):
                assert delivers(topology, walk(topology, routes.tables[host.name], switch), switch, host.name)


def test_loads_changed_in_place_and_other_link_rates_are_followed():
    router, loads = load_router("mistill-lcp"), {}
    for name, host in (("fattree:4@5", "h16"), ("paper@100", "h3")):
        topology = Topology.initial(builtin(name))
        first = router.path(topology, loads, topology.fabric.tors[0], host)[0]
        loads[first] = 0.9
        assert router.path(topology, loads, first.node, host)[0] != first


def test_traffic_for_a_dead_host_link_dies_at_its_first_switch():
    topology = Topology.initial(builtin("fattree:4")).without([Port("e8", 2)])
    tables = load_router("mistill-minmax").tables(topology, {}, ["h15", "h16"])
    assert len(tables["h15"]) == 20 and tables["h16"] == {}


@pytest.mark.parametrize(
    ("router", "name", "message"),
    [
        ("mistill-lcp", "fattree:10", "`mirrorplane train mistill --fabric fattree:10 --policy lcp --out"),
        ("mistill-wcmp", "paper", "`mirrorplane train mistill --fabric paper --policy wcmp --out"),
        (str(SHIPPED / "lcp-paper.safetensors"), "optical:8x3", "does not fit optical:8x3; train a model for it"),
        ("mistill-lcp", "optical:16x4", "up to 14 switches"),
    ],
)
def test_a_fabric_that_no_model_fits_is_refused_with_what_to_do(router, name, message):
    with pytest.raises(InputError, match=message):
        load_router(router).tables(Topology.initial(builtin(name)), {}, ["h1"])
