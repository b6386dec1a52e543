"""Names as users give them: which are those of files, and how a fabric spells another tool's."""

import re

from anyascii import anyascii

from netmodel.fabric.builtin import builtin
from netmodel.formats.python_file import PythonName

STOCK_TOPO = re.compile(r"\s*mininet:(.*?)\s*", re.IGNORECASE)
NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,62}")
MAX_STEM = 56
"""Of a name that is made from other text. It leaves room for the number that tells equal names apart."""


def names_fabric_file(fabric: str) -> bool:
    """Whether a fabric's name begins with a path, so that the folder it is read from matters."""
    return not (STOCK_TOPO.fullmatch(fabric) or builtin(fabric))


def names_file(model: str) -> bool:
    """Whether a router's or planner's name is that of a file: of weights, or of Python."""
    return model.endswith(".safetensors") or PythonName.parse(model) is not None


def plain_name(text: str) -> str:
    """As a fabric spells it: `São Paulo` is `Sao_Paulo`."""
    if NAME.fullmatch(text):
        return text
    return re.sub(r"[^A-Za-z0-9_.-]+", "_", anyascii(text[:1000])).strip("_.-")[:MAX_STEM]
