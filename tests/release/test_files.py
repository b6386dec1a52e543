"""Files from the release open whole, and mean what they meant."""

import json
import shutil

import numpy as np
import pytest
import yaml

from mirrorplane import (
    Port,
    Topology,
    load_fabric,
    load_planner,
    load_router,
    load_scenario,
    load_settings,
    plan,
    route,
)
from tests.release.record import FILES, shape

pytestmark = pytest.mark.xdist_group("release")

ENTRIES = json.loads((FILES / "journal.json").read_text())["entries"]


def typed(name):
    """The file's values, but for its format, which is that of the file and not of what is read from it."""
    document = yaml.safe_load((FILES / name).read_text())
    del document["format"]
    return document


def cut_to(released, present):
    """`present` without the keys that have been added since."""
    if isinstance(released, dict) and isinstance(present, dict):
        return {key: cut_to(value, present[key]) for key, value in released.items() if key in present}
    if isinstance(released, list) and isinstance(present, list) and len(released) == len(present):
        return list(map(cut_to, released, present))
    return present


def test_settings():
    expected = typed("settings.yaml")
    for key in ("fabric", "router", "planner", "journal", "curve_keys", "tls_key", "tls_cert", "tls_ca"):
        expected[key] = str(FILES / expected[key])
    assert cut_to(expected, load_settings(FILES / "settings.yaml", {}).model_dump(mode="json")) == expected


def test_every_setting_has_its_variable():
    expected = typed("settings.yaml")
    variables = {f"MIRRORPLANE_{key.upper()}": str(value) for key, value in expected.items()}
    variables["MIRRORPLANE_PROTECT"] = "gpu1,gpu2"
    assert cut_to(expected, load_settings(None, variables).model_dump(mode="json")) == expected


def test_a_flag_wins_over_a_variable_and_that_over_the_file():
    variables = {"MIRRORPLANE_CONFIG": str(FILES / "settings.yaml"), "MIRRORPLANE_K": "7", "MIRRORPLANE_MIN_GAIN": "1"}
    settings = load_settings(None, variables, k=9)
    assert (settings.k, settings.min_gain, settings.horizon_s) == (9, 1, 30)


def test_fabric():
    fabric = load_fabric(FILES / "fabric.yaml")
    assert fabric.ocs_size == 8
    assert {s.name: s.dpid for s in fabric.switches} == {
        "rack-a": 0xA0369F000001,
        "rack-b": 22,
        "rack-c": 3,
        "spine": 4,
    }
    assert [(h.name, h.ip, str(h.port), h.rate_mbps) for h in fabric.hosts] == [
        ("gpu1", "10.0.0.11", "rack-a:7", 250),
        ("gpu2", "10.0.0.2", "rack-b:2", 400),
        ("gpu3", "10.0.0.3", "rack-c:3", 400),
    ]
    assert [(str(link.a), str(link.b), link.rate_mbps) for link in fabric.links] == [
        ("rack-a:48", "spine:5", 10),
        ("rack-b:1", "spine:1", 100),
    ]
    assert [(str(u.port), u.ingress, u.egress, u.rate_mbps) for u in fabric.uplinks] == [
        ("rack-a:49", 1, 16, 200),
        ("rack-a:50", 2, 10, 100),
        ("rack-b:49", 3, 11, 100),
        ("rack-b:50", 4, 12, 100),
        ("rack-c:1", 5, 13, 100),
        ("rack-c:2", 6, 14, 100),
    ]
    assert sorted(map(str, fabric.circuits)) == ["rack-a:49-rack-c:2", "rack-a:50-rack-b:49", "rack-b:50-rack-c:1"]


def test_scenario():
    expected = typed("scenario.yaml")
    expected["fabric"] = str(FILES / "fabric.yaml")
    expected["jobs"][0]["data"] = str(FILES / "cifar")
    expected["arms"]["learned"]["settings"]["planner"] = str(FILES / "planner.safetensors")
    assert cut_to(expected, load_scenario(FILES / "scenario.yaml").model_dump(mode="json")) == expected


def test_results_keep_every_key_and_type(experiment):
    stored, present = (json.loads((folder / "results.json").read_text()) for folder in (FILES, experiment.folder))
    assert (stored["format"], stored["experiment"], stored["arms"]["search"]["rewires"]) == (1, "paper", 3)
    assert shape(stored) - shape(present) == set()


@pytest.mark.parametrize(("busy", "detour"), [(Port("s1", 1), "s4"), (Port("s1", 2), "s3")])
def test_a_routers_weights_avoid_the_busy_link(busy, detour):
    router = load_router(str(FILES / "router.safetensors"))
    [found] = route(Topology.initial(load_fabric("paper")), router, [("h1", "h2")], {busy: 0.9}, raw=True)
    assert found.nodes == ("h1", "s1", detour, "s2", "h2")


def test_a_planners_weights_load_and_plan():
    planner = load_planner(str(FILES / "planner.safetensors"))
    found = plan(Topology.initial(load_fabric("paper")), planner, 20 * np.roll(np.eye(4), 1, axis=1))
    assert sorted(c.pair for c in found.circuits) == [("s1", "s2"), ("s1", "s4"), ("s2", "s3"), ("s3", "s4")]


def test_the_journal_through_the_command(cli_json, tmp_path):
    document = cli_json("journal", shutil.copy(FILES / "journal.sqlite", tmp_path))
    assert document["format"] >= 1
    assert cut_to(ENTRIES, document["entries"]) == ENTRIES
    kinds = [entry["kind"] for entry in document["entries"]]
    assert kinds == ["reroute", "rewire", "outcome", "rollback", "pause", "repair", "resume", "pause"]


def test_the_journal_through_a_controller_that_goes_on_writing_it(running):
    expected = [entry for entry in ENTRIES if entry["fabric"] == "paper"]
    assert cut_to(expected, running.controller("GET /api/journal").json()[: len(expected)]) == expected

    def added():
        return [entry["kind"] for entry in running.controller(f"GET /api/journal?after={ENTRIES[-1]['id']}").json()]

    for paused in (True, False):
        assert running.controller("POST /api/pause", {"paused": paused}).json()["paused"] is paused
    running.until(lambda: {"pause", "resume"} <= set(added()))
