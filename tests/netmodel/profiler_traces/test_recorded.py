"""Traces that torch.profiler writes here and now, of real gloo jobs."""

import json
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
from typer.testing import CliRunner

from mirrorplane import InputError, Topology, load_fabric, load_scenario, read_job, try_jobs
from mirrorplane.cli import build
from mirrorplane.experiments.scenarios.trial import draw_trial
from netmodel.formats.job_file import read_source

pytestmark = pytest.mark.xdist_group("recorded traces")

GRADIENTS_MB, ACTIVATIONS_MB = 4 * 10_100 / 1e6, 4 * 8000 / 1e6


@pytest.fixture(scope="module")
def traces(tmp_path_factory):
    folder = tmp_path_factory.mktemp("traces")
    script = Path(__file__).with_name("record.py")
    subprocess.run(
        [sys.executable, script, folder], check=True, timeout=240, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    )
    return folder


def sent(job):
    sums = Counter()
    for group in job.groups:
        sums[group.kind, group.ranks] += group.megabytes
    return pytest.approx(dict(sums))


def test_each_collective_counts_once_with_its_bytes(traces):
    everyone = (0, 1, 2, 3)
    assert sent(read_job(traces / "collectives")) == {
        ("ring", everyone): 0.002,
        ("ring", everyone[::-1]): 0.008 / 2,
        ("all-to-all", everyone): 0.0032,
        ("broadcast", (2, 3, 0, 1)): 0.0012,
    }


@pytest.mark.parametrize("name", ["", "rank0.json", "rank3.json.gz"])
def test_a_pipelines_groups_come_from_all_ranks_or_from_one(traces, name):
    source = read_source(traces / "pipeline" / name)
    sends = {("send", ends): ACTIVATIONS_MB for ends in [(0, 2), (2, 0), (1, 3), (3, 1)]}
    assert sent(source.announcement) == {("ring", (0, 1)): GRADIENTS_MB, ("ring", (2, 3)): GRADIENTS_MB, **sends}
    assert any("name no group" in note for note in source.notes)
    assert any("had a trace" in note for note in source.notes) == bool(name)


def test_stages_that_wait_for_each_other_take_turns(traces):
    """Forward, the second stage's gradients, backward, and the first stage's. Both stages compute for 50 ms."""
    source = read_source(traces / "pipeline")
    job = source.announcement
    assert len({group.phase for group in job.groups}) == 4
    assert 0.095 < job.compute_s <= job.compute_s + job.overlap_s <= source.measured_step_s + 1e-5
    (outlook,) = try_jobs(
        Topology.initial(load_fabric("leafspine:4x1@1")), [read_job(traces / "pipeline", hosts="h[1-4]")]
    )
    sending_s = 2 * 8 * (ACTIVATIONS_MB + GRADIENTS_MB) * 1514 / 1448
    assert outlook.predicted_step_s == pytest.approx(job.compute_s + sending_s, rel=0.02)  # And acknowledgements.


def test_more_replicas_widen_the_rings_and_repeat_the_pipeline(traces):
    job = read_job(traces / "pipeline", dp=4)
    sends = {("send", ends): ACTIVATIONS_MB for rank in range(4) for ends in [(rank, rank + 4), (rank + 4, rank)]}
    assert sent(job) == {("ring", (0, 1, 2, 3)): GRADIENTS_MB, ("ring", (4, 5, 6, 7)): GRADIENTS_MB, **sends}
    with pytest.raises(InputError, match="2 replicas, so dp must be a multiple"):
        read_job(traces / "pipeline", dp=3)


def test_a_trace_without_shapes_says_how_to_record_it(traces):
    with pytest.raises(InputError, match=r"no shapes.*record_shapes=True"):
        read_job(traces / "shapeless")


@pytest.mark.parametrize(("flags", "name"), [([], "kept.yaml"), (["--json"], "kept.json")])
def test_what_job_show_prints_is_a_job_file(traces, tmp_path, flags, name):
    shown = CliRunner().invoke(build(), ["job", "show", str(traces / "pipeline"), *flags])
    (tmp_path / name).write_text(shown.stdout)
    kept, traced = read_source(tmp_path / name), read_source(traces / "pipeline")
    assert kept.announcement == traced.announcement
    assert kept.measured_step_s == traced.measured_step_s
    assert "name no group" in shown.output
    assert json.loads(shown.stdout)["hosts"] == 4 if flags else "Megabytes of each" in shown.stdout


def test_a_scenario_takes_traces(traces, tmp_path):
    (tmp_path / "s.yaml").write_text(
        f"jobs: [{{hosts: 4, workload: {traces / 'pipeline'}, scale: 2}}]\narms: {{only: }}"
    )
    (placed,) = draw_trial(load_scenario(tmp_path / "s.yaml"), load_fabric("paper"), "only", 0).jobs
    assert max(group.megabytes for group in placed.job.groups) == pytest.approx(2 * GRADIENTS_MB)
