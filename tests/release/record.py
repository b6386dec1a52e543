"""Reading the record of the release, and comparing the present with it."""

import sys
from pathlib import Path

HERE = Path(__file__).parent
FILES = HERE / "files"
CHECKOUT = HERE.parents[1]
BIN = Path(sys.executable).parent

_JSON_TYPES = {bool: "boolean", int: "number", float: "number", str: "string", list: "array", dict: "object"}


def released(name):
    """A file of `surface/`: each heading with its indented lines."""
    sections, facts = {}, []
    for line in (HERE / "surface" / f"{name}.txt").read_text().splitlines():
        if line.startswith(" "):
            facts.append(line.strip())
        elif line:
            sections[line] = facts = []
    return sections


def assert_kept(name, present):
    """Every released heading and fact is still there, and nothing has become required."""
    broken = []
    for heading, facts in released(name).items():
        if heading not in present:
            broken.append(f"{heading}: is gone")
            continue
        broken += [f"{heading}: lost {fact}" for fact in facts if fact not in present[heading] and not _demand(fact)]
        broken += [f"{heading}: now {fact}" for fact in present[heading] if _demand(fact) and fact not in facts]
    assert not broken, "\n".join(broken)


def _demand(fact):
    return fact.startswith("requires ")


def shape(value, path="$"):
    """Each path in a JSON document with its type, as in `$.hosts[].name: string`. A null has no type to keep."""
    facts = {path} if value is None else {path, f"{path}: {_JSON_TYPES[type(value)]}"}
    if isinstance(value, dict):
        facts.update(*(shape(item, f"{path}.{key}") for key, item in value.items()))
    elif isinstance(value, list):
        facts.update(*(shape(item, f"{path}[]") for item in value))
    return facts
