"""Training the swap agent: Q-learning, with the simulator as a teacher and reversibility as a penalty.

A fabric offers hundreds of swaps, and one reward a step is too little to learn them from. So in each state the
simulator previews a few: those that the agent likes best, and as many at random. The agent learns to rank them
as their rewards do, and learns the worth of its favourite by Q-learning, which is what tells it when to stop.
The random ones are the temporal order from which reversibility is learned: along the agent's own path every
improvement would look irreversible.
"""

import copy
from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from agents.planners.beam.wirings import Wirings, swap_ends
from agents.planners.radrl.environment import STOP, Observation, RewiringEnv
from agents.planners.radrl.network import REWARD_UNIT, SwapNet
from agents.planners.radrl.observation import SUMMARY, observe, summarise
from agents.planners.radrl.problems import draw_problem, rewired
from agents.planners.radrl.reversibility import Precedence
from netmodel.fabric.model import Fabric
from netmodel.planning.planner import Problem

PREVIEWS = 24
BATCH, REPLAY, STEPS_PER_UPDATE, UPDATES_PER_TARGET = 24, 5000, 3, 100
GAMMA, EPSILON, LEARNING_RATE = 0.5, 0.05, 4e-3
TEMPERATURE = 0.015
"""Rewards this far apart count as clearly different when swaps are ranked."""
RHO_THRESHOLD, RHO_WEIGHT = 0.8, 0.5
"""Only the part of rho above the threshold is penalized, as in Grinsztajn et al."""
CURVE_POINTS = 50


@dataclass(frozen=True)
class DqnRun:
    fabric: Fabric
    steps: int
    seed: int
    reversibility: bool = True


class _Lesson(NamedTuple):
    """A state and its previewed swaps, the agent's top-ranked first and the random ones last."""

    observed: np.ndarray
    ends: np.ndarray
    rewards: np.ndarray
    summary: np.ndarray
    summaries_after: np.ndarray
    next_observed: np.ndarray
    next_ends: np.ndarray
    """The agent's top-ranked swaps in the state that the first swap leads to."""
    goes_on: np.ndarray


def train(run: DqnRun, progress: Callable[[int], object] = lambda step: None) -> tuple[SwapNet, list[dict[str, float]]]:
    """The trained network and its learning curve. The same run gives the same weights."""
    torch.set_num_threads(1)
    torch.manual_seed(run.seed)
    rng = np.random.default_rng([1, run.seed])
    env, learner = RewiringEnv(run.fabric, _training_problem), _Learner(run)
    env.np_random = rng
    replay: deque[_Lesson] = deque(maxlen=REPLAY)
    curve, recent = [], defaultdict(list)
    observation, _ = env.reset()
    for step in range(1, run.steps + 1):
        if env.action_mask()[1:].any():
            lesson, actions = _study(env, learner.net, observation, rng)
            replay.append(lesson)
            recent["reward"].append(lesson.rewards[0])
            recent["failures"].append(not lesson.goes_on)
            action = actions[-1] if rng.random() < EPSILON else actions[lesson.rewards.argmax()]
        else:
            action = STOP
        observation, _, ended, cut_short, _ = env.step(action)
        if ended or cut_short:
            observation, _ = env.reset()
        if step % STEPS_PER_UPDATE == 0 and replay:
            batch = [replay[k] for k in rng.integers(len(replay), size=BATCH)]
            for name, loss in learner.learn(batch, step / run.steps).items():
                recent[name].append(loss)
        if step % max(run.steps // CURVE_POINTS, STEPS_PER_UPDATE) == 0:
            curve.append({"step": step} | {name: float(np.mean(values)) for name, values in recent.items()})
            recent.clear()
        progress(step)
    return learner.net, curve


def _training_problem(fabric: Fabric, rng: np.random.Generator) -> Problem:
    """Half start from greedy circuits, as one of the planner's two beams does."""
    problem = draw_problem(fabric, rng)
    space = Wirings(problem)
    greedy = space.greedy()
    return rewired(problem, space, greedy) if rng.random() < 0.5 and len(greedy) <= len(space.origin) else problem


def _study(
    env: RewiringEnv, net: SwapNet, observation: Observation, rng: np.random.Generator
) -> tuple[_Lesson, np.ndarray]:
    valid = np.flatnonzero(env.action_mask()[1:])
    liked = _favourites(net, env, observation["pairs"], env.wiring, PREVIEWS // 2)
    chosen = np.concatenate([liked, rng.choice(valid, PREVIEWS // 2)])
    preview = env.preview(chosen + 1)
    after = preview.wirings[:1]
    next_observed = observe(env.space, after, preview.traffic[np.arange(1)])[0]
    lesson = _Lesson(
        observation["pairs"],
        np.concatenate(swap_ends(env.wiring, env.swaps[chosen])),
        preview.rewards.astype(np.float32),
        summarise(env.traffic)[0],
        summarise(preview.traffic),
        next_observed,
        np.concatenate(swap_ends(after, env.swaps[_favourites(net, env, next_observed, after, 4)])),
        ~preview.failed[0],
    )
    return lesson, chosen + 1


def _favourites(net: SwapNet, env: RewiringEnv, observed: np.ndarray, wiring: np.ndarray, count: int) -> np.ndarray:
    """The best valid swaps by the net's values, repeated if there are too few."""
    valid = np.flatnonzero(env.space.keys_after(wiring, env.swaps)[1])
    return np.resize(valid[np.argsort(-net.values(observed[None], wiring, env.swaps[valid])[0])[:count]], count)


class _Learner:
    def __init__(self, run: DqnRun) -> None:
        self.net = SwapNet()
        self.target = copy.deepcopy(self.net)
        self.precedence = Precedence(SUMMARY) if run.reversibility else None
        self.optimizer = torch.optim.Adam(self.net.parameters(), LEARNING_RATE, fused=True)
        self.updates = 0

    def learn(self, lessons: list[_Lesson], done: float) -> dict[str, float]:
        """One step of gradient descent, when that part of the run is `done`. Returns the losses."""
        observed, ends, rewards, summary, summaries_after, next_observed, next_ends, goes_on = (
            torch.from_numpy(np.stack(column)) for column in zip(*lessons, strict=True)
        )
        losses = {}
        if self.precedence:
            before, random = summary[:, None].expand_as(summaries_after), slice(PREVIEWS // 2, None)
            losses["order_loss"] = self.precedence.learn(
                before[:, random].flatten(0, 1), summaries_after[:, random].flatten(0, 1)
            )
            rewards = rewards - _penalty(self.precedence.rho(before, summaries_after), rewards)
        with torch.no_grad():
            worth = rewards[:, 0] + GAMMA * goes_on * self.target(next_observed, next_ends).amax(1).clamp(min=0)
        values = self.net(observed, ends)
        q_loss = nn.functional.smooth_l1_loss(values[:, 0] / REWARD_UNIT, worth / REWARD_UNIT, beta=0.2)
        rank_loss = nn.functional.cross_entropy(values / TEMPERATURE, torch.softmax(rewards / TEMPERATURE, 1))
        self.optimizer.param_groups[0]["lr"] = LEARNING_RATE * min(1.0, 2.02 - 2 * done)
        self.optimizer.zero_grad()
        (q_loss + rank_loss).backward()
        nn.utils.clip_grad_norm_(self.net.parameters(), 1.0)
        self.optimizer.step()
        self.updates += 1
        if self.updates % UPDATES_PER_TARGET == 0:
            self.target.load_state_dict(self.net.state_dict())
        return losses | {"q_loss": q_loss.item(), "rank_loss": rank_loss.item()}


def _penalty(rho: Tensor, rewards: Tensor) -> Tensor:
    """A step that gains is not penalized, just as the paper exempts the step to the optimum."""
    return RHO_WEIGHT * (rho - RHO_THRESHOLD).clamp(min=0) * (rewards <= 0)
