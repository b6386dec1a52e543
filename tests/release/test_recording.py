"""A recording of format 1 opens whole, whatever the core now decides."""

import json
from collections import defaultdict

import pytest
from typer.testing import CliRunner

from mirrorplane.cli import build
from netmodel.control.recording import replay
from tests.release.record import FILES

RECORDING = FILES / "recording.jsonl"
STEPS = 121


def replayed(path, *options):
    return CliRunner().invoke(build(), ["replay", str(path), *options], catch_exceptions=False)


def test_every_value_gets_its_name():
    steps, seen = list(replay(RECORDING.read_text().splitlines())), defaultdict(list)
    for observation in (observation for step in steps for observation in step.observations):
        seen[type(observation).__name__].append(observation)
    assert len(steps) == STEPS and steps[0].as_recorded

    traffic = seen["TrafficMeasured"][-1].traffic
    udp = traffic.flows[-1]
    assert (udp.src, udp.dst, udp.mbps, udp.protocol, udp.connections, udp.roce) == ("h5", "h6", 18, "udp", 1, False)
    assert len(traffic.flows) == 5 and traffic.sent_mbps[udp.pair] == 18

    [proposal] = (made.proposal for made in seen["ProposalMade"])
    assert sorted(c.pair for c in proposal.circuits) == [("s1", "s2"), ("s1", "s4"), ("s2", "s3"), ("s3", "s4")]
    assert (proposal.before.speed, proposal.after.speed) == pytest.approx((0.57, 1), abs=0.01)

    [admission] = (planned.admission for planned in seen["AdmissionPlanned"])
    assert (admission.job.name, admission.job.hosts) == ("train", ("h5", "h6"))
    assert admission.job == seen["JobAnnounced"][0].job
    sendings = {flow.sending for flow in admission.proposal.after.traffic.flows} - {None}
    assert [(sending.job, sending.compute_s) for sending in sendings] == [(admission.job.label, 0)]


def test_the_command_reads_all_of_it():
    result = replayed(RECORDING, "--json")
    document = json.loads(result.stdout)
    assert document["recorded_steps"] == STEPS and document["actions"]["WriteRules"]
    assert result.exit_code == bool(document["differs_at_line"])


def test_where_the_core_decides_otherwise_the_command_says_so(tmp_path):
    (path := tmp_path / "run.jsonl").write_text(RECORDING.read_text().replace('"reroute": true', '"reroute": false'))
    result = replayed(path)
    assert result.exit_code == 1 and "decides otherwise" in result.stdout
    assert json.loads(replayed(path, "--json").stdout)["recorded_steps"] == STEPS
