import importlib
import json

import gymnasium
import numpy as np
import pytest
import safetensors.torch
import torch
from gymnasium.utils.env_checker import check_env

from agents.planners.beam.wirings import Wirings, all_swaps
from agents.planners.radrl.environment import FAILURE_REWARD, STOP, RewiringEnv
from agents.planners.radrl.network import SwapNet
from agents.planners.radrl.paper import PaperEnv, PaperRun, congested_links, run_trial
from agents.planners.radrl.planner import WEIGHTS, RaDrl, from_file
from agents.planners.radrl.problems import JOB
from agents.planners.radrl.reversibility import Precedence
from agents.weights import Provenance, load_weights, save_weights
from netmodel.errors import InputError
from netmodel.fabric.builtin import optical, paper
from netmodel.fabric.topology import Topology
from netmodel.planning.planner import Problem
from netmodel.traffic.flows import demand_matrix
from netmodel.traffic.workloads import draw_demand, paper_flows


@pytest.mark.parametrize("fabric", ["paper", "optical:5x3", "optical:8x3", "examples/hybrid.yaml", None])
def test_environments_pass_gymnasiums_checker(fabric):
    check_env(RewiringEnv(fabric) if fabric else PaperEnv(), skip_render_check=True)


def test_a_swap_pays_its_gain_and_a_partition_is_never_made():
    env, flows = RewiringEnv("paper"), paper_flows(20, ("h5", "h6"))
    problem = Problem(Topology.initial(paper()), demand_matrix(paper(), flows), flows, JOB)
    outcomes = set()
    for action in range(env.action_space.n):
        _, before = env.reset(options={"problem": problem})
        _, reward, ended, _, after = env.step(action)
        assert env.problem.topology.connected
        assert ended == (after["failed"] or action == STOP)
        outcomes.add((before["score"], after["score"], round(reward, 3)))
    assert {(0.5, 1.0, 0.496), (0.5, 0.5, FAILURE_REWARD), (0.5, 0.5, 0.0)} <= outcomes


def test_an_environment_refuses_what_it_cannot_step():
    with pytest.raises(InputError, match="needs 2 to 256 circuits, not 0"):
        RewiringEnv("fattree:4")
    with pytest.raises(InputError, match="from 0 to 12"):
        RewiringEnv("paper").step(13)


def test_the_agent_does_not_depend_on_how_tors_are_numbered():
    fabric, rng, agent = optical(8, 3), np.random.default_rng(0), RaDrl()
    demand, number = draw_demand(fabric, "mixed", rng), rng.permutation(8)
    space = Wirings(Problem(Topology.initial(fabric), demand))
    renumbered = Wirings(Problem(Topology.initial(fabric), demand[np.ix_(*[number.argsort()] * 2)]))
    values, others = (
        agent.rank(where, wiring, where.split(wiring), all_swaps(12))
        for where, wiring in ((space, space.origin[None]), (renumbered, number[space.origin][None]))
    )
    assert others == pytest.approx(values, abs=1e-3) and values.std() > 0.01


def test_the_shipped_agent_likes_swaps_that_pay():
    env, agent, liked, usual = RewiringEnv("optical:8x3"), RaDrl(), [], []
    for seed in range(100, 112):
        actions = np.flatnonzero(env.reset(seed=seed)[1]["action_mask"])[1:]
        rewards = env.preview(actions).rewards
        liked.append(rewards[agent.rank(env.space, env.wiring, env.traffic, env.swaps[actions - 1]).argmax()])
        usual.append(np.quantile(rewards, 0.9))
    assert np.mean(liked) > np.mean(usual) > 0


def test_the_stored_weights_of_a_ranker_still_open(tmp_path):
    record = load_weights(WEIGHTS / "radrl-8.safetensors", "radrl")[1].model_copy(update={"kind": "ranker"})
    save_weights(path := tmp_path / "ranker-64.safetensors", {"0.weight": torch.zeros(32, 12)}, record)
    assert isinstance(from_file(path), RaDrl)


def test_precedence_learns_from_order_alone_which_step_is_never_undone():
    torch.manual_seed(0)
    net, state = Precedence(3), torch.eye(3)
    before, after = state[[0, 1, 0, 1]], state[[1, 0, 2, 2]]
    for _ in range(150):
        net.learn(before, after)
    assert net.rho(before, after).tolist() == pytest.approx([0.5, 0.5, 1, 1], abs=0.03)


def test_the_papers_agent_converges_on_outcomes_from_the_simulator():
    assert congested_links() == (2, 1, 0, None)
    result = run_trial(PaperRun(seed=0, reversibility=True, relu_output=False))
    assert result.converged_at < 200
    assert np.median(result.rewards[-50:]) == pytest.approx(2 / 24)


@pytest.mark.parametrize("path", sorted(WEIGHTS.glob("*drl-*")), ids=lambda path: path.stem)
def test_shipped_weights_say_how_to_make_them_again(path):
    kind, _, size = path.stem.partition("-")
    _, record = load_weights(path, kind)
    assert record.command.startswith("mirrorplane train radrl --fabric") and size in record.command
    assert ("--no-reversibility" in record.command) == (kind == "drl")
    assert record.results["gain"] > 0


def test_bad_weights_are_refused_with_the_cause(tmp_path):
    path, good = tmp_path / "w.safetensors", SwapNet().state_dict()
    record = Provenance(kind="radrl", command="", seed=0)
    spoil = {
        "no such file": lambda: None,
        "not a readable safetensors": lambda: path.write_text("weights"),
        "no Mirrorplane record": lambda: safetensors.torch.save_file(good, path),
        "format 2 is newer": lambda: safetensors.torch.save_file(
            good, path, {"mirrorplane": json.dumps({"format": 2})}
        ),
        "holds mistill weights": lambda: save_weights(path, good, record.model_copy(update={"kind": "mistill"})),
        "does not fit the model": lambda: save_weights(path, {"x": torch.ones(1)}, record),
        "not finite": lambda: save_weights(path, {"x": torch.tensor(torch.nan)}, record),
    }
    for cause, write in spoil.items():
        write()
        with pytest.raises(InputError, match=cause):
            from_file(path)
    assert [found.name for found in tmp_path.iterdir()] == [path.name]


def test_gymnasium_may_pass_no_render_mode():
    importlib.import_module("mirrorplane.envs")
    assert gymnasium.make("mirrorplane/Rewiring-v0", render_mode=None).render_mode is None
