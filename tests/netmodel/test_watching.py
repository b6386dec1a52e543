"""What the tracker makes of sampled traffic: connections, pacing, phases and lifetimes."""

import math
from collections import defaultdict

import numpy as np
import pytest

from netmodel.fabric.topology import Topology
from netmodel.formats.fabric_file import load_fabric
from netmodel.routing.routes import Routes
from netmodel.routing.shortest import Ksp
from netmodel.traffic.flows import ROCE_PORT, FlowKey
from netmodel.traffic.heavy import SMOOTHING_S, Measured
from netmodel.traffic.rhythm import find_rhythm
from netmodel.traffic.tracker import Rates, Tracker, utilization

MESH = Topology.initial(load_fabric("optical:4x3@10"))
ROUTES = Routes(Ksp().tables(MESH, {}, list(MESH.fabric.host)))
SAMPLE_MEGABITS = 10 * 1514 * 8e-6


def watch(rates_at, seconds, seed=0, multipath=True):
    """`rates_at` gives Mbit/s by (src, dst, protocol, source port, destination port). One packet in 10 is sampled."""
    rng, tracker, kept = np.random.default_rng(seed), Tracker(MESH.fabric, multipath), math.exp(-0.2 / SMOOTHING_S)
    smoothed, host = defaultdict(float), MESH.fabric.host
    for turn in range(round(5 * seconds)):
        rates, sent, pairs = rates_at(turn / 5), defaultdict(float), defaultdict(dict)
        for key in sorted({*rates, *smoothed}):
            sampled_mbps = rng.poisson(rates.get(key, 0) / 5 / SAMPLE_MEGABITS) * 5 * SAMPLE_MEGABITS
            pairs[key[:3]][key[3:]] = smoothed[key] = kept * smoothed[key] + (1 - kept) * sampled_mbps
            sent[FlowKey(*key[:3])] += rates.get(key, 0)
        flows = [
            Measured(host[a].ip, host[b].ip, {"tcp": 6, "udp": 17}[protocol], sum(own.values()), 1514, None, own)
            for (a, b, protocol), own in pairs.items()
        ]
        used = utilization(MESH, ROUTES, sent)
        counted_mbps = {port: 10 * used[port] for port in MESH.fabric.trunks}
        tracker = tracker.after(turn / 5, Rates(tuple(flows), counted_mbps), MESH, ROUTES)
    return tracker.traffic


def connections(count, mbps, protocol="tcp", port=80):
    return lambda _: {("h1", "h2", protocol, 1000 + i, port): mbps / count for i in range(count)}


@pytest.mark.parametrize(
    ("rates", "flows", "wanted_mbps"),
    [
        (connections(1, 10), 1, 10),
        (connections(3, 10), 3, 30),
        (connections(16, 10), 1, 30),
        (connections(3, 10, "udp", ROCE_PORT), 3, 30),
        (connections(3, 9, "udp"), 3, pytest.approx(9, rel=0.25)),
        (connections(1, 5), 1, pytest.approx(5, rel=0.35)),
        (connections(1, 5, "udp", ROCE_PORT), 1, pytest.approx(5, rel=0.35)),
    ],
    ids=["one", "few", "many", "roce", "udp", "paced", "paced roce"],
)
def test_only_elastic_flows_on_a_full_link_want_more_than_they_send(rates, flows, wanted_mbps):
    traffic = watch(rates, 8)
    assert (len(traffic.flows), sum(flow.mbps for flow in traffic.flows)) == (flows, wanted_mbps)
    assert not traffic.unproven


def test_without_multipath_a_pair_is_one_flow():
    assert [(flow.key, flow.mbps) for flow in watch(connections(3, 10), 4, multipath=False).flows] == [
        (FlowKey("h1", "h2"), 10)
    ]


def test_a_job_is_held_back_by_its_slowest_flow():
    traffic = watch(
        lambda _: {("h1", "h2", "tcp", 1, 2): 2, ("h2", "h3", "tcp", 1, 2): 2, ("h5", "h6", "udp", 1, 2): 8}, 8
    )
    assert [flow.mbps for flow in traffic.flows if flow.elastic] == [10, 10]


def test_connections_that_only_acknowledge_are_not_counted():
    rates = {("h1", "h2", "tcp", 1, 2): 10, ("h2", "h1", "tcp", 2, 1): 0.4, ("h2", "h1", "tcp", 3, 4): 2}
    assert [flow.ports for flow in watch(lambda _: rates, 8).flows] == [None, None]


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("step_s", [2, 6])
def test_phases_that_take_turns_are_recognized_with_their_step(step_s, seed):
    phases = [[("h1", "h2"), ("h3", "h4")], [("h1", "h3"), ("h2", "h4")]]
    traffic = watch(
        lambda t: {(*pair, "tcp", 1, 2): 10 for pair in phases[t % step_s >= step_s / 2]}, 4 * step_s + 4, seed
    )
    found = defaultdict(list)
    for flow in traffic.flows:
        found[tuple(size > 0 for size in flow.sending.megabits)].append((flow.src, flow.dst))
    assert sorted(found.values()) == phases
    assert list(traffic.steps_s.values()) == pytest.approx([step_s] * 4, rel=0.15)
    assert list(traffic.carried_mbps.values()) == pytest.approx([5] * 4, rel=0.3)


@pytest.mark.parametrize("seed", range(10))
def test_steady_flows_have_no_phases(seed):
    rates = {(f"h{a}", f"h{b}", "tcp", 1, 2): 2 for a in range(1, 5) for b in range(1, 5) if a != b}
    assert not any(flow.sending for flow in watch(lambda _: rates, 12, seed).flows)


def test_new_flows_are_expected_to_end_as_soon_as_the_last_ones_did():
    pairs = [("h1", "h2"), ("h3", "h4"), ("h5", "h7"), ("h6", "h8")]

    def rates(t):
        return {(*pairs[min(int(t // 2), 3)], "tcp", 1, 2): 10}

    assert watch(rates, 7).remaining_s[FlowKey("h6", "h8")] < 1.5
    assert not watch(rates, 12).remaining_s


def test_one_flow_that_falls_silent_among_many_is_no_sign_that_they_will_end():
    lasting = {(f"h{a}", f"h{(a + 1) % 8 + 1}", "tcp", 1, 2): 3 for a in range(1, 9)}

    def rates(t):
        return lasting | {("h1", "h8", "tcp", 1, 2) if t < 3 else ("h2", "h7", "tcp", 1, 2): 3}

    remaining_s = [watch(rates, seconds).remaining_s for seconds in (3.6, 4, 4.4)]
    assert not any(FlowKey("h1", "h3") in one for one in remaining_s)


@pytest.mark.parametrize("seed", range(5))
def test_the_noise_of_many_thin_flows_is_not_taken_for_phases(seed):
    assert find_rhythm(np.random.default_rng(seed).poisson(0.5, (64, 20)).astype(float)) is None
