"""The agent of Sica et al. as they describe it: four states, four whole wirings as actions, a 4-15-30-4 DQN.

Their environment is a table from action to outcome. Here the outcomes come from the flow-level simulator.
"""

from collections import deque
from dataclasses import dataclass
from functools import cache
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium import spaces
from torch import nn

from agents.planners.radrl.environment import FAILURE_REWARD
from agents.planners.radrl.reversibility import Precedence
from netmodel.fabric.builtin import LINK_MBPS, paper
from netmodel.fabric.circuits import realise
from netmodel.fabric.topology import Topology
from netmodel.planning.choice import routed
from netmodel.planning.planner import Problem
from netmodel.traffic.flows import demand_matrix
from netmodel.traffic.workloads import paper_flows

WIRINGS = ("13 32 24 41", "12 24 43 31", "12 23 34 41", "12 12 34 34")
"""The three rings, the first being the start, and a pairing that splits the fabric."""
LINKS, STATES, MAX_STEPS = 24, 4, 10
OPTIMUM, FAILURE = 0, 3
GAMMA, REPLAY, EPISODES = 0.9, 250, 2000

# The paper leaves these open.
BATCH, LEARNING_RATE, EPISODES_PER_TARGET = 32, 1e-3, 10
EPSILON_DECAY, EPSILON_FLOOR = 0.995, 0.1
STEADY_EPISODES = 100
"""A run has converged once its greedy choice at the start has been the optimum for this many episodes."""


@cache
def congested_links() -> tuple[int | None, ...]:
    """For each wiring, on how many links the job contends with itself or the UDP flow. None is a failure."""
    start, flows = Topology.initial(paper()), paper_flows(LINK_MBPS, ("h5", "h6"))
    counts: list[int | None] = []
    for wiring in WIRINGS:
        topology = start.rewired(realise(start, [(f"s{pair[0]}", f"s{pair[1]}") for pair in wiring.split()]))
        outcome = routed(topology, Problem(topology, demand_matrix(start.fabric, flows), flows))
        counts.append(len(outcome.contended) if topology.connected else None)
    return tuple(counts)


class PaperEnv(gymnasium.Env[np.int64, np.int64]):
    """The state is the rank of the number of congested links, or failure. The reward is equation 1."""

    def __init__(self) -> None:
        self.observation_space, self.action_space = spaces.Discrete(STATES), spaces.Discrete(len(WIRINGS))
        self._levels = sorted({count for count in congested_links() if count is not None})

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.int64, dict[str, Any]]:
        super().reset(seed=seed)
        self._congested, self._steps = congested_links()[0] or 0, 0
        return np.int64(self._levels.index(self._congested)), {}

    def step(self, action: np.int64) -> tuple[np.int64, float, bool, bool, dict[str, Any]]:
        self._steps += 1
        if (after := congested_links()[action]) is None:
            return np.int64(FAILURE), FAILURE_REWARD, True, False, {}
        reward, self._congested = (self._congested - after) / LINKS, after
        return np.int64(self._levels.index(after)), reward, not after, bool(after) and self._steps >= MAX_STEPS, {}


@dataclass(frozen=True)
class PaperRun:
    seed: int
    reversibility: bool
    epsilon: float = 0.1
    """It decays to the floor of 0.1."""
    relu_output: bool = True
    """As in the paper, though such a net cannot express the negative worth of a failure."""
    episodes: int = EPISODES
    constant_rho: float | None = None
    """The control: with `reversibility`, equation 2 subtracts this, and nothing is learned about order."""


@dataclass(frozen=True)
class Result:
    converged_at: int | None
    """The first of the steady episodes, counted from 1."""
    failures: int
    """How often the run tried to split the fabric before that, or in all if it never converged."""
    rewards: tuple[float, ...]
    """Each episode's total by equation 1."""


def run_trial(trial: PaperRun) -> Result:
    """Train until converged or out of episodes, with one update after each episode."""
    torch.set_num_threads(1)
    torch.manual_seed(trial.seed)
    rng, env, agent = np.random.default_rng(trial.seed), PaperEnv(), _Agent(trial)
    # Ties go to the first output, so each seed numbers the actions in its own way.
    actions = rng.permutation(len(WIRINGS))
    replay: deque[tuple[int, int, float, int, bool]] = deque(maxlen=REPLAY)
    rewards, failed, steady = [], [], 0
    for episode in range(trial.episodes):
        epsilon = max(min(trial.epsilon, EPSILON_FLOOR), trial.epsilon * EPSILON_DECAY**episode)
        values = agent.net(agent.one_hot)
        greedy = values.argmax(1).tolist()
        state, total, over = int(env.reset()[0]), 0.0, False
        steady = steady + 1 if congested_links()[actions[greedy[state]]] == 0 else 0
        while not over:
            choice = int(rng.integers(len(actions))) if rng.random() < epsilon else greedy[state]
            after, reward, ended, cut_short, _ = env.step(actions[choice])
            replay.append((state, choice, reward, int(after), ended))
            state, total, over = int(after), total + reward, ended or cut_short
        rewards.append(total)
        failed.append(state == FAILURE)
        if steady == STEADY_EPISODES:
            return Result(len(rewards) - steady + 1, sum(failed[:-steady]), tuple(rewards))
        agent.learn(values, np.array([replay[k] for k in rng.integers(len(replay), size=BATCH)]), episode)
    return Result(None, sum(failed), tuple(rewards))


class _Agent:
    def __init__(self, trial: PaperRun) -> None:
        layers = [nn.Linear(STATES, 15), nn.ReLU(), nn.Linear(15, 30), nn.ReLU(), nn.Linear(30, len(WIRINGS))]
        self.net = nn.Sequential(*layers, nn.ReLU() if trial.relu_output else nn.Identity())
        self.constant_rho = trial.constant_rho if trial.reversibility else 0.0
        self.precedence = Precedence(STATES) if self.constant_rho is None else None
        self.optimizer = torch.optim.Adam(self.net.parameters(), LEARNING_RATE, fused=True)
        self.one_hot = torch.eye(STATES)

    def learn(self, values: torch.Tensor, batch: np.ndarray, episode: int) -> None:
        """With four states, the net's `values` for all of them are a table, and so is the target net."""
        if episode % EPISODES_PER_TARGET == 0:
            self.target = values.detach().amax(1)
        state, action, _, after, ended = torch.from_numpy(batch).long().T
        reward = torch.from_numpy(batch[:, 2]).float()
        rho: torch.Tensor | float = self.constant_rho or 0.0
        if self.precedence:
            self.precedence.learn(self.one_hot[state], self.one_hot[after])
            rho = self.precedence.rho(self.one_hot[state], self.one_hot[after])
        reward = reward - rho * (after != OPTIMUM)  # Equation 2.
        loss = nn.functional.mse_loss(values[state, action], reward + GAMMA * (1 - ended) * self.target[after])
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
