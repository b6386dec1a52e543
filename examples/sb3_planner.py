"""Train a Stable-Baselines3 agent to choose circuits, and use it as a planner. It needs the extra `sb3`.

python examples/sb3_planner.py --steps 20000
mirrorplane plan --planner examples/sb3_planner.py:Trained --demand examples/demand.csv
"""

import argparse
from pathlib import Path

import gymnasium
import numpy as np
import torch
from safetensors.torch import load_model, save_model
from stable_baselines3 import PPO

import mirrorplane.envs

WEIGHTS = Path(__file__).with_suffix(".safetensors")
FABRIC = "paper"


def new_agent(fabric, **options) -> PPO:
    env = gymnasium.make("mirrorplane/Rewiring-v0", fabric=fabric)
    return PPO("MultiInputPolicy", env, gamma=0.9, ent_coef=0.01, device="cpu", **options)


class Trained(mirrorplane.Planner):
    """Plays one episode from the present circuits, and answers with the best that it came through."""

    def __init__(self):
        self.policy = new_agent(FABRIC).policy
        load_model(self.policy, WEIGHTS)

    def plan(self, problem):
        env = mirrorplane.RewiringEnv(problem.topology.fabric)
        if env.observation_space != self.policy.observation_space:
            raise mirrorplane.InputError(f"this agent was trained on {FABRIC}; set FABRIC and train it again")
        observation, info = env.reset(options={"problem": problem})
        best, best_score, over = problem, info["score"], False
        while not over:
            observation, _, ended, cut_short, info = env.step(self.likeliest(observation, info["action_mask"]))
            if info["score"] > best_score + env.swap_cost:
                best, best_score = env.problem, info["score"]
            over = ended or cut_short
        return [circuit.pair for circuit in best.topology.circuits]

    @torch.no_grad()
    def likeliest(self, observation, allowed) -> int:
        odds = self.policy.get_distribution(self.policy.obs_to_tensor(observation)[0]).distribution.probs[0]
        return int(np.where(allowed, odds.numpy(), -1).argmax())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--steps", type=int, default=20_000)
    steps = parser.parse_args().steps
    torch.set_num_threads(1)
    agent = new_agent(FABRIC, n_steps=min(steps, 1024), seed=0, verbose=1).learn(steps)
    save_model(agent.policy, WEIGHTS)
    print(f"Saved {WEIGHTS}")
