from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mirrorplane.experiments.scenarios.scenario_file import BUILT_IN, load_scenario, vary
from mirrorplane.experiments.scenarios.trial import draw_trial
from netmodel.errors import InputError
from netmodel.fabric.topology import Topology
from netmodel.formats.fabric_file import load_fabric
from netmodel.planning.proposal import prepare

EXAMPLES = Path(__file__).parents[3] / "examples"
JOB = "jobs: [{kind: ring, hosts: 2}]\n"


@pytest.fixture
def load(tmp_path):
    def from_text(text):
        (tmp_path / "own.yaml").write_text(text)
        return load_scenario(tmp_path / "own.yaml")

    return from_text


def trial_of(scenario, arm=None, seed=0):
    return draw_trial(scenario, load_fabric(scenario.fabric), arm or next(iter(scenario.arms)), seed)


@pytest.mark.parametrize("name", [*BUILT_IN, EXAMPLES / "scenario.yaml", EXAMPLES / "own-command.yaml"], ids=str)
def test_shipped_scenarios_load(name):
    assert load_scenario(name).name == Path(name).stem


def test_a_file_typed_loosely_means_the_same(load):
    loose = trial_of(
        load("Jobs:\n- Kind: Ring\n  HOSTS: H1, h3\nTraffic:\n- {kind: TCP, pairs: [H2 h4]}\narms:\n  a:\n")
    )
    assert (loose.jobs[0].job.kind, loose.jobs[0].hosts) == ("ring", ("h1", "h3"))
    assert (loose.arm, loose.streams[0].pairs) == ("a", (("h2", "h4"),))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("fabric: paper", "nothing to run"),
        (JOB + "format: 2", "line 2.*formats up to 1"),
        (JOB + "repeat: 2", "line 2.*unknown key 'repeat'"),
        (JOB + "fabric: nowhere.yaml", "line 2.*nowhere.yaml"),
        (JOB + "settings: {http: 80}", "line 2.*http cannot be set"),
        (JOB + "arms:\n  a: {settings: {planner: radlr}}", "line 3.*unknown planner 'radlr'"),
        (JOB + "arms:\n  a: {circuits: [s1 s2, s1 s2, s3 s4, s3 s4]}", "line 3.*partitions"),
        (JOB + "baseline: b", "line 2.*unknown arm 'b'"),
        (JOB + "traffic:\n- {kind: udp}", "line 3.*mbps or load"),
        (JOB + "traffic:\n- {kind: tcp, after_step: 21}", "line 3.*never comes"),
        (JOB + "traffic:\n- {kind: tcp, pairs: [h1 h1]}", "line 3.*different hosts"),
        (JOB + "faults:\n- {kind: link, target: s1 s2}", "line 3.*no link joins s1 and s2"),
        (JOB + "faults:\n- {kind: link, count: 3}", "line 3.*needs seconds"),
        (JOB + "faults:\n- {kind: rewire, count: 99999}", "line 3.*limit"),
        (JOB + "fabric: fattree:4\nfaults:\n- {kind: rewire}", "line 4.*no OCS"),
        ("jobs:\n- {kind: ring, hosts: [h1, h9]}", "line 2.*unknown host 'h9'"),
        ("jobs:\n- {kind: ring, hosts: 7}", "line 2.*paper has 6"),
        ("jobs:\n- {kind: ring, hosts: 2, after: later}", "line 2.*unknown earlier job"),
        ("jobs:\n- {kind: ring, hosts: 2}\n- {kind: ring, hosts: 2}", "line 3.*two jobs are named"),
    ],
)
def test_a_wrong_file_is_refused_with_its_line(load, text, message):
    with pytest.raises(InputError, match=f"own.yaml.*{message}"):
        load(text)


def test_paths_are_relative_to_the_file(load, tmp_path):
    (tmp_path / "lab.yaml").write_text((EXAMPLES / "hybrid.yaml").read_text())
    assert load(JOB + "fabric: lab.yaml").fabric == str(tmp_path / "lab.yaml")


@pytest.mark.parametrize(("steps", "onset"), [(None, 20), (600, 20), (120, 20), (30, 5), (4, 2), (1, 1)])
def test_steps_apply_to_every_arm_and_bring_the_onset_forward(steps, onset):
    trial = trial_of(vary(load_scenario("paper"), steps=steps), "static")
    assert (trial.jobs[0].steps, trial.streams[0].start.step) == (steps or 50, onset)


def test_any_planner_or_router_is_an_arm():
    scenario = vary(load_scenario("paper"), arms=["milp", "ecmp", "Static"], settings={"router": "lcp"})
    chosen = {arm: trial_of(scenario, arm).settings for arm in scenario.arms}
    assert (chosen["milp"].planner, chosen["milp"].router, chosen["ecmp"].router) == ("milp", "lcp", "ecmp")
    assert not chosen["static"].reroute
    with pytest.raises(InputError, match="unknown arm 'fast'"):
        vary(scenario, arms=["fast"])


@settings(max_examples=15)
@given(st.integers(0, 10_000))
def test_arms_meet_the_same_jobs_and_tenants_share_no_host(seed):
    scenario = load_scenario("shifting")
    one, other = ({p.job.name: p.hosts for p in trial_of(scenario, arm, seed).jobs} for arm in ("reroute", "radrl"))
    assert one == other
    first, second = ({host for name in one if name[0] == tenant for host in one[name]} for tenant in "ab")
    assert first and second and not first & second


@settings(max_examples=5)
@given(st.integers(0, 10_000))
def test_each_drawn_rewire_changes_something_and_can_be_hitless(seed):
    trial = trial_of(load_scenario("hitless"), seed=seed)
    topology = Topology.initial(trial.fabric)
    assert len(trial.disruptions) == 20
    for disruption in trial.disruptions:
        circuits, staging = prepare(topology, disruption.circuits)
        assert staging.stages and staging.hitless
        topology = topology.rewired(circuits)


def test_an_arm_keeps_its_name_even_if_that_is_also_a_key(tmp_path):
    file = tmp_path / "arms.yaml"
    file.write_text("traffic: [{kind: tcp}]\nArms:\n  reroute:\n  multipath:\n  Model: {Steps: 3}\n")
    assert {name: arm.steps for name, arm in load_scenario(file).arms.items()} == {
        "reroute": None,
        "multipath": None,
        "Model": 3,
    }
