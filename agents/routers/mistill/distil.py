"""From a policy to a router, in one call."""

from pathlib import Path

from agents.routers.mistill.recipe import recipe_from
from agents.routers.mistill.router import Mistill
from agents.routers.mistill.runs import MistillRun, train
from agents.routers.mistill.teaching import Decision, FunctionPolicy, load_policy
from netmodel.errors import InputError
from netmodel.fabric.model import Fabric
from netmodel.formats.fabric_file import load_fabric


def distil(policy: str | Decision, fabric: str | Fabric, out: str | Path | None = None, **settings: object) -> Mistill:
    """Train a model of the policy and return it as a router, also saving it to `out` if that is given.

    The policy is `lcp`, `minmax`, `wcmp`, or a function `(topology, utilization, switch, host)` that returns a weight
    for each port number to use. The settings are the options of `train mistill`, such as `steps=500`.
    """
    if out is not None and Path(out).exists():
        raise InputError(f"{out} exists; give another name or remove it")
    if isinstance(policy, str):
        name, teacher = policy, load_policy(policy)
    else:
        file = Path(policy.__code__.co_filename).name if hasattr(policy, "__code__") else "FILE.py"
        name, teacher = f"{file}:{getattr(policy, '__name__', 'FUNCTION')}", FunctionPolicy(policy)
    recipe = recipe_from(fabric=fabric if isinstance(fabric, str) else fabric.name, policy=name, **settings)
    distilled = train(MistillRun(recipe, load_fabric(fabric) if isinstance(fabric, str) else fabric, teacher))
    if out is not None:
        distilled.save(Path(out))
    return Mistill([distilled])
