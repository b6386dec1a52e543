"""Fitting a model to a policy, one step at a time. A step depends only on the recipe and the steps before it."""

import time

import numpy as np
import torch
from torch import Tensor, nn

from agents.routers.exact.layout import layout_of
from agents.routers.exact.policies import Policy, PolicyAnswers
from agents.routers.mistill import evaluation
from agents.routers.mistill.recipe import Recipe, build
from agents.routers.mistill.sampling import PATTERNS, Sampler, mixed
from agents.routers.mistill.teaching import FunctionPolicy
from agents.routers.mistill.tree import TreeModel
from netmodel.fabric.model import Fabric

_WARM_UP_STEPS = 30
_SOFT_PART = 0.6  # Of the steps, those in which learned attention is a blend. The rest fit the decoder to hard picks.
_LOSS_WEIGHT, _REGRET_WEIGHT = 5.0, 5.0
_TRAINING, _VALIDATION, _REPORT = range(3)  # Separate streams of states.


class Trainer:
    def __init__(self, recipe: Recipe, fabric: Fabric, policy: Policy, device: str = "cpu") -> None:
        torch.set_num_threads(1)  # The layers are too small to gain from more, and sums keep one order.
        self.recipe, self.layout, self.policy = recipe, layout_of(fabric), policy
        self.steps_done, self.cpu_s = 0, 0.0
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(recipe.seed)
            self.model = build(self.layout, recipe).to(device)
        layers = [module for module in self.model.modules() if isinstance(module, nn.Linear)]
        matrices = [layer.weight for layer in layers if min(layer.weight.shape) > 6 or layer.bias is None]
        queries = [self.model.attention.queries] if isinstance(self.model, TreeModel) else []
        others = [p for p in self.model.parameters() if all(p is not taken for taken in [*matrices, *queries])]
        if isinstance(self.model, TreeModel) and recipe.attention == "cover":
            self.model.attention.fit_to_cover()
            self.model.attention.requires_grad_(False).zero_grad()
        rate = recipe.learning_rate
        groups = [{"params": others, "peak": rate / 2}, {"params": queries, "peak": rate * 10}]
        self._optimizers = [
            torch.optim.Muon([{"params": matrices, "peak": rate}], weight_decay=0),
            torch.optim.Adam(groups, betas=(0.9, 0.98)),
        ]

    def step(self) -> None:
        """Learn from one batch of fresh states."""
        started, recipe, model = time.process_time(), self.recipe, self.model
        done = self.steps_done / recipe.steps
        rng = np.random.default_rng([_TRAINING, recipe.seed, self.steps_done])
        if isinstance(model, TreeModel) and recipe.attention != "cover":
            model.listen(1 - done if done < _SOFT_PART else 0.0, rng)
        states = Sampler(self.layout, rng, training=True).draw(recipe.batch * (1 if self.layout.arity else 3), mixed)
        rows = np.arange(len(states)).repeat(4 if self.layout.arity else 2)
        hosts = rng.integers(len(self.layout.host_switch), size=len(rows))
        switches = self._locations(hosts, rng)
        only = (switches,) if isinstance(self.policy, FunctionPolicy) else ()
        exact = self.policy(self.layout, states[rows], hosts, *only)
        loss = self._loss(model(model.advertiser(states), rows, hosts, switches), exact, switches)
        model.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        self.steps_done += 1
        for optimizer in self._optimizers:
            for group in optimizer.param_groups:
                group["lr"] = group["peak"] * min(self.steps_done / _WARM_UP_STEPS, 1 - done)
            optimizer.step()
        if isinstance(model, TreeModel) and recipe.attention != "cover":
            model.listen(0.0)
        self.cpu_s += time.process_time() - started

    def _locations(self, hosts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The switches to ask. On a fat tree, mostly ToRs, whose choice is hardest, and those near the host."""
        layout = self.layout
        if not layout.arity:
            return np.tile(np.arange(layout.switches), (len(hosts), 1))
        (tier, pod, _), tor = layout.address, layout.host_switch[hosts, None]
        odds = np.array([6, 3, 1])[tier] * (1 + 1.5 * (pod == pod[tor])) * (1 + (np.arange(layout.switches) == tor))
        return np.argsort(rng.exponential(size=odds.shape) / odds)[:, : min(16, layout.switches // 2)]

    def _loss(self, logits: Tensor, exact: PolicyAnswers, switches: np.ndarray) -> Tensor:
        """Cross-entropy with the teacher's shares, plus terms that weigh a mistake by its harm."""
        asked, tensor = (np.arange(len(switches))[:, None], switches), self.model.tensor
        shares = exact.shares[asked]
        labels = np.concatenate([shares, ~shares.any(axis=-1, keepdims=True)], axis=-1)
        logs = logits.log_softmax(-1)
        loss, harmless = -(tensor(labels).float() * logs).sum(-1), labels > 0
        if exact.costs is not None:
            costs = exact.costs[asked]
            harmless[..., :-1] = leads = np.isfinite(costs)
            best = np.nan_to_num(costs.min(axis=-1, keepdims=True), posinf=0)
            regret = np.where(leads, (costs - best) / best.clip(min=evaluation.LEAST_COST), 0).clip(max=1)
            loss = loss + _REGRET_WEIGHT * (tensor(regret).float() * logs[..., :-1].exp()).sum(-1)
        if not isinstance(self.policy, FunctionPolicy):  # The built-in policies say which ports lead nowhere.
            loss = loss - _LOSS_WEIGHT * logs.masked_fill(~tensor(harmless), -1e4).logsumexp(-1)
        return loss.mean()

    def validate(self, states: int = 96) -> float:
        """One number to minimise: how far the model is from its teacher, plus the part of the packets it loses."""
        rng = np.random.default_rng([_VALIDATION])
        drawn = Sampler(self.layout, rng).draw(states, mixed)
        found = evaluation.means(evaluation.evaluate(self.model, self.policy, drawn, rng))
        gap = found.get("stretch", 0) + found.get("kl", 0) + 1 - found.get("agreement", 1)
        return gap + 10 * (1 - found.get("delivered", 1))

    def report(self, states: int) -> dict[str, dict[str, float]]:
        """The model's own results under each load pattern, on states that no training or tuning sees."""
        results = {}
        for number, (name, loads) in enumerate(PATTERNS.items()):
            rng = np.random.default_rng([_REPORT, number])
            drawn = Sampler(self.layout, rng).draw(states, loads)
            results[name] = evaluation.means(evaluation.evaluate(self.model, self.policy, drawn, rng))
        return results

    def moments(self) -> dict[str, Tensor]:
        """The optimizers' state, which a checkpoint needs beside the weights."""
        return {
            f"optimizer.{number}.{parameter}.{name}": value
            for number, optimizer in enumerate(self._optimizers)
            for parameter, state in optimizer.state_dict()["state"].items()
            for name, value in state.items()
        }

    def restore_moments(self, tensors: dict[str, Tensor]) -> None:
        saved = [optimizer.state_dict() for optimizer in self._optimizers]
        for key, value in tensors.items():
            _, number, parameter, name = key.split(".")
            saved[int(number)]["state"].setdefault(int(parameter), {})[name] = value
        for optimizer, state in zip(self._optimizers, saved, strict=True):
            optimizer.load_state_dict(state)
