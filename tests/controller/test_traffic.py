"""From noisy rates to a steady picture of the heavy flows."""

import math
import random
from dataclasses import replace

import pytest

from controller.telemetry.sflow_client import SMOOTHING_S
from netmodel.fabric.topology import Topology
from netmodel.formats.fabric_file import load_fabric
from netmodel.routing.routes import Routes
from netmodel.routing.shortest import Ksp
from netmodel.traffic.flows import Flow
from netmodel.traffic.heavy import Measured
from netmodel.traffic.tracker import Rates, Tracker

PAPER = Topology.initial(load_fabric("paper"))
ROUTES = Routes(Ksp().tables(PAPER, {}, list(PAPER.fabric.host)))


def tcp(mbps, frame_bytes=1500, src="10.0.0.1"):
    return Measured(src, "10.0.0.2", 6, mbps, frame_bytes)


def udp(mbps):
    return Measured("10.0.0.5", "10.0.0.6", 17, mbps, 1500)


def tracked(readings):
    tracker = Tracker(PAPER.fabric)
    for turn, reading in enumerate(readings):
        tracker = tracker.after(turn / 5, Rates(tuple(reading)), PAPER, ROUTES)
        yield tracker.traffic


def pictures(readings):
    return [traffic.flows for traffic in tracked(readings)]


def test_a_starved_flow_and_a_healthy_one_make_the_same_picture():
    wanted = (Flow("h1", "h2", 20), Flow("h5", "h6", 18, "udp"))
    assert pictures([[tcp(1), udp(18)]]) == pictures([[tcp(19), udp(18)]]) == [wanted]


def test_sampling_noise_does_not_change_the_picture():
    rng = random.Random(0)
    assert len(set(pictures([tcp(rng.uniform(5, 20)), udp(rng.uniform(17, 19))] for _ in range(100)))) == 1


@pytest.mark.parametrize("flow", [tcp(1, frame_bytes=66), tcp(20, src="10.9.9.9"), tcp(0.1), udp(0.5)])
def test_acknowledgements_strangers_and_trickles_are_not_heavy(flow):
    assert pictures([[flow]]) == [()]


def test_a_flow_outlasts_a_stall_but_not_its_end():
    fading = [[tcp(20 * math.exp(-turn / 5 / SMOOTHING_S))] for turn in range(12)]
    assert [bool(flows) for flows in pictures(fading)] == [True] * 10 + [False] * 2


@pytest.mark.parametrize(("successor", "turns"), [(tcp(20, src="10.0.0.3"), 2), (udp(18), 9)], ids=["tcp", "udp"])
def test_a_silent_flow_makes_way_for_the_next_job_but_not_for_what_starves_it(successor, turns):
    fading = [[tcp(20 * math.exp(-turn / 5 / SMOOTHING_S)), successor] for turn in range(1, 12)]
    after = pictures([[tcp(20)]] * 20 + fading)[20:]
    assert sum(any(flow.src == "h1" for flow in flows) for flows in after) == turns


@pytest.mark.parametrize(("last_hop_mbps", "arriving_mbps"), [(4.1, 4.1), (0, 0), (15.6, 15.1), (None, 15.1)])
def test_udp_carries_what_arrives_and_wants_what_it_sends(last_hop_mbps, arriving_mbps):
    [traffic] = tracked([[replace(udp(15.1), last_hop_mbps=last_hop_mbps)]])
    [flow] = traffic.flows
    assert (traffic.carried_mbps[flow.key], traffic.sent_mbps[flow.key], flow.mbps) == (arriving_mbps, 15.1, 15.1)


def test_udp_flows_lose_what_their_hosts_link_cannot_take():
    limit_mbps = PAPER.fabric.host["h6"].rate_mbps
    flows = [udp(limit_mbps), replace(udp(limit_mbps), src_ip="10.0.0.1")]
    [traffic] = tracked([flows])
    assert list(traffic.carried_mbps.values()) == [limit_mbps / 2] * 2
