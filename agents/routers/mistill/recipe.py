"""A recipe: everything that decides a model's weights. It is stored with them."""

import shlex

from pydantic import Field, ValidationError

from agents.routers.exact.layout import Layout
from agents.routers.mistill.fields import MAX_HEADS, field_widths
from agents.routers.mistill.graph import GraphModel
from agents.routers.mistill.model import Design, Model
from agents.routers.mistill.tree import TreeModel
from netmodel.errors import InputError, explain

MAX_ARITY = 16


class Recipe(Design):
    fabric: str
    policy: str = "lcp"
    steps: int = Field(default=3000, ge=1, le=10_000_000)
    batch: int = Field(default=16, ge=1, le=1024)
    """Fresh states a step. Each gives some 64 decisions to learn from."""
    learning_rate: float = Field(default=0.01, gt=0, le=1)
    seed: int = Field(default=0, ge=0, lt=2**32)

    @property
    def command(self) -> str:
        """The command that trains by this recipe."""
        words = ["mirrorplane", "train", "mistill", "--fabric", self.fabric, "--policy", self.policy]
        for name, value in self.model_dump(exclude_defaults=True, exclude={"fabric", "policy"}).items():
            if name != "splits":
                words += [f"--{name.replace('_', '-')}", str(value)]
        return shlex.join(words + ["--splits"] * (self.splits and self.policy != "wcmp"))


def shape(layout: Layout) -> str:
    """What two fabrics must have in common for one model to serve both."""
    if layout.arity:
        return f"fattree:{layout.arity}"
    hosts = layout.slots - layout.trunk_slots
    return f"{layout.switches} switches with up to {layout.trunk_slots} uplinks and {hosts} hosts each"


def check_trainable(layout: Layout, design: Design) -> None:
    name = layout.fabric.name
    if layout.arity > MAX_ARITY or (not layout.arity and layout.switches > MAX_HEADS):
        raise InputError(
            f"Mistill serves fat trees up to fattree:{MAX_ARITY} and other fabrics of up to {MAX_HEADS} switches, "
            f"and {name} has {layout.switches}; use an exact router: lcp, minmax or wcmp"
        )
    if not layout.fabric.hosts or not layout.fabric.trunks:
        raise InputError(f"{name} has nothing to route: it needs hosts, and links between its switches")
    if not field_widths(layout, design.bits).any():
        raise InputError(
            f"a message of {design.bits} bits cannot describe the {layout.slots} ports of a switch of {name}"
        )
    if design.attention != "cover" and not layout.arity:
        raise InputError(f"attention is learned only on a fat tree: on {name}, every switch's message is needed")


def build(layout: Layout, design: Design) -> Model:
    check_trainable(layout, design)
    return (TreeModel if layout.arity else GraphModel)(layout, design)


def recipe_from(**given: object) -> Recipe:
    """The recipe with those settings. One that is None keeps its default."""
    settings = {name: value for name, value in given.items() if value is not None}
    if settings.get("policy", "lcp") in ("lcp", "minmax") and settings.get("splits"):
        raise InputError("lcp and minmax choose one port; splitting is for wcmp and for your own policies")
    try:
        return Recipe.model_validate(settings | ({"splits": True} if settings.get("policy") == "wcmp" else {}))
    except ValidationError as error:
        raise InputError(explain(error)) from None
