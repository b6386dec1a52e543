"""`load_fabric` takes a built-in name or a file."""

from pathlib import Path

from netmodel.builtin import builtin
from netmodel.errors import InputError
from netmodel.fabric import Fabric


def load_fabric(name: str | Path) -> Fabric:
    """`paper`, `optical:NxD` or `fattree:K`, each with an optional `@MBPS`, or the path of a YAML file."""
    if fabric := builtin(str(name)):
        return fabric
    raise InputError(f"no fabric {str(name)!r}: give paper, optical:NxD, fattree:K or a YAML file")
