"""The flow-level simulator, and the estimate of demand that rests on it."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from netmodel.fabric.topology import Topology
from netmodel.formats.fabric_file import load_fabric
from netmodel.routing.routes import Routes
from netmodel.routing.shortest import Ecmp, Ksp
from netmodel.steps.prediction import simulate
from netmodel.traffic.demand import estimate_demand
from netmodel.traffic.flows import Flow
from netmodel.traffic.sharing import STARVED, share

PAPER = Topology.initial(load_fabric("paper"))


def outcome(flows, topology=PAPER, router=Ksp):
    return simulate(topology, Routes(router().tables(topology, {}, list(topology.fabric.host))), flows)


@given(st.lists(st.tuples(st.floats(0.1, 30), st.sets(st.integers(0, 5), min_size=1)), min_size=1, max_size=12))
def test_elastic_flows_share_max_min_fairly(wishes):
    capacity = {link: 5.0 + 3 * link for link in range(6)}
    rates = share(
        [Flow("a", "b", mbps) for mbps, _ in wishes], [dict.fromkeys(way, 1.0) for _, way in wishes], capacity
    )
    users = {link: [rate for rate, (_, way) in zip(rates, wishes, strict=True) if link in way] for link in capacity}
    assert all(sum(users[link]) <= capacity[link] + 1e-6 for link in capacity)
    for rate, (mbps, way) in zip(rates, wishes, strict=True):
        limits = [link for link in way if sum(users[link]) > capacity[link] - 1e-6 and rate > max(users[link]) - 1e-6]
        assert rate == pytest.approx(mbps) or (rate < mbps and limits)


@pytest.mark.parametrize(("udp_mbps", "left_mbps", "arrives_mbps"), [(18, 2, 18), (40, STARVED * 20, 20)])
def test_udp_takes_what_it_sends_and_tcp_what_is_left(udp_mbps, left_mbps, arrives_mbps):
    result = outcome([Flow("h1", "h3", 20), Flow("h5", "h3", udp_mbps, "udp")])
    assert list(result.rates_mbps.values()) == pytest.approx([left_mbps, arrives_mbps])
    assert [port.node for port in result.contended] == ["s1"]


def test_a_full_link_is_not_contention():
    result = outcome([Flow("h1", "h3", 20)])
    assert (max(result.load_mbps.values()), result.contended, result.speed()) == (20, {}, 1)


def test_parallel_circuits_add_up():
    pair = Topology.initial(load_fabric("optical:2x2"))
    assert sum(outcome([Flow("h1", "h2", 40)], pair, Ecmp).rates_mbps.values()) == pytest.approx(40)


def test_a_job_moves_at_the_pace_of_its_slowest_flow():
    result = outcome([Flow("h1", "h3", 20), Flow("h3", "h2", 20), Flow("h5", "h3", 15, "udp")])
    assert result.speed(frozenset({"h1", "h2", "h3"})) == pytest.approx(0.25)


def test_a_flow_with_no_way_gets_nothing():
    assert list(outcome([Flow("h1", "h3", 20)], PAPER.rewired(())).rates_mbps.values()) == [0]


@given(st.lists(st.floats(0.01, 20), min_size=4, max_size=4))
def test_a_starved_job_wants_as_much_as_a_healthy_one(carried):
    job = [Flow(f"h{i + 1}", f"h{(i + 1) % 4 + 1}", mbps) for i, mbps in enumerate(carried)]
    wanted = estimate_demand(PAPER.fabric, [*job, Flow("h5", "h6", 18, "udp")])
    assert [flow.mbps for flow in wanted] == pytest.approx([20, 20, 20, 20, 18])


def test_flows_into_one_host_share_its_link():
    wanted = estimate_demand(load_fabric("fattree:4"), [Flow(f"h{i}", "h16", 1) for i in (1, 3, 5, 7)])
    assert [flow.mbps for flow in wanted] == pytest.approx([5] * 4)
