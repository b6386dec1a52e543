"""The controller among faulty switches, on real Open vSwitch. Tests use only the HTTP API.

Those that share a lab stand together.
"""

import functools
import json
import re
import sqlite3
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from itertools import permutations

import pytest
import requests

from mirrorplane import Lab, Port, Settings, Topology
from ocs_emulator.faults import SlowSettling
from tests.topo.live import LIMIT_S, PATIENCE, eventually
from topo.workloads.iperf import REPORT_S

pytestmark = pytest.mark.mininet

SOON_S = 25 * PATIENCE
REROUTE_S = 3 * PATIENCE  # Less than the 5 s after which the controller hangs up on a stalled switch.
LIGHT_TIMEOUT_S = 1.5 * PATIENCE
UDP_MBPS = 18
# `optical:6x3` with s1-s2 and s4-s5 replaced by s1-s5 and s2-s4, which takes one stage.
SWAPPED = "s1-s4 s1-s5 s1-s6 s2-s3 s2-s4 s2-s5 s3-s4 s3-s6 s5-s6"
# Two stages from `optical:6x3`. Without s1-s4, the second would split the fabric.
TWO_STAGES = "s1-s3 s1-s3 s1-s4 s2-s4 s2-s5 s2-s6 s3-s5 s4-s6 s5-s6"
RING = "s1-s2 s2-s3 s3-s4 s1-s4"


@pytest.fixture(scope="module")
def shared_lab():
    """Only the lab that was last asked for runs, since an idle one takes a processor's time too."""
    with ExitStack() as stack:

        @functools.lru_cache(1)
        def running(services=True, **settings):
            stack.close()
            lab = stack.enter_context(Lab(Settings(**settings), services=services))
            lab.wait_ready(LIMIT_S)
            return lab

        yield running


@pytest.fixture
def tree(shared_lab):
    return reset(shared_lab(fabric="fattree:4", router="ecmp", services=False))


@pytest.fixture
def shared_optical(shared_lab):
    return shared_lab(fabric="optical:6x3", planner="static", light_timeout_s=LIGHT_TIMEOUT_S)


@pytest.fixture
def optical(shared_optical):
    return reset(shared_optical)


@pytest.fixture
def paper(shared_lab):
    return reset(shared_lab(fabric="paper", planner="search"))


def reset(lab):
    """Bring back the first circuits, and start the controller afresh if the last test left it degraded."""
    now, first = lab.controller.running and status(lab), pairs(lab.fabric.circuits)
    well = now and now["in_step"] and not now["paused"] and now["degraded"].keys() <= {"agent", "collector"}
    if not (well and (pairs(lab.ocs.circuits()) == first or rewire(lab, first) == 200)):
        lab.controller.kill()
        for file in lab.folder.glob("journal.sqlite*"):
            file.unlink()
        if lab.fabric.uplinks:
            lab.ocs.set_circuits(lab.fabric.circuits)
    start(lab)
    return lab


def start(lab):
    lab.controller.start()
    lab.wait_ready(LIMIT_S, healthy=False)
    eventually(lambda: status(lab)["in_step"], SOON_S)


def throughout(condition, seconds):
    until = time.monotonic() + seconds
    while time.monotonic() < until:
        assert condition()
        time.sleep(0.02)


def status(lab):
    return lab.api("GET", "/api/status")


def reports(lab, part, pattern):
    return re.search(rf"\b({pattern})\b", status(lab)["degraded"].get(part, ""))


def pairs(circuits):
    return " ".join(sorted("-".join(circuit.pair) for circuit in circuits))


def rewire(lab, circuits):
    """The HTTP status of the answer."""
    try:
        lab.api("POST", "/api/rewire", {"circuits": [pair.split("-") for pair in circuits.split()]})
    except requests.HTTPError as error:
        return error.response.status_code
    return 200


def uses(lab, circuits):
    """Whether exactly these circuits are lit, desired and routed over."""
    now, names = status(lab), sorted(map(str, circuits))
    return lab.ocs.circuits() == circuits and sorted(now["circuit_ports"]) == sorted(now["desired_ports"]) == names


@contextmanager
def fault(setter, target, *, on=True, off=False, **options):
    setter(target, on, **options)
    try:
        yield
    finally:
        setter(target, off, **options)


@contextmanager
def slow_light(lab, extra_s):
    lab.ocs.inject(SlowSettling(extra_s))
    try:
        yield
    finally:
        lab.ocs.heal()


@contextmanager
def udp(lab, *flows):
    """Yields the receivers, once the controller has seen every flow."""
    with ExitStack() as stack:
        receivers = []
        for source, target in flows:
            command = [sys.executable, "-m", "topo.workloads.iperf", "--udp-mbps", UDP_MBPS, "--limit-s", 2 * LIMIT_S]
            ip, to = lab.fabric.host[source].ip, lab.fabric.host[target].ip
            receivers.append(lab.start(target, [*command, "--ip", to]))
            stack.callback(receivers[-1].stop, 0.1)
            next(receivers[-1].follow(LIMIT_S))
            stack.callback(lab.start(source, [*command, "--ip", ip, "--to", to]).stop, 0.1)
        eventually(lambda: carried_mbps(lab).keys() == set(flows))
        yield receivers


def carried_mbps(lab):
    return {(flow["src"], flow["dst"]): flow["carried_mbps"] for flow in lab.api("GET", "/api/network")["flows"]}


def test_a_stalled_switch_does_not_delay_rerouting_elsewhere(tree):
    elsewhere = [name for name, host in tree.fabric.host.items() if host.switch != "e7"]
    with fault(tree.set_stalled, "e7"):
        with ExitStack() as failures:
            for port in (Port("a3", 1), Port("a5", 1)):  # By the second, e7 owes an answer to the first's changes.
                failures.enter_context(fault(tree.set_link, port, on=False, off=True))
                assert tree.unreachable(permutations(elsewhere, 2), REROUTE_S) == []
        eventually(lambda: reports(tree, "switches", "e7") and reports(tree, "switches", "not answering"), SOON_S)
        eventually(lambda: "e7" not in tree.connected(), SOON_S)
    eventually(lambda: status(tree)["ready"] and "switches" not in status(tree)["degraded"], SOON_S)
    assert tree.unreachable(timeout_s=SOON_S) == []


def test_a_fixed_link_that_drops_everything_is_routed_round(tree):
    """Probes slow down with a busy machine. The core's tests and the chaos experiment hold this to 2 s."""
    with fault(tree.set_dropping, Port("a3", 1)):
        assert tree.unreachable(timeout_s=SOON_S) == []
        eventually(lambda: reports(tree, "links", "a3:1|e3:3"), SOON_S)
    eventually(lambda: "links" not in status(tree)["degraded"], SOON_S)
    eventually(lambda: "a3:1" in [hop["port"] for hop in tree.api("GET", "/api/route?src=h1&dst=h5")["hops"]], SOON_S)


def test_a_switch_without_groups_gets_single_paths(tree):
    with fault(tree.set_refusing_groups, "e1"):
        tree.set_switch("e1", False)  # Empties its tables.
        tree.set_switch("e1", True)
        assert tree.unreachable(timeout_s=SOON_S) == []
        eventually(lambda: reports(tree, "rules", "e1") and reports(tree, "rules", "single paths"), SOON_S)
        assert tree.groups("e1") == []
    tree.set_control("e1", False)
    tree.set_control("e1", True)
    eventually(lambda: tree.groups("e1"), SOON_S)


def test_a_full_table_is_reported_and_filled_once_it_has_room(tree):
    count = len(tree.flows("e2"))
    with fault(tree.set_flow_limit, "e2", on=6, off=None):
        tree.ofctl("e2", "del-flows", "table=1")
        eventually(lambda: reports(tree, "rules", "e2"), SOON_S)
        assert len(tree.flows("e2")) < count
        throughout(lambda: not status(tree)["ready"], 1)
    assert tree.unreachable(timeout_s=SOON_S) == []


def test_a_rewire_stops_before_the_mirror_moves_if_a_switch_refuses(optical):
    before = optical.ocs.cross_connects()
    with fault(optical.set_refusing_flows, "s1"), slow_light(optical, 60):  # A mirror that moved would stay dark.
        answer = rewire(optical, SWAPPED)
        assert (optical.ocs.cross_connects(), answer) == (before, 409)
        assert reports(optical, "rules", "s1")
        assert optical.unreachable(timeout_s=SOON_S) == []


def test_a_pause_survives_a_restart(shared_optical):
    lab = shared_optical
    lab.api("POST", "/api/pause")
    lab.controller.kill()
    start(lab)
    assert status(lab)["paused"]
    lab.api("POST", "/api/pause", {"paused": False})


def test_a_link_that_fails_between_stages_does_not_split_the_fabric(optical):
    before = optical.ocs.circuits()
    port = next(circuit.a for circuit in before if circuit.pair == ("s1", "s4"))
    with slow_light(optical, 60), slow_light(optical, 0.3), ThreadPoolExecutor(1) as pool:
        answer = pool.submit(rewire, optical, TWO_STAGES)
        eventually(lambda: optical.ocs.circuits() != before, SOON_S)
        with fault(optical.set_link, port, on=False, off=True):
            optical.ocs.heal(SlowSettling(60))
            eventually(lambda: Topology(optical.fabric, optical.ocs.circuits(), frozenset({port})).connected, SOON_S)
            while not answer.done():
                assert Topology(optical.fabric, optical.ocs.circuits(), frozenset({port})).connected
                time.sleep(0.02)
    eventually(lambda: uses(optical, lit := optical.ocs.circuits()) and len(lit) == len(before), SOON_S)


def test_a_circuit_that_is_lost_while_the_controller_is_away_is_restored(optical):
    assert rewire(optical, SWAPPED) == 200
    desired = optical.ocs.circuits()
    optical.controller.kill()
    optical.ocs.set_circuits(sorted(desired)[1:])
    start(optical)
    eventually(lambda: uses(optical, desired), SOON_S)


def test_circuits_stay_when_switches_swallow_probes(optical):
    before = optical.ocs.circuits()
    with fault(optical.set_swallowing_probes, None):
        eventually(lambda: reports(optical, "links", "probes do not cross") or not uses(optical, before), SOON_S)
        assert uses(optical, before)
        assert rewire(optical, SWAPPED) == 409
        throughout(lambda: uses(optical, before), LIGHT_TIMEOUT_S + 0.5)  # Longer than a dark circuit is given.
        assert optical.unreachable(timeout_s=SOON_S) == []
    eventually(lambda: "links" not in status(optical)["degraded"], SOON_S)


def test_a_circuit_that_lights_late_is_used_once_lit(optical):
    desired = optical.ocs.circuits()
    with slow_light(optical, LIGHT_TIMEOUT_S + 0.5):
        optical.ocs.set_circuits(sorted(desired)[1:])
        eventually(lambda: uses(optical, desired), SOON_S)
    eventually(lambda: "circuits" not in status(optical)["degraded"], SOON_S)


def test_a_freeze_in_a_rewire_blames_no_port(optical):
    before, failed = optical.ocs.circuits(), status(optical)["counters"]["failed_rewires"]
    with slow_light(optical, 60), ThreadPoolExecutor(1) as pool:
        answer = pool.submit(rewire, optical, SWAPPED)
        eventually(lambda: optical.ocs.circuits() != before, SOON_S)
        time.sleep(0.1)  # The OCS has answered, and the controller is waiting for light.
        optical.controller.pause()
        try:
            optical.ocs.heal()
            time.sleep(LIGHT_TIMEOUT_S + 1)
        finally:
            optical.controller.resume()
        assert answer.result() == 200, status(optical)["degraded"]
    assert pairs(optical.ocs.circuits()) == SWAPPED
    assert status(optical)["counters"]["failed_rewires"] == failed
    assert "circuits" not in status(optical)["degraded"]


def test_the_traffic_of_a_switch_without_sflow_is_unknown(optical):
    def named():
        network = optical.api("GET", "/api/network")
        assert network["flows"] or not network["measured"], "its traffic reads as none"
        return reports(optical, "collector", "s1")

    with udp(optical, ("h1", "h2")), fault(optical.set_sflow, "s1", on=False, off=True):
        eventually(named, SOON_S)
        assert not reports(optical, "collector", "s[2-6]")
    eventually(lambda: "collector" not in status(optical)["degraded"], SOON_S)


def test_a_second_controller_changes_nothing(optical):
    with optical.second_controller() as second:
        eventually(lambda: reports(second, "controller", "another controller"), SOON_S)
        before = optical.ocs.circuits()
        assert not status(second)["ready"]
        assert (rewire(second, SWAPPED), optical.ocs.circuits()) == (409, before)
        assert rewire(optical, SWAPPED) == 200
        assert optical.unreachable(timeout_s=SOON_S) == []
        assert pairs(optical.ocs.circuits()) == SWAPPED
        assert status(second)["counters"]["flow_changes"] == 0


def test_a_standby_with_a_journal_of_its_own_takes_over_with_the_jobs_and_the_pause(optical):
    groups = [{"kind": "all-to-all", "ranks": list(range(12)), "megabytes": 0.001 * number} for number in range(1, 9)]
    optical.api("POST", "/api/jobs", {"name": "a", "hosts": 12, "groups": groups})
    with optical.second_controller() as second:
        eventually(lambda: second.api("GET", "/api/jobs"), SOON_S)
        optical.api("POST", "/api/pause")
        optical.controller.kill()
        eventually(lambda: status(second)["ready"], SOON_S)
        assert status(second)["paused"]
        assert [job["name"] for job in second.api("GET", "/api/jobs")] == ["a"]
        second.api("DELETE", "/api/jobs/a")  # Its rules would otherwise go during some later test.
        second.api("POST", "/api/pause", {"paused": False})
        eventually(lambda: not any(rule["src"] for rule in second.api("GET", "/api/rules")), SOON_S)
        eventually(lambda: status(second)["in_step"], SOON_S)


def test_a_foreign_rule_in_place_of_the_table_miss_is_repaired(optical):
    before = optical.flows("s1")
    with fault(optical.set_foreign_drop, "s1"):
        assert optical.unreachable(timeout_s=SOON_S) == []
        eventually(lambda: optical.flows("s1") == before, SOON_S)


def test_a_foreign_catch_all_is_reported_and_left_alone(optical):
    with fault(optical.set_foreign_drop, "s2", priority=5):
        eventually(lambda: reports(optical, "rules", "s2"), SOON_S)
        assert "priority=5 actions=drop" in optical.flows("s2")


@pytest.mark.parametrize(
    "damage",
    [lambda data: data[: len(data) // 2], lambda data: data[:4096] + bytes(4096) + data[8192:]],
    ids=["truncated", "zeroed page"],
)
def test_a_damaged_journal_is_set_aside(shared_optical, damage):
    lab = shared_optical if shared_optical.controller.running else reset(shared_optical)
    journal = lab.settings.journal
    lab.controller.kill()
    with closing(sqlite3.connect(journal)) as database:  # Or the write-ahead log could hide the damage.
        database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    journal.write_bytes(damaged := damage(journal.read_bytes()))
    start(lab)
    assert isinstance(lab.journal(), list)
    assert "journal" in status(lab)["degraded"]
    assert damaged in [file.read_bytes() for file in lab.folder.glob("journal.sqlite.damaged-*")]
    assert lab.unreachable(timeout_s=SOON_S) == []


def test_undo_returns_heavy_flows_to_their_paths(paper):
    flows = ("h1", "h2"), ("h5", "h6")

    def paths():
        routes = [paper.api("GET", f"/api/route?src={src}&dst={dst}&protocol=udp") for src, dst in flows]
        return [frozenset(hop["to"].split(":")[0] for hop in route["hops"]) & {"s3", "s4"} for route in routes]

    with udp(paper, *flows):
        eventually(lambda: set(paths()) == {frozenset({"s3"}), frozenset({"s4"})}, SOON_S)
        paper.api("POST", "/api/pause")  # Or rerouting would find the paths again.
        before = paths()
        assert rewire(paper, RING) == 200
        paper.api("POST", "/api/undo")
        assert (pairs(paper.ocs.circuits()), paths()) == (pairs(paper.fabric.circuits), before)
    paper.api("POST", "/api/pause", {"paused": False})


def test_rates_and_verdicts_count_the_udp_that_arrives(paper):
    """On the first ring, two of these flows must share a link of 20 Mbit/s. On `RING`, none need to."""

    def arriving_mbps(receiver):
        reports = [json.loads(line) for line in receiver.lines if '"received"' in line][-4:]
        return sum(report["bytes"] for report in reports) * 8e-6 / (4 * REPORT_S)

    def outcomes():
        return [entry["details"] for entry in paper.journal() if entry["kind"] == "outcome" and entry["time"] > resumed]

    paper.api("POST", "/api/pause")
    with udp(paper, ("h1", "h2"), ("h5", "h6"), ("h3", "h4")) as receivers:
        eventually(lambda: all(len(receiver.lines) > 2 / REPORT_S for receiver in receivers))  # Rates have settled.
        eventually(lambda: 0.8 < sum(carried_mbps(paper).values()) / sum(map(arriving_mbps, receivers)) < 1.2, SOON_S)
        resumed = time.time()
        paper.api("POST", "/api/pause", {"paused": False})
        outcome = eventually(outcomes, SOON_S)[0]
    assert outcome["verdict"] == "better", outcome


def test_hosts_talk_once_there_is_light_though_the_controller_died_as_the_mirrors_moved(paper):
    before = paper.ocs.cross_connects()
    paper.ocs.inject(SlowSettling(1.0))
    with ThreadPoolExecutor() as pool:
        pool.submit(rewire, paper, RING)
        eventually(lambda: paper.ocs.cross_connects() != before, SOON_S)
        paper.controller.kill()
    paper.ocs.heal()
    assert paper.unreachable(timeout_s=SOON_S) == []
    assert pairs(paper.ocs.circuits()) == " ".join(sorted(RING.split()))
    start(paper)
    eventually(lambda: not any("priority=160" in flow for flow in paper.flows("s1")), SOON_S)
    assert paper.unreachable(timeout_s=SOON_S) == []
