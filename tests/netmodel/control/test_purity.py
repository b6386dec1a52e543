"""The core is a function of its arguments alone, so a recording of them gives the same actions again."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

from mirrorplane.simulation import controller
from netmodel.control import recording
from netmodel.control.core import step
from netmodel.control.part import Part
from netmodel.errors import InputError
from netmodel.fabric.model import Port
from netmodel.traffic.crossings import Crossings
from netmodel.traffic.flows import Flow
from netmodel.traffic.heavy import HeavyFlows
from netmodel.traffic.tracker import Tracker
from tests.netmodel.control.test_random_faults import Storm
from tests.netmodel.control.world import BACKGROUND, JOB, World


def contents(value):
    """All that a step could change, however deep it lies."""
    if isinstance(value, Part | Tracker | HeavyFlows | Crossings):
        return {name: contents(part) for name, part in vars(value).items() if name != "_topology"}
    if isinstance(value, np.ndarray):
        return value.tobytes()
    if isinstance(value, dict):
        return {key: contents(part) for key, part in value.items()}
    if isinstance(value, tuple | list):
        return [contents(part) for part in value]
    return set(value) if isinstance(value, set) else value


@pytest.fixture
def lines(monkeypatch):
    """Records all that the simulated controllers do."""
    written = []

    def recorded(state, news, now_s):
        if not state.last_id and state.wake_s == -state.now_s == float("inf"):
            written.append(recording.first_line(state.setup))
        state, actions = step(state, news, now_s)
        written.append(recording.step_line(state.setup.fabric, now_s, news, actions))
        return state, actions

    monkeypatch.setattr(controller, "step", recorded)
    return written


def watch_a_job_in_steps():
    world = World()
    world.collect()
    for _ in range(6):
        for flows in (JOB, [Flow("h1", "h3", 20)]):
            world.flows = [*flows, BACKGROUND]
            world.run(1)
    assert world.state.rerouting.traffic.steps_s


@pytest.mark.parametrize("run", [watch_a_job_in_steps, *(lambda s=seed: Storm(s).run() for seed in range(1000, 1003))])
def test_a_step_leaves_its_state_as_it_was_and_decides_the_same_again(run, monkeypatch):
    def twice(state, news, now_s):
        before, (after, actions) = contents(state), step(state, news, now_s)
        assert contents(state) == before
        assert step(state, news, now_s)[1] == actions
        return after, actions

    monkeypatch.setattr(controller, "step", twice)
    run()


@pytest.mark.parametrize("seed", range(1003, 1006))
def test_a_recording_of_faults_and_restarts_replays(seed, lines):
    Storm(seed).run()
    steps = list(recording.replay(lines))
    assert len(steps) > 100 and all(step.as_recorded for step in steps)


def test_another_process_makes_out_the_same_traffic_from_the_recorded_rates(lines, tmp_path):
    watch_a_job_in_steps()
    (tmp_path / "run.jsonl").write_text("\n".join(lines))
    command = [sys.executable, "-m", "mirrorplane", "replay", tmp_path / "run.jsonl", "--json"]
    replayed = subprocess.run(command, capture_output=True, check=True, env=os.environ | {"PYTHONHASHSEED": "7"})
    assert json.loads(replayed.stdout)["steps"] == len(lines) - 1
    assert any('{"Rates":' in line for line in lines)


def test_a_changed_observation_shows_and_a_line_that_was_cut_short_is_left_out(lines):
    World().run(1)
    assert len(list(recording.replay([*lines, lines[-1][:20], "", *lines]))) == 2 * (len(lines) - 1)
    changed = [line.replace('"Connected":["s1"', '"Connected":["s2"') for line in lines]
    assert not all(step.as_recorded for step in recording.replay(changed))


def test_a_recording_replays_after_fields_were_moved_and_added(lines, monkeypatch):
    earlier = {kind: names[::-1] for kind, names in recording.FIELDS.items()}
    earlier["Flow"].remove("roce")
    earlier["settings"].remove("quarantine_s")
    with monkeypatch.context() as patch:
        patch.setattr(recording, "FIELDS", earlier)
        world = World()
        world.contend()
        world.run(5)
    assert json.loads(lines[0])["fields"]["Port"] == ["number", "node"] and "rewire" in world.kinds()
    assert all(step.as_recorded for step in recording.replay(lines))


def test_a_field_that_its_class_has_lost_is_left_out():
    codec = recording.Codec({"Port": ["number", "colour", "node"]})
    assert codec.rich({"Port": [1, {"Colour": ["red"]}, "s1"]}) == Port("s1", 1)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("", "no recording"),
        ("time,kind\n1,rewire", "line 1 is not part"),
        ('{"format": 3}', "upgrade"),
        ('{"format": 2, "setup": {"Port": ["s1", 1]}}', "line 1 is not part"),
        ('{"format": 1, "setup": {"eval": ["1"]}}', "line 1 is not part"),
        ('{"time_s": 1}', "line 1 is not part"),
        ("7", "line 1 is not part"),
    ],
)
def test_what_is_not_a_recording_is_refused(text, reason):
    with pytest.raises(InputError, match=reason):
        list(recording.replay(text.splitlines()))
