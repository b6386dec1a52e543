"""`bench convergence`: how soon DRL, RA-DRL and its control find the best wiring on the paper's settings."""

import itertools
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from agents.planners.radrl.paper import STEADY_EPISODES, PaperRun, Result, congested_links, run_trial
from mirrorplane.cluster import run_all
from mirrorplane.experiments.results.statistics import Interval, mean_interval, ratio_interval, share_interval
from mirrorplane.training.curves import Curve, reserve, write_curves

FORMAT = 1
SETTINGS = (("relu", 0.1), ("relu", 0.8), ("linear", 0.1), ("linear", 0.8))
"""The output layer, and the first epsilon. The paper measured its gain on the first."""
AGENTS = ("drl", "radrl", "constant")
CONSTANT_RHO = 0.5
"""The control's value in place of RA-DRL's learned rho: what a net that has learned nothing gives. It is not tuned."""


def convergence(
    seeds: range, episodes: int, out: Path | None, ray_address: str | None, progress: Callable[[int, int], object]
) -> dict[str, Any]:
    """Each agent on each setting. A seed gives them the same first weights."""
    if out:
        reserve(out, ["convergence.csv", "convergence.png"])
    groups = list(itertools.product(SETTINGS, AGENTS))
    trials = [
        PaperRun(
            seed, agent != "drl", epsilon, output == "relu", episodes, CONSTANT_RHO if agent == "constant" else None
        )
        for (output, epsilon), agent in groups
        for seed in seeds
    ]
    done = itertools.count(1)
    results = iter(run_all(run_trial, trials, ray_address, lambda _: progress(next(done), len(trials))))
    runs = {group: list(itertools.islice(results, len(seeds))) for group in groups}
    if out:
        curves = {f"{agent}, {output}, epsilon {e}": _curve(found) for ((output, e), agent), found in runs.items()}
        write_curves(out, "convergence", curves)
    return {
        "format": FORMAT,
        "seeds": list(seeds),
        "episodes": episodes,
        "congested_links": congested_links(),
        "constant_rho": CONSTANT_RHO,
        "settings": [
            {"output": setting[0], "epsilon": setting[1]}
            | {agent: _summary(runs[setting, agent]) for agent in AGENTS}
            | {
                "fewer_episodes": _saving(runs[setting, "radrl"], runs[setting, "drl"]),
                "constant_fewer_episodes": _saving(runs[setting, "constant"], runs[setting, "drl"]),
                "fewer_episodes_than_constant": _saving(runs[setting, "radrl"], runs[setting, "constant"]),
            }
            for setting in SETTINGS
        ],
    }


def _summary(runs: Sequence[Result]) -> dict[str, Any]:
    converged = [run.converged_at for run in runs if run.converged_at]
    return {
        "converged": share_interval(len(converged), len(runs))._asdict(),
        "episodes": mean_interval(converged).within(1)._asdict() if converged else None,
        "failures": mean_interval([run.failures for run in runs]).within(0)._asdict(),
        "converged_at": [run.converged_at for run in runs],
    }


def _saving(runs: Sequence[Result], others: Sequence[Result]) -> dict[str, Any] | None:
    """The part of the others' episodes that these runs save, over the seeds on which both converge."""
    both = [
        (a.converged_at, b.converged_at) for a, b in zip(runs, others, strict=True) if a.converged_at and b.converged_at
    ]
    if not both:
        return None
    ratio, low, high = ratio_interval([a for a, _ in both], [b for _, b in both], paired=True)
    bounds = (None, None) if low is None or high is None else (1 - high, 1 - low)
    return Interval(1 - ratio, *bounds)._asdict() | {"seeds": len(both)}


def _curve(runs: Sequence[Result]) -> Curve:
    """The mean reward. A run that has converged and stopped counts with the mean of its steady episodes."""
    length = max(len(run.rewards) for run in runs)
    padded = [[*r.rewards, *[fmean(r.rewards[-STEADY_EPISODES:])] * (length - len(r.rewards))] for r in runs]
    rewards = np.mean(padded, axis=0)
    return [
        {
            "episode": first + 1,
            "reward": float(rewards[first : first + 10].mean()),
            "share_converged": sum((run.converged_at or length + 1) <= first + 1 for run in runs) / len(runs),
        }
        for first in range(0, length, 10)
    ]
