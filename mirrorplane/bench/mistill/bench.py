"""`bench mistill`: the paper's experiments, each a part that gives plain data."""

import json
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from agents.routers.exact.layout import Layout
from agents.routers.mistill.model import Model
from agents.routers.mistill.recipe import recipe_from
from agents.routers.mistill.router import Mistill, shipped
from agents.routers.mistill.sampling import PATTERNS, Sampler
from agents.routers.mistill.teaching import EXACT
from agents.routers.mistill.training import Trainer
from agents.routers.mistill.tree import TreeModel
from mirrorplane.bench.mistill import addresses, ageing, anatomy, plots, quality
from mirrorplane.bench.mistill.traffic import GENERATED, Traffic
from mirrorplane.training.mistill import check_writable
from netmodel.errors import InputError, unknown

FORMAT = 1
PARTS = ("routing", "speed", "bits", "encoding", "attention", "addresses", "protocol")
ON_ANY_FABRIC = PARTS[:2]
BITS = (8, 16, 32, 64)
ATTENTIONS = ("learned", "gumbel", "sparsemax")
_BENCH = 3  # A stream of states apart from the three that training uses.


@dataclass(frozen=True)
class Bench:
    layout: Layout
    states: int
    steps: int
    """Of each model that a part has to train."""
    seed: int = 0
    traffic: dict[str, Traffic] = field(default_factory=dict)

    def choose(self, parts: list[str]) -> list[str]:
        """The parts to run: those asked for, or else all that the fabric allows."""
        for part in parts:
            if part not in PARTS:
                raise unknown("part", part, PARTS)
            if part not in ON_ANY_FABRIC and not self.layout.arity:
                raise InputError(f"the part {part!r} needs a fat tree, not {self.layout.fabric.name}")
        self._shipped("lcp")
        return list(dict.fromkeys(parts or (PARTS if self.layout.arity else ON_ANY_FABRIC)))

    def run(self, parts: list[str], out: Path | None, starting: Callable[[str], object]) -> dict[str, Any]:
        """The parts' results, also kept in `out` as each one ends. None depends on which others are run."""
        if out:
            check_writable(out)
            for path in [out / "results.json", *out.glob("mistill-*.png")]:
                if path.exists():
                    raise InputError(f"{path} exists; give another --out or remove it")
        results: dict[str, Any] = {"format": FORMAT, "fabric": self.layout.fabric.name, "seed": self.seed}
        results |= {"states": self.states, "steps": self.steps, "generated": list(GENERATED)}
        results["control_bits"] = quality.CONTROL_BITS
        for part in parts:
            starting(part)
            results[part] = getattr(self, part)(np.random.default_rng([_BENCH, self.seed, zlib.crc32(part.encode())]))
            if out:
                (out / "results.json").write_text(json.dumps(results) + "\n")
                plots.draw(part, results[part], out)
        return results

    @cached_property
    def _policies(self) -> list[str]:
        return [policy for policy in EXACT if any(model.fits(self.layout) for model in shipped(policy))]

    def _shipped(self, policy: str) -> Model:
        return Mistill(shipped(policy)).model(self.layout)

    def _trained(self, **design: object) -> Model:
        recipe = recipe_from(
            fabric=self.layout.fabric.name, policy="minmax", steps=self.steps, seed=self.seed, **design
        )
        trainer = Trainer(recipe, self.layout.fabric, EXACT["minmax"])
        for _ in range(self.steps):
            trainer.step()
        return trainer.model

    def _uniform(self, model: Model) -> dict[str, Any]:
        """MinMax's results on the same uniform states for every model."""
        rng = np.random.default_rng([_BENCH, self.seed])
        states = Sampler(self.layout, rng).draw(self.states, PATTERNS["uniform"])
        return quality.measure(model, EXACT["minmax"], states, rng)

    def routing(self, rng: np.random.Generator) -> dict[str, Any]:
        """The paper's Figure 3, for the shipped models, and for their teachers on rounded loads."""
        cases = quality.draw_cases(self.layout, self.states, self.traffic, rng)
        models = {policy: self._shipped(policy) for policy in self._policies}
        return {
            policy: {
                name: quality.measure(model, EXACT[policy], states, rng, quality.CONTROL_BITS)
                for name, states in cases.items()
            }
            for policy, model in models.items()
        }

    def speed(self, rng: np.random.Generator) -> dict[str, Any]:
        return {policy: quality.speed(Mistill(shipped(policy)), self.layout, rng) for policy in self._policies}

    def bits(self, rng: np.random.Generator) -> dict[str, Any]:
        """Figure 4: MinMax with shorter messages."""
        return {str(bits): self._uniform(self._trained(bits=bits)) for bits in BITS}

    def encoding(self, rng: np.random.Generator) -> dict[str, Any]:
        """Figure 5."""
        return anatomy.encoding(self._shipped("minmax"), rng)

    def attention(self, rng: np.random.Generator) -> dict[str, Any]:
        """Figure 6, with models whose attention had no hint."""
        models = {"fitted": self._shipped("minmax")} | {kind: self._trained(attention=kind) for kind in ATTENTIONS}
        found = anatomy.attention({name: model for name, model in models.items() if isinstance(model, TreeModel)})
        return {name: one | (self._uniform(models[name]) if name in models else {}) for name, one in found.items()}

    def addresses(self, rng: np.random.Generator) -> dict[str, Any]:
        """Table 2."""
        return addresses.compare(self.layout, self.steps, rng)

    def protocol(self, rng: np.random.Generator) -> dict[str, Any]:
        """Appendix C, with LCP. A run is a whole simulation, so there are fewer than states."""
        model = self._shipped("lcp")
        return {
            "decision": quality.decision_speed(self.layout, rng),
            "overhead": ageing.overhead(model, rng),
            "load_lasts_ms": 1000 * ageing.LOAD_LASTS_S,
            "staleness": ageing.staleness(model, EXACT["lcp"], max(2, self.states // 8), rng),
        }
