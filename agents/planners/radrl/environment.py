"""The Gymnasium environment: swap circuits until it is best to stop."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from agents.planners.beam.estimate import Splitting
from agents.planners.beam.explore import cost
from agents.planners.beam.wirings import Wirings, all_swaps, swapped
from agents.planners.radrl.observation import CHANNELS, LIMIT, observe
from agents.planners.radrl.problems import draw_problem, rewired
from netmodel.errors import InputError
from netmodel.fabric.model import Fabric
from netmodel.fabric.topology import Topology
from netmodel.formats.fabric_file import load_fabric
from netmodel.planning.choice import routed
from netmodel.planning.planner import Problem

STOP = 0
FAILURE_REWARD = -0.125
"""As in the paper: a swap that would partition the fabric is not made, and ends the episode."""

MAX_SLOTS = 256

Observation = dict[str, np.ndarray]


@dataclass(frozen=True)
class Preview:
    """What each of several swaps would lead to."""

    wirings: np.ndarray
    traffic: Splitting
    rewards: np.ndarray

    @property
    def failed(self) -> np.ndarray:
        return ~np.isfinite(self.traffic.mlu)


class RewiringEnv(gymnasium.Env[Any, np.int64]):
    """Action 0 stops, and action k makes `swaps[k - 1]`. The reward is the gain in score less `swap_cost`.

    Where a problem has flows, the score is their speed in the flow-level simulator, each on the path that
    `ksp` gives it. Where it has only demand, the score is minus the logarithm of a smoothed MLU.
    `reset(options={"problem": ...})` sets a problem of one's own.
    """

    def __init__(
        self,
        fabric: Fabric | str | Path = "optical:8x3",
        problems: Callable[[Fabric, np.random.Generator], Problem] = draw_problem,
        swap_cost: float = 0.004,
        max_steps: int | None = None,
        render_mode: None = None,
    ) -> None:
        if render_mode is not None:
            raise InputError(f"this environment draws nothing, so its render_mode is None, not {render_mode!r}")
        self.fabric = fabric if isinstance(fabric, Fabric) else load_fabric(fabric)
        size = len(self.fabric.switches)
        self._slots = len(Wirings(Problem(Topology.initial(self.fabric), np.zeros((size, size)))).origin)
        if not 2 <= self._slots <= MAX_SLOTS:
            raise InputError(f"{self.fabric.name}: an agent needs 2 to {MAX_SLOTS} circuits, not {self._slots}")
        self._problems, self.swap_cost = problems, swap_cost
        self.max_steps = max_steps or max(10, self._slots)
        self.swaps = all_swaps(self._slots)
        self.action_space = spaces.Discrete(1 + len(self.swaps))
        self.observation_space = spaces.Dict(
            pairs=spaces.Box(-LIMIT, LIMIT, (size, size, len(CHANNELS)), np.float32),
            slots=spaces.Box(0, size, (self._slots, 2), np.int64),
        )

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        self._steps = 0
        self._enter((options or {}).get("problem") or self._problems(self.fabric, self.np_random))
        return self._observation(), self._info()

    def step(self, action: np.int64 | int) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        if not self.action_space.contains(action):
            raise InputError(f"an action is a whole number from 0 to {len(self.swaps)}, not {action!r}")
        self._steps += 1
        reward, failed = 0.0, False
        if action != STOP and not self.action_mask()[action]:
            reward = -self.swap_cost
        elif action != STOP:
            preview = self.preview(np.array([action]))
            failed = bool(preview.failed[0])
            reward = FAILURE_REWARD if failed else self._make(preview)
        ended = failed or bool(action == STOP)
        return self._observation(), reward, ended, not ended and self._steps >= self.max_steps, self._info(failed)

    def action_mask(self) -> np.ndarray:
        """Which actions do something. The others would change nothing, or join a switch to itself."""
        return np.append(True, self.space.keys_after(self.wiring, self.swaps)[1][0])

    action_masks = action_mask  # The name under which sb3-contrib's MaskablePPO asks.

    def preview(self, actions: np.ndarray) -> Preview:
        """Ask the simulator about swaps without making them."""
        wirings = swapped(self.wiring.repeat(len(actions), 0), self.swaps[actions - 1])
        traffic = self.space.split(wirings)
        gains = self._scores(wirings, traffic) - self.score - self.swap_cost
        return Preview(wirings, traffic, np.where(np.isfinite(traffic.mlu), gains, FAILURE_REWARD))

    @property
    def problem(self) -> Problem:
        """The episode's problem, with the circuits as they now are."""
        return rewired(self.space.problem, self.space, self.wiring[0])

    def _enter(self, problem: Problem) -> None:
        self.space = Wirings(problem)
        if problem.topology.fabric != self.fabric or len(self.space.origin) > self._slots:
            raise InputError(f"the problem must be on {self.fabric.name}, with as many circuits as it starts with")
        self._speeds: dict[int, float] = {}
        self.wiring = self.space.stack([self.space.origin, np.zeros((self._slots, 2))])[:1]
        self.traffic = self.space.split(self.wiring)
        self.score = float(self._scores(self.wiring, self.traffic)[0])

    def _make(self, swap: Preview) -> float:
        self.wiring, self.traffic = swap.wirings, swap.traffic
        self.score += float(swap.rewards[0]) + self.swap_cost
        return float(swap.rewards[0])

    def _scores(self, wirings: np.ndarray, traffic: Splitting) -> np.ndarray:
        problem = self.space.problem
        if not self.space.demand.any():
            return np.ones(len(wirings))
        if not problem.flows:
            return -cost(traffic)
        keys = self.space.keys(wirings).tolist()
        for key, wiring, mlu in zip(keys, wirings, traffic.mlu, strict=True):
            if key not in self._speeds and np.isfinite(mlu):
                topology = rewired(problem, self.space, wiring).topology
                self._speeds[key] = routed(topology, problem).speed(problem.protected)
        return np.array([self._speeds.get(key, 0.0) for key in keys])

    def _observation(self) -> Observation:
        return {"pairs": observe(self.space, self.wiring, self.traffic)[0], "slots": self.wiring[0].copy()}

    def _info(self, failed: bool = False) -> dict[str, Any]:
        return {"score": self.score, "failed": failed, "action_mask": self.action_mask()}
