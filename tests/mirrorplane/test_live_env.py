import time

import numpy as np
import pytest

from agents.planners.radrl.environment import RewiringEnv
from mirrorplane.experiments.running.live_env import LiveRewiringEnv
from mirrorplane.lab import Lab
from runtime.settings import Settings


@pytest.mark.mininet
def test_a_step_moves_real_circuits_and_pays_what_was_measured():
    with Lab(Settings(fabric="paper@10", planner="static")) as lab:
        env = LiveRewiringEnv(lab, settle_s=2)
        twin = RewiringEnv("paper")
        assert (env.action_space, env.observation_space) == (twin.action_space, twin.observation_space)
        env.reset()
        for number in range(1, 5):
            lab.start(f"h{number}", ["iperf", "-s", "-t", "90"])
        time.sleep(0.5)
        for number in range(1, 5):
            lab.start(f"h{number}", ["iperf", "-c", f"10.0.0.{number % 4 + 1}", "-t", "90", "--connect-retries", "20"])
        deadline = time.monotonic() + 60
        while len(env.problem.flows) < 4:
            assert time.monotonic() < deadline
            time.sleep(0.5)
            observation, before = env.reset()
        assert observation in env.observation_space

        swaps = np.flatnonzero(before["action_mask"])[1:]
        _, reward, ended, _, after = env.step(swaps[env.preview(swaps).rewards.argmax()])
        ring = [("s1", "s2"), ("s1", "s4"), ("s2", "s3"), ("s3", "s4")]
        assert sorted(circuit.pair for circuit in lab.ocs.circuits()) == ring
        assert not ended and reward == pytest.approx(after["score"] - before["score"] - env.swap_cost)
        assert 0 < after["score"] <= 1
