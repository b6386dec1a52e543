"""Both deployments with no controller, on real switches."""

import socket
import sys

import pytest

from mirrorplane.api_client import agent_lines
from mirrorplane.lab import Lab
from netmodel.fabric.model import Port
from netmodel.formats.hnsa import HnsaFrame, bound_mbps
from runtime.settings import Settings
from tests.topo.live import LIMIT_S, eventually

pytestmark = pytest.mark.mininet(light=True)


@pytest.fixture(scope="module", params=["switches", "edge"])
def lab(request):
    """The last pod is on ECMP."""
    with Lab(Settings(fabric="fattree:4", deployment=request.param, mistill_pods="0 1 2")) as lab:
        lab.wait_ready()
        yield lab


def status(lab):
    return lab.api("GET", "/api/status")


def all_answer(lab):
    return eventually(lambda: not lab.unreachable(timeout_s=3))


def test_all_pairs_answer_and_full_frames_pass_with_no_controller(lab):
    assert all_answer(lab) and lab.connected() == []
    assert lab.run("h1", ["ping", "-c1", "-w20", "-Mdo", "-s1472", lab.fabric.host["h12"].ip]).wait(LIMIT_S) == 0
    counters = status(lab)["counters"]
    assert counters["decisions"] > 100 and counters["refusals"] == 0
    assert any(line.startswith("e1     running") and line.endswith(" ms") for line in agent_lines(status(lab)))


def test_labels_are_popped_only_in_the_edge_deployment(lab):
    def popped():
        return any(
            "pop_mpls" in rule and "n_packets=0," not in rule for rule in lab.ofctl("a1", "dump-flows").split("\n")
        )

    all_answer(lab)
    eventually(lambda: popped() == (lab.settings.deployment == "edge"))


def test_a_capture_shows_messages_within_equation_1_and_none_in_a_pod_on_ecmp(lab):
    mbps = lab.capture_hnsas(1.5)
    assert 0 < max(mbps.values()) < bound_mbps(4, 0.25) and mbps["a7:3"] == mbps["e8:3"] == 0


def test_a_host_cannot_advertise(lab):
    frame = HnsaFrame(True, 5, 2**31, 15, 0).frame()
    send = f"import socket; socket.socket({socket.AF_PACKET:d}, {socket.SOCK_RAW:d}).sendto({frame!r}, ('h1-eth0', 0))"
    sent = lab.run("h1", [sys.executable, "-c", send]).wait(LIMIT_S) == 0  # Only root may.
    if sent and lab.settings.deployment == "switches":  # At the edge, the host's own bridge drops it.
        eventually(lambda: status(lab)["counters"]["hnsas_from_hosts"] == 1)
    assert all_answer(lab) and status(lab)["healthy"]


def test_a_failure_at_the_far_end_moves_a_flow_at_its_source(lab):
    ping = lab.start("h1", ["ping", "-i0.05", "-w60", lab.fabric.host["h12"].ip])
    first = "h1" if lab.settings.deployment == "edge" else "e1"
    eventually(lambda: any("bytes from" in line for line in ping.lines))
    before = status(lab)["agents"][first].get("moves", 0)
    for port in (3, 4):
        lab.set_link(Port("e6", port), False)
        answers = len(ping.lines)
        eventually(lambda answers=answers: len(ping.lines) > answers + 5)
        lab.set_link(Port("e6", port), True)
    eventually(lambda: status(lab)["agents"][first].get("moves", 0) > before)
    ping.stop()


def test_traffic_outlives_agents_and_a_link_that_fails_while_they_are_dead(lab):
    lab.set_agent("a1", False)
    assert "a1" in status(lab)["degraded"]["agents"] and all_answer(lab)
    lab.set_agent(None, False)
    lab.set_link(Port("a3", 1), False)
    assert not status(lab)["healthy"] and all_answer(lab)
    lab.set_agent(None, True)
    lab.set_link(Port("a3", 1), True)
    assert eventually(lambda: status(lab)["healthy"]) and all_answer(lab)
