"""`bench ring`, in the simulator."""

import json

from typer.testing import CliRunner

from mirrorplane.cli import build


def ring(planner):
    flags = ["--fabric", "optical:16x3@2", "--planner", planner, "--seconds", "6", "--simulate", "--json"]
    return json.loads(CliRunner().invoke(build(), ["bench", "ring", *flags], catch_exceptions=False).stdout)


def test_a_ring_through_all_racks_fills_its_links_only_if_it_is_rewired():
    fixed, rewired = ring("static"), ring("search")
    assert fixed["links_mbps"] == 32 and fixed["full_s"] is None and max(fixed["mbps"]) < 0.9 * 32
    assert 0 < rewired["full_s"] < 4 and rewired["mbps"][-1] > 0.9 * 32
