"""The controller on real Open vSwitch: what a fake switch cannot show."""

import json
import re
import subprocess
import sys

import pytest

from controller.checkup import check_equipment
from mirrorplane.lab import Lab
from netmodel.fabric.model import Port
from ocs_emulator.faults import FailedPort
from runtime.settings import Settings
from tests.topo.live import LIMIT_S, eventually

pytestmark = pytest.mark.mininet

MANY_CONNECTIONS = """
import socket
for port in range(20000, 21600):
    socket.socket().connect_ex(("10.3.1.3", port))
"""


def sent(lab, switch, number):
    return int(re.search(r"tx pkts=(\d+)", lab.ofctl(switch, "dump-ports", str(number)))[1])


def test_select_groups_divide_connections_as_the_shares_say_over_all_cores():
    with Lab(Settings(fabric="fattree:4", router="ecmp"), services=False) as lab:
        lab.wait_ready(LIMIT_S)
        assert lab.run("h1", [sys.executable, "-c", MANY_CONNECTIONS], LIMIT_S).returncode == 0
        counts = [sent(lab, core, 4) for core in ("c1", "c2", "c3", "c4")]
        assert counts == pytest.approx([400] * 4, rel=0.25)


def test_a_restart_under_pinned_tcp_changes_no_rule():
    def status():
        return lab.api("GET", "/api/status")

    def pins():
        return [rule for rule in lab.api("GET", "/api/rules") if rule["src"]]

    with Lab(Settings(planner="static")) as lab:
        lab.wait_ready(LIMIT_S)
        for source, target in (("h1", "h2"), ("h5", "h6")):
            next(lab.start(target, ["iperf", "-s", "-t", 2 * LIMIT_S]).follow(LIMIT_S))
            lab.start(source, ["iperf", "-c", lab.fabric.host[target].ip, "-t", 2 * LIMIT_S])
        # Both have two ways round the ring, and take the same until the controller moves one.
        eventually(lambda: status()["counters"]["reroutes"])  # It counts once the switches have the new rules.
        eventually(lambda: len(lab.api("GET", "/api/network")["flows"]) == 2 and not status()["contention"])
        eventually(lambda: status()["in_step"])
        before = pins(), [lab.flows(switch) for switch in lab.fabric.index]
        lab.controller.restart()
        lab.wait_ready(LIMIT_S)
        eventually(lambda: len(lab.api("GET", "/api/network")["flows"]) == 2)
        assert before[0] and (pins(), [lab.flows(switch) for switch in lab.fabric.index]) == before
        assert status()["counters"]["flow_changes"] == 0


def test_a_live_run_replays_through_the_core(tmp_path):
    with Lab(Settings(fabric="paper@4", planner="search", record=tmp_path / "run.jsonl")) as lab:
        lab.wait_ready(LIMIT_S)
        for source, target in (("h1", "h2"), ("h5", "h6"), ("h3", "h4")):
            lab.start(source, ["iperf", "-u", "-b", "3.6M", "-c", lab.fabric.host[target].ip, "-t", LIMIT_S])
        eventually(lambda: "rewire" in [entry["kind"] for entry in lab.journal()])
        lab.set_link(Port("s1", 1), False)
        eventually(lambda: len(lab.api("GET", "/api/status")["circuits"]) == 3)
        lab.controller.restart()
        lab.wait_ready(LIMIT_S, healthy=False)
        lab.api("POST", "/api/pause")
    command = [sys.executable, "-m", "mirrorplane", "replay", tmp_path / "run.jsonl", "--json"]
    replayed = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert replayed["differs_at_line"] is None
    assert replayed["actions"].keys() >= {"WriteRules", "SendProbes", "AskRoutes", "AskProposal", "MoveMirrors", "Note"}


def certify(folder, name, authority=None):
    key, certificate = folder / f"{name}.key", folder / f"{name}.pem"
    signer = ["-CA", folder / f"{authority}.pem", "-CAkey", folder / f"{authority}.key"] if authority else []
    request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-noenc", "-subj", f"/CN={name}", *signer]
    subprocess.run([*request, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    return key, certificate


def test_over_tls_only_switches_of_our_authority_are_served(tmp_path):
    (_, authority), _ = certify(tmp_path, "lab"), certify(tmp_path, "other")
    key, certificate = certify(tmp_path, "controller", "lab")
    settings = Settings(planner="static", tls_key=key, tls_cert=certificate, tls_ca=authority)
    key, certificate = certify(tmp_path, "switch", "lab")
    with Lab(settings, services=False, switch_key=key, switch_cert=certificate) as lab:
        lab.wait_ready(LIMIT_S)
        assert lab.unreachable(timeout_s=LIMIT_S) == []
    key, certificate = certify(tmp_path, "stranger", "other")
    with Lab(settings, services=False, switch_key=key, switch_cert=certificate) as lab:
        eventually(lambda: "certificate verify failed" in lab.controller.log.read_text())
        assert not any(lab.flows(switch) for switch in lab.fabric.index)
        lab.controller.check()


def test_the_checkup_names_what_is_wrong_and_changes_nothing():
    def faults():
        return {finding.part: finding.detail for finding in check_equipment(lab.settings) if not finding.ok}

    def state():
        return lab.ocs.cross_connects(), [lab.flows(switch) for switch in lab.fabric.index]

    with Lab(Settings(planner="static", advise_only=True)) as lab:
        lab.wait_ready(LIMIT_S)
        before = state()
        eventually(lambda: not faults())
        parts = {finding.part for finding in check_equipment(lab.settings)}
        assert parts == {"ocs", "circuits", "collector", "carrier", "agent", "controller", "switches", "probes"}
        assert state() == before

        lab.set_link(Port("s1", 1), False)
        eventually(lambda: "s1:1 is dark" in faults().get("carrier", ""))
        eventually(lambda: "holds s1:1-s3:1, but no probe crosses it" in faults().get("probes", ""))
        lab.ocs.inject(FailedPort(lab.fabric.uplink[Port("s2", 1)].ingress))
        assert "s2:1 is failed" in faults()["circuits"]
        lab.ocs.stop()
        lab.collector.kill()
        assert {"ocs", "collector"} <= faults().keys()
