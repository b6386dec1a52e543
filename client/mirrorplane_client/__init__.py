"""Tells a Mirrorplane controller what a training job sends. It needs only the standard library and the node's torch.

torch is loaded when a name is first used, since Slurm's head node has none.
"""

import importlib
from typing import Any

__all__ = ["all_reduce", "announce", "announcing", "withdraw"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = "hooks" if name == "all_reduce" else "jobs"
    return getattr(importlib.import_module(f"mirrorplane_client.{module}"), name)
