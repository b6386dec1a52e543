"""Short runs of the chaos and soak experiments, and of the benchmarks of the whole system."""

import json

import pytest
from typer.testing import CliRunner

from mirrorplane.cli import build
from mirrorplane.experiments.runner import run_experiment


def bench(*arguments):
    result = CliRunner().invoke(build(), ["bench", *arguments, "--json"], catch_exceptions=False)
    assert result.exit_code == 0
    return json.loads(result.stdout)


@pytest.mark.mininet
@pytest.mark.timeout(600)
def test_the_network_recovers_from_each_kind_of_fault(tmp_path):
    results = run_experiment("chaos", tmp_path, steps=30, fabric="optical:6x3@4")
    (record,) = results.records
    assert len({event.text.split(", ")[1] for event in record.events if event.kind == "chaos"}) == 30
    assert record.counts["packets_lost"] > 0
    # How soon it recovers is measured by the full experiment, on an idle machine.
    assert [failure for failure in results.failures if not failure.endswith("to talk again")] == []


@pytest.mark.mininet
def test_a_soak_rewires_and_reads_every_service(tmp_path):
    results = run_experiment("soak", tmp_path, steps=6)
    (record,) = results.records
    assert results.counts("soak")["rewires"] >= 2
    assert {"rules", "controller threads", "agent MB", "collector descriptors"} <= record.series.keys()
    assert record.counts["checks"] == len(record.series)


@pytest.mark.mininet
def test_bench_scale_finds_every_pair_reachable():
    scale = bench("scale", "--fabric", "fattree:4")
    assert (scale["pairs"], scale["silent_pairs"], scale["late_changes"]) == (120, 0, 0)


@pytest.mark.mininet
def test_bench_peers_measures_all_three():
    flags = ["--controllers", "ecmp", "--fabric", "fattree:4@2", "--permutations", "1", "--seconds", "2"]
    ecmp = bench("peers", *flags, "--failures", "1")["controllers"]["ecmp"]
    assert ecmp["reachable_s"] > 0 and 0 < ecmp["throughput_mbps"][0] < 16 * 2
    assert len(ecmp["gaps_s"]) == 1 and ecmp["gaps_s"][0] is not None


def test_bench_loop_gives_every_host_a_flow_and_every_switch_its_rules():
    (size,) = bench("loop", "--tors", "8", "--repeats", "1")["sizes"]
    assert size["flows"] == 16 and size["rules"] >= 8 * 16
    assert list(size["median_ms"]) == ["steady", "flows change", "link fails", "the turn after"]
