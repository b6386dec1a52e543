"""From an announcement to what hosts send, and the search for an order of ranks."""

import random
from dataclasses import replace

import pytest
from pydantic import ValidationError

from netmodel.errors import InputError
from netmodel.fabric.topology import Topology
from netmodel.formats.fabric_file import load_fabric
from netmodel.jobs.announcement import Announcement, Parallelism
from netmodel.jobs.job import PAYLOAD, job_on
from netmodel.jobs.layout import members
from netmodel.jobs.ranks import RankSearch
from netmodel.routing.routes import Routes
from netmodel.routing.rules import rules_of
from netmodel.traffic.flows import Flow, FlowKey, route_keys

FABRIC = load_fabric("optical:8x2")
HOSTS = ["h1", "h2", "h3", "h4"]
RING = {"kind": "ring", "ranks": [0, 1, 2, 3], "megabytes": 1}


def job(fabric=FABRIC, **keys):
    return job_on(fabric, Announcement.model_validate({"name": "j", "hosts": HOSTS, "groups": [RING]} | keys))


def megabytes(made):
    return {f"{key.src}>{key.dst}": size * PAYLOAD / 8 for key, size in made.megabits.items()}


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("ring", dict.fromkeys(["h1>h4", "h2>h1", "h3>h2", "h4>h3"], 1.5)),
        ("Pipeline", dict.fromkeys(["h1>h2", "h2>h1", "h2>h3", "h3>h2", "h3>h4", "h4>h3"], 1)),
        ("all_to_all", {f"{a}>{b}": 0.25 for a in HOSTS for b in HOSTS if a != b}),
    ],
)
def test_each_kind_sends_what_nccl_says(kind, expected):
    assert megabytes(job(groups=[RING | {"kind": kind}])) == pytest.approx(expected)


def test_ranks_are_numbered_as_in_megatron():
    parallel = Parallelism(dp=4, pp=2, tp=2, ep=2)
    firsts = {axis: members(parallel, axis)[0] for axis in ("tp", "dp", "pp", "ep")}
    assert firsts == {"tp": (0, 1), "dp": (0, 2, 4, 6), "pp": (0, 8), "ep": (0, 2)}


def test_ranks_on_one_host_send_nothing_over_the_network():
    model = {"parameters": 8e6, "hidden": 100, "layers": 2, "sequence": 1000}
    made = job(groups=[], parallel={"dp": 2, "pp": 2, "tp": 4, "sequence_parallel": True}, model=model)
    assert megabytes(made) == pytest.approx(
        dict.fromkeys(["h1>h2", "h2>h1", "h3>h4", "h4>h3"], 12)
        | dict.fromkeys(["h1>h3", "h3>h1", "h2>h4", "h4>h2"], 0.2)
    )


def test_hosts_may_be_addresses_or_in_capitals():
    assert job(hosts="10.0.0.1, H2 h3 h4").hosts == job(hosts="h[1-4]").hosts == tuple(HOSTS)


def test_a_host_that_the_fabric_does_not_know_is_found_by_an_alias():
    aliases = {"172.17.0.1": ["192.168.0.5", "10.0.0.1", "h2"]}
    assert job(hosts=["172.17.0.1", *HOSTS[1:]], aliases=aliases).hosts == tuple(HOSTS)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"hosts": ["h1", "h2", "h3", "mars"]}, "unknown host 'mars'"),
        ({"hosts": ["h1", "h2", "h3", "10.0.0.1"]}, "host h1 is repeated"),
        ({"hosts": 17}, "too large"),
        ({"hosts": 3}, "no rank 3"),
        ({"groups": [RING | {"ranks": [0, 1, 1]}]}, "rank 1 is repeated"),
        ({"groups": []}, "either groups, or parallel and model"),
        ({"groups": [RING | {"phase": n} for n in range(65)]}, "65 phases"),
        ({"groups": [RING | {"kind": "send"}]}, "a send has two ranks"),
        ({"hosts": "h[1-"}, "not a host list"),
        ({"nics": 2}, "nics is 2, but h1 has 1"),
        ({"fabric": load_fabric("optical:2x2+2x4"), "hosts": 16}, "needs 16 servers.*set ranks_per_host"),
        ({"name": ".."}, "name must be"),
        (
            {
                "fabric": load_fabric("optical:130x2"),
                "hosts": 260,
                "groups": [RING | {"kind": "all-to-all", "ranks": range(260)}],
            },
            "more than 65,536 pairs",
        ),
    ],
)
def test_a_job_that_cannot_run_is_refused_by_its_cause(keys, message):
    with pytest.raises((InputError, ValidationError), match=message):
        job(**keys)


def test_expected_connections_have_room_but_no_rule_until_they_are_seen():
    made, pair = job(groups=[RING | {"connections": 2}]), FlowKey("h2", "h1")
    keys = route_keys(flow for flow in made.flows(FABRIC) if flow.pair == pair)
    assert len(keys) == 2 and list(rules_of(Routes(pins=dict.fromkeys(keys, ())))) == [pair]
    seen = {pair: [Flow("h2", "h1", 1, ports=(port, 80)) for port in (7, 8)]}
    assert [flow.lanes for flow in made.flows(FABRIC, seen=seen) if flow.pair == pair] == [(((7, 80),), ((8, 80),))]


@pytest.mark.parametrize("seed", range(5))
def test_a_scrambled_ring_is_laid_along_the_circuits(seed):
    hosts, topology = random.Random(seed).sample([f"h{i}" for i in range(1, 9)], 8), Topology.initial(FABRIC)
    made = job(hosts=hosts, groups=[RING | {"ranks": range(8)}])
    order = RankSearch(topology, made, hosts, ()).for_these_circuits()
    racks = [[FABRIC.host[host].switch for host in key[:2]] for key in replace(made, hosts=order).megabits]
    assert sorted(order) == sorted(hosts) and {topology.distances(a)[b] for a, b in racks} == {1}


def test_chosen_hosts_fill_as_few_racks_as_they_can():
    order = RankSearch(Topology.initial(FABRIC), job(hosts=4), list(FABRIC.host), ()).for_new_circuits()
    assert len(set(order)) == 4 and len({FABRIC.host[host].switch for host in order}) == 2
